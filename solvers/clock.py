"""Time, as something to inject, so that tests need not live through long waits.

Waits that are policy (back-off, settling, pacing) use a `Clock`. Network timeouts do not.
"""

import asyncio
import time
from collections.abc import Callable
from typing import Protocol

from solvers.model.outcomes import Instant


class Timer(Protocol):
    def cancel(self) -> None: ...


class Clock:
    """The real time."""

    def now(self) -> float:
        """Seconds since the epoch: for what is stored or shown. It can jump."""
        return time.time()

    def monotonic(self) -> float:
        return asyncio.get_running_loop().time()

    def instant(self) -> Instant:
        return Instant(self.now(), self.monotonic())

    def call_later(self, delay: float, callback: Callable[[], object]) -> Timer:
        return asyncio.get_running_loop().call_later(delay, callback)

    async def sleep(self, seconds: float) -> None:
        elapsed = asyncio.Event()
        timer = self.call_later(seconds, elapsed.set)
        try:
            await elapsed.wait()
        finally:
            timer.cancel()
