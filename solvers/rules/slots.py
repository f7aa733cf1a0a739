"""For a service that keeps only the last few values: no write may evict one that is in use.

Eviction goes by age. A newer value that has finished frees nothing, so each live value carries a
count of the writes that came after it. Writes go one at a time, or their order would be lost.
"""

import math
from collections.abc import Collection, Mapping

from msgspec import Struct
from msgspec.structs import replace

from solvers.model import limits
from solvers.model.journal import Entry
from solvers.model.outcomes import Waiting
from solvers.model.reasons import Fault, Reason
from solvers.model.txt_actions import ReadValues
from solvers.model.txt_memory import Around, Dns01Memory, Occupancy


class Turn(Struct, frozen=True):
    older: tuple[str, ...]
    already_there: bool = False


def take_turn(
    memory: Dns01Memory, entry: Entry, around: Around, now: float
) -> tuple[Dns01Memory, Turn | ReadValues | Waiting | Fault]:
    assert memory.wanted and memory.access and entry.slot
    settings, realm = memory.wanted.settings, memory.wanted.realm
    capacity = memory.access.capabilities.values_per_name or 1
    rivals = [p for p in around.peers if p.wanted and p.wanted.realm == realm]
    users = {
        peer.entry.value: peer.entry.older
        for peer in (*rivals, memory)
        if peer.entry and peer.entry.slot == entry.slot and _uses_a_slot(peer)
    }
    held = around.occupancy or Occupancy(entry.slot)
    known = memory.occupancy
    if not known or (known.name, known.version) != (held.name, held.version):
        memory = replace(memory, occupancy=held, shown=None)
    # With one slot, a repeat can evict only itself, and any other value is in the way.
    unsure = capacity > 1 and bool(held.in_doubt or users.keys() - held.newer.keys())
    busy = any(now < peer.turn_until or peer.is_calling("add", now) for peer in rivals)
    if unsure and memory.shown and not busy:
        if memory.shown.values is None and settings.check:
            return memory, Fault(
                Reason.DNS_LOOKUP_FAILED,
                f"No server shows the values at {entry.slot}, and a write might evict one "
                "that is in use. Check its delegation.",
            )
        held, unsure = _as_shown(held, users, memory.shown.values, capacity), False
        memory = replace(memory, occupancy=held)

    def waiting(reason: Reason, message: str, seconds: float) -> tuple[Dns01Memory, Waiting]:
        full = reason is Reason.WAITING_FOR_SLOT
        idle = replace(memory, waits_for_slot=full, turn_until=-math.inf)
        return idle, Waiting(reason, message, seconds)

    # A write under way can only make a value older, so a full name is known to be full.
    newer = {value: held.newer.get(value, capacity) if capacity > 1 else 0 for value in users}
    is_there = capacity > 1 and newer.get(entry.value, capacity) < capacity
    if is_there and not (unsure or memory.is_lost):
        return replace(memory, waits_for_slot=False), Turn(users[entry.value], already_there=True)
    in_the_way = {value for value, count in newer.items() if count == capacity - 1} - {entry.value}
    if in_the_way and settings.check and in_the_way <= _unproven(memory, rivals):
        if not (memory.shown or busy):
            return memory, ReadValues(entry.slot, settings)
        if memory.shown and memory.shown.values is not None:
            in_the_way &= memory.shown.values
    if in_the_way and (busy or not unsure):
        kept = f"its last {capacity} values" if capacity > 1 else "one value"
        message = (
            f"{entry.slot} keeps only {kept}, and a write would evict one that is in use. "
            "This one is written when that challenge has finished."
        )
        return waiting(Reason.WAITING_FOR_SLOT, message, limits.SLOT_POLL)
    if busy or held.next_write - now > limits.TIMER_SLACK:
        message = f"Waiting for another write to {entry.slot} to end."
        left = limits.SLOT_WRITE_POLL if busy else held.next_write - now
        return waiting(Reason.PRESENTING, message, left)
    memory = replace(memory, waits_for_slot=False, turn_until=now + limits.SLOT_TURN_LASTS)
    # A resolver that is asked before the write would cache the answer.
    looks = unsure or (capacity > 1 and settings.check and not settings.recursive_only)
    if looks and not memory.shown:
        return memory, ReadValues(entry.slot, settings)
    shown = (memory.shown and memory.shown.values) or ()
    older = {value for value in shown if len(value) == len(entry.value)} | users.keys()
    # Counts that no user needs would pile up.
    kept_counts = {value: count for value, count in held.newer.items() if value in users}
    memory = replace(memory, occupancy=replace(held, newer=kept_counts))
    return memory, Turn(tuple(sorted(older - {entry.value})))


def begin_write(memory: Dns01Memory) -> Dns01Memory:
    """In doubt from the start, in case its end is never heard of."""
    if not (memory.entry and memory.entry.slot and (held := memory.occupancy)):
        return memory
    held = replace(held, version=held.version + 1, in_doubt=memory.entry.value)
    return replace(memory, occupancy=held, turn_until=-math.inf)


def end_write(memory: Dns01Memory, now: float, *, landed: bool, in_doubt: bool) -> Dns01Memory:
    held = memory.occupancy
    if not (held and held.in_doubt):
        return memory
    ended = Occupancy(
        held.name,
        held.version + 1,
        _after_write(held.newer, held.in_doubt) if landed else held.newer,
        held.in_doubt if in_doubt else None,
        now + limits.SLOT_WRITE_SPACING if landed or in_doubt else held.next_write,
    )
    return replace(memory, occupancy=ended)


def _unproven(memory: Dns01Memory, rivals: list[Dns01Memory]) -> set[str]:
    """Another tenant can claim any name for an account of its own. DNS shows if that is true."""
    own = memory.wanted and memory.wanted.choice
    return {
        peer.wanted.value
        for peer in rivals
        if own and peer.wanted and peer.wanted.choice
        if peer.wanted.choice.namespace != own.namespace
    }


def _uses_a_slot(memory: Dns01Memory) -> bool:
    """A removal keeps it for one try, so that the next value is not written just before."""
    gone = memory.removal and (memory.removal.done or memory.retry.count)
    return memory.touched and not (gone or memory.is_lost or memory.waits_for_slot)


def _after_write(newer: Mapping[str, int], value: str) -> dict[str, int]:
    return {other: count + 1 for other, count in newer.items()} | {value: 0}


def _as_shown(
    held: Occupancy,
    users: Mapping[str, Collection[str]],
    shown: frozenset[str] | None,
    capacity: int,
) -> Occupancy:
    """Settle a write in doubt, and place the values from before a restart."""
    newer = dict(held.newer)
    if held.in_doubt and held.in_doubt in (shown or ()):
        newer = _after_write(newer, held.in_doubt)
    elif held.in_doubt:
        newer[held.in_doubt] = capacity
    for value in users.keys() - newer.keys():
        if shown is None:
            newer[value] = capacity - 1
        else:
            # Whatever is not older than it came after it.
            newer[value] = len(shown - {value, *users[value]}) if value in shown else capacity
    return replace(held, version=held.version + 1, newer=newer, in_doubt=None)
