"""A clock for tests against real parts: it runs in real time, and can also be moved forward."""

import asyncio

from solvers.clock import Clock


class SkippingClock(Clock):
    def __init__(self):
        self.skipped = 0.0
        self._timers = set()

    def now(self):
        return super().now() + self.skipped

    def monotonic(self):
        return super().monotonic() + self.skipped

    def call_later(self, delay, callback):
        return _Timer(self, self.monotonic() + delay, callback)

    def skip(self, seconds):
        """Jump forward. Timers that are now due fire on the loop's next turn."""
        self.skipped += seconds
        for timer in list(self._timers):
            timer.arm()

    async def pass_time(self, seconds, step=5.0, pause=0.05):
        """Skip in steps, with a real pause after each so that the woken work can run."""
        end = self.monotonic() + seconds
        while (left := end - self.monotonic()) > 0:
            self.skip(min(step, left))
            await asyncio.sleep(pause)


class _Timer:
    def __init__(self, clock, due, callback):
        self._clock, self._due, self._callback = clock, due, callback
        self._handle = None
        clock._timers.add(self)
        self.arm()

    def arm(self):
        if self._handle:
            self._handle.cancel()
        delay = max(0.0, self._due - self._clock.monotonic())
        self._handle = asyncio.get_running_loop().call_later(delay, self._fire)

    def cancel(self):
        self._handle.cancel()
        self._clock._timers.discard(self)

    def _fire(self):
        self._clock._timers.discard(self)
        self._callback()
