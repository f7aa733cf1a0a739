"""When a worker process may start. Each tenant's calls come from an event loop of their own."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

# For one provider. Each takes some 40 MiB of the controller's memory.
USUAL_PROCESSES = 4
# With those that tenants got because others' calls were slow: an outage must not use up memory.
MOST_PROCESSES = 12
# A call that has run this long may hang, so a tenant with nothing running no longer waits for it.
SLOW_CALL_SECONDS = 2.0
# Small beside the start of a process.
_POLL_SECONDS = 0.05


@dataclass(frozen=True, slots=True, eq=False)
class _Worker:
    tenant: object
    target: object
    started: float


class Turns:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: list[_Worker] = []

    @asynccontextmanager
    async def take(self, tenant: object, target: object) -> AsyncIterator[None]:
        """Calls with one `target` run one at a time, whoever makes them."""
        while not (worker := self._start(tenant, target)):  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)
        try:
            yield
        finally:
            with self._lock:
                self._running.remove(worker)

    def _start(self, tenant: object, target: object) -> _Worker | None:
        with self._lock:
            now, counted = time.monotonic(), self._running
            if len(counted) >= MOST_PROCESSES or any(w.target == target for w in counted):
                return None
            if all(worker.tenant != tenant for worker in counted):
                counted = [w for w in counted if now - w.started < SLOW_CALL_SECONDS]
            if len(counted) >= USUAL_PROCESSES:
                return None
            self._running.append(_Worker(tenant, target, now))
            return self._running[-1]
