"""One step for one key: take over, clean up after the last holder, solve for the next, and show."""

import math

from msgspec import Struct
from msgspec.structs import replace

from solvers.kube.errors import Conflict
from solvers.model import limits
from solvers.model.actions import (
    Action,
    Announce,
    ClearFlags,
    DeleteLease,
    LetGo,
    Move,
    Place,
    WriteJournal,
)
from solvers.model.challenge import Challenge, Type
from solvers.model.journal import Journal, Phase, blank
from solvers.model.outcomes import DONE, Done, Failing, Instant, Outcome, Waiting
from solvers.model.reasons import Fault, Reason
from solvers.model.stage import shown_in
from solvers.rules import admission, backoff, cleanup, dns01, pace, responder, status, takeover
from solvers.rules.check import CheckMemory
from solvers.rules.memory import LEASE, Memory, Step, learn
from solvers.rules.observed import Observed, Work, outcome_of
from solvers.rules.solve import solve

BUG = Fault(Reason.INTERNAL_ERROR, "A bug in acme-solver. Its log has the details.")
_OUTRUN = Failing(
    Reason.KUBERNETES_UNAVAILABLE,
    "The API server keeps turning a write down as out of date. Stop whatever keeps changing this "
    "challenge's objects or the namespace's quota; --log-level=debug names the object.",
)


class Decision(Struct, frozen=True):
    memory: Memory
    actions: tuple[Action, ...] = ()
    """To be taken in order until one fails. With none, the round is over."""
    outcome: Outcome = cleanup.TAKING_TURNS
    """Done when the key has no Lease, no live challenge and nothing left."""
    wake_at: float = math.inf
    """The steady time of the next round, unless an event brings it sooner."""


def decide(seen: Observed, memory: Memory, now: Instant) -> Decision:
    """Pure: no I/O, no clock, no logging, nothing changed in place."""
    situation = [(c.uid, c.finished, c.held_by_cert_manager) for c in seen.challenges]
    if not seen.results:
        memory = _begin_round(seen, memory, situation, now)
    for result in seen.results[memory.learned :]:
        memory = learn(replace(memory, learned=memory.learned + 1), result, now)
    if seen.results and isinstance(seen.results[-1].error, Conflict):
        counted = replace(memory.pace, conflicts=memory.pace.conflicts + 1)
        retry_at = now.steady + backoff.after_conflicts(counted.conflicts)
        if counted.conflicts <= limits.ROUTINE_CONFLICTS or counted.next_try is not None:
            return _decision(replace(memory, pace=counted), wake_at=retry_at)
        memory = replace(memory, pace=replace(counted, outcome=_OUTRUN, next_try=retry_at))
    if situation != memory.situation or seen.last(LetGo):
        # What this round has found so far was for other work.
        return _decision(memory, wake_at=now.steady)

    if memory.pace.next_try is None:
        memory, step = _try(seen, memory, now)
        if isinstance(step, Action):
            return _decision(memory, step)
        memory = _end_try(seen, memory, step, now)
    return _wind_up(seen, memory, now)


def _begin_round(seen: Observed, memory: Memory, situation: object, now: Instant) -> Memory:
    """A back-off ends when it is over or something has changed. Our own writes never end one."""
    before = after = memory.pace
    if situation != memory.situation:
        after = replace(after, failures=0)
        uids = {LEASE, *(challenge.uid for challenge in seen.challenges)}
        displays = {uid: shown for uid, shown in memory.displays.items() if uid in uids}
        memory = replace(memory, displays=displays)
    if seen.woken or situation != memory.situation:
        after = replace(after, next_try=None, changed_at=now.steady)
    elif now.steady >= (before.next_try or 0.0) or _lost_ready(seen, memory):
        after = replace(after, next_try=None)
    return replace(memory, learned=0, situation=situation, pace=after)


def _lost_ready(seen: Observed, memory: Memory) -> bool:
    """Another's write took Ready away, and to say it again needs a new check."""
    if not (memory.pace.outcome and memory.pace.outcome.reason is Reason.READY):
        return False
    shown = (shown_in(c) for c in seen.challenges if c.uid == memory.subject)
    return not any(report and report.reason is Reason.READY for report in shown)


