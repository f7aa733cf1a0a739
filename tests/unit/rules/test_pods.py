"""One pod, and no loops."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from solvers.http01 import pod_status
from solvers.kube.errors import ApiError
from solvers.model.actions import Create, Delete, Met, ReadLive, Relabel
from solvers.model.journal import Slot
from solvers.model.outcomes import Waiting
from solvers.model.resources import Pod
from solvers.rules.pods import DELETED, WantedObject, keep_one, record_loss
from tests.unit.rules.given import NAME, NOW, did, gist, pod, slot, table, work

WANTED = WantedObject(
    "Pod",
    {"metadata": {"name": NAME, "annotations": {}, "labels": {}}, "spec": {}},
    lambda obj: pod_status.cause_of_death(obj, NOW.wall),
)
READ = did(ReadLive("Pod", "web", (NAME,)), Met())
OURS, OLD, YOUNG = pod(), pod("old", age=90), pod("young", age=5)
STARTING, BROKEN = pod(ready=False), pod(ready=False, age=999)
DEAD = pod(ready=False, phase="Failed", reason="Evicted")
OVERDUE = pod(leaving=11)


def step(pods, journalled, results=(READ,)):
    return keep_one(work(pods=pods, results=results), WANTED, journalled)


def adopted(obj):
    return slot(obj, settings="adopted")


def delete(obj, **how):
    return Delete("Pod", (obj.metadata,), **how)


@table(
    {
        "a missing one is created": ([], Slot(), "Create"),
        "the journalled one is left alone": ([OURS], slot(OURS), OURS),
        "a survivor is journalled before any delete": ([OLD, OURS], Slot(), adopted(OURS)),
        "ready beats the canonical name": ([STARTING, YOUNG], Slot(), adopted(YOUNG)),
        "age decides between equals": ([YOUNG, OLD], Slot(), adopted(OLD)),
        "the journal beats a better one": (
            [STARTING, OLD],
            slot(OURS),
            delete(OLD, duplicates=True),
        ),
        "a stranger with our labels stays": ([OURS, pod("x", owner=None)], slot(OURS), OURS),
        "a stranger with our name is named": ([pod(owner="x")], Slot(), "Failing NameTaken"),
        "a loss is journalled before the replacement": (
            [],
            slot(OURS),
            Slot(losses=1, cause=DELETED, not_before=NOW.wall),
        ),
        "a later loss starts a back-off": (
            [DEAD],
            slot(OURS, losses=2),
            Slot(losses=3, cause="Evicted", not_before=NOW.wall + 8),
        ),
        "a back-off is waited out": (
            [],
            Slot(losses=12, not_before=NOW.wall + 4000),
            "Failing PodKeepsDying",
        ),
        "one from before a clock jump is not": (
            [],
            Slot(losses=3, not_before=NOW.wall + 9000),
            "Create",
        ),
        "a dead one goes before another is made": ([DEAD], Slot(losses=1), delete(DEAD)),
        "a terminating one delays its successor": ([pod(leaving=1)], Slot(), "Waiting Presenting"),
        "one that is overdue is forced": ([OVERDUE], Slot(), delete(OVERDUE, force=True)),
        "force is not repeated against a finalizer": (
            [pod(leaving=99, grace=0)],
            Slot(),
            "Failing StuckTerminating",
        ),
        "a new setting replaces a broken one": ([BROKEN], adopted(BROKEN), delete(BROKEN)),
        "and that counts as no loss": ([], slot(OURS, settings="x", losses=5), Slot()),
        "a new setting leaves a ready one": ([OURS], adopted(OURS), OURS),
    }
)
def test_the_next_step(case):
    pods, journalled, expected = case
    found = step(pods, journalled)
    assert (gist(found) if isinstance(expected, str) else found) == expected


@table(
    {
        "a create": ([], Slot(), ()),
        "a loss": ([], slot(OURS), ()),
        "a delete": ([OURS, OLD], slot(OURS), ()),
        "a create after a failed read": ([], Slot(), [did(READ.action, error=ApiError(0, ""))]),
        "a create after a delete": ([], Slot(), [READ, did(delete(OLD), Met())]),
    }
)
def test_the_cache_alone_is_no_ground_for(case):
    assert gist(step(*case)) == "ReadLive"


def test_labels_are_restored_and_the_next_time_only_after_a_pause():
    bare = pod(labelled=False)
    results = [did(READ.action, Met((bare,)))]
    repair = step([], slot(bare), results)
    assert isinstance(repair, Relabel) and repair.slot.not_before == NOW.wall + 4
    assert gist(step([], repair.slot, results)) == "Failing PodKeepsDying"


def test_the_pauses_between_replacements_double_for_a_whole_day():
    lost, pauses = Slot(), []
    for _ in range(18):
        lost = record_loss(lost, DELETED, 0)
        pauses.append(lost.not_before)
    assert pauses == [0, *(2**n for n in range(2, 17)), 86_400, 86_400]


SOME = st.fixed_dictionaries(
    {
        "ready": st.booleans(),
        "phase": st.sampled_from(["", "", "Failed"]),
        "leaving": st.sampled_from([None, None, 1, 20]),
    }
)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(SOME, max_size=4), st.sampled_from(["", "uid-0", "uid-3", "uid-gone"]))
def test_from_any_start_it_settles_on_one_and_creates_only_when_none_could_serve(facts, uid):
    world = [pod(str(number), **each) for number, each in enumerate(facts)]
    usable = [p for p in world if not p.metadata.deletion_timestamp and not p.status.phase]
    journalled = Slot(uid=uid)
    for _ in range(12):
        match found := step(world, journalled):
            case Slot():
                journalled = found
            case Delete(_, doomed):
                world = [p for p in world if p.metadata not in doomed]
            case Waiting():
                world = [p for p in world if not p.metadata.deletion_timestamp]
            case Create():
                assert not world and not usable
                world = [OURS]
            case Pod():
                assert [p for p in world if not p.metadata.deletion_timestamp] == [found]
                assert found in (usable or [OURS])
                return
    pytest.fail("it did not settle")
