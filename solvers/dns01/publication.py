"""One TXT value, from finding its place to removing it.

Each method does what is due and returns, or raises `Fault` with the time to call again. Calls on
one publication must not overlap, but any of them may be cancelled.
"""

import math
from collections.abc import Awaitable, Callable
from functools import partial

from msgspec.structs import replace

from providers.errors import ProviderTimeout
from solvers.clock import Clock
from solvers.dns01.account import Account, Change, Outcome
from solvers.dns01.ledger import CACHE_SLACK, Ledger, Visit
from solvers.dns01.placement import place
from solvers.dns01.readiness import Readiness
from solvers.dns01.slot_use import SlotUse
from solvers.dns01.view import View
from solvers.dns01.writer import Writer, may_have_landed
from solvers.model.dns01_options import Dns01Settings
from solvers.model.journal import Entry
from solvers.model.reasons import Fault, Reason

Save = Callable[[Entry], Awaitable[object]]

_SIBLING_LAG = 20.0


class Publication:
    def __init__(
        self,
        clock: Clock,
        ledger: Ledger,
        views: Callable[[Dns01Settings], View],
        name: str,
        value: str,
        settings: Dns01Settings,
        realm: str,
    ) -> None:
        self.realm = realm
        self.name = name
        self.value = value
        self.settings = settings
        self.entry: Entry | None = None
        self.warning: Fault | None = None
        self.sibling_wait = 0.0
        """How long to expect a second value at this name, as for an apex and its wildcard."""
        self.may_land_late = False
        """Whether a write was given up on, and could still be applied after the cleanup."""
        self.touched = False
        """Whether the value may be at the provider."""
        self._clock, self._ledger, self._views = clock, ledger, views
        self._writer = Writer(clock)
        self._readiness = Readiness(clock)
        self._placed: Entry | None = None
        self._provider: str | None = None
        self._written = self._failing = self._leaving = self._closed = False
        self._visit: Visit | None = None
        ledger.enter(name, self)

    def recall(self, entry: Entry) -> None:
        self._settle_at(entry)
        self.touched = True
        if entry.slot:
            self._ledger.slots(self.realm, entry.slot).recall(entry.value, entry.older)

    def configure(self, settings: Dns01Settings) -> None:
        if settings != self.settings:
            self.settings, self._placed = settings, None
            self._writer.reset()

    @property
    def needs_write(self) -> bool:
        return not self._written or self._readiness.vanished

    @property
    def needs_removal(self) -> bool:
        return self.touched or self._writer.pending is not None

    @property
    def is_adding(self) -> bool:
        return self._writer.pending is not None and not self._leaving

    async def publish(self, account: Account, save: Save, patience: float | None = None) -> None:
        """Write the value unless it is written. `save` gets each new entry before its write."""
        if self._readiness.vanished and self._written:
            self._written = False
            if self.entry and self.entry.slot:
                self._ledger.slots(self.realm, self.entry.slot).release(self.value)
        if self._visit and self._readiness.trust_earlier_pass(account):
            self._written = True
        if self._written:
            return
        self._provider, self._failing = account.name, False
        try:
            if not self._writer.pending:
                self._writer.require_due(account)
                await self._start_add(account, save)
            if self._writer.pending:
                await self._finish_add(account, patience)
        except Fault as blocked:
            self._failing = blocked.reason is not Reason.PRESENTING
            raise self._readiness.honest(blocked) from None

    async def verify(self) -> None:
        """Return only if DNS shows the value now, and no cache can hide it from the CA."""
        if not (self._written and self.entry):
            raise Fault(Reason.PRESENTING, "Waiting for the DNS provider.", retry_after=0.1)
        # The waits cost no queries, and the check must be the last thing before the CA comes.
        self._require_waits_over(self.entry)
        await self._readiness.require(self._views(self.settings), self.entry, self.settings)
        self._require_waits_over(self.entry)

    def sent_to_ca(self) -> None:
        if self.entry and not self._visit:
            ttl = self.entry.ttl if self._readiness.ttl is None else self._readiness.ttl
            self._visit = Visit(
                self.realm, self.value, self._clock.monotonic(), math.inf, ttl + CACHE_SLACK
            )

    @property
    def cached_for(self) -> float:
        """How much longer the CA's resolver may hold this name's values, if it stops asking now."""
        if not self._visit:
            return 0.0
        return max(0.0, self._visit.ttl + min(0.0, self._visit.ended - self._clock.monotonic()))

    async def withdraw(self, account: Account, patience: float | None = None) -> None:
        """Remove the value, unless another publication uses it, and close."""
        if not self._leaving:
            if self._writer.pending:
                # The add is dropped if it is still queued. If it is under way, it must end first.
                self._closed = True
                self._note_add(await self._writer.outcome(patience))
            self.close()
            self._leaving = True
            self._writer.reset()
        if self.entry and self.touched and not self.entry.zone:
            self._writer.require_due(account)
            self.entry = await self._place(account)
        if self.entry and self.touched:
            await self._remove(account, self.entry, patience)

    async def is_visible(self) -> bool | None:
        """Whether any server shows the value where it was written; None if none can be asked."""
        if self.entry and not self.entry.zone and self.settings.follow_cnames:
            return None
        shown = await self._views(self.settings).values(self.entry.name) if self.entry else set()
        return None if shown is None else self.value in shown

    def close(self) -> None:
        """Give up the name and its slot. Nothing is removed."""
        self._closed = True
        self._ledger.leave(self.name, self)
        if self.entry:
            self._leave(self.entry)
            if self._visit and self._visit.ended == math.inf:
                self._visit = self._visit._replace(ended=self._clock.monotonic())
                self._ledger.note_visit(self.entry.name, self._visit)

    async def _place(self, account: Account) -> Entry:
        view = self._views(self.settings)
        try:
            entry, self.warning = await place(view, account, self.name, self.value, self.settings)
        except Fault as failure:
            raise self._writer.back_off(failure) from None
        return entry

    async def _start_add(self, account: Account, save: Save) -> None:
        entry = self._placed = self._placed or await self._place(account)
        if self.entry and not self.entry.zone:
            await save(entry)
            self.recall(entry)
        if self.entry and (self.entry.name, self.entry.zone) == (entry.name, entry.zone):
            entry = replace(entry, older=self.entry.older)
        elif self.entry:
            await self._vacate(account, self.entry)
        if entry.slot:
            capacity = account.capabilities.values_per_name or 1
            view = self._views(self.settings)
            slots = partial(self._ledger.slots, self.realm, entry.slot)
            slot = SlotUse(self._clock, slots, view, self.settings, capacity)
            try:
                held = await slot.holds(self.value, self.touched)
            except Fault as failure:
                raise self._writer.back_off(failure) from None
            if held:
                await self._save(entry, save)
                self.touched = True
                self._mark_written(account, None)
                return
            entry = replace(entry, older=await slot.take(self.value))
        try:
            await self._save(entry, save)
        except BaseException:
            if entry.slot:
                self._ledger.slots(self.realm, entry.slot).end(
                    self.value, False, self._clock.monotonic()
                )
            raise
        self._placed = None
        self._writer.start(account, "add", entry, lambda: not self._closed)

    async def _save(self, entry: Entry, save: Save) -> None:
        if entry != self.entry:
            await save(entry)
        self._settle_at(entry)

    async def _finish_add(self, account: Account, patience: float | None) -> None:
        outcome = await self._writer.outcome(patience)
        self._note_add(outcome)
        self._writer.require_success(outcome)
        self._mark_written(account, outcome.change)

    def _note_add(self, outcome: Outcome) -> None:
        landed = may_have_landed(outcome)
        self.touched |= landed
        self.may_land_late |= isinstance(outcome.error, ProviderTimeout)
        if self.entry and self.entry.slot and not (landed and outcome.error):
            self._ledger.slots(self.realm, self.entry.slot).end(
                self.value, landed, self._clock.monotonic()
            )

    def _mark_written(self, account: Account, change: Change | None) -> None:
        self._written, self._placed = True, None
        self._readiness.written(account, change, self.settings)

    async def _vacate(self, account: Account, old: Entry) -> None:
        """The delegation has changed. The old entry stands until its value is gone."""
        if self.touched:
            try:
                await self._remove(account, old, None)
            except Fault:
                if await self.is_visible() is not False:
                    raise
                self._writer.reset()
            except BaseException:
                self._writer.pending = None
                raise
        self.touched = False
        self._leave(old)
        self._ledger.enter(self.name, self)

    async def _remove(self, account: Account, entry: Entry, patience: float | None) -> None:
        def unused() -> bool:
            heirs = [
                other
                for other in self._sharers(entry)
                if other._provider in (None, account.name) and not other._failing
            ]
            for heir in heirs:
                heir.touched = True
            return not heirs

        if account.capabilities.can_delete:
            if not self._writer.pending:
                self._writer.require_due(account)
                self._writer.start(account, "remove", entry, unused)
            self._writer.require_success(await self._writer.outcome(patience))
        self.touched = False

    def _sharers(self, entry: Entry) -> list["Publication"]:
        return [
            other
            for other in self._ledger.others(entry.name, self)
            if other.value == self.value and other.entry and other.entry.name == entry.name
        ]

    def _settle_at(self, entry: Entry) -> None:
        self.entry = entry
        self._ledger.enter(entry.name, self)

    def _leave(self, entry: Entry) -> None:
        self._ledger.leave(entry.name, self)
        if entry.slot and all(other.realm != self.realm for other in self._sharers(entry)):
            slots = self._ledger.slots(self.realm, entry.slot)
            slots.end(self.value, True, self._clock.monotonic())
            slots.release(self.value)
            self._ledger.drop_slots_if_idle(self.realm, entry.slot)

    def _require_waits_over(self, entry: Entry) -> None:
        if (ready_at := self._readiness.ready_at) is None:
            return
        now = self._clock.monotonic()
        others = self._ledger.others(entry.name, self)
        own = Visit(self.realm, self.value, ready_at, now, (self._readiness.ttl or 0) + CACHE_SLACK)
        under_way = [other._visit for other in others if other._visit]
        if (wait := self._ledger.stale_until(entry.name, own, under_way) - now) > 0:
            message = (
                f"The CA was sent to {entry.name} before this value was there. "
                "Waiting out the TTL, since its resolver may still hold the old values."
            )
            raise Fault(Reason.SETTLING, message, wait)
        siblings = others + self._ledger.others(self.name, self)
        absent = not siblings and not self._ledger.visits(entry.name)
        lagging = any(
            o._readiness.ready_at is None and not (o._failing or o._visit) for o in siblings
        )
        hold = self.sibling_wait if absent else _SIBLING_LAG if lagging else 0
        if now - ready_at < hold and not self._visit:
            message = f"Waiting for the other value at {entry.name}, so that the CA sees both."
            raise Fault(Reason.SETTLING, message, max(0.05, (now - ready_at) / 4))
