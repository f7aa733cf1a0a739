"""Sharing a scarce thing so that no tenant can keep it from the others."""

import asyncio
from collections import Counter, deque
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager

from providers.net.tenant import TENANT

_Queues = dict[Hashable, deque[asyncio.Future[None]]]


class Slots:
    """A semaphore with a reserve.

    Anyone may fill the `shared` slots. Past those, a tenant gets in only while it holds fewer than
    `own`, and never past `most` in all. A freed slot goes to the waiting tenant that holds least.
    """

    def __init__(self, *, shared: int, own: int, most: int) -> None:
        self._shared, self._own, self._most = shared, own, most
        self._held: Counter[Hashable] = Counter()
        self._in_use = 0
        self._urgent: _Queues = {}
        self._ordinary: _Queues = {}

    @asynccontextmanager
    async def slot(self, tenant: Hashable = None, *, urgent: bool = False) -> AsyncIterator[None]:
        """For the current `TENANT`, unless another is given."""
        tenant = TENANT.get() if tenant is None else tenant
        if self._has_room(tenant):
            self._take(tenant)
        else:
            await self._wait(tenant, self._urgent if urgent else self._ordinary)
        try:
            yield
        finally:
            self._release(tenant)

    async def _wait(self, tenant: Hashable, queues: _Queues) -> None:
        granted = asyncio.get_running_loop().create_future()
        queues.setdefault(tenant, deque()).append(granted)
        try:
            await granted
        except asyncio.CancelledError:
            if not granted.cancelled():
                self._release(tenant)
            raise

    def _has_room(self, tenant: Hashable) -> bool:
        return self._in_use < (self._most if self._held[tenant] < self._own else self._shared)

    def _take(self, tenant: Hashable) -> None:
        self._held[tenant] += 1
        self._in_use += 1

    def _release(self, tenant: Hashable) -> None:
        self._in_use -= 1
        self._held[tenant] -= 1
        if not self._held[tenant]:
            del self._held[tenant]
        for queues in (self._urgent, self._ordinary):
            while queues and self._has_room(neediest := self._neediest(queues)):
                waiting = queues.pop(neediest)
                if not (granted := waiting.popleft()).cancelled():
                    self._take(neediest)
                    granted.set_result(None)
                # At the back, so that equals take turns.
                if waiting:
                    queues[neediest] = waiting

    def _neediest(self, queues: _Queues) -> Hashable:
        # With thousands waiting, one of the first few holds nothing.
        for tenant in queues:
            if tenant not in self._held:
                return tenant
        return min(queues, key=self._held.__getitem__)
