"""Remembering lookups, so that a burst of challenges in one zone asks each question once."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, Generic, TypeVar

from solvers.clock import Clock
from solvers.model import limits

ValueT = TypeVar("ValueT")


class Memo(Generic[ValueT]):
    """Callers who ask at the same time share one load. A failure is not remembered."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._values: dict[Hashable, tuple[ValueT, float]] = {}
        self._loading: dict[Hashable, asyncio.Task[tuple[ValueT, float]]] = {}

    async def get(
        self, key: Hashable, load: Callable[[], Coroutine[Any, Any, tuple[ValueT, float]]]
    ) -> ValueT:
        """`load` returns the value and how many seconds it stays good."""
        if (known := self._values.get(key)) and self._clock.monotonic() < known[1]:
            return known[0]
        if key not in self._loading:
            self._loading[key] = asyncio.create_task(load())
            self._loading[key].add_done_callback(lambda task: self._store(key, task))
        return (await asyncio.shield(self._loading[key]))[0]

    def forget(self, key: Hashable) -> None:
        self._values.pop(key, None)

    def _store(self, key: Hashable, task: asyncio.Task[tuple[ValueT, float]]) -> None:
        del self._loading[key]
        self.forget(key)
        if task.cancelled() or task.exception():
            return
        now = self._clock.monotonic()
        while self._values:
            oldest = next(iter(self._values))
            if len(self._values) < limits.LOOKUPS_REMEMBERED and now < self._values[oldest][1]:
                break
            del self._values[oldest]
        value, lifetime = task.result()
        self._values[key] = (value, now + lifetime)
