"""Writes a challenge's status: faults at once, mere progress only when it lasts."""

from collections.abc import Callable
from dataclasses import dataclass

from solvers import backoff
from solvers.controller.progress import Display
from solvers.controller.solver import Term
from solvers.kube.errors import Conflict
from solvers.model.challenge import FINAL_STATES, Challenge, Source, Verdict
from solvers.model.reasons import Reason
from solvers.model.resources import ChallengeStatus, Manifest, condition
from solvers.model.stage import shown_in
from solvers.model.text import printable, timestamp

_MESSAGE_LIMIT = 1000
_FIRST_NEWS_DELAY = 1.0
_FURTHER_NEWS_DELAY = 15.0
_QUEUED_WRITES_A_SECOND = 50
_ATTEMPTS = 5
# Whoever else is at work writes the status too, and the two would answer each other for ever.
_EVENT_ONLY = (Reason.BOTH_CONTROLLERS_RUNNING, Reason.OTHER_INSTALL)


@dataclass(frozen=True, slots=True)
class Report:
    reason: Reason
    message: str
    presented_at: float | None = None
    processing: bool = False
    urgent: bool = False

    @property
    def text(self) -> str:
        return f"{self.reason}: {printable(self.message, _MESSAGE_LIMIT)}"


class StatusWriter:
    def __init__(self, term: Term) -> None:
        self._term = term
        self._next_queued_write = 0.0

    async def show(self, challenge: Challenge, report: Report, display: Display) -> float | None:
        """Returns the seconds until a write that was put off is due."""
        if report.reason in _EVENT_ONLY:
            self._announce(challenge, report.reason, report.message, display)
            return None
        obj = self._term.cluster.object_of(challenge)
        if obj is None or not self._changes(challenge, obj.status, report):
            display.behind_since = display.turn_at = None
            return None
        now = self._term.clock.monotonic()
        if (due := self._due(challenge, obj.status, report, display, now)) > now:
            return due - now

        await self._write(challenge, lambda status: self._changes(challenge, status, report))
        display.rewrites = display.rewrites + 1 if display.written == report else 0
        display.written, display.behind_since, display.turn_at = report, None, None
        if report.reason.is_fault or report.reason is Reason.READY:
            self._announce(challenge, report.reason, report.message, display)
        elif report.presented_at is not None:
            message = f"Presented the {challenge.type} answer."
            self._announce(challenge, Reason.PRESENTING, message, display)
        return None

    async def conclude(self, challenge: Challenge, outcome: Verdict, words: str) -> None:
        reason, message = {
            Verdict.VALID: (Reason.VALID, "The CA has verified the name."),
            Verdict.INVALID: (Reason.VALIDATION_FAILED, f"The CA could not verify it: {words}"),
            Verdict.ERRORED: (Reason.CA_REFUSED, words),
        }.get(outcome, (Reason.AUTHORIZATION_EXPIRED, f"The CA says that {words}."))
        final = {"state": outcome, "reason": Report(reason, message).text}
        final |= {"presented": False, "processing": False}  # type: ignore[dict-item]
        if await self._write(challenge, lambda now: {} if now.state in FINAL_STATES else final):
            self._term.events.on_challenge(challenge, reason, message)
            self._term.metrics.finished.labels(challenge.type, outcome).inc()
            if outcome is Verdict.VALID:
                self.count_success(challenge)

    def count_success(self, challenge: Challenge) -> None:
        seconds = max(0.0, self._term.clock.now() - challenge.created)
        self._term.metrics.time_to_valid.labels(challenge.type).observe(seconds)

    async def clear_flags(self, challenge: Challenge) -> None:
        """Say that nothing of it is presented or in hand."""
        cleared = {"presented": False, "processing": False}
        await self._write(challenge, lambda now: cleared if now.presented or now.processing else {})

    def _due(
        self,
        challenge: Challenge,
        status: ChallengeStatus,
        report: Report,
        display: Display,
        now: float,
    ) -> float:
        if display.behind_since is None:
            display.behind_since = now
        if display.written == report:
            # Something else is overwriting what we write.
            return display.behind_since + backoff.after_failures(display.rewrites)
        if report.urgent or report.reason.is_fault or report.reason is Reason.READY:
            return now
        if report.reason is Reason.QUEUED:
            # Thousands may be queued, and must not crowd out the work that they wait for.
            if display.turn_at is None:
                earliest = max(now + _FIRST_NEWS_DELAY, self._next_queued_write)
                display.turn_at = self._next_queued_write = earliest + 1 / _QUEUED_WRITES_A_SECOND
            return display.turn_at
        shown, presented = shown_in(challenge, status)
        # After a burst the route is moments from the verdict, which says more.
        same_step = presented == (report.presented_at is not None) or shown is Reason.POD_STARTING
        as_good = shown and not shown.is_fault and same_step
        as_good = as_good and shown not in (Reason.QUEUED, Reason.READY)
        return display.behind_since + (_FURTHER_NEWS_DELAY if as_good else _FIRST_NEWS_DELAY)

    def _changes(self, challenge: Challenge, status: ChallengeStatus, report: Report) -> Manifest:
        if status.state in FINAL_STATES:
            return {}
        if challenge.source is Source.NATIVE:
            changes = _native_changes(status, report, timestamp(self._term.clock.now()))
        else:
            wanted = {
                "state": status.state or "pending",
                "reason": report.text,
                "presented": report.presented_at is not None,
                "processing": report.processing,
            }
            changes = {} if all(getattr(status, k) == v for k, v in wanted.items()) else wanted
        # Only along with other changes: an older CRD drops the field.
        if changes and report.presented_at is not None:
            changes["presentedAt"] = timestamp(report.presented_at)
        return changes

    async def _write(
        self, challenge: Challenge, changes_to: Callable[[ChallengeStatus], Manifest]
    ) -> bool:
        term = self._term
        cache = term.cluster.challenges[challenge.source]
        obj = term.cluster.object_of(challenge)
        for attempts_left in reversed(range(_ATTEMPTS)):
            if (
                not obj
                or obj.metadata.uid != challenge.uid
                or not (changes := changes_to(obj.status))
            ):
                break
            try:
                patched = await term.api.patch(
                    cache.kind, obj.metadata, {"status": changes}, "status"
                )
            except Conflict:
                if not attempts_left:
                    raise
                term.metrics.conflicts.inc()
                obj = await cache.read(term.api, challenge.namespace, challenge.name)
            else:
                cache.learn(patched)
                return True
        return False

    def _announce(
        self, challenge: Challenge, reason: Reason, message: str, display: Display
    ) -> None:
        if reason not in display.announced:
            display.announced |= {reason}
            self._term.events.on_challenge(challenge, reason, message)


def presented_since(challenge: Challenge, status: ChallengeStatus) -> float | None:
    if shown_in(challenge, status)[1] and status.presented_at:
        return status.presented_at.timestamp()
    return None


def _native_changes(status: ChallengeStatus, report: Report, now: str) -> Manifest:
    verdict = (str(report.reason), printable(report.message, _MESSAGE_LIMIT))
    presented = report.presented_at is not None
    wanted = {
        "Presented": ("True", "Presenting", "The answer is in place.")
        if presented
        else ("False", *verdict),
        "Ready": (str(report.reason is Reason.READY), *verdict),
    }
    conditions, changed = [], False
    for type_, (holds, reason, message) in wanted.items():
        old = condition(status.conditions, type_)
        changed |= (old.status, old.reason, old.message) != (holds, reason, message)
        since = old.last_transition_time if old.status == holds else None
        conditions.append(
            {
                "type": type_,
                "status": holds,
                "reason": reason,
                "message": message,
                "lastTransitionTime": timestamp(since.timestamp()) if since else now,
            }
        )
    return {"conditions": conditions} if changed else {}
