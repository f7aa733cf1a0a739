"""Whether a second value is on its way to a name: Challenges come singly, but their Order knows."""

from collections import Counter

from solvers.clock import Clock
from solvers.kube import kinds
from solvers.kube.api import Api
from solvers.model import limits
from solvers.net.memo import Memo


class Orders:
    def __init__(self, api: Api, clock: Clock) -> None:
        self._api = api
        self._doubled: Memo[frozenset[str]] = Memo(clock)

    async def doubled(self, namespace: str, name: str) -> frozenset[str]:
        """The names for which it has more than one pending authorization."""
        return await self._doubled.get((namespace, name), lambda: self._read(namespace, name))

    async def _read(self, namespace: str, name: str) -> tuple[frozenset[str], float]:
        order = await self._api.get(kinds.ORDER, namespace, name)
        pending = Counter(
            str(authorization.get("identifier")).lower()
            for authorization in (order and order.status.get("authorizations")) or ()
            if authorization.get("initialState") != "valid"
        )
        return frozenset(
            name for name, count in pending.items() if count > 1
        ), limits.ORDER_REMEMBERED
