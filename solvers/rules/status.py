"""Guarantee 6: each challenge shows the last outcome. Faults at once, progress when it lasts."""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from solvers.kube.errors import ApiError
from solvers.model import limits
from solvers.model.actions import Action, Announce, SayReady, WriteStatus
from solvers.model.challenge import Challenge, Source
from solvers.model.journal import Phase
from solvers.model.outcomes import Failing, Instant, Waiting
from solvers.model.reasons import Reason
from solvers.model.stage import Report, Stage, Unfinished, is_presented, shown_in, status_changes
from solvers.rules import backoff, refusals
from solvers.rules.admission import ADMITTED
from solvers.rules.cleanup import TAKING_TURNS
from solvers.rules.memory import LEASE, Display, Memory
from solvers.rules.observed import Observed, outcome_of
from solvers.rules.pace import is_long_wait

BOTH_RUNNING = Failing(
    Reason.BOTH_CONTROLLERS_RUNNING,
    "cert-manager's challenges controller is running, so acme-solver stands down. "
    "Start cert-manager with --controllers=*,-challenges.",
    math.inf,
)
DRAINING = Waiting(Reason.DRAINING, "acme-solver runs with --drain, and starts nothing.", math.inf)
_DRAIN_WAITS = {
    Reason.VALIDATING: "until the CA gives its verdict",
    Reason.READY: "until its issuer deletes it",
    Reason.BOTH_CONTROLLERS_RUNNING: "until cert-manager has finished it",
}
# Whoever else is at work writes the status too, and the two would answer each other for ever.
_EVENT_ONLY = (Reason.BOTH_CONTROLLERS_RUNNING, Reason.OTHER_INSTALL)


def is_rivals(seen: Observed, challenge: Challenge) -> bool:
    return seen.rival and challenge.source is Source.CERT_MANAGER


def is_left_alone(seen: Observed, challenge: Challenge) -> bool:
    """A drain touches none of cert-manager's Challenges but those that it has to hand back."""
    if not seen.settings.drain or challenge.source is Source.NATIVE:
        return False
    is_holder = seen.journal is not None and seen.journal.uid == challenge.uid
    return challenge.held_by_cert_manager or not (is_holder or shown_in(challenge))


def show(
    seen: Observed, memory: Memory, outcome: Waiting | Failing, now: Instant
) -> tuple[Memory, tuple[Action, ...], float]:
    """The writes that are due, or else the steady time at which the next one is."""
    next_due, seen_by_tenant = math.inf, False
    for challenge in seen.challenges:
        if challenge.rehearsal:
            # Its Rehearsal shows the outcome.
            seen_by_tenant = True
            continue
        display = memory.displays.get(challenge.uid, Display())
        if is_left_alone(seen, challenge):
            continue
        if challenge.finished:
            holds_deletion = challenge.held_by_cert_manager and isinstance(outcome, Failing)
            if holds_deletion and (news := _news(display, outcome, challenge)):
                return memory, news, next_due
            continue
        report = _report_for(seen, memory, outcome, challenge)
        if written := seen.last(WriteStatus, target=challenge.uid):
            if written.error is None:
                seen_by_tenant = True
            continue
        seen_by_tenant = True
        # Ready is an accept, which only a pass that has just checked may write.
        is_behind = report.reason not in (*_EVENT_ONLY, Reason.READY) and bool(
            status_changes(challenge, report, now.wall)
        )
        since = now.steady if display.behind_since is None else display.behind_since
        display = replace(display, report=report, behind_since=since if is_behind else None)
        memory = memory.with_display(challenge.uid, display)
        if not is_behind:
            said_ready = report.reason is Reason.READY and seen.last(SayReady) is not None
            speaks = said_ready or report.reason in _EVENT_ONLY
            if speaks and (news := _news(display, report, challenge)):
                return memory, news, next_due
            continue
        due = since + _delay(challenge, memory, outcome, display, report)
        if _has_only_new_usage(challenge, report):
            # By the challenge's age, so that a restart does not start the doubling again.
            age_then = now.wall - challenge.created - (now.steady - since)
            due = since + max(limits.USAGE_NEWS_DELAY, age_then)
        if due <= now.steady:
            event = _event_for(challenge, report)
            news = _news(display, event, challenge, blocks=report.reason.is_fault) if event else ()
            return memory, (WriteStatus(challenge, report), *news), next_due
        next_due = min(next_due, due)
    return memory, _tell_operator(seen, memory, outcome, seen_by_tenant), next_due


