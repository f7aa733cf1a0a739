"""From the config file's zones to their opened providers."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager

from prometheus_client import CollectorRegistry

from providers import Context, ProviderError
from providers.host.binding import fields
from providers.host.runtime import Client, Runtime
from solvers.clock import Clock
from solvers.dns01 import Account, Dns01Settings, Engine
from solvers.standalone.builtin_zones import BuiltinZones
from solvers.standalone.server_config import ServerConfig, ZoneEntry
from solvers.standalone.toml_file import TomlFile, fold
from solvers.standalone.zone_routing import ProviderZone, ZoneRouter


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
