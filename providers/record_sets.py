"""A base for services whose API replaces all the values at a name at once.

Few of those take a precondition, so two writers can overwrite each other. Each write is therefore
read back after a pause, and repeated if it was lost.
"""

import asyncio
import random
import time
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

from providers import limits
from providers.api import ConfigT, TxtRecord
from providers.rest import RestProvider
from providers.txt_values import by_name

__all__ = ["RecordSetProvider", "TxtSet"]


@dataclass(frozen=True, slots=True)
class TxtSet:
    values: Sequence[str]
    """As the service spells them, so that other people's go back unchanged."""
    ttl: int


class RecordSetProvider(RestProvider[ConfigT]):
    @abstractmethod
    async def read_set(self, zone: str, name: str) -> TxtSet | None:
        """The TXT values at a name, or None if it has none."""

    @abstractmethod
    async def write_set(self, zone: str, name: str, new: TxtSet, old: TxtSet | None) -> None:
        """Replace `old`; with no values, delete it. If another writer got in first, just return."""

    def spell(self, value: str) -> str:
        """A value as the service stores it."""
        return value

    async def add(self, zone: str, records: Sequence[TxtRecord]) -> None:
        await self._converge(zone, records, present=True)

    async def remove(self, zone: str, records: Sequence[TxtRecord]) -> None:
        await self._converge(zone, records, present=False)

    async def _converge(self, zone: str, records: Sequence[TxtRecord], present: bool) -> None:
        """Repeat until a pass over the names finds nothing to write."""
        async for _ in self.attempts(zone):
            took = []
            for name, group in by_name(records).items():
                started = time.monotonic()
                if await self._edit(zone, name, group, present):
                    took.append(time.monotonic() - started)
            if not took:
                return
            # A rival that read before our write takes about as long as we did to overwrite it.
            pause = min(max(2 * max(took), limits.SHORTEST_READ_BACK), limits.LONGEST_READ_BACK)
            await asyncio.sleep(pause * random.uniform(1, 1.5))

    async def _edit(self, zone: str, name: str, group: list[TxtRecord], present: bool) -> bool:
        """Make the edit if it is needed, and say whether it was."""
        old = await self.read_set(zone, name)
        held, ours = old or TxtSet([], group[0].ttl), [self.spell(one.value) for one in group]
        if present:
            values = [*held.values, *(value for value in ours if value not in held.values)]
        else:
            values = [value for value in held.values if value not in ours]
        if values == list(held.values):
            return False
        await self.write_set(zone, name, replace(held, values=values), old)
        return True
