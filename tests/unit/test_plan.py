from dataclasses import replace
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from solvers.http01.plan import (
    DELETED,
    AwaitExit,
    BackOff,
    Create,
    Delete,
    Record,
    Relabel,
    Seen,
    Settled,
    plan_one,
)
from solvers.model.journal import Slot
from solvers.model.resources import Meta

NOW = 1_000_000.0


def seen(name, age=0, leaving_since=None, grace=30, **facts):
    def ago(seconds):
        return datetime.fromtimestamp(NOW - seconds, UTC)

    meta = Meta(name=name, uid=f"uid-{name}", creation_timestamp=ago(age))
    if leaving_since is not None:
        meta.deletion_timestamp, meta.deletion_grace_period_seconds = ago(leaving_since), grace
    return Seen(meta, **{"canonical": name == "ours", "replaceable": False} | facts)


def kept(one, **more):
    return Slot(name=one.meta.name, uid=one.meta.uid, **more)


OURS, OLD, YOUNG = seen("ours"), seen("old", age=90), seen("young", age=5)
STARTING = replace(OURS, ready=False)
DEAD = replace(OURS, ready=False, defect="Evicted")
BROKEN = replace(STARTING, replaceable=True)
BARE = replace(OURS, labelled=False)
LEAVING, OVERDUE = seen("ours", leaving_since=1), seen("ours", leaving_since=11)
FINALIZED = seen("ours", leaving_since=99, grace=0)

CASES = {
    "a missing one is created": ([], Slot(), Create()),
    "the journalled one is left alone": ([OURS], kept(OURS), Settled(OURS)),
    "a survivor is journalled before any delete": ([OLD, OURS], Slot(), Record(kept(OURS))),
    "ready beats the canonical name": ([STARTING, YOUNG], Slot(), Record(kept(YOUNG))),
    "age decides between equals": ([YOUNG, OLD], Slot(), Record(kept(OLD))),
    "the journal beats a better candidate": ([STARTING, OLD], kept(OURS), Delete((OLD,))),
    "a loss is journalled before the replacement": (
        [],
        kept(OURS),
        Record(Slot(losses=1, cause=DELETED, not_before=NOW)),
    ),
    "a later loss starts a back-off": (
        [DEAD],
        kept(OURS, losses=2),
        Record(Slot(losses=3, cause="Evicted", not_before=NOW + 8)),
    ),
    "a back-off is waited out": ([], Slot(not_before=NOW + 8), BackOff(NOW + 8)),
    "a back-off from before a clock jump is not": ([], Slot(not_before=NOW + 9000), Create()),
    "a dead one goes before another is made": ([DEAD], Slot(losses=1), Delete((DEAD,))),
    "a terminating one delays its successor": ([LEAVING], Slot(), AwaitExit(LEAVING)),
    "one that is overdue is forced": ([OVERDUE], Slot(), Delete((OVERDUE,), force=True)),
    "force is not repeated against a finalizer": ([FINALIZED], Slot(), AwaitExit(FINALIZED)),
    "a new setting replaces a broken one": ([BROKEN], kept(OURS, settings="x"), Delete((BROKEN,))),
    "and that counts as no loss": ([], kept(OURS, settings="x", losses=5), Record(Slot())),
    "the same setting does not": ([BROKEN], kept(OURS, settings="now"), Settled(BROKEN)),
    "a new setting leaves a ready one": ([OURS], kept(OURS, settings="x"), Settled(OURS)),
    "labels are restored": (
        [BARE],
        kept(OURS),
        Relabel(BARE, kept(OURS, losses=1, cause="its labels were removed", not_before=NOW + 4)),
    ),
}


@pytest.mark.parametrize(("observed", "slot", "expected"), CASES.values(), ids=list(CASES))
def test_the_next_step(observed, slot, expected):
    assert plan_one(observed, slot, "now", NOW) == expected


SOME = st.builds(
    lambda ready, defect, leaving: {"ready": ready, "defect": defect, "leaving_since": leaving},
    st.booleans(),
    st.sampled_from(["", "", "Evicted"]),
    st.sampled_from([None, None, 1, 20]),
)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(SOME, max_size=4), st.sampled_from(["", "uid-0", "uid-3", "uid-gone"]))
def test_from_any_start_it_settles_on_one_and_creates_only_when_none_could_serve(facts, journalled):
    world = [seen(str(number), **each) for number, each in enumerate(facts)]
    usable = [one for one in world if not one.terminating and not one.defect]
    slot = Slot(uid=journalled)
    for _ in range(10):
        match plan_one(world, slot, "now", NOW):
            case Record(slot):
                pass
            case Delete(doomed):
                world = [one for one in world if one not in doomed]
            case AwaitExit(leaving):
                world.remove(leaving)
            case Create():
                assert not world and not usable
                world = [OURS]
            case Settled(survivor):
                assert [one for one in world if not one.terminating] == [survivor]
                assert survivor in (usable or [OURS])
                return
    pytest.fail("it did not settle")
