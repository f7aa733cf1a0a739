"""Puts the server's parts together, runs them, reloads them and takes them down."""

import asyncio
import ipaddress
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial

import structlog
from aiohttp.web_request import BaseRequest
from aiohttp.web_response import StreamResponse

from solvers.clock import Clock
from solvers.http01.listener import Listener
from solvers.model import limits
from solvers.standalone import chores
from solvers.standalone.answers import Answers
from solvers.standalone.api_tls import Handshake
from solvers.standalone.audit import audit
from solvers.standalone.client_api import ClientApi
from solvers.standalone.dns_listener import DnsListener
from solvers.standalone.errors import SetupError
from solvers.standalone.metrics import ServerMetrics
from solvers.standalone.paths import ADMIN_CREDENTIAL_FILE
from solvers.standalone.permissions import ADMIN
from solvers.standalone.ports import LISTEN_KEYS, address_of, bind
from solvers.standalone.server_config import ServerConfig
from solvers.standalone.services import Lasting, Services, open_services
from solvers.standalone.store import AnswerKind, open_store
from solvers.standalone.store.mirror import Mirror
from solvers.standalone.store.sqlite import sole_server
from solvers.standalone.stored_clients import StoredClients

_NEED_A_RESTART = ("state_dir", "store", *LISTEN_KEYS)

log = structlog.get_logger()


class RunningServer:
    services: Services

    def __init__(self, lasting: Lasting, sockets: dict[str, list[socket.socket]]) -> None:
        self._lasting = lasting
        self._sockets = sockets
        self._background = chores.Background()
        self._open: dict[Services, AsyncExitStack] = {}

    def address(self, key: str) -> str | None:
        return address_of(self._sockets[key][0]) if self._sockets[key] else None

    @property
    def api_url(self) -> str:
        return f"{'https' if self.services.certificate else 'http'}://{self.address('api_listen')}"

    async def admin_note(self) -> str:
        """Where the administrator's credential is, for the start-up message."""
        file = self.services.config.state_dir.absolute() / ADMIN_CREDENTIAL_FILE
        async with self._lasting.store.reading() as reads:
            if not await reads.client(ADMIN):
                return f"none: {ADMIN} was revoked"
        if not file.exists():
            return f"{ADMIN_CREDENTIAL_FILE} of the first server that used this store"
        return f"{file} (user:password, for Basic auth)"

    async def reload(self, config: ServerConfig) -> None:
        """Requests under way end on the old settings. If this raises, nothing has changed."""
        old = self.services
        if config.file and not config.file.data and old.config.file and old.config.file.data:
            # As a full disk or a failed deployment leaves it. It would end TLS and every zone.
            raise SetupError(f"{config.file.path} is empty. To drop every setting, restart.")
        fixed = {key: getattr(old.config, key) for key in _NEED_A_RESTART}
        await self._apply(replace(config, **fixed))
        self._background.start(self._retire(old))
        if waiting := [key for key, value in fixed.items() if getattr(config, key) != value]:
            log.warning("Restart to apply these settings", keys=" ".join(waiting))

    async def start(self, config: ServerConfig, stack: AsyncExitStack) -> None:
        stack.push_async_callback(self._stop)
        await self._apply(config)
        http = Listener(self._answer_http, limits.HTTP01_CONNECTIONS)
        dns = DnsListener(self._answer_dns, self._lasting.mirror)
        api = ClientApi(self._lasting, lambda: self.services).listener
        for listener in (http, dns, api):
            stack.push_async_callback(listener.stop)
        await http.start(self._sockets["http_listen"])
        await dns.start(self._sockets["dns_listen"])
        await api.start(self._sockets["api_listen"], partial(self._greet, api))
        for what, chore in self._chores().items():
            self._background.start(chores.repeat(what, chore, self._lasting.clock))

    async def _apply(self, config: ServerConfig) -> None:
        stack = AsyncExitStack()
        self.services = await stack.enter_async_context(open_services(config, self._lasting))
        self._open[self.services] = stack
        host = self._sockets["api_listen"][0].getsockname()[0]
        if not self.services.certificate and not ipaddress.ip_address(host).is_loopback:
            log.warning("Credentials cross the network unencrypted. Set tls_cert and tls_key.")

    async def _retire(self, services: Services) -> None:
        await services.until_idle()
        await self._open.pop(services).aclose()

    async def _stop(self) -> None:
        await self._background.stop()
        for stack in self._open.values():
            await stack.aclose()

    async def _answer_http(self, request: BaseRequest) -> StreamResponse:
        if not self._lasting.mirror.is_current():
            await self._lasting.mirror.catch_up()
        return await self.services.responder.handle(request)

    def _answer_dns(self, query: bytes, over_udp: bool) -> bytes | None:
        authority = self.services.authority
        return authority.reply_to(query, over_udp) if authority else None

    def _greet(self, api: Listener) -> asyncio.Protocol:
        certificate = self.services.certificate
        return Handshake(api, certificate) if certificate else api()

    def _chores(self) -> dict[str, Callable[[], Awaitable[object]]]:
        answers = self._lasting.answers
        return {
            "read the store": self._lasting.mirror.refresh,
            "audit the changes of clients": self._audit_changes,
            "expire tokens": partial(answers.expire_some, AnswerKind.TOKEN),
            "expire built-in TXT values": partial(answers.expire_some, AnswerKind.TXT),
            "expire records": self._remove_due_records,
            "renew the certificate": self._refresh_certificate,
        }

    async def _audit_changes(self) -> None:
        async with self._lasting.store.reading() as reads:
            if not await reads.client_changes():
                return
        async with self._lasting.store.writing() as writes:
            changes = await writes.take_client_changes()
        for change in changes:
            audit(**change)

    async def _remove_due_records(self) -> None:
        with self.services.in_use() as services:
            if services.keeper:
                await services.keeper.remove_due()

    async def _refresh_certificate(self) -> None:
        if self.services.certificate:
            self.services.certificate.refresh()


@asynccontextmanager
async def serving(config: ServerConfig, clock: Clock) -> AsyncIterator[RunningServer]:
    async with AsyncExitStack() as stack:
        ports = stack.enter_context(ExitStack())
        sockets = {key: bind(ports, config, key) for key in LISTEN_KEYS}
        store = await stack.enter_async_context(open_store(config.state_dir, config.store))
        if not store.is_shared:
            stack.enter_context(sole_server(config.state_dir))
        await StoredClients(store).ensure_admin(config.state_dir / ADMIN_CREDENTIAL_FILE)
        mirror = Mirror(store)
        stack.push_async_callback(mirror.close)
        await mirror.refresh()
        lasting = Lasting(store, mirror, Answers(store, mirror, clock), ServerMetrics(), clock)
        server = RunningServer(lasting, sockets)
        stored = lasting.metrics.stored
        stored.labels("HTTP-01").set_function(lambda: mirror.sets[AnswerKind.TOKEN].held.total())
        stored.labels("DNS-01").set_function(
            lambda: (
                mirror.sets[AnswerKind.TXT].held.total()
                + (server.services.keeper.count() if server.services.keeper else 0)
            )
        )
        await server.start(config, stack)
        yield server


def notify_systemd() -> None:
    """Lets a unit that is ordered after this one, such as a renewal, find the ports open."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            try:
                manager.sendto(b"READY=1", "\0" + address[1:] if address[0] == "@" else address)
            except OSError as error:
                log.warning("Cannot tell systemd that the server is ready", cause=str(error))
