"""The CA's resolver keeps the set that it saw at a name, which hides any value that comes later."""

import math

from msgspec.structs import replace

from solvers.model import limits
from solvers.model.outcomes import Waiting
from solvers.model.reasons import Reason
from solvers.model.txt_memory import Around, Dns01Memory, Visit


def begin_visit(memory: Dns01Memory, now: float) -> Dns01Memory:
    is_rehearsal = memory.wanted and memory.wanted.rehearsal
    if not memory.entry or memory.is_visited or memory.removal or is_rehearsal:
        return memory
    ttl = memory.entry.ttl if memory.spread.ttl is None else memory.spread.ttl
    earlier = (visit for visit in memory.visits if now < visit.ended + visit.ttl)
    visit = Visit(memory.entry.name, now, math.inf, ttl + limits.CACHE_SLACK)
    return replace(memory, visits=(*earlier, visit))


def end_visit(memory: Dns01Memory, now: float) -> Dns01Memory:
    if not memory.is_visited:
        return memory
    return replace(memory, visits=(*memory.visits[:-1], replace(memory.visits[-1], ended=now)))


def wait(memory: Dns01Memory, ready_at: float, around: Around, now: float) -> Waiting | None:
    """For a value that every server has shown since `ready_at`."""
    assert memory.entry and memory.wanted
    name, wanted = memory.entry.name, memory.wanted
    if wanted.rehearsal:
        return None
    own_ttl = (memory.spread.ttl or 0) + limits.CACHE_SLACK
    stale_until, visited, siblings = -math.inf, False, []
    for peer in (memory, *around.peers):
        assert peer.wanted
        # Anyone can name any record, so a stranger is not waited for, nor believed on the TTL.
        is_kin = peer.wanted.realm == wanted.realm
        if is_kin and peer is not memory and not (peer.removal or peer.wanted.rehearsal):
            siblings.append(peer)
        for visit in peer.visits:
            if visit.name == name and now < visit.ended + visit.ttl:
                visited = True
                if visit.began < ready_at and peer.wanted.value != wanted.value:
                    ttl = max(own_ttl, visit.ttl if is_kin else 0)
                    stale_until = max(stale_until, min(visit.ended, ready_at) + ttl)
    if stale_until > now:
        message = (
            f"The CA was sent to {name} before this value was there. "
            "Waiting out the TTL, since its resolver may still hold the old values."
        )
        return Waiting(Reason.SETTLING, message, stale_until - now)
    hold = 0.0 if siblings or visited else memory.sibling_wait or 0.0
    if any(s.spread.ready_at is None and not (s.is_stalled or s.is_visited) for s in siblings):
        hold = limits.SIBLING_LAG
    if now - ready_at < hold and not memory.is_visited:
        message = f"Waiting for the other value at {name}, so that the CA sees both."
        return Waiting(
            Reason.SETTLING, message, max(limits.QUICKEST_SIBLING_POLL, (now - ready_at) / 4)
        )
    return None
