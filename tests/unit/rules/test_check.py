"""When an HTTP self-check counts."""

from msgspec.structs import replace

from solvers.model.actions import Delete, Diagnose, LetGo, RemovePath
from solvers.model.http01_options import Http01Settings
from solvers.model.journal import Http01Entry, IngressEdit, Slot
from solvers.model.outcomes import Instant
from solvers.model.reasons import CheckFailed, Fault, Reason
from solvers.model.resources import Meta, OwnerReference, Untyped
from solvers.rules import check
from solvers.rules.check import CheckMemory
from solvers.rules.http01 import Chain
from solvers.rules.memory import Memory, learn
from tests.unit.rules.given import NOW, did, gist, journal, pod, slot, table, work

OWNED = Meta(uid="route", owner_references=(OwnerReference(controller=True),))
CHAIN = Chain(Untyped(OWNED, {"rules": [1]}), Untyped(Meta(uid="service")), pod())
PLAIN = Http01Settings(None)
PROBE = check.require_pass(work(), PLAIN, CHAIN, CheckMemory(), warned=False)
WRONG = CheckFailed(Reason.WRONG_ANSWER, "404")
ELSEWHERE = did(Diagnose(WRONG, "", CHAIN.route), Fault(Reason.NAME_POINTS_ELSEWHERE, ""))
FAILING = CheckMemory(failing_since=NOW.steady - 60)


def verdict(results, chain=CHAIN, memory=None, settings=PLAIN, **entry):
    now = work(results=results, journal=journal(**entry))
    step = check.require_pass(now, settings, chain, memory or CheckMemory(), warned=False)
    return "again" if step is check.CHECK_AGAIN else gist(now.seen.unless_failed(step))


@table(
    {
        "each round makes its own": ([], {}, "Probe"),
        "a fresh pass counts": ([did(PROBE, ago=2.9)], {}, "Done"),
        "an old one does not": ([did(PROBE, ago=3.1)], {}, "again"),
        "nor one of another pod": ([did(PROBE)], {"chain": replace(CHAIN, pod=pod("b"))}, "again"),
        "nor one of a route that was edited": (
            [did(PROBE)],
            {"chain": replace(CHAIN, route=Untyped(OWNED, {"rules": [2]}))},
            "again",
        ),
        "a failure is the outcome": ([did(PROBE, error=WRONG)], {}, "Failing WrongAnswer"),
        "one that lasts is looked into": (
            [did(PROBE, error=WRONG)],
            {"memory": FAILING},
            "Diagnose",
        ),
        "and what is found is the outcome, whatever was undone before": (
            [did(PROBE, error=WRONG), ELSEWHERE],
            {
                "memory": FAILING,
                "http01": Http01Entry(route=Slot(losses=2), edit=IngressEdit("site", "", "/")),
            },
            "Failing NamePointsElsewhere",
        ),
        "the settle time follows the first pass": (
            [did(PROBE)],
            {
                "memory": CheckMemory(passing_since=NOW),
                "settings": Http01Settings(None, settle_time=9),
            },
            "Waiting Settling",
        ),
        "and another check follows that": (
            [],
            {
                "memory": CheckMemory(passing_since=Instant(0, NOW.steady - 9)),
                "settings": Http01Settings(None, settle_time=9),
            },
            "Probe",
        ),
    }
)
def test_whether_it_counts(case):
    results, situation, expected = case
    assert verdict(results, **situation) == expected


@table(
    {
        "our pod alone": ([pod()], {}, CheckMemory(), "Done"),
        "a stranger has come": ([pod(), pod("b", owner=None)], {}, CheckMemory(), "Waiting"),
        "one has gone": ([pod()], {}, CheckMemory(other_pods=frozenset({1})), "Waiting"),
        "they have kept coming for half a minute": (
            [pod(), pod("b")],
            {},
            CheckMemory(disturbed_at=NOW.steady - 1, disturbed_since=NOW.steady - 30),
            "Done",
        ),
        "the route was put back": ([pod()], {"route": Slot(losses=1)}, CheckMemory(), "Waiting"),
        "and again": ([pod()], {"route": Slot(losses=2)}, CheckMemory(repairs=1), "Failing"),
        "but a while ago": ([pod()], {"route": Slot(losses=2)}, CheckMemory(repairs=2), "Done"),
    }
)
def test_whether_the_ingress_controller_may_still_be_catching_up(case):
    pods, slots, memory, expected = case
    now = work(pods=pods, journal=journal(http01=Http01Entry(pod=slot(pod()), **slots)))
    assert type(check.require_calm(now, check.notice(memory, now, CHAIN))).__name__ == expected


@table(
    {
        "a path": (RemovePath("web", None), "Waiting"),
        "a route": (Delete("Ingress", ()), "Waiting"),
        "only a pod": (Delete("Pod", ()), "Done"),
    }
)
def test_what_was_removed_for_the_last_holder_may_still_answer_for_the_next(case):
    memory = Memory()
    for action in (case[0], LetGo()):
        memory = learn(memory, did(action), NOW)
    assert type(check.require_calm(work(), memory.check)).__name__ == case[1]


@table({"a pod's": (CHAIN, True), "the responder's": (replace(CHAIN, pod=None), False)})
def test_an_unexplained_failure_speaks_of_a_pod_only_if_there_is_one(case):
    results = [did(PROBE, error=WRONG), did(Diagnose(WRONG, "", CHAIN.route), WRONG)]
    step = check.require_pass(work(results=results), PLAIN, case[0], FAILING, warned=False)
    assert step.message.startswith("The pod is ready") is case[1]
