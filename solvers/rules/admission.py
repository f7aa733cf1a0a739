"""Guarantees 2 and 7 for slots: only work that is under way holds one, and giving way is paced.

A challenge that waits on another party steps aside. One that keeps failing is parked. Past
--max-parked it gives up its objects and rests, each time for twice as long.
"""

import math

from msgspec.structs import replace

from solvers.model import limits
from solvers.model.actions import Move, Place, WriteJournal
from solvers.model.challenge import Type
from solvers.model.journal import Http01Entry, Journal, Phase, Slot
from solvers.model.outcomes import DONE, Failing, Waiting
from solvers.model.reasons import Reason, reason_of
from solvers.model.stage import shown_in
from solvers.model.text import printable, timestamp
from solvers.rules import backoff
from solvers.rules.observed import Next, Work
from solvers.rules.pace import is_long_wait

ADMITTED = (Place.ACTIVE, Place.ASIDE, Place.PARKED, Place.EVICTED)


def holds_something(journal: Journal) -> bool:
    return journal.http01 is not None or journal.dns01 is not None


def inherited_place(journal: Journal, age: float) -> Place:
    """Where a new leader puts work in flight, going by its Lease's age, before it admits any."""
    # What cert-manager left has no slot yet, and a tenant can forge it.
    http01, dns01 = journal.http01, journal.dns01
    is_ours = (http01 and (http01.pod != Slot() or http01.responder or not http01.edit)) or (
        dns01 and dns01.record.zone
    )
    if journal.rehearsal:
        return Place.NONE
    if not is_ours or journal.phase is not Phase.PRESENTING or journal.rest_until is not None:
        return Place.NONE
    return Place.ACTIVE if age < limits.PARK_AFTER else Place.ASIDE


def admitted_at(place: Place, known: float | None, now: float) -> float | None:
    if place not in ADMITTED:
        return None
    # One that is first met with no slot has had its time in one.
    return known if known is not None else now - limits.PARK_AFTER * (place is not Place.ACTIVE)


def admit(work: Work) -> Next:
    place, type_ = work.seen.place, work.challenge.type
    # A trial has been admitted with its Rehearsal, and takes no real challenge's slot.
    if work.journal.phase is Phase.ACCEPTING or place in ADMITTED or work.challenge.rehearsal:
        return DONE
    if place is not Place.QUEUED:
        return _move(work, Place.QUEUED)
    settings = work.seen.settings
    limit = settings.max_http01 if type_ is Type.HTTP01 else settings.max_dns01
    flag = f"--max-concurrent-{type_.solver_field}"
    return Waiting(
        Reason.QUEUED, f"Waiting for one of the {limit} slots for {type_} ({flag}).", math.inf
    )


def give_way(work: Work, outcome: Waiting | Failing, since: float | None) -> Next:
    """Once a try has ended: frees the slot unless the work is under way."""
    place, journal = work.seen.place, work.journal
    if place not in ADMITTED or journal.rest_until is not None:
        return DONE
    age = 0.0 if since is None else work.now.steady - since
    idle = is_long_wait(outcome) or (
        age >= limits.SLOT_HELD_WHILE_WAITING
        and isinstance(outcome, Waiting)
        and outcome.reason is not Reason.POD_STARTING
    )
    wanted = place
    if journal.phase is Phase.ACCEPTING:
        # The CA or the issuer may be looking, so its objects must not be taken away.
        if place is not Place.ACTIVE or age >= limits.SLOT_HELD_WHILE_WAITING:
            wanted = Place.NONE
        if outcome.reason is Reason.READY:
            wanted = Place.NONE
    elif isinstance(outcome, Failing) and not holds_something(journal):
        wanted = Place.NONE
    elif place is Place.EVICTED:
        pass
    elif isinstance(outcome, Failing) and age >= limits.PARK_AFTER:
        wanted = Place.PARKED
    elif is_long_wait(outcome) or (idle and place is Place.ACTIVE):
        wanted = Place.ASIDE
    return DONE if wanted is place else _move(work, wanted)


def next_look(place: Place, since: float | None, now: float) -> float:
    """When `give_way` may next decide otherwise with nothing else changed."""
    if since is None or place not in (Place.ACTIVE, Place.ASIDE):
        return math.inf
    due = (since + limits.SLOT_HELD_WHILE_WAITING, since + limits.PARK_AFTER)
    return next((time for time in due if time > now), math.inf)


def begin_rest(work: Work, outcome: Waiting | Failing | None) -> WriteJournal | None:
    journal = work.journal
    evicted = work.seen.place is Place.EVICTED and journal.phase is Phase.PRESENTING
    if not evicted or journal.rest_until is not None:
        return None
    why = outcome if isinstance(outcome, Failing) else shown_in(work.challenge)
    # One that has just come back may have to give way again before a try has failed.
    cause = journal.rest_cause
    if why and why.reason.is_fault:
        cause = f"{why.reason}: {printable(why.message, 700)}"
    return work.write(
        rests=journal.rests + 1,
        rest_until=work.now.wall + _length_of_rest(journal.rests + 1),
        rest_cause=cause,
    )


def emptied(journal: Journal) -> Journal:
    """Once its objects are gone. The losses stay, or each turn would begin with many creates."""
    if (entry := journal.http01) is None:
        return replace(journal, dns01=None)
    pod, service, route = (
        Slot(losses=slot.losses, cause=slot.cause, not_before=slot.not_before)
        for slot in (entry.pod, entry.service, entry.route)
    )
    kept = Http01Entry(
        pod=pod,
        service=service,
        route=route,
        exact_path_refused=entry.exact_path_refused,
        node_port_refused=entry.node_port_refused,
    )
    return replace(journal, http01=kept)


def rest(work: Work, until: float, *, is_new_leader: bool) -> Next:
    """For one whose objects are gone."""
    journal, place = work.journal, work.seen.place
    length, left = _length_of_rest(journal.rests), until - work.now.wall
    # A time further off than the whole rest was written before the clock jumped.
    over = not 0 < left <= 2 * length
    # A new leader has yet to find out who is parked, so the room that it sees is not real.
    early = not is_new_leader and length - left >= length * limits.SHORTEST_PART_OF_A_REST
    wanted = Place.RETURNING if early and not over else Place.NONE
    if place not in (wanted, Place.PARKED):
        return _move(work, wanted)
    if over or place is Place.PARKED:
        return work.write(rest_until=None)
    return resting(journal, until, left)


def resting(journal: Journal, until: float, retry_after: float | None) -> Waiting | Failing:
    message = (
        f"To stay within --max-parked it rests until {timestamp(until)} at the latest. Delete "
        "the Challenge to try at once."
    )
    reason = reason_of(journal.rest_cause)
    if reason and reason.is_fault:
        return Failing(reason, f"{journal.rest_cause.partition(': ')[2]} {message}", retry_after)
    return Waiting(Reason.QUEUED, message, retry_after)


def _length_of_rest(count: int) -> float:
    return backoff.doubling(limits.FIRST_REST, count)


def _move(work: Work, place: Place) -> Move:
    return Move(work.challenge.type, work.challenge.namespace, place)
