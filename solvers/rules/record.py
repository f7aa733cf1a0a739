"""The life of a TXT value: journal it, write it, and remove it. `propagation` confirms the write.

Each rule gives the next action, or says what it waits for. `learn` takes in the action's result.
A value is journalled before it is written, and given up only when no retry can ever remove it.
"""

import math
import zlib

from msgspec.structs import replace

from solvers.model import limits
from solvers.model.journal import Entry
from solvers.model.outcomes import DONE, Done, Failing, Instant, Waiting
from solvers.model.reasons import Fault, Reason
from solvers.model.txt_actions import (
    ChangeRecord,
    Connect,
    Dns01Action,
    Locate,
    Placement,
    ReadValues,
    Receipt,
    SaveEntry,
    Step,
)
from solvers.model.txt_memory import (
    Access,
    Around,
    Call,
    Dns01Memory,
    Evidence,
    Pause,
    Removal,
    Retry,
    Shown,
    Spread,
    Wanted,
)
from solvers.rules import ca_cache, propagation, slots
from solvers.rules.backoff import doubling

_ABSENCE_BELIEVED_AFTER = {
    Evidence.NONE: limits.ABSENCE_BELIEVED_AFTER,
    Evidence.SEEN: limits.ABSENCE_BELIEVED_AFTER,
    Evidence.UNKNOWN: limits.UNWITNESSED_ABSENCE_BELIEVED_AFTER,
}

# Missing or refused credentials, or a config that can never work. All else passes by itself.
_HOPELESS = frozenset(
    {
        Reason.SECRET_MISSING,
        Reason.CREDENTIALS_REFUSED,
        Reason.AMBIENT_CREDENTIALS_DENIED,
        Reason.PROVIDER_CONFIG_INVALID,
        Reason.PROVIDER_NOT_ALLOWED,
        Reason.INVALID_SETTING,
        Reason.ZONE_NOT_FOUND,
        Reason.CNAME_LOOP,
        Reason.DELEGATION_MISSING,
    }
)
# Only a refusal that the provider put a name to is sure to have changed nothing.
_MAY_HAVE_LANDED = (Reason.PROVIDER_FAILED, Reason.PROVIDER_TIMEOUT)
_WRONG_PLACE = (Reason.CREDENTIALS_REFUSED, Reason.ZONE_NOT_FOUND, Reason.RECORD_REJECTED)
_NO_RETRY = Retry()
FOR_PROVIDER = Waiting(Reason.PRESENTING, "Waiting for the DNS provider.", limits.WRITE_POLL)


def recall(wanted: Wanted, entry: Entry) -> Dns01Memory:
    """A journal says where a value may be, and not that it is there."""
    return Dns01Memory(wanted, entry=entry, touched=True, evidence=Evidence.UNKNOWN)


def configure(memory: Dns01Memory, wanted: Wanted) -> Dns01Memory:
    spread = replace(memory.spread, pause=None)
    return replace(
        memory, wanted=wanted, placed=None, retry=_NO_RETRY, spread=spread, checked_at=None
    )


def publish(memory: Dns01Memory, stored: Entry | None, around: Around, now: float) -> Step:
    """Done once the provider has the value. `stored` is what the journal holds."""
    if memory.removal:
        memory = _reopen(memory)
    memory = _adopt(memory, stored, unwritten=memory.placed is not None)
    if memory.entry and memory.entry != stored:
        return memory, SaveEntry(memory.entry)
    if memory.written and memory.access:
        return memory, DONE
    if memory.call:
        return propagation.honest(*_follow_call(memory, now))
    return propagation.honest(*_write(memory, around, now))


def withdraw(
    memory: Dns01Memory,
    stored: Entry | None,
    around: Around,
    now: float,
    *,
    awaited: bool = False,
    patience: float = limits.HOPELESS_REMOVAL_PATIENCE,
) -> Step:
    """Done once the value is gone, or `left_behind`. It is due again at `late_until`, if any."""
    memory = leave(_adopt(memory, stored, unwritten=False), now)
    assert memory.removal
    if memory.call:
        return _follow_call(memory, now)
    if memory.late_until is not None and now >= memory.late_until:
        again = Removal(now) if memory.removal.done else memory.removal
        memory = replace(memory, late_until=None, touched=True, removal=again)
    assert memory.removal
    if memory.removal.done:
        return memory, DONE
    removal, retry = memory.removal, memory.retry
    hopeless = retry.hopeless_since is not None and now - retry.hopeless_since >= patience
    believed_after = _ABSENCE_BELIEVED_AFTER.get(memory.evidence, math.inf)
    if hopeless and memory.evidence is not Evidence.TAKEN:
        believed_after = 0.0
    elif awaited and memory.evidence in (Evidence.NONE, Evidence.SEEN):
        believed_after = memory.access.capabilities.settle_seconds if memory.access else 0.0
    memory, step = _remove(memory, around, now, believes_dns=now - removal.since >= believed_after)
    if isinstance(step, Failing) and hopeless:
        removal = replace(removal, done=True, left_behind=retry.failure)
        return replace(memory, removal=removal, late_until=None), DONE
    if isinstance(step, Done):
        memory = replace(memory, removal=replace(removal, done=True), retry=_NO_RETRY)
    return memory, step


