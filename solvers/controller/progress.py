"""What the leader remembers of one key between passes, and when to look at it again.

Losing this costs nothing but a shorter back-off: all that must last is in the journal.
"""

from dataclasses import dataclass, field

from solvers import backoff
from solvers.controller.validation import Validation
from solvers.model.reasons import Fault, Reason
from solvers.model.stage import Stage

# A new route or record fails in these ways until it takes effect, so they are polled for, and
# are news only once they last.
_OFTEN_PASSING = frozenset(
    {
        Reason.PORT_UNREACHABLE,
        Reason.CONNECTION_DROPPED,
        Reason.BACKEND_UNREACHABLE,
        Reason.WRONG_ANSWER,
        Reason.BAD_REDIRECT,
        Reason.NAME_POINTS_ELSEWHERE,
        Reason.INGRESS_CLASS_UNKNOWN,
        Reason.ROUTE_NOT_ACCEPTED,
        Reason.RECORD_NOT_VISIBLE,
        Reason.NAME_TAKEN,
    }
)
_BENEFIT_OF_DOUBT = 15.0
_UNDER_WAY = "Waiting for the answer to become visible."


@dataclass(slots=True)
class Display:
    """The status writer's memory of one challenge."""

    behind_since: float | None = None
    turn_at: float | None = None
    written: object = None
    rewrites: int = 0
    announced: frozenset[Reason] = frozenset()


@dataclass(slots=True)
class Progress:
    changed_at: float
    situation: object = None
    subject: str = ""
    """The UID of the challenge being solved."""
    stage: Stage = Stage.QUEUED
    reason: Reason | None = None
    message: str = ""
    long_wait: bool = False
    presented_at: float | None = None
    admitted_at: float | None = None
    hold_until: float | None = None
    woken: bool = False
    failures: int = 0
    conflicts: int = 0
    inherit_attempts: int = 0
    finalizers_removed_at: float | None = None
    doubtful_since: float | None = None
    validation: Validation | None = None
    displays: dict[str, Display] = field(default_factory=dict)

    @property
    def is_starting(self) -> bool:
        return self.reason in (Reason.POD_STARTING, Reason.PRESENTING)

    def wake(self, now: float) -> None:
        """Something that it depends on has changed."""
        self.woken = True
        self.changed_at = now

    def is_held(self, now: float) -> bool:
        """Whether its back-off is still running. Its own status writes never end one."""
        woken, self.woken = self.woken, False
        return not woken and self.hold_until is not None and now < self.hold_until

    def block(self, blocked: Fault, now: float, *, parked: bool) -> None:
        reason, message, wait = blocked.reason, blocked.message, blocked.retry_after
        doubtful = reason in _OFTEN_PASSING
        if not doubtful:
            self.doubtful_since = None
        elif self.doubtful_since is None:
            self.doubtful_since = now
            self.changed_at = now

        if reason.is_fault and not doubtful:
            self.failures += 1
            pace = backoff.after_failures(self.failures)
        elif parked and now - self.changed_at > 2 * _BENEFIT_OF_DOUBT:
            pace = backoff.CAP
        else:
            pace = backoff.while_waiting(now - self.changed_at)
        if wait is None:
            wait = pace
        if self.doubtful_since is not None:
            doubt_left = self.doubtful_since + _BENEFIT_OF_DOUBT - now
            if doubt_left > 0:
                reason, message, wait = Reason.PRESENTING, _UNDER_WAY, min(wait, doubt_left)

        self.reason, self.message = reason, message
        self.long_wait = reason is Reason.SETTLING and wait >= _BENEFIT_OF_DOUBT / 3
        # Even in a long wait, look now and then at what no watch covers.
        self.hold_until = now + (wait if reason in _UNPOLLED else min(wait, backoff.CAP))


_UNPOLLED = frozenset({Reason.QUEUED, Reason.DRAINING, Reason.BOTH_CONTROLLERS_RUNNING})
