"""Where a client's TXT value goes: into a built-in zone, or to a provider through the keeper."""

import asyncio
from typing import TYPE_CHECKING

from solvers.clock import Clock
from solvers.model.reasons import Fault, Reason
from solvers.standalone import identifiers
from solvers.standalone.answers import Answers
from solvers.standalone.builtin_zones import BuiltinZones, ttl_of
from solvers.standalone.errors import Refused
from solvers.standalone.permissions import ApiClient
from solvers.standalone.server_config import ServerConfig
from solvers.standalone.store import Answer, AnswerKind, Store

if TYPE_CHECKING:
    from solvers.standalone.record_keeper import RecordKeeper
    from solvers.standalone.zone_routing import ZoneRouter


class TxtDispatch:
    def __init__(
        self,
        config: ServerConfig,
        store: Store,
        answers: Answers,
        clock: Clock,
        router: "ZoneRouter | None",
        keeper: "RecordKeeper | None",
    ) -> None:
        """There is no `router` without zones, and no `keeper` without a provider's zone."""
        self.builtin = BuiltinZones(config.zones)
        self._config = config
        self._store = store
        self._answers = answers
        self._clock = clock
        self._router = router
        self._keeper = keeper

    async def present(
        self, client: ApiClient, name: str, value: str, peer: str, wait: bool
    ) -> None:
        client.require_record(name)
        if target := await self._builtin_target(name):
            require_target(client, self.builtin, name, target)
            answer = await self.put(client, name, target, value, peer)
            if wait:
                await self._outlast_caches(answer)
        elif self._keeper:
            await self._keeper.present(client, name, value, peer, wait)
        else:
            fault = nowhere_to_write(self.builtin, name)
            raise Refused(422, fault.reason, fault.message)

    async def put(
        self, client: ApiClient, name: str, target: str, value: str, peer: str, evict: bool = False
    ) -> Answer:
        """Write at `target` in a built-in zone. Return the answer as it was before, if it was."""
        expires, limit = self._clock.now() + self._config.lifetime, self._config.max_records
        answer = Answer(target, value, name, client.name, expires)
        put = self._answers.put(AnswerKind.TXT, answer, client, peer, limit, evict=evict)
        return await put or answer

    async def clean_up(self, client: ApiClient, name: str, value: str, peer: str) -> None:
        client.require_record(name)
        async with self._store.reading() as reads:
            builtin = await reads.builtin_values_of(name)
        for answer in builtin:
            if answer.part == value:
                await self._answers.remove(AnswerKind.TXT, answer.key, value, client, peer)
        if self._keeper:
            await self._keeper.clean_up(client, name, value, peer)

    async def wait(self, client: ApiClient, name: str, peer: str) -> None:
        """Return once the CA can see each value that the client has presented at the name."""
        client.require_record(name)
        async with self._store.reading() as reads:
            builtin, rows = await reads.builtin_values_of(name), await reads.records(name)
        now = self._clock.now()
        waits = [self._outlast_caches(one) for one in builtin if one.client == client.name]
        if self._keeper:
            own = (row.value for row in rows if row.client == client.name and row.expires > now)
            waits += [self._keeper.present(client, name, value, peer, True) for value in own]
        for failure in await asyncio.gather(*waits, return_exceptions=True):
            # One that was cleaned up meanwhile belonged to another order.
            if failure and not (isinstance(failure, Refused) and failure.code == "Withdrawn"):
                raise failure

    async def _builtin_target(self, name: str) -> str | None:
        if not (self._router and self.builtin.names):
            return None
        try:
            return await self._router.builtin_target(name)
        except Fault as fault:
            if self._keeper:
                # A private zone is written without any look-up.
                return None
            raise Refused(502, fault.reason, fault.message) from None

    async def _outlast_caches(self, answer: Answer) -> None:
        if zone := self.builtin.holding(answer.key):
            age = max(0.0, self._clock.now() - (answer.expires - self._config.lifetime))
            # Resolvers count in whole seconds, and still serve an answer in its last one.
            await self._clock.sleep(max(0.0, ttl_of(zone) + 1 - age))


def require_target(client: ApiClient, zones: BuiltinZones, name: str, target: str) -> None:
    """Whoever controls a name can point its CNAME at someone else's challenge."""
    domain = identifiers.validated_domain(name)
    if not (domain and target in zones.homes_of(domain)):
        client.require_record(target)


def nowhere_to_write(zones: BuiltinZones, name: str) -> Fault:
    if zones.names and (domain := identifiers.validated_domain(name)):
        cause = f"{name} does not lead to this server. Create this record: "
        return Fault(Reason.DELEGATION_MISSING, cause + zones.delegation_of(domain))
    cause = f"No configured zone holds {name}. Add a [[zones]] entry for it."
    return Fault(Reason.ZONE_NOT_FOUND, cause)
