"""From "the provider took the write" to "the CA may come": the check and the waits after it."""

import math

from solvers.clock import Clock
from solvers.dns01.account import Account, Change
from solvers.dns01.failures import delay_after
from solvers.dns01.propagation import Survey, survey
from solvers.dns01.view import View
from solvers.model.dns01_options import Dns01Settings
from solvers.model.journal import Entry
from solvers.model.reasons import Fault, Reason
from solvers.model.text import timestamp

# A record that is missing for less than this is on its way, which is nobody's fault.
_NORMAL_LAG = 10.0
_MAX_CHECK_INTERVAL = 60.0
_FIRST_REWRITE = 3.0
_MAX_REWRITE_INTERVAL = 600.0
_MAX_TTL = 3600


class Readiness:
    __slots__ = (
        "_account",
        "_change",
        "_checked_from",
        "_clock",
        "_denied_until",
        "_fault",
        "_missing_since",
        "_seen_at",
        "_writes",
        "ready_at",
        "ttl",
        "vanished",
    )

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._account: Account | None = None
        self._change: Change | None = None
        self._writes = 0
        self._checked_from = self._denied_until = 0.0
        self._missing_since: float | None = None
        self._fault: tuple[Reason, str] | None = None
        self._seen_at: float | None = None
        self.ready_at: float | None = None
        """Since when every resolver that asks has been finding the value."""
        self.ttl: int | None = None
        """That of the set as it is served, which foreign values can make longer than ours."""
        self.vanished = False

    def written(self, account: Account, change: Change | None, settings: Dns01Settings) -> None:
        self._account, self._change, self.vanished = account, change, False
        self._checked_from = self._clock.monotonic() + settings.first_check_delay
        self._writes += 1

    def trust_earlier_pass(self, account: Account) -> bool:
        """After a restart: a value that the CA was sent to needs no new write and no new wait."""
        if self._writes:
            return False
        self._account, self._writes = account, 1
        self._seen_at = self.ready_at = -math.inf
        return True

    async def require(self, view: View, entry: Entry, settings: Dns01Settings) -> None:
        assert self._account
        try:
            if (wait := self._checked_from - self._clock.monotonic()) > 0:
                raise Fault(Reason.SETTLING, "Waiting out the delay before the check.", wait)
            if self._change:
                await self._account.require_in_sync(self._change)
        except Fault as waiting:
            raise self.honest(waiting) from None
        try:
            found = await survey(view, entry)
        except Fault as failure:
            raise Fault(failure.reason, failure.message, max(1.0, self._interval())) from None
        if found.lacking:
            missing = self._missing(found, entry)
            self._fault = (missing.reason, missing.message) if missing.reason.is_fault else None
            raise missing
        now = self._clock.monotonic()
        self._missing_since = self._fault = None
        self.ttl = min(max(found.ttl, entry.ttl if view.recursive_only else 0), _MAX_TTL)
        self._seen_at = now if self._seen_at is None else self._seen_at
        settle = settings.settle
        if settle is None:
            settle = 0.0 if self._change else self._account.capabilities.settle_seconds
        if (wait := self._seen_at + settle - now) > 0:
            message = f"The TXT record is visible. Giving it {settle:g} s to reach every site."
            raise Fault(Reason.SETTLING, message, wait)
        self.ready_at = now if self.ready_at is None else self.ready_at

    def honest(self, waiting: Fault) -> Fault:
        """Writing a missing record again is no progress until DNS shows that it helped."""
        if self._fault and not waiting.reason.is_fault:
            return Fault(*self._fault, waiting.retry_after)
        return waiting

    def _interval(self) -> float:
        now = self._clock.monotonic()
        if self._missing_since is None:
            self._missing_since = now
        return min(max(0.1, (now - self._missing_since) / 4), _MAX_CHECK_INTERVAL)

    def _missing(self, found: Survey, entry: Entry) -> Fault:
        now, interval = self._clock.monotonic(), self._interval()
        was_seen, self._seen_at, self.ready_at = self._seen_at is not None, None, None
        patience = delay_after(self._writes, _FIRST_REWRITE, _MAX_REWRITE_INTERVAL)
        if self._writes == 1 and was_seen:
            patience = 0.0
        # A slow provider looks the same as a lost record, and a repeated write does it no harm.
        self.vanished = not found.showing and now - self._checked_from >= patience
        if was_seen and self._writes > 1:
            message = (
                f"The TXT record at {entry.name} keeps disappearing, and is written again with "
                "back-off. Make whatever else manages the zone ignore _acme-challenge names."
            )
            return Fault(Reason.CHANGE_REVERTED, message, patience)
        if found.denied_for:
            # The time is fixed when first seen, since each new text costs the caller a write.
            if self._denied_until < self._clock.now():
                self._denied_until = self._clock.now() + found.denied_for
            message = (
                f"A resolver ({min(found.lacking)}) does not show {found.lacking_at}, and its "
                f"negative TTL runs until {timestamp(self._denied_until)}. Delay the first check "
                "until the record is out, or turn recursive-only mode off."
            )
            return Fault(Reason.RECORD_NOT_VISIBLE, message, interval)
        if interval < _NORMAL_LAG / 4:
            return Fault(Reason.PRESENTING, "Waiting for the TXT record to spread.", interval)
        return Fault(Reason.RECORD_NOT_VISIBLE, found.describe(entry), interval)
