"""Only work under way holds a slot, and giving way is paced."""

from solvers.model.actions import Move, Place
from solvers.model.journal import Http01Entry, IngressEdit, Phase, Slot
from solvers.model.outcomes import Failing, Waiting
from solvers.model.reasons import Reason
from solvers.rules import admission
from tests.unit.rules.given import NOW, gist, journal, table, work

MADE = {"http01": Http01Entry(pod=Slot("pod", "uid"))}
ACCEPTING = MADE | {"phase": Phase.ACCEPTING}
STARTING, PRESENTING = Waiting(Reason.POD_STARTING, ""), Waiting(Reason.PRESENTING, "")
STUCK = Failing(Reason.POD_UNSCHEDULABLE, "No node fits.")


def where_to(step):
    return step.place if isinstance(step, Move) else gist(step)


@table(
    {
        "a starting pod keeps its slot": (Place.ACTIVE, MADE, STARTING, 100, "Done"),
        "so does a short wait": (Place.ACTIVE, MADE, PRESENTING, 29, "Done"),
        "a wait that drags on steps aside": (Place.ACTIVE, MADE, PRESENTING, 30, Place.ASIDE),
        "a long settle does so at once": (
            Place.ACTIVE,
            MADE,
            Waiting(Reason.SETTLING, "", 600),
            0,
            Place.ASIDE,
        ),
        "a young fault keeps its slot": (Place.ACTIVE, MADE, STUCK, 119, "Done"),
        "an old one is parked": (Place.ACTIVE, MADE, STUCK, 120, Place.PARKED),
        "also from aside": (Place.ASIDE, MADE, STUCK, 120, Place.PARKED),
        "a fault with nothing made needs no place": (Place.ACTIVE, {}, STUCK, 0, Place.NONE),
        "what the CA was sent to is never parked": (
            Place.ACTIVE,
            ACCEPTING,
            STUCK,
            500,
            Place.NONE,
        ),
        "nor evicted": (Place.EVICTED, ACCEPTING, STUCK, 500, Place.NONE),
        "Ready frees the slot at once": (
            Place.ACTIVE,
            ACCEPTING,
            Waiting(Reason.READY, ""),
            0,
            Place.NONE,
        ),
    }
)
def test_giving_way(case):
    place, entry, outcome, age, expected = case
    now = work(place=place, journal=journal(**entry))
    assert where_to(admission.give_way(now, outcome, NOW.steady - age)) == expected


@table(
    {
        "young work keeps its slot": (MADE, 119, Place.ACTIVE),
        "what was parked does not get one back": (MADE, 120, Place.ASIDE),
        "nor does what rests": (MADE | {"rest_until": 1.0}, 0, Place.NONE),
        "what cert-manager left has to queue": (
            {"http01": Http01Entry(edit=IngressEdit("site", "", "/"))},
            0,
            Place.NONE,
        ),
    }
)
def test_a_new_leader_places_work_in_flight(case):
    entry, age, expected = case
    assert admission.inherited_place(journal(**entry), age) is expected


def test_each_rest_is_twice_as_long_and_keeps_the_cause():
    rests = [
        admission.begin_rest(work(place=Place.EVICTED, journal=journal(rests=n)), STUCK).journal
        for n in range(4)
    ]
    assert [(each.rest_until - NOW.wall) / 60 for each in rests] == [30, 60, 120, 240]
    shown = admission.resting(rests[0], rests[0].rest_until, None)
    assert gist(shown) == "Failing PodUnschedulable" and shown.message.startswith("No node fits.")


def test_a_rest_that_begins_before_a_try_has_failed_names_the_last_cause():
    resting = admission.begin_rest(work(place=Place.EVICTED, journal=journal()), STUCK).journal
    returning = work(place=Place.PARKED, journal=resting)
    back = admission.rest(returning, resting.rest_until, is_new_leader=False).journal
    again = admission.begin_rest(work(place=Place.EVICTED, journal=back), STARTING).journal
    assert gist(admission.resting(again, again.rest_until, None)) == "Failing PodUnschedulable"


@table(
    {
        "it leaves its place": (Place.EVICTED, 1800, False, Place.NONE),
        "at first no room brings it back": (Place.NONE, 1576, False, "Waiting Queued"),
        "after an eighth it asks for room": (Place.NONE, 1575, False, Place.RETURNING),
        "but not of a leader who knows of nobody yet": (Place.NONE, 900, True, "Waiting Queued"),
        "room ends it": (Place.PARKED, 900, False, "WriteJournal"),
        "so does time": (Place.NONE, 0, False, "WriteJournal"),
        "and a clock that has jumped": (Place.NONE, 99_999, False, "WriteJournal"),
    }
)
def test_a_rest(case):
    place, left, is_new_leader, expected = case
    now = work(place=place, journal=journal(rests=1))
    assert where_to(admission.rest(now, NOW.wall + left, is_new_leader=is_new_leader)) == expected


def test_losses_outlast_a_rest():
    entry = Http01Entry(pod=Slot("pod", "uid", "settings", 9, "evicted", 5.0))
    assert admission.emptied(journal(http01=entry)).http01.pod == Slot("", "", "", 9, "evicted", 5)