def _report_for(
    seen: Observed, memory: Memory, outcome: Waiting | Failing, challenge: Challenge
) -> Report:
    if is_rivals(seen, challenge):
        return Report(BOTH_RUNNING.reason, BOTH_RUNNING.message)
    failing, phase = isinstance(outcome, Failing), seen.journal and seen.journal.phase
    if challenge.uid == memory.subject and phase is not Phase.CLEANING:
        admitted = phase is Phase.ACCEPTING or seen.place in ADMITTED
        return Report(outcome.reason, outcome.message, memory.presented_at, admitted)
    subject_is_live = any(c.uid == memory.subject and not c.finished for c in seen.challenges)
    if failing and (phase is Phase.CLEANING or not subject_is_live):
        return Report(outcome.reason, outcome.message)
    wait = DRAINING if seen.settings.drain else TAKING_TURNS
    return Report(wait.reason, wait.message)


def _has_only_new_usage(challenge: Challenge, report: Report) -> bool:
    """A quota's usage moves with every pod in the namespace, and each new text costs a write."""
    shown = shown_in(challenge)
    if not shown or not shown.reason is report.reason is Reason.QUOTA_EXCEEDED:
        return False
    return refusals.without_usage(shown.message) == refusals.without_usage(report.message)


def _delay(
    challenge: Challenge,
    memory: Memory,
    outcome: Waiting | Failing,
    display: Display,
    report: Report,
) -> float:
    if display.written == report:
        # Something else is overwriting what we write.
        return backoff.after_failures(display.rewrites)
    shown = shown_in(challenge)
    was_ready = shown is not None and shown.reason is Reason.READY
    if report.reason.is_fault or was_ready or (is_long_wait(outcome) and report.presented_at):
        return 0.0
    # In a burst, most have moved on before their news is due, and it would only slow the rest.
    usual = limits.FIRST_NEWS_DELAY + memory.crowd * limits.NEWS_DELAY_FOR_EACH_AHEAD
    if report.reason is Reason.QUEUED:
        spread = memory.crowd / limits.QUEUED_WRITES_A_SECOND
        return min(usual, limits.LONGEST_QUEUED_NEWS_DELAY) + spread
    if shown and shown.reason.is_fault:
        return limits.FIRST_NEWS_DELAY
    same_step = is_presented(challenge) == (report.presented_at is not None)
    if memory.in_burst or (shown and shown.reason is not Reason.QUEUED and same_step):
        return limits.FURTHER_NEWS_DELAY
    return usual


def _event_for(challenge: Challenge, report: Report) -> Report | None:
    if report.reason.is_fault:
        return report
    presented = Report(Reason.PRESENTING, f"Presented the {challenge.type} answer.")
    return None if report.presented_at is None else presented


def _tell_operator(
    seen: Observed, memory: Memory, outcome: Waiting | Failing, seen_by_tenant: bool
) -> tuple[Action, ...]:
    """A fault that no status can show goes on the Lease, in our own namespace."""
    display = memory.displays.get(LEASE, Display())
    cleaning = seen.journal is not None and seen.journal.phase is Phase.CLEANING
    unseen = isinstance(outcome, Failing) and (cleaning or not seen_by_tenant) and not seen.rival
    said = outcome if unseen else _drain_wait(seen, outcome)
    news = _news(display, said, None) if said else ()
    error = (write := seen.last(WriteStatus)) and write.error
    if isinstance(error, ApiError) and (why := outcome_of(error)).reason is Reason.ACCESS_DENIED:
        return news or _news(display, why, None)
    return news


def _drain_wait(seen: Observed, outcome: Waiting | Failing) -> Waiting | None:
    how_long = _DRAIN_WAITS.get(outcome.reason)
    if outcome.reason is Reason.SETTLING and outcome.retry_after:
        how_long = f"for {math.ceil(outcome.retry_after)} s"
    if not (seen.settings.drain and seen.journal and how_long):
        return None
    whom = f"{seen.journal.namespace}/{seen.journal.name}"
    return Waiting(outcome.reason, f"The drain waits for {whom} {how_long}. {outcome.message}")


def _news(
    display: Display,
    said: Report | Waiting | Failing,
    challenge: Challenge | None,
    blocks: bool = False,
) -> tuple[Announce, ...]:
    if said.reason in display.announced:
        return ()
    return (Announce(said.reason, said.message, challenge is None, challenge, blocks),)


def write_failed(seen: Observed) -> bool:
    return any(r.error and isinstance(r.action, WriteStatus) for r in seen.results)


def unfinished(seen: Observed, memory: Memory, now: float) -> Iterator[Unfinished]:
    """The same reports, for the metrics."""
    live = [challenge for challenge in seen.challenges if not challenge.finished]
    for challenge in (each for each in live if not each.rehearsal):
        report = memory.displays.get(challenge.uid, Display()).report
        report = report or shown_in(challenge) or Report(Reason.QUEUED, "")
        age = now - challenge.created
        yield Unfinished(challenge.type, report.stage(age), report.reason, age, challenge.namespace)
    if not live and seen.journal and memory.pace.outcome:
        journal, reason = seen.journal, memory.pace.outcome.reason
        yield Unfinished(journal.type, Stage.CLEANING, reason, 0.0, journal.namespace)
