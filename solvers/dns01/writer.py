"""One record's writes: at most one queued at a time, and a back-off that nothing shortens."""

import asyncio
import math
from collections.abc import Callable

from providers.errors import ProviderError, ProviderTimeout, Throttled
from solvers.clock import Clock
from solvers.dns01.account import Account, Action, Outcome
from solvers.dns01.failures import blocked_by, delay_after, jitter
from solvers.model.journal import Entry
from solvers.model.reasons import Fault, Reason


def may_have_landed(outcome: Outcome) -> bool:
    """Only a refusal that the provider put a name to is sure to have changed nothing."""
    return outcome.error is None or type(outcome.error) in (ProviderError, ProviderTimeout)


class Writer:
    __slots__ = (
        "_account",
        "_batch_limit",
        "_clock",
        "_failure",
        "_failures",
        "_retry_at",
        "pending",
    )

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._account: Account | None = None
        self.pending: asyncio.Future[Outcome] | None = None
        self.reset()

    def reset(self) -> None:
        self._failure: Fault | None = None
        self._failures = 0
        self._retry_at = 0.0
        self._batch_limit: int | None = None

    def require_due(self, account: Account) -> None:
        """New credentials or settings deserve a try at once."""
        if account is not self._account:
            self._account = account
            self.reset()
        if self._failure and (wait := self._retry_at - self._clock.monotonic()) > 0.001:
            raise Fault(self._failure.reason, self._failure.message, wait)

    def back_off(self, failure: Fault, spread: float | None = None) -> Fault:
        self._failures += 1
        wait = max(failure.retry_after or 0, delay_after(self._failures, spread=spread or jitter()))
        self._failure = Fault(failure.reason, failure.message)
        self._retry_at = self._clock.monotonic() + wait
        return Fault(failure.reason, failure.message, wait)

    def start(
        self, account: Account, action: Action, entry: Entry, wanted: Callable[[], bool]
    ) -> None:
        self.pending = account.submit(action, entry.zone, entry.record, wanted, self._batch_limit)

    async def outcome(self, patience: float | None) -> Outcome:
        """The write stays queued if the caller is cancelled or runs out of patience."""
        assert self.pending
        done, _ = await asyncio.wait([self.pending], timeout=patience)
        if not done:
            raise Fault(Reason.PRESENTING, "Waiting for the DNS provider.", retry_after=0.1)
        self.pending = None
        return done.pop().result()

    def require_success(self, outcome: Outcome) -> None:
        if outcome.error is None:
            self.reset()
            return
        if isinstance(outcome.error, Throttled):
            raise self.back_off(
                blocked_by(outcome.error, outcome.error.retry_after), outcome.jitter
            )
        # One name may be to blame even if the provider does not say so. Smaller batches on each
        # retry free the others, and cost no extra calls while the provider is down.
        self._batch_limit = math.ceil(outcome.size / 4) if outcome.size > 1 else self._batch_limit
        raise self.back_off(blocked_by(outcome.error), outcome.jitter)
