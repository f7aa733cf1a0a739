"""When to try again after an outcome, and when a fault that often passes becomes news."""

import math

from msgspec import Struct
from msgspec.structs import replace

from solvers.model import limits
from solvers.model.outcomes import Failing, Waiting
from solvers.model.reasons import Reason
from solvers.rules import backoff

# A new route or record fails in these ways until it takes effect, so they are polled for.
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
        Reason.STANDING_ROUTE_SHADOWED,
        Reason.RECORD_NOT_VISIBLE,
        Reason.NAME_TAKEN,
    }
)
_UNDER_WAY = "Waiting for the answer to become visible."


class Pace(Struct, frozen=True):
    """Times are steady."""

    outcome: Waiting | Failing | None = None
    """That of the last try."""
    next_try: float | None = None
    """None while a try is under way."""
    changed_at: float = 0.0
    failures: int = 0
    conflicts: int = 0
    doubtful_since: float | None = None


def after(
    pace: Pace, outcome: Waiting | Failing, now: float, *, parked: bool, shown: Reason | None
) -> Pace:
    """`shown` is the reason in the status, which outlasts a restart."""
    doubtful = outcome.reason in _OFTEN_PASSING
    if not doubtful:
        pace = replace(pace, doubtful_since=None)
    elif pace.doubtful_since is None:
        is_known = shown in _OFTEN_PASSING and (parked or pace.outcome is None)
        pace = replace(pace, doubtful_since=-math.inf if is_known else now, changed_at=now)

    failing = isinstance(outcome, Failing)
    if failing and not doubtful:
        pace = replace(pace, failures=pace.failures + 1)
        wait = backoff.after_failures(pace.failures)
    elif failing and parked and now - pace.changed_at > 2 * limits.BENEFIT_OF_DOUBT:
        wait = limits.LONGEST_RETRY
    else:
        wait = backoff.while_waiting(now - pace.changed_at)
    if outcome.retry_after is not None:
        wait = outcome.retry_after
    if pace.doubtful_since is not None:
        doubt_left = pace.doubtful_since + limits.BENEFIT_OF_DOUBT - now
        if doubt_left > 0:
            outcome, wait = Waiting(Reason.PRESENTING, _UNDER_WAY), min(wait, doubt_left)
    # Even in a long wait, look now and then at what no watch covers.
    wait = wait if wait == math.inf else min(wait, limits.LONGEST_RETRY)
    return replace(pace, outcome=outcome, next_try=now + wait, conflicts=0)


def is_long_wait(outcome: Waiting | Failing | None) -> bool:
    if outcome is None or outcome.reason is not Reason.SETTLING:
        return False
    return (outcome.retry_after or 0.0) >= limits.LONG_WAIT
