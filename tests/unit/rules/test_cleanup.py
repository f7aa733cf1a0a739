"""Nothing left, and nothing of others' touched."""

from dataclasses import replace

from solvers.kube.errors import ApiError
from solvers.model.actions import Met, ReadHolder, ReadLive, RemovePath
from solvers.model.journal import Bridge, Http01Entry, IngressEdit, ResponderEntry
from solvers.model.ways import Way, Ways
from solvers.rules import cleanup
from solvers.rules.observed import SolverObjects
from tests.unit.rules.given import (
    NAME,
    NOW,
    SETTINGS,
    challenge,
    did,
    gist,
    journal,
    observed,
    pod,
    slot,
    table,
)

FORBIDDEN = ApiError(403, 'User "acme-solver" cannot get resource "challenges"')
EDIT = IngressEdit("site", "", "/path")
SHARED = ResponderEntry(Way.SHARED, "key", "answer", Bridge("bridge", "", {}))
ROUTES_GONE = frozenset({"HTTPRoute", "Ingress", "Service"})


def read_holder(*value, **error):
    return {"challenges": (), "results": (did(ReadHolder(journal()), *value, **error),)}


@table(
    {
        "a final state is for good": ({"challenges": (challenge({"state": "valid"}),)}, "Done"),
        "so is a deletion that was seen": ({"challenges": (), "holder_departed": True}, "Done"),
        "absence from the cache is not": ({"challenges": ()}, "ReadHolder"),
        "a live read settles it": (read_holder(False), "Done"),
        "either way": (read_holder(True), "Waiting WaitingForTurn"),
        "forbidden is not gone": (read_holder(error=FORBIDDEN), "Failing AccessDenied"),
        "a deleted namespace is": ({"challenges": (), "namespace_is_gone": True}, "Done"),
    }
)
def test_whether_the_holder_has_finished(case):
    seen = observed(**case[0])
    assert gist(seen.unless_failed(cleanup.confirm_finished(seen, journal()))) == case[1]


def found(*pods):
    return (did(ReadLive("Pod", "web", (NAME,)), Met(pods)),)


@table(
    {
        "the path goes first": ({"edit": EDIT}, {}, frozenset(), "RemovePath"),
        "one that we may not remove is not given up": (
            {"edit": EDIT},
            {"results": (did(RemovePath("web", EDIT), error=FORBIDDEN),)},
            frozenset(),
            "Failing AccessDenied",
        ),
        "routes are looked for before the pod goes": (
            {},
            {"pods": [pod()]},
            frozenset(),
            "ReadLive",
        ),
        "then the pod": ({}, {"pods": [pod()]}, ROUTES_GONE, "Delete"),
        "which is waited for": ({}, {"pods": [pod(leaving=1)]}, ROUTES_GONE, "Waiting Presenting"),
        "unless only a finalizer holds it": (
            {},
            {"pods": [pod(leaving=1, grace=0)]},
            ROUTES_GONE,
            "Done",
        ),
        "one that the cache lacks is looked for": ({}, {}, ROUTES_GONE, "ReadLive"),
        "and goes by its journalled UID": (
            {"pod": slot(pod())},
            {"results": found(pod(owner=None, labelled=False))},
            ROUTES_GONE,
            "Delete",
        ),
        "a stranger with its name stays": (
            {},
            {"results": found(pod(owner="x", labelled=False))},
            ROUTES_GONE,
            "Done",
        ),
    }
)
def test_the_next_removal(case):
    entry, facts, removed, expected = case
    cleaning = journal(http01=Http01Entry(**entry))
    assert (
        gist(cleanup.remove_objects(observed(**facts), cleaning, removed, NOW.wall)[1]) == expected
    )


@table(
    {
        "a path": ({"edit": EDIT}, "/path in Ingress site"),
        "a bridge": ({"responder": SHARED}, f"HTTPRoute {NAME}, Service bridge"),
        "not what goes with its Challenge": ({"pod": slot(pod())}, None),
    }
)
def test_what_a_dropped_way_left_is_reported_once_and_holds_nothing_up(case):
    cleaning = journal(http01=Http01Entry(**case[0]))

    def step(*results):
        seen = observed(
            settings=replace(SETTINGS, ways=Ways(Way.STANDING)),
            objects=SolverObjects(unserved=frozenset(cleanup.REMOVAL_ORDER)),
            results=results,
        )
        return cleanup.remove_objects(seen, cleaning, frozenset(), NOW.wall)[1]

    if case[1]:
        assert case[1] in step().message
    assert gist(step(did(step())) if case[1] else step()) == "Done"


def test_no_http_route_is_looked_for_where_the_route_is_an_ingress():
    seen = observed(results=(did(RemovePath("web", EDIT)),))
    step = cleanup.remove_objects(seen, journal(http01=Http01Entry(edit=EDIT)), frozenset(), 0)[1]
    assert step.kind == "Ingress"


@table(
    {
        "the watch will tell when it has gone": ({"pods": [pod(leaving=1)]}, True),
        "not of one without its labels": (
            {"results": found(pod(leaving=1, labelled=False))},
            False,
        ),
    }
)
def test_whether_a_pod_that_is_leaving_needs_no_further_read(case):
    removed, _ = cleanup.remove_objects(observed(**case[0]), journal(), ROUTES_GONE, NOW.wall)
    assert ("Pod" in removed) is case[1]
