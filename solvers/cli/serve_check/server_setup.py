"""`serve check`: whether a standalone server's settings will work, whether or not it is running."""

import asyncio
import secrets
from contextlib import AsyncExitStack, ExitStack, closing, suppress

import dns.asyncquery
import dns.exception
import dns.message
from dns.rdatatype import SOA
from prometheus_client import CollectorRegistry

from providers import ProviderError, TxtRecord
from providers.net import tls
from solvers.cli.serve_check.server_names import CheckedServer, name_links
from solvers.clock import Clock
from solvers.diagnosis.chain import Link, Links, State
from solvers.model import limits
from solvers.model.dns_names import PREFIX, text_of
from solvers.model.reasons import Fault, Reason
from solvers.rules.provider_choice import BUILT_IN_FIELDS
from solvers.standalone.errors import SetupError
from solvers.standalone.ports import LISTEN_KEYS, bind
from solvers.standalone.server_config import ServerConfig, ZoneEntry
from solvers.standalone.services import require_workable
from solvers.standalone.store import Store, open_store
from solvers.standalone.store.sqlite import DATABASE_FILE
from solvers.standalone.values import Address
from solvers.standalone.zone_providers import open_zones
from solvers.standalone.zone_routing import ZoneRouter


def config_link(error: SetupError | None, name: str = "") -> Link:
    link = Link("Config", name, State.OK)
    return link.fail(Reason.INVALID_SETTING, str(error)) if error else link


async def check_server(config: ServerConfig, name: str | None) -> list[Links]:
    file = str(config.file.path) if config.file else "defaults"
    async with AsyncExitStack() as stack:
        try:
            require_workable(config)
            zones = open_zones(config, Clock(), CollectorRegistry())
            router = await stack.enter_async_context(zones) if config.zones else None
        except SetupError as error:
            return [[config_link(error, file)]]
        store_link, store = await _store(stack, config)
        ports = {key: await _port(config, key) for key in LISTEN_KEYS if getattr(config, key)}
        running = {key for key, (_, is_ours) in ports.items() if is_ours}
        chain = [config_link(None, file), store_link, *(link for link, _ in ports.values())]
        if router:
            chain += await asyncio.gather(
                *(
                    _delegation(router, zone, "dns_listen" in running)
                    if zone.builtin
                    else _provider(router, zone)
                    for zone in config.zones
                )
            )
        if name is None:
            return [chain]
        checked = CheckedServer(config, store, router, "http_listen" in running)
        return [chain, await name_links(checked, name)]


async def _store(stack: AsyncExitStack, config: ServerConfig) -> tuple[Link, Store | None]:
    file = config.state_dir / DATABASE_FILE
    link = Link("Store", "PostgreSQL" if config.store else str(file), State.OK)
    try:
        if not config.store and not await asyncio.to_thread(file.exists):
            link.detail = "will be made at the first start"
            return link, None
        async with AsyncExitStack() as opening:
            store = await opening.enter_async_context(open_store(config.state_dir, config.store))
            await store.verify()
            stack.push_async_exit(opening.pop_all())
    except (SetupError, OSError) as error:
        return link.fail(Reason.INVALID_SETTING, str(error)), None
    return link, store


async def _port(config: ServerConfig, key: str) -> tuple[Link, bool]:
    """The link, and whether an acme-solver is listening there."""
    address: Address = getattr(config, key)
    link = Link("Port", f"{key} {address.host}:{address.port}", State.OK, "free")
    try:
        with ExitStack() as stack:
            bind(stack, config, key)
    except SetupError as error:
        if not await _is_ours(config, key, address):
            link.detail = ""
            return link.fail(Reason.PORT_UNREACHABLE, str(error)), False
        link.detail = "acme-solver is listening"
        return link, True
    return link, False


async def _is_ours(config: ServerConfig, key: str, address: Address) -> bool:
    host = "127.0.0.1" if address.host in ("", "::", "0.0.0.0") else address.host
    with suppress(OSError, EOFError, asyncio.LimitOverrunError, dns.exception.DNSException):
        async with asyncio.timeout(limits.OWN_PORT_TIMEOUT):
            is_tls = key == "api_listen" and config.tls_cert
            # Only to see which program has the port. No credential is sent.
            trust = tls.unverified() if is_tls else None
            reader, writer = await asyncio.open_connection(host, address.port, ssl=trust)
            with closing(writer):
                if key != "dns_listen":
                    writer.write(b"GET /openapi.json HTTP/1.0\r\n\r\n")
                    return b"Server: acme-solver" in await reader.readuntil(b"\r\n\r\n")
                zone = next((zone.name for zone in config.zones if zone.builtin), "")
                query, peer = dns.message.make_query(zone, SOA), writer.get_extra_info("peername")
                return _has_our_soa(await dns.asyncquery.udp(query, peer[0], port=peer[1]), zone)
    return False


def _has_our_soa(reply: dns.message.Message, zone: str) -> bool:
    """Other servers put a mailbox where the built-in DNS puts the zone's name."""
    records = (record for rrset in reply.answer if rrset.rdtype == SOA for record in rrset)
    return any(text_of(record.rname) == zone for record in records)


async def _delegation(router: ZoneRouter, zone: ZoneEntry, is_running: bool) -> Link:
    assert zone.builtin
    link = Link("Delegation", zone.name, State.OK, "resolvers reach the built-in DNS")
    records = "; ".join(f"{zone.name}. NS {host}." for host in zone.builtin.nameservers)
    remedy = f"Its parent zone needs {records} Those names need addresses that lead to dns_listen."
    try:
        if _has_our_soa(await router.view_of(zone.name).resolve(zone.name, SOA), zone.name):
            return link
    except Fault as fault:
        if not is_running:
            link.state, link.detail = State.UNSEEN, "cannot be tried until the server runs"
            return link
        cause = f"{fault.message} {remedy}"
    else:
        cause = f"Resolvers do not come to this server for {zone.name}. {remedy}"
    link.detail = ""
    return link.fail(Reason.DELEGATION_MISSING, cause)


async def _provider(router: ZoneRouter, zone: ZoneEntry) -> Link:
    """Removing a value that is not there needs the credentials, and changes nothing."""
    client = router.by_name[zone.name].account.client
    link = Link("Provider", f"{client.name} for {zone.name}", State.OK)
    # A plugin, a program or another server may clear the whole name, and a live value with it.
    is_exact = client.name in map(str.lower, BUILT_IN_FIELDS)
    if not (is_exact and client.capabilities.can_delete):
        link.state, link.detail = State.UNSEEN, "only a write would try it: see `providers test`"
        return link
    absent = TxtRecord(PREFIX + zone.name, secrets.token_urlsafe(32), domain=zone.name)
    try:
        await client.remove(zone.name, [absent])
    except ProviderError as error:
        return link.fail(Reason(error.reason), str(error))
    link.detail = "takes the credentials"
    return link