def leave(memory: Dns01Memory, now: float) -> Dns01Memory:
    """From here on nothing waits for it, and the CA no longer asks for it."""
    if memory.removal:
        return memory
    return replace(
        ca_cache.end_visit(memory, now),
        removal=Removal(now),
        retry=_NO_RETRY,
        placed=None,
        shown=None,
        checked_at=None,
        turn_until=-math.inf,
        waits_for_slot=False,
    )


def learn(memory: Dns01Memory, action: Dns01Action, result: object, now: Instant) -> Dns01Memory:
    if isinstance(action, ChangeRecord):
        return _learn_call(memory, action, result, now.steady)
    if not isinstance(action, Connect | Locate | ReadValues):
        return propagation.learn(memory, result, now)
    match result:
        case Access():
            if result != memory.access:
                memory = replace(memory, access=result, retry=_NO_RETRY, refusals=0)
            return replace(memory, retry=replace(memory.retry, tried_at=now.steady))
        case Placement():
            return replace(memory, placed=result.entry, warning=result.warning)
        case Shown():
            return replace(memory, shown=result)
        case Fault():
            return _back_off(memory, result, now.steady)
    return memory


def _write(memory: Dns01Memory, around: Around, now: float) -> Step:
    entry, placed = memory.entry, memory.placed
    if pause := memory.spread.pause and memory.access and memory.spread.pause.outcome(now):
        return memory, pause
    stays = bool(entry and placed and (entry.name, entry.zone) == (placed.name, placed.zone))
    if entry and placed and not entry.zone:
        return memory, SaveEntry(placed)
    if placed and memory.touched and not stays:
        # The delegation has changed. The old entry stands until its value is gone.
        memory, step = _remove(memory, around, now, believes_dns=True)
        if not isinstance(step, Done):
            return memory, step
        memory = replace(memory, touched=False, evidence=Evidence.NONE, retry=_NO_RETRY, shown=None)
    memory, step = _reach_provider(memory, now)
    if not isinstance(step, Done):
        return memory, step
    assert memory.wanted
    if not placed:
        return memory, Locate(memory.wanted, _tries_wildcard(memory))
    if memory.wanted.rehearsal and memory.warning and not memory.touched:
        # The write would hide a site, or stay in a resolver's cache. Only a renewal is worth that.
        return memory, memory.warning
    if entry and stays:
        placed = replace(placed, older=entry.older)
    if any(peer.is_calling("remove", now) for peer in _sharers(placed, around)):
        return memory, FOR_PROVIDER
    if found := _look_before_repeating(memory, placed, now):
        return found
    turn = slots.Turn(placed.older)
    if placed.slot:
        memory, answer = slots.take_turn(memory, placed, around, now)
        if isinstance(answer, Fault):
            return _reach_provider(_back_off(memory, answer, now), now)
        if isinstance(answer, Waiting) and (last := memory.retry.failure):
            # Waiting for a turn to try again is no progress.
            return memory, Failing(last.reason, last.message, answer.retry_after)
        if not isinstance(answer, slots.Turn):
            return memory, answer
        turn = answer
    if (placed := replace(placed, older=turn.older)) != entry:
        return memory, SaveEntry(placed)
    if turn.already_there:
        return _written(memory, now), DONE
    memory = replace(slots.begin_write(memory), placed=None, call=Call("add", now))
    return _follow_call(memory, now)


def _tries_wildcard(memory: Dns01Memory) -> bool:
    """A wildcard CNAME may be meant for challenges, with a key that can write only at its end.

    That is tried after the 1st, 4th, 16th ... refusal. Each try costs two journal writes.
    """
    if not (count := memory.refusals):
        # One with no zone is cert-manager's, which follows every CNAME.
        entry = memory.entry
        return entry is not None and (entry.name != entry.origin or not entry.zone)
    return count.bit_count() == 1 and count.bit_length() % 2 == 1