def _try(seen: Observed, memory: Memory, now: Instant) -> Step:
    if any(result.error is BUG for result in seen.results):
        return memory, Failing.of(BUG)
    journal = seen.journal
    live = [challenge for challenge in seen.challenges if not challenge.finished]
    held = takeover.due(seen, memory.takeover, now)
    subject = journal.uid if journal else held.uid if held else live[0].uid if live else ""
    released = seen.last(DeleteLease)
    if (released and not released.error) or memory.subject not in ("", subject):
        return memory, LetGo(keep_record=bool(journal and journal.dns01))
    since = admission.admitted_at(seen.place, memory.admitted_at, now.steady)
    memory = replace(memory, subject=subject, admitted_at=since)
    try:
        if held:
            memory, step = takeover.take_over(_work(seen, held, now), memory)
        elif seen.lease_fault:
            step = Failing.of(seen.lease_fault)
        else:
            memory, step = _serve(seen, memory, live, now)
    except Fault as fault:
        step = outcome_of(fault)
    if isinstance(step, Announce) and not step.on_lease:
        step = replace(step, challenge=next((c for c in live if c.uid == subject), None))
    return memory, seen.unless_failed(step)


def _serve(seen: Observed, memory: Memory, live: list[Challenge], now: Instant) -> Step:
    journal = seen.journal
    challenge = next((c for c in live if c.uid == memory.subject), None)
    if journal and (challenge is None or _must_hand_back(seen, journal, challenge)):
        return _clean_up(seen, memory, journal, live, now)
    if challenge is None:
        return memory, DONE
    if status.is_rivals(seen, challenge):
        if seen.place is not Place.NONE:
            return memory, Move(challenge.type, challenge.namespace, Place.NONE)
        return memory, status.BOTH_RUNNING
    if seen.settings.drain and journal is None:
        return memory, status.DRAINING
    work = _work(seen, challenge, now)
    if (until := work.journal.rest_until) is not None:
        return _rest(work, memory, until)
    if write := admission.begin_rest(work, memory.pace.outcome):
        return memory, write
    return solve(work, memory)


def _must_hand_back(seen: Observed, journal: Journal, holder: Challenge) -> bool:
    draining = seen.settings.drain and not status.is_rivals(seen, holder)
    return journal.phase is Phase.CLEANING or (draining and journal.phase is Phase.PRESENTING)


def _clean_up(
    seen: Observed, memory: Memory, journal: Journal, live: list[Challenge], now: Instant
) -> Step:
    if journal.phase is not Phase.CLEANING:
        is_wanted = any(challenge.uid == journal.uid for challenge in live)
        step = DONE if is_wanted else cleanup.confirm_finished(seen, journal)
        if step is not DONE:
            return memory, step
        if not responder.is_only_a_token(journal):
            # The swap fails if another leader has moved on meanwhile.
            return memory, WriteJournal(replace(journal, phase=Phase.CLEANING))
    if seen.place is not Place.NONE:
        return memory, Move(journal.type, journal.namespace, Place.NONE)
    memory, step = _undo(seen, memory, journal, live[0] if live else None, now)
    if not isinstance(step, Done):
        return memory, step
    for challenge in seen.challenges:
        # cert-manager never presents again what it finds marked as presented.
        if seen.settings.drain and challenge.uid == journal.uid and _has_flags(seen, challenge):
            return memory, ClearFlags(challenge)
    return memory, DeleteLease()


def _rest(work: Work, memory: Memory, until: float) -> Step:
    journal = work.journal
    memory = replace(memory, presented_at=None, check=CheckMemory())
    memory, step = _undo(work.seen, memory, journal, None, work.now)
    if isinstance(step, Waiting):
        return memory, admission.resting(journal, until, step.retry_after)
    if not isinstance(step, Done):
        return memory, step
    if (emptied := admission.emptied(journal)) != journal:
        return memory, WriteJournal(emptied)
    if memory.dns01 != Memory().dns01:
        return memory, LetGo()
    return memory, admission.rest(work, until, is_new_leader=memory.pace.outcome is None)


