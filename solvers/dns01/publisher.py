"""Runs the rules for one TXT value outside the controller, where a call can wait for the result."""

from collections.abc import Awaitable, Callable

from solvers.dns01.account import Account
from solvers.dns01.engine import Engine
from solvers.model import limits
from solvers.model.actions import Action
from solvers.model.journal import Entry
from solvers.model.outcomes import Outcome
from solvers.model.txt_actions import Connect, Dns01Action, ReadValues, SaveEntry, Step
from solvers.model.txt_memory import Access, Around, Dns01Memory, Shown
from solvers.rules import ca_cache, propagation, record

Save = Callable[[Entry], Awaitable[object]]


class Publisher:
    """Calls must not overlap, but any of them may be cancelled."""

    __slots__ = ("_clock", "_closed", "_engine", "_stored", "account", "memory")

    def __init__(self, engine: Engine, account: Account, memory: Dns01Memory) -> None:
        self.account = account
        self._engine, self._clock = engine, engine.clock
        self._stored = memory.entry
        self._closed = False
        self.remember(memory)

    def remember(self, memory: Dns01Memory) -> None:
        self.memory = memory
        if not self._closed:
            self._engine.ledger.note(self, memory)

    async def publish(self, save: Save) -> Outcome:
        """`save` gets each new entry before its write."""
        return await self._run(
            lambda memory, around, now: record.publish(memory, self._stored, around, now), save
        )

    async def confirm(self) -> Outcome:
        return await self._run(propagation.confirm)

    async def withdraw(self, patience: float = limits.HOPELESS_REMOVAL_PATIENCE) -> Outcome:
        def rule(memory: Dns01Memory, around: Around, now: float) -> Step:
            return record.withdraw(memory, self._stored, around, now, patience=patience)

        # Another's write of the same value ends in a moment.
        while (outcome := await self._run(rule)) is record.FOR_PROVIDER:
            await self._clock.sleep(limits.WRITE_POLL)
        return outcome

    async def is_gone(self) -> bool:
        """Whether DNS can be asked, and no server shows the value where it was written."""
        entry, wanted = self.memory.entry, self.memory.wanted
        if not (entry and wanted):
            return True
        shown = await self._engine.execute(self, ReadValues(entry.name, wanted.settings), None)
        assert isinstance(shown, Shown)
        return shown.values is not None and entry.value not in shown.values

    def sent_to_ca(self) -> None:
        self.remember(ca_cache.begin_visit(self.memory, self._clock.monotonic()))

    def close(self) -> None:
        """Give up the name and its slot. Nothing is removed."""
        self._closed = True
        self._engine.forget(self)

    async def _run(
        self, rule: Callable[[Dns01Memory, Around, float], Step], save: Save | None = None
    ) -> Outcome:
        while True:
            around = self._engine.ledger.around(self, self.memory)
            memory, step = rule(self.memory, around, self._clock.monotonic())
            self.remember(memory)
            if not isinstance(step, Action):
                return step
            if isinstance(step, SaveEntry) and save:
                await save(step.entry)
                self._stored = step.entry
                continue
            assert isinstance(step, Dns01Action)
            result: object = Access(id(self.account).to_bytes(8), self.account.capabilities)
            if not isinstance(step, Connect):
                result = await self._engine.execute(self, step, self.account)
            now = self._clock.instant()
            self.remember(record.learn(self.memory, step, result, now))