def _look_before_repeating(memory: Dns01Memory, entry: Entry, now: float) -> Step | None:
    """A webhook may refuse a value that it already has, or store it twice."""
    assert memory.wanted and memory.access
    settings, spread = memory.wanted.settings, memory.spread
    if not (memory.access.writes_once and memory.touched and settings.check) or spread.writes:
        return None
    if (
        settings.recursive_only
        and 0 < memory.retry.count < limits.FAILURES_BEFORE_ASKING_A_RESOLVER
    ):
        return None
    if memory.shown is None:
        return memory, ReadValues(entry.name, settings)
    if entry.value in (memory.shown.values or ()):
        return _written(memory, now), DONE
    if memory.evidence is Evidence.UNKNOWN and not spread.pause:
        message = "Waiting to see whether the TXT record was written before the restart."
        pause = Pause(Reason.PRESENTING, message, now + limits.UNWITNESSED_WRITE_SHOWS_WITHIN)
        memory = replace(memory, shown=None, spread=replace(spread, pause=pause))
        return memory, Waiting(pause.reason, message, limits.UNWITNESSED_WRITE_SHOWS_WITHIN)
    return None


def _remove(memory: Dns01Memory, around: Around, now: float, *, believes_dns: bool) -> Step:
    entry, wanted = memory.entry, memory.wanted
    if not (entry and wanted and memory.touched):
        return memory, DONE
    if memory.access and not memory.access.capabilities.can_delete:
        return memory, DONE
    if not entry.zone and memory.placed:
        memory = replace(memory, entry=(entry := memory.placed), placed=None)
    if entry.zone and (shared := _leave_to_sharers(memory, entry, around, now)):
        return shared
    knows_where = entry.zone or not wanted.settings.follow_cnames
    if memory.is_stalled and believes_dns and knows_where and wanted.settings.check:
        if memory.shown is None:
            return memory, ReadValues(entry.name, wanted.settings)
        if memory.shown.values is not None and entry.value not in memory.shown.values:
            return replace(memory, touched=False), DONE
    memory, step = _reach_provider(memory, now)
    if not isinstance(step, Done):
        return memory, step
    if not entry.zone:
        return memory, Locate(wanted, through_wildcard=True)
    return _follow_call(replace(memory, call=Call("remove", now)), now)


def _leave_to_sharers(memory: Dns01Memory, entry: Entry, around: Around, now: float) -> Step | None:
    sharers = _sharers(entry, around)
    if any(peer.is_calling("add", now) for peer in sharers):
        return memory, FOR_PROVIDER
    users = [peer for peer in sharers if peer.touched and not (peer.removal or peer.is_stalled)]
    for peer in users:
        assert peer.wanted and peer.entry and memory.wanted
        if (peer.wanted.realm, peer.entry.zone) == (memory.wanted.realm, entry.zone):
            return replace(memory, touched=False), DONE
    # Theirs may be a second copy, or this very one under another config. So each removes its own.
    if users and memory.removal and now - memory.removal.since < limits.SHARED_VALUE_PATIENCE:
        message = "Another challenge still uses this value, through another provider."
        return memory, Waiting(Reason.WAITING_FOR_TURN, message, limits.SLOT_POLL)
    return None


def _sharers(entry: Entry, around: Around) -> list[Dns01Memory]:
    place = (entry.name, entry.value)
    return [p for p in around.peers if p.entry and (p.entry.name, p.entry.value) == place]


def _reach_provider(memory: Dns01Memory, now: float) -> Step:
    """Done when credentials are in hand and no back-off is running."""
    assert memory.wanted
    retry = memory.retry
    connect = Connect(memory.wanted.choice, to_remove=memory.removal is not None)
    if retry.failure and not retry.under_way:
        if now - retry.tried_at >= limits.CREDENTIALS_FRESH_FOR:
            return memory, connect
        if pause := retry.failure.outcome(now):
            return memory, pause
        memory = replace(memory, retry=replace(retry, under_way=True), shown=None)
    return memory, DONE if memory.access else connect


def _follow_call(memory: Dns01Memory, now: float) -> Step:
    call = memory.call
    assert call and memory.entry
    if call.slow and now - call.heard_at < limits.WRITE_POLL / 2:
        if cause := memory.retry.failure or call.holdup:
            return memory, Failing(cause.reason, cause.message, limits.WRITE_POLL)
        return memory, FOR_PROVIDER
    called_off = call.verb == "add" and memory.removal is not None
    return memory, ChangeRecord(call.verb, memory.entry, memory.retry.batch_limit, called_off)


