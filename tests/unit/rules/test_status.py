"""The status, Events, metrics and commands say the same."""

import pytest
from msgspec import convert

from solvers.diagnosis.progress import progress_of
from solvers.kube.errors import ApiError
from solvers.model.actions import Place, WriteStatus
from solvers.model.challenge import Source
from solvers.model.outcomes import Failing, Waiting
from solvers.model.reasons import Reason
from solvers.model.resources import ChallengeStatus
from solvers.model.stage import Report, status_changes
from solvers.rules import accept, refusals, status
from solvers.rules.memory import Display, Memory
from tests.unit.rules.given import CHALLENGE, NOW, challenge, did, gist, observed, table

STUCK = Failing(Reason.POD_UNSCHEDULABLE, "No node fits.")
STARTING = Waiting(Reason.POD_STARTING, "Soon.")
SHOWS_IT = challenge(
    {"state": "pending", "reason": "PodUnschedulable: No node fits.", "processing": True}
)
FORBIDDEN = ApiError(403, 'User "acme-solver" cannot patch resource "challenges/status"')


def shown(outcome, display=None, **facts):
    memory = Memory(subject="uid", displays={"uid": display or Display()})
    return status.show(observed(place=Place.ACTIVE, **facts), memory, outcome, NOW)


@table(
    {
        "a fault at once, with an Event": (STUCK, None, {}, ["WriteStatus", "Announce"]),
        "but only one Event": (STUCK, Display(announced={STUCK.reason}), {}, ["WriteStatus"]),
        "nothing once it is shown": (STUCK, None, {"challenges": (SHOWS_IT,)}, []),
        "progress not at first": (STARTING, None, {}, []),
        "but once it lasts": (STARTING, Display(behind_since=NOW.steady - 1), {}, ["WriteStatus"]),
        "what another overwrites meets a back-off": (
            STUCK,
            Display(written=Report(STUCK.reason, STUCK.message, processing=True)),
            {},
            [],
        ),
        "Ready never, as that needs a check": (
            accept.READY,
            Display(behind_since=0),
            {},
            [],
        ),
        "beside cert-manager only an Event": (STARTING, None, {"rival": True}, ["Announce"]),
    }
)
def test_what_is_written(case):
    outcome, display, facts, expected = case
    assert [gist(write) for write in shown(outcome, display, **facts)[1]] == expected


@table(
    {
        "the challenge is gone": (STUCK, {"challenges": ()}, Reason.POD_UNSCHEDULABLE),
        "its status may not be written": (
            STARTING,
            {"results": (did(WriteStatus(CHALLENGE, None), error=FORBIDDEN),)},
            Reason.ACCESS_DENIED,
        ),
    }
)
def test_a_fault_goes_on_the_lease_when(case):
    (news,) = shown(case[0], **case[1])[1]
    assert (news.reason, news.on_lease) == (case[2], True)


@pytest.mark.parametrize("source", Source)
@pytest.mark.parametrize("age", [5, 500])
def test_the_metrics_and_the_commands_agree_on_every_reason(source, age):
    before = challenge(source=source, created=NOW.wall - age)
    for reason in Reason:
        report = Report(reason, "Why.")
        written = convert(status_changes(before, report, NOW.wall), ChallengeStatus)
        memory = Memory(displays={"uid": Display(report)})
        (counted,) = status.unfinished(observed(before), memory, NOW.wall)
        fields = {name: getattr(written, name) for name in written.__struct_fields__}
        listed = progress_of(challenge(fields, source=source, created=before.created), NOW.wall)
        assert (listed.stage, listed.reason) == (counted.stage, counted.reason)


def quota(used, limited=4):
    figures = f"requested: pods=1, used: pods={used}, limited: pods={limited}"
    return Failing.of(refusals.explain_refusal(ApiError(403, f"exceeded quota: q, {figures}")))


@table(
    {
        "new usage waits": (quota(5), 10, 0, False),
        "for ten minutes": (quota(5), 700, 600, True),
        "or as long as the challenge was old": (quota(5), 7000, 3000, False),
        "and no longer": (quota(5), 7000, 3500, True),
        "a new allowance does not wait": (quota(4, limited=2), 10, 0, True),
    }
)
def test_a_quotas_figures_are_shown_at_a_falling_rate(case):
    outcome, age, behind, is_written = case
    assert "used: pods=4, limited: pods=4" in quota(4).message
    said = {"state": "pending", "reason": f"QuotaExceeded: {quota(4).message}", "processing": True}
    display = Display(behind_since=NOW.steady - behind, announced={outcome.reason})

    writes = shown(outcome, display, challenges=(challenge(said, created=NOW.wall - age),))[1]

    assert bool(writes) == is_written


@table(
    {
        "alone": (STARTING, 0, 1),
        "behind a few": (STARTING, 8, 2.2),
        "in a burst": (STARTING, 10, 15),
        "however large that is": (STARTING, 5000, 15),
        "in a long queue": (Waiting(Reason.QUEUED, ""), 1000, 50),
    }
)
def test_how_long_progress_lasts_before_it_is_written(case):
    outcome, crowd, delay = case
    due = status.show(observed(), Memory(subject="uid", crowd=crowd), outcome, NOW)[2]
    assert due - NOW.steady == pytest.approx(delay)
