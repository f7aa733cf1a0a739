"""Whether the CA would find a written value: the look, the waits, and when to write it again."""

from msgspec.structs import replace

from solvers.model import limits
from solvers.model.actions import Action
from solvers.model.journal import Entry
from solvers.model.outcomes import DONE, Done, Failing, Instant, Outcome, Waiting
from solvers.model.reasons import Fault, Reason
from solvers.model.text import timestamp
from solvers.model.txt_actions import AskInSync, Look, Step, Survey
from solvers.model.txt_memory import Around, Dns01Memory, Evidence, Pause
from solvers.rules import ca_cache
from solvers.rules.backoff import doubling


def confirm(memory: Dns01Memory, around: Around, now: float) -> Step:
    """Done only right after a look that passed, made when every wait was over."""
    spread, entry, wanted = memory.spread, memory.entry, memory.wanted
    if not (memory.written and entry and wanted and memory.access) or memory.removal:
        unwritten = Waiting(Reason.PRESENTING, "Waiting for the DNS provider.", limits.WRITE_POLL)
        return honest(memory, (spread.pause and spread.pause.outcome(now)) or unwritten)
    if wait := _wait(memory, around, now):
        return honest(replace(memory, checked_at=None), wait)
    if spread.signalled and not spread.in_sync:
        return memory, AskInSync()
    if memory.checked_at is None or now - memory.checked_at > limits.CHECK_COUNTS_FOR:
        return memory, Look(entry, wanted.settings)
    if spread.ready_at is None:
        return confirm(replace(memory, spread=replace(spread, ready_at=now)), around, now)
    return memory, DONE


def honest(memory: Dns01Memory, step: Action | Outcome) -> Step:
    """Writing a missing record again is no progress until DNS shows that it helped."""
    if (fault := memory.spread.fault) and isinstance(step, Waiting):
        return memory, Failing(fault.reason, fault.message, step.retry_after)
    return memory, step


def learn(memory: Dns01Memory, result: object, now: Instant) -> Dns01Memory:
    spread = memory.spread
    since = now.steady if spread.missing_since is None else spread.missing_since
    interval = min(
        max(limits.QUICKEST_POLL, (now.steady - since) / 4), limits.LONGEST_LOOK_INTERVAL
    )
    match result:
        case Survey(lacking=()):
            return _seen(memory, result, now.steady)
        case Survey():
            memory = replace(memory, spread=replace(spread, missing_since=since))
            return _missing(memory, result, interval, now)
        case Fault():
            until = now.steady + max(limits.QUICKEST_LOOK_AFTER_A_FAULT, interval)
            pause = Pause(result.reason, result.message, until)
            spread = replace(spread, missing_since=since, pause=pause)
        case Done():
            spread = replace(spread, in_sync=True)
        case Waiting() | Failing():
            until = now.steady + max(result.retry_after or 0.0, 0.05)
            spread = replace(spread, pause=Pause(result.reason, result.message, until))
    return replace(memory, spread=spread, checked_at=None)


def _wait(memory: Dns01Memory, around: Around, now: float) -> Waiting | Failing | None:
    assert memory.wanted and memory.access
    spread, settle = memory.spread, memory.wanted.settings.settle
    if spread.pause and (pause := spread.pause.outcome(now)):
        return pause
    if (left := spread.checked_from - now) > limits.TIMER_SLACK:
        return Waiting(Reason.SETTLING, "Waiting out the delay before the check.", left)
    if spread.ready_at is not None:
        return ca_cache.wait(memory, spread.ready_at, around, now)
    if settle is None:
        settle = 0.0 if spread.signalled else memory.access.capabilities.settle_seconds
    watched = now - spread.last_seen_at < limits.LONGEST_LOOK_INTERVAL - limits.TIMER_SLACK
    if spread.seen_at is not None and watched and (left := spread.seen_at + settle - now) > 0:
        message = f"The TXT record is visible. Giving it {settle:g} s to reach every site."
        return Waiting(Reason.SETTLING, message, left)
    return None


def _seen(memory: Dns01Memory, found: Survey, now: float) -> Dns01Memory:
    spread = replace(
        memory.spread,
        pause=None,
        fault=None,
        missing_since=None,
        seen_at=now if memory.spread.seen_at is None else memory.spread.seen_at,
        last_seen_at=now,
        ttl=min(found.ttl, limits.LONGEST_TTL_WAITED_OUT),
    )
    return replace(memory, spread=spread, checked_at=now, evidence=Evidence.SEEN)


def _missing(memory: Dns01Memory, found: Survey, interval: float, now: Instant) -> Dns01Memory:
    assert memory.entry and memory.access
    spread, was_seen = memory.spread, memory.spread.seen_at is not None
    once = memory.access.writes_once
    first = limits.FIRST_WEBHOOK_REWRITE if once else limits.FIRST_REWRITE
    patience = doubling(first, spread.writes)
    absent_since = spread.checked_from
    if once:
        absent_since = max(absent_since, spread.missing_since or absent_since)
    elif spread.writes == 1 and was_seen:
        patience = 0.0
    reason = Reason.RECORD_NOT_VISIBLE
    if was_seen and spread.writes > 1:
        reason, interval = Reason.CHANGE_REVERTED, min(patience, limits.LONGEST_LOOK_INTERVAL)
        message = (
            f"The TXT record at {memory.entry.name} keeps disappearing, and is written again with "
            "back-off. Make whatever else manages the zone ignore _acme-challenge names."
        )
    elif found.denied_for:
        # The time is fixed when first seen, since each new text costs the caller a write.
        if spread.denied_until < now.wall:
            spread = replace(spread, denied_until=now.wall + found.denied_for)
        message = (
            f"A resolver ({found.lacking[0]}) does not show {found.lacking_at}, and its "
            f"negative TTL runs until {timestamp(spread.denied_until)}. Delay the first check "
            "until the record is out, or turn recursive-only mode off."
        )
    elif interval < limits.NORMAL_DNS_LAG / 4:
        reason, message = Reason.PRESENTING, "Waiting for the TXT record to spread."
    else:
        message = _describe(found, memory.entry)
    pause = Pause(reason, message, now.steady + interval)
    fault = pause if reason.is_fault else None
    return replace(
        memory,
        spread=replace(spread, pause=pause, fault=fault, seen_at=None, ready_at=None),
        checked_at=None,
        written=bool(found.showing) or now.steady - absent_since < patience,
    )


def _describe(found: Survey, entry: Entry) -> str:
    servers = ", ".join(found.lacking[:4])
    if found.lacking_at == entry.name:
        return (
            f"The TXT record was written at {entry.name} in zone {entry.zone}, but is not on "
            f"{servers}. If that lasts, check zone transfers, and that the provider holds the "
            "zone that the public sees."
        )
    if entry.name == entry.origin:
        return (
            f"The TXT record was written at {entry.name}, but a CNAME there sends the CA to "
            f"{found.lacking_at}. Follow CNAMEs (cnameStrategy: Follow), or remove that CNAME."
        )
    return (
        f"The TXT record was written at {entry.name}, but on {servers} the name "
        f"{entry.origin} does not lead there. Check its CNAME."
    )
