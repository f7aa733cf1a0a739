"""Whether a second value is on its way to a name: Challenges come singly, but their Order knows."""

from collections import Counter

from solvers.clock import Clock
from solvers.dns01.cache import Cache
from solvers.kube import kinds
from solvers.kube.api import Api
from solvers.kube.errors import ApiError
from solvers.model.challenge import Challenge, Source

_LISTED_WAIT = 3.0
_UNKNOWN_WAIT = 1.0
_REMEMBER_SECONDS = 30


class Orders:
    def __init__(self, api: Api, clock: Clock) -> None:
        self._api = api
        self._doubled: Cache[frozenset[str]] = Cache(clock)

    async def sibling_wait(self, challenge: Challenge) -> float:
        """How long the first accept is worth holding for a sibling that has not come yet."""
        if challenge.source is Source.NATIVE:
            return _UNKNOWN_WAIT
        if not challenge.order:
            return 0.0
        order = (challenge.namespace, challenge.order)
        try:
            doubled = await self._doubled.get(order, lambda: self._read(*order))
        except ApiError:
            return _UNKNOWN_WAIT
        return _LISTED_WAIT if challenge.dns_name in doubled else 0.0

    async def _read(self, namespace: str, name: str) -> tuple[frozenset[str], float]:
        order = await self._api.get(kinds.ORDER, namespace, name)
        pending = Counter(
            str(authorization.get("identifier")).lower()
            for authorization in (order and order.status.get("authorizations")) or ()
            if authorization.get("initialState") != "valid"
        )
        return frozenset(name for name, count in pending.items() if count > 1), _REMEMBER_SECONDS
