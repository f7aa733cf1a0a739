"""A work queue: serial for one key, parallel across keys, with one timer a key.

Each key runs in a task of its own, so a slow call holds up no other key.
"""

import asyncio
from collections.abc import Awaitable, Callable

from solvers.clock import Clock, Timer


class WorkQueue:
    def __init__(self, handle: Callable[[str], Awaitable[float | None]], clock: Clock) -> None:
        """`handle` returns the seconds until it wants the key again, or None. It must not raise."""
        self._handle = handle
        self._clock = clock
        self._running: dict[str, asyncio.Task[None]] = {}
        self._wanted: set[str] = set()
        self._timers: dict[str, Timer] = {}
        self._closed = False

    @property
    def idle(self) -> bool:
        return not self._running

    def add(self, key: str) -> None:
        if self._closed:
            return
        if timer := self._timers.pop(key, None):
            timer.cancel()
        self._wanted.add(key)
        if key not in self._running:
            self._running[key] = asyncio.create_task(self._work(key))

    async def close(self, grace: float = 0.0) -> bool:
        """Start nothing more, and cancel what runs past `grace`. True if nothing was cut short."""
        self._closed = True
        self._wanted.clear()
        for timer in self._timers.values():
            timer.cancel()
        if self._running and grace:
            await asyncio.wait(list(self._running.values()), timeout=grace)
        unfinished = list(self._running.values())
        for task in unfinished:
            task.cancel()
        await asyncio.gather(*unfinished, return_exceptions=True)
        return not unfinished

    async def _work(self, key: str) -> None:
        delay = None
        try:
            while key in self._wanted:
                self._wanted.remove(key)
                delay = await self._handle(key)
        finally:
            del self._running[key]
        if delay is not None and not self._closed:
            self._timers[key] = self._clock.call_later(delay, lambda: self.add(key))
