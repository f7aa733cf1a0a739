"""Which of the configured zones a record belongs in."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, replace

from solvers.dns01 import Account, Dns01Settings, Engine, Entry, Publisher
from solvers.dns01.placement import CnameChain, serves, too_many_cnames
from solvers.dns01.view import Node, View
from solvers.model import limits
from solvers.model.reasons import Fault, Reason
from solvers.model.txt_memory import Dns01Memory, Wanted
from solvers.rules import record
from solvers.standalone.builtin_zones import BuiltinZones
from solvers.standalone.identifiers import closest_zone


@dataclass(frozen=True, slots=True)
class ProviderZone:
    name: str
    account: Account
    settings: Dns01Settings
    realm: str
    """The same for zones at one service, whichever file or variable holds each one's secret."""


class ZoneRouter:
    def __init__(
        self,
        engine: Engine,
        zones: Iterable[ProviderZone],
        elsewhere: Dns01Settings,
        builtin: BuiltinZones,
    ) -> None:
        """`elsewhere` is for looking up a name that is in none of the zones."""
        self._engine = engine
        self._elsewhere = elsewhere
        self._builtin = builtin
        self.by_name = {zone.name: zone for zone in zones}

    async def route(self, name: str) -> tuple[ProviderZone, str]:
        """The zone that a value for the name goes to, and the name that it is written at."""
        zone, end, _ = await self._route(name)
        return zone, end

    async def _route(self, name: str) -> tuple[ProviderZone, str, Node | None]:
        """Route by where the name's CNAMEs end, since that is where the CA will look."""
        end, node = await self._follow(name)
        zone = self._holding(end)
        if (
            zone is None
            and (own := self._holding(name))
            and own.account.capabilities.values_per_name
        ):
            # A service such as acme-dns can be listed under the domain that delegates to it.
            zone = own
        if zone is None:
            subject = name if end == name else f"{end}, where the CNAME of {name} leads"
            cause = "" if node else " Its CNAME, if it has one, could not be looked up."
            raise Fault(
                Reason.ZONE_NOT_FOUND,
                f"No configured zone holds {subject}.{cause} Add a [[zones]] entry for it.",
            )
        return zone, end, node

    async def open(self, name: str, value: str) -> tuple[ProviderZone, Publisher]:
        zone, end, node = await self._route(name)
        # DNS may show a delegated child of the zone. If it shows a parent, the zone is private.
        apex = node.zone if node and node.zone.endswith("." + zone.name) else zone.name
        settings = replace(zone.settings, zone=apex, follow_cnames=end != name)
        memory = Dns01Memory(Wanted(name, value, settings, zone.realm))
        return zone, Publisher(self._engine, zone.account, memory)

    def resume(self, zone: ProviderZone, entry: Entry) -> Publisher:
        settings = replace(zone.settings, zone=entry.zone, follow_cnames=entry.name != entry.origin)
        memory = record.recall(Wanted(entry.origin, entry.value, settings, zone.realm), entry)
        return Publisher(self._engine, zone.account, memory)

    async def builtin_target(self, name: str) -> str | None:
        """Where the name's CNAMEs enter a built-in zone. Raises `Fault` if they cannot be read.

        Nothing is asked about that last name, so no resolver remembers it as empty.
        """
        origin = name
        try:
            async with asyncio.timeout(limits.SERVE_LOOKUP_SECONDS):
                for _ in range(limits.MAX_CNAMES + 1):
                    if self._builtin.holding(name):
                        return name
                    if not (alias := (await self.view_of(name).node(name, need_alias=True)).alias):
                        return None
                    name = alias
        except TimeoutError:
            cause = f"The look-up of {name} took too long. Check the name servers that are set."
            raise Fault(Reason.DNS_LOOKUP_FAILED, cause) from None
        raise too_many_cnames(origin)

    def _holding(self, name: str) -> ProviderZone | None:
        return closest_zone(name, self.by_name)

    async def _follow(self, origin: str) -> tuple[str, Node | None]:
        """A name that cannot be looked up is taken as it is: a private zone needs no resolver."""
        chain, own = CnameChain(origin), self._holding(origin)

        async def is_last(name: str) -> bool:
            zone = self._holding(name) or own
            return zone is not None and await serves(zone.account, origin, name)

        try:
            async with asyncio.timeout(limits.SERVE_LOOKUP_SECONDS):
                await chain.walk(self.view_of, through_wildcard=not own, is_last=is_last)
        except (Fault, TimeoutError) as error:
            if isinstance(error, Fault) and error.reason is Reason.CNAME_LOOP:
                raise
            return chain.end, None
        return chain.end, chain.nodes[chain.end]

    def view_of(self, name: str) -> View:
        zone = self._holding(name)
        return self._engine.view(zone.settings if zone else self._elsewhere)
