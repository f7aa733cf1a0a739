"""How a step ends: it waits, it fails, or it is done."""

from typing import NamedTuple

from msgspec import Struct

from solvers.model.reasons import Fault, Reason


class Instant(NamedTuple):
    wall: float
    """Seconds since the epoch, for what is stored or shown. It can jump."""
    steady: float
    """Seconds on this process's own clock, for waits."""


class Waiting(Struct, frozen=True, gc=False):
    """Work is under way, and nobody has to act.

    Each new message costs a status write, so it holds no countdown, counter or request ID.
    """

    reason: Reason
    message: str
    retry_after: float | None = None
    """When to look again. Without it, in proportion to the wait so far."""


class Failing(Struct, frozen=True, gc=False):
    """Someone may have to act. The message gives the cause and the remedy."""

    reason: Reason
    message: str
    retry_after: float | None = None
    """When to try again. Without it, after a back-off."""

    @classmethod
    def of(cls, fault: Fault) -> "Failing":
        return cls(fault.reason, fault.message, fault.retry_after)


class Done(Struct, frozen=True, gc=False):
    """Nothing more is needed."""


DONE = Done()
Outcome = Waiting | Failing | Done
