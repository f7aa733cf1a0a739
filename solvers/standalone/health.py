"""Whether the store is sound. Anyone may ask, so asking must not be a way to load it."""

import asyncio
import math
import time

from solvers.model import limits
from solvers.standalone.store import Store, StoreFailed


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
                stands = limits.HEALTH_STANDS_FOR_COST_TIMES * (time.monotonic() - began)
                self._stands_until = time.monotonic() + min(stands, limits.HEALTH_STANDS_AT_MOST)
        if self._cause is not None:
            raise StoreFailed(self._cause)
