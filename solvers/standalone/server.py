"""Puts the server's parts together, runs them and takes them down."""

import asyncio
import ipaddress
import os
import socket
import sqlite3
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import structlog

from solvers.clock import Clock
from solvers.http01.listener import Listener
from solvers.http01.responder import Find, HostCheck, Responder
from solvers.http01.sockets import ListenError, host_and_port, listen
from solvers.standalone.audit import audit
from solvers.standalone.client_api import ClientApi
from solvers.standalone.credentials import Credentials
from solvers.standalone.errors import SetupError
from solvers.standalone.metrics import ServerMetrics
from solvers.standalone.no_zones import NoZones
from solvers.standalone.paths import ADMIN_CREDENTIAL_FILE
from solvers.standalone.server_config import ServerConfig
from solvers.standalone.store import open_store, sole_server
from solvers.standalone.tls import Certificate, Handshake
from solvers.standalone.tokens import Thumbprints, Tokens, Webroot, first_of
from solvers.standalone.values import Address

if TYPE_CHECKING:
    from solvers.standalone.records import RecordKeeper

MAX_HTTP_CONNECTIONS = 512

_SECONDS_BETWEEN_CHORES = 1.0

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Running:
    http_address: str | None
    api_url: str


@asynccontextmanager
async def serving(config: ServerConfig, clock: Clock) -> AsyncIterator[Running]:
    async with AsyncExitStack() as stack:
        if config.webroot and not config.webroot.is_dir():
            raise SetupError(f"The webroot {config.webroot} is not a folder. Create it first.")
        certificate = None
        if config.tls_cert and config.tls_key:
            certificate = Certificate(config.tls_cert, config.tls_key)
        http_sockets = _bind(stack, config.http_listen, "--http-listen")
        api_sockets = _bind(stack, config.api_listen, "--api-listen")
        db = stack.enter_context(closing(open_store(config.state_dir)))
        stack.enter_context(sole_server(config.state_dir))

        clients = Credentials(db)
        clients.ensure_admin(config.state_dir / ADMIN_CREDENTIAL_FILE)
        tokens = Tokens(db, clock, config.lifetime, config.max_tokens)
        responder = _responder(config, tokens)
        metrics = ServerMetrics(responder.counts)
        records = await _records(stack, config, db, clock, metrics)
        metrics.stored.labels("HTTP-01").set_function(tokens.count)
        metrics.stored.labels("DNS-01").set_function(records.count)

        http = Listener(responder.handle, MAX_HTTP_CONNECTIONS)
        stack.push_async_callback(http.stop)
        await http.start(http_sockets)
        api = ClientApi(clients, tokens if http_sockets else None, records, metrics).listener
        stack.push_async_callback(api.stop)
        await api.start(api_sockets, partial(Handshake, api, certificate) if certificate else None)

        chores: list[Callable[[], object]] = [
            partial(_audit_changes, clients),
            tokens.expire_some,
            records.remove_due,
            *([certificate.refresh] if certificate else []),
        ]
        stack.callback(asyncio.create_task(_repeat(chores, clock)).cancel)
        if not certificate and not _is_loopback(api_sockets[0]):
            log.warning("Credentials cross the network unencrypted. Set tls_cert and tls_key.")
        yield Running(
            _address_of(http_sockets[0]) if http_sockets else None,
            f"{'https' if certificate else 'http'}://{_address_of(api_sockets[0])}",
        )


def notify_systemd() -> None:
    """Lets a unit that is ordered after this one, such as a renewal, find the ports open."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            try:
                manager.sendto(b"READY=1", "\0" + address[1:] if address[0] == "@" else address)
            except OSError as error:
                log.warning("Cannot tell systemd that the server is ready", cause=str(error))


def _bind(stack: AsyncExitStack, address: Address | None, flag: str) -> list[socket.socket]:
    try:
        return [stack.enter_context(bound) for bound in (listen(*address) if address else ())]
    except ListenError as error:
        raise SetupError(f"{error} The address is set by {flag}.") from None


def _responder(config: ServerConfig, tokens: Tokens) -> Responder:
    sources: list[Find] = [tokens.find]
    if config.webroot:
        sources.append(Webroot(config.webroot).find)
    if config.thumbprints:
        sources.append(Thumbprints(config.thumbprints).find)
    return Responder(
        first_of(sources), HostCheck(config.host_check), redirect_to_https=config.redirect_to_https
    )


async def _records(
    stack: AsyncExitStack,
    config: ServerConfig,
    db: sqlite3.Connection,
    clock: Clock,
    metrics: ServerMetrics,
) -> "RecordKeeper | NoZones":
    if not config.zones:
        return NoZones(db)
    # Imported late: a server with no zones never loads the DNS engine.
    from solvers.standalone.records import RecordKeeper
    from solvers.standalone.zone_routing import open_zones

    zones = await stack.enter_async_context(open_zones(config, clock, metrics.registry))
    records = RecordKeeper(db, zones, clock, config)
    stack.push_async_callback(records.close)
    return records


def _audit_changes(clients: Credentials) -> None:
    for change in clients.take_changes():
        audit(**change)


async def _repeat(chores: list[Callable[[], object]], clock: Clock) -> None:
    """A chore that returns something true has more to do."""
    while True:
        has_more = False
        for chore in chores:
            try:
                has_more |= bool(chore())
            except sqlite3.Error as error:
                log.error("The store failed", cause=str(error))
        await clock.sleep(0.01 if has_more else _SECONDS_BETWEEN_CHORES)


def _is_loopback(listening: socket.socket) -> bool:
    return ipaddress.ip_address(listening.getsockname()[0]).is_loopback


def _address_of(listening: socket.socket) -> str:
    return host_and_port(*listening.getsockname()[:2])