def _undo(
    seen: Observed, memory: Memory, journal: Journal, heir: Challenge | None, now: Instant
) -> Step:
    if journal.type is Type.HTTP01 and not responder.is_only_a_token(journal):
        removed, step = cleanup.remove_objects(seen, journal, memory.removed, now.wall)
        return replace(memory, removed=removed), step
    if journal.dns01 is None:
        return memory, DONE
    assert seen.around
    successor = (heir, seen.issuers[heir.uid]) if heir else None
    record, step = dns01.clean_up(journal, successor, seen.settings, seen.around, memory.dns01, now)
    return replace(memory, dns01=record), step


def _end_try(seen: Observed, memory: Memory, outcome: Outcome, now: Instant) -> Memory:
    if isinstance(outcome, Done):
        return replace(memory, pace=pace.Pace(next_try=now.steady))
    subject = next((c for c in seen.challenges if c.uid == memory.subject), None)
    shown = subject and shown_in(subject)
    after = pace.after(
        memory.pace,
        outcome,
        now.steady,
        parked=seen.place is Place.PARKED,
        shown=shown.reason if shown else None,
    )
    return replace(memory, pace=after)


def _wind_up(seen: Observed, memory: Memory, now: Instant) -> Decision:
    """After a try, or in a back-off: free the slot, write the status, and remove strays."""
    outcome, wake_at = memory.pace.outcome, math.inf
    if outcome:
        for challenge in seen.challenges:
            if challenge.uid == memory.subject and not challenge.finished:
                move = admission.give_way(_work(seen, challenge, now), outcome, memory.admitted_at)
                if isinstance(move, Action):
                    return _decision(memory, move)
        memory, writes, due = status.show(seen, memory, outcome, now)
        if writes:
            return _decision(memory, *writes)
        look = admission.next_look(seen.place, memory.admitted_at, now.steady)
        wake_at = min(memory.pace.next_try or 0.0, due, look)
    for challenge in seen.challenges:
        has_lease = seen.journal and seen.journal.uid == challenge.uid
        if not challenge.finished or challenge.held_by_cert_manager or has_lease:
            continue
        if status.is_left_alone(seen, challenge):
            continue
        step = seen.unless_failed(cleanup.remove_strays(seen, challenge, now.wall))
        may_clear = not challenge.deleting and not status.is_rivals(seen, challenge)
        if not isinstance(step, Action) and may_clear and _has_flags(seen, challenge):
            step = seen.unless_failed(ClearFlags(challenge))
        if isinstance(step, Action):
            return _decision(memory, step)
        if step is not DONE:
            wait = limits.STRAY_POLL if isinstance(step, Waiting) else limits.LONGEST_RETRY / 2
            wake_at = min(wake_at, now.steady + wait)
    failed = status.write_failed(seen)
    memory = replace(memory, failed_writes=memory.failed_writes + 1 if failed else 0)
    if failed:
        wake_at = min(wake_at, now.steady + backoff.after_failures(memory.failed_writes))
    if outcome is None and wake_at == math.inf:
        return Decision(memory, outcome=DONE)
    return _decision(memory, wake_at=wake_at)


def _has_flags(seen: Observed, challenge: Challenge) -> bool:
    cleared = seen.last(ClearFlags, target=challenge.uid)
    flagged = challenge.status.presented or challenge.status.processing
    return flagged and not (cleared and cleared.error is None)


def _work(seen: Observed, challenge: Challenge, now: Instant) -> Work:
    journal = seen.journal or blank(challenge, seen.settings.install_id)
    return Work(seen, now, challenge, seen.issuers[challenge.uid], journal)


def _decision(memory: Memory, *actions: Action, wake_at: float = math.inf) -> Decision:
    return Decision(memory, actions, memory.pace.outcome or cleanup.TAKING_TURNS, wake_at)
