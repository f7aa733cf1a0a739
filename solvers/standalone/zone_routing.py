"""The configured zones, each with its provider, and which of them a record belongs in."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace

from prometheus_client import CollectorRegistry

from providers import Context, ProviderError
from providers.host.binding import fields
from providers.host.runtime import Client, Runtime
from solvers.clock import Clock
from solvers.dns01 import Account, Dns01Settings, Engine, Entry, Publisher
from solvers.dns01.placement import Chain, serves, too_many_cnames
from solvers.dns01.view import Node, View
from solvers.model import limits
from solvers.model.reasons import Fault, Reason
from solvers.model.txt_memory import Dns01Memory, Wanted
from solvers.rules import record
from solvers.standalone.builtin_zones import BuiltinZones
from solvers.standalone.identifiers import closest_zone
from solvers.standalone.server_config import ServerConfig, ZoneEntry
from solvers.standalone.toml_file import TomlFile, fold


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
        chain, own = Chain(origin), self._holding(origin)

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


@asynccontextmanager
async def open_zones(
    config: ServerConfig, clock: Clock, registry: CollectorRegistry
) -> AsyncIterator[ZoneRouter]:
    """Every provider is loaded and its settings are checked now, not at the first renewal."""
    assert config.file
    defaults = Dns01Settings(
        config.dns01_recursive_nameservers, config.dns01_recursive_nameservers_only
    )
    async with AsyncExitStack() as stack:
        runtime, engine = Runtime(), Engine(clock, registry)
        stack.callback(runtime.close)
        stack.push_async_callback(engine.close)
        # Zones with the same credentials share a pace and slots, as they do at the provider.
        accounts: dict[str, Account] = {}
        zones = []
        for index, zone in enumerate(config.zones):
            if zone.builtin:
                continue
            identity = repr((zone.provider.lower(), sorted(zone.config.items())))
            settings = _settings(zone, defaults)
            if identity not in accounts:
                context = Context(
                    allow_ambient_credentials=True,
                    endpoints=config.provider_endpoint,
                    name_servers=engine.name_server_lookup(settings),
                )
                client = await _open_provider(runtime, context, config.file, index, zone)
                accounts[identity] = engine.account(client.name, client)
                stack.push_async_callback(accounts[identity].close)
            plain = sorted(
                (fold(k), v) for k, v in zone.config.items() if not isinstance(v, Mapping)
            )
            realm = repr((zone.provider.lower(), plain))
            zones.append(ProviderZone(zone.name, accounts[identity], settings, realm))
        yield ZoneRouter(engine, zones, defaults, BuiltinZones(config.zones))


def _settings(zone: ZoneEntry, defaults: Dns01Settings) -> Dns01Settings:
    return Dns01Settings(
        zone.nameservers or defaults.nameservers,
        defaults.recursive_only if zone.recursive_only is None else zone.recursive_only,
        ttl=None if zone.ttl is None else int(zone.ttl),
        settle=zone.settle_time,
    )


async def _open_provider(
    runtime: Runtime, context: Context, file: TomlFile, index: int, zone: ZoneEntry
) -> Client:
    place = ("zones", index)
    try:
        driver = await runtime.load(zone.provider.lower())
    except ProviderError as error:
        raise file.error((*place, "provider"), str(error)) from None
    spellings = {fold(field.name): field.name for field in fields(driver.config_type)}
    settings = {spellings.get(fold(key), key): _tidy(value) for key, value in zone.config.items()}
    if len(settings) < len(zone.config):
        raise file.error((*place, "config"), "a field is given twice, in different spellings")
    try:
        return await driver.open_standalone(settings, context, file.path.parent)
    except ProviderError as error:
        # A provider's message starts with the field that is at fault.
        first_word = str(error).replace(":", " ").replace(".", " ").split()[:1]
        line_of = [key for key in first_word if key in settings]
        raise file.error((*place, "config"), str(error), line_of=line_of) from None


def _tidy(value: object) -> object:
    if isinstance(value, Mapping) and {fold(key) for key in value} in ({"env"}, {"file"}):
        return {fold(key): _tidy(source) for key, source in value.items()}
    return value.strip() if isinstance(value, str) else value