def _learn_call(
    memory: Dns01Memory, action: ChangeRecord, receipt: object, now: float
) -> Dns01Memory:
    if isinstance(receipt, Fault):
        memory, receipt = replace(memory, touched=True), Receipt(receipt)
    if not isinstance(receipt, Receipt):
        known = memory.call.holdup if memory.call else None
        holdup = receipt if isinstance(receipt, Failing) else known
        return replace(memory, call=Call(action.verb, now, slow=True, holdup=holdup))
    memory, fault = replace(memory, call=None, shown=None), receipt.fault
    if action.verb == "add":
        in_doubt = fault is not None and fault.reason in _MAY_HAVE_LANDED
        memory = slots.end_write(memory, now, landed=fault is None, in_doubt=in_doubt)
        memory = replace(memory, touched=memory.touched or in_doubt)
        if fault and fault.reason is Reason.PROVIDER_TIMEOUT:
            memory = replace(
                memory, timed_out=True, late_until=now + limits.LATE_WRITE_LANDS_WITHIN
            )
        once = memory.access is not None and memory.access.writes_once
        if action.called_off:
            return replace(memory, touched=memory.touched or not fault)
        if not fault or (once and memory.is_lost):
            return _written(memory, now, signalled=receipt.signalled)
        # A webhook has one word for every failure.
        if fault.reason in _WRONG_PLACE or (once and fault.reason is Reason.PROVIDER_FAILED):
            memory = replace(memory, refusals=memory.refusals + 1)
    if not fault:
        return replace(memory, touched=False, retry=_NO_RETRY)
    if receipt.batch_size > 1 and fault.reason is not Reason.PROVIDER_THROTTLED:
        # One name may be to blame even if the provider does not say so. Smaller batches on each
        # retry free the others, and cost no extra calls while the provider is down.
        limit = math.ceil(receipt.batch_size / 4)
        memory = replace(memory, retry=replace(memory.retry, batch_limit=limit))
    return _back_off(memory, fault, now, receipt.jitter)


def _written(memory: Dns01Memory, now: float, *, signalled: bool = False) -> Dns01Memory:
    assert memory.wanted
    spread = replace(
        memory.spread,
        writes=memory.spread.writes + 1,
        checked_from=now + memory.wanted.settings.first_check_delay,
        signalled=signalled,
        in_sync=False,
        pause=None,
    )
    return replace(
        memory,
        written=True,
        touched=True,
        evidence=Evidence.SEEN if memory.evidence is Evidence.SEEN else Evidence.TAKEN,
        spread=spread,
        retry=_NO_RETRY,
        placed=None,
        shown=None,
        turn_until=-math.inf,
    )


def _back_off(
    memory: Dns01Memory, fault: Fault, now: float, jitter: float | None = None
) -> Dns01Memory:
    assert memory.wanted
    retry = memory.retry
    # A value is as good as random, and keeps those that failed together from returning together.
    jitter = jitter or 1 + zlib.crc32(memory.wanted.value.encode()) % 256 / 1024
    wait = doubling(limits.FIRST_RETRY * jitter, retry.count + 1, limits.LONGEST_RETRY)
    since = now if retry.hopeless_since is None else retry.hopeless_since
    retry = Retry(
        Pause(fault.reason, fault.message, now + max(wait, fault.retry_after or 0)),
        retry.count + 1,
        now,
        since if fault.reason in _HOPELESS else None,
        retry.batch_limit,
    )
    return replace(memory, retry=retry, shown=None, turn_until=-math.inf)


def _adopt(memory: Dns01Memory, stored: Entry | None, *, unwritten: bool) -> Dns01Memory:
    if stored is None or stored == memory.entry or (memory.entry and not stored.zone):
        return memory
    return replace(memory, entry=stored, touched=memory.touched or not unwritten)


def _reopen(memory: Dns01Memory) -> Dns01Memory:
    """Wanted again: it is written and checked afresh, and keeps what its cleanup must know."""
    return replace(
        memory,
        removal=None,
        written=False,
        spread=Spread(),
        retry=_NO_RETRY,
        placed=None,
        shown=None,
        sibling_wait=None,
        # A provider that cannot delete was given no credentials for the cleanup.
        access=memory.access if memory.access and memory.access.identity else None,
    )
