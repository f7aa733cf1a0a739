"""Whether the store is sound. Anyone may ask, so asking must not be a way to load it."""

import asyncio
import math
import time

from solvers.standalone.store import Store, StoreFailed

# Checking a full SQLite store reads all of it. A verdict stands this many times as long as it took.
VERDICT_STANDS_FOR_COST_TIMES = 20
# A check that timed out is still repeated soon, so that recovery shows.
LONGEST_VERDICT_SECONDS = 5.0


class StoreHealth:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._turn = asyncio.Lock()
        self._cause: str | None = None
        self._stands_until = -math.inf

    async def require(self) -> None:
        async with self._turn:
            if (began := time.monotonic()) >= self._stands_until:
                try:
                    await self._store.verify()
                    self._cause = None
                except StoreFailed as failure:
                    self._cause = str(failure)
                stands = VERDICT_STANDS_FOR_COST_TIMES * (time.monotonic() - began)
                self._stands_until = time.monotonic() + min(stands, LONGEST_VERDICT_SECONDS)
        if self._cause is not None:
            raise StoreFailed(self._cause)
