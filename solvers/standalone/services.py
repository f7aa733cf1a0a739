"""All that follows from the settings. A reload makes a new set, and the old finishes its work."""

import asyncio
from collections.abc import AsyncIterator, Container, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import structlog

from solvers.clock import Clock
from solvers.http01.responder import Find, HostCheck, Responder
from solvers.standalone.answers import Answers
from solvers.standalone.api_tls import ApiCertificate
from solvers.standalone.authentication import Authenticator
from solvers.standalone.builtin_zones import BuiltinZones
from solvers.standalone.errors import SetupError
from solvers.standalone.metrics import ServerMetrics
from solvers.standalone.server_config import BUILTIN, ServerConfig
from solvers.standalone.store import RecordRow, Store
from solvers.standalone.store.mirror import Mirror
from solvers.standalone.token_sources import StoredTokens, Thumbprints, Webroot, first_of
from solvers.standalone.txt_dispatch import TxtDispatch

if TYPE_CHECKING:
    from solvers.standalone.dns_replies import Authority
    from solvers.standalone.record_keeper import RecordKeeper
    from solvers.standalone.zone_routing import ZoneRouter


@dataclass(frozen=True, slots=True)
class Lasting:
    """What outlives a reload."""

    store: Store
    mirror: Mirror
    answers: Answers
    metrics: ServerMetrics
    clock: Clock


class Services:
    def __init__(
        self,
        config: ServerConfig,
        lasting: Lasting,
        router: "ZoneRouter | None",
        keeper: "RecordKeeper | None",
    ) -> None:
        store, clock = lasting.store, lasting.clock
        self.config = config
        self.keeper = keeper
        self.certificate = require_workable(config)
        self.txt_values = TxtDispatch(config, store, lasting.answers, clock, router, keeper)
        self.authenticator = Authenticator(store, clock, config.clients, self.txt_values.builtin)
        self.responder = _responder(config, lasting)
        self.authority = _authority(config, lasting)
        self._users = 0
        self._idle = asyncio.Event()
        self._idle.set()

    @contextmanager
    def in_use(self) -> Iterator["Services"]:
        self._users += 1
        self._idle.clear()
        try:
            yield self
        finally:
            self._users -= 1
            if not self._users:
                self._idle.set()

    async def until_idle(self) -> None:
        await self._idle.wait()


def require_workable(config: ServerConfig) -> ApiCertificate | None:
    """Refuse settings that are well-formed but cannot work. Return the API's certificate."""
    builtin = BuiltinZones(config.zones).names
    if builtin and not config.dns_listen:
        raise SetupError(f"Nothing would answer for {builtin[0]}. Set dns_listen, such as :53.")
    if config.acme_dns_register_from and not builtin:
        raise SetupError(f'acme_dns_register_from needs a zone whose provider is "{BUILTIN}".')
    if config.webroot and not config.webroot.is_dir():
        raise SetupError(f"The webroot {config.webroot} is not a folder. Create it first.")
    if config.tls_cert and config.tls_key:
        return ApiCertificate(config.tls_cert, config.tls_key)
    return None


@asynccontextmanager
async def open_services(config: ServerConfig, lasting: Lasting) -> AsyncIterator[Services]:
    router = keeper = None
    async with AsyncExitStack() as stack:
        if config.zones:
            # Imported late: a server with no zones never loads the DNS engine.
            from solvers.standalone.record_keeper import RecordKeeper
            from solvers.standalone.zone_providers import open_zones

            zones = open_zones(config, lasting.clock, lasting.metrics.registry)
            router = await stack.enter_async_context(zones)
            if router.by_name:
                keeper = RecordKeeper(lasting.store, router, lasting.clock, config)
                stack.push_async_callback(keeper.close)
        async with lasting.store.reading() as reads:
            rows = await reads.records()
        _report_stranded(rows, router.by_name if router else ())
        if keeper:
            keeper.resume(rows)
        yield Services(config, lasting, router, keeper)


def _report_stranded(rows: list[RecordRow], zones: Container[str]) -> None:
    """They stay in the store, and are removed if their zone comes back."""
    for row in rows:
        if row.zone not in zones:
            structlog.get_logger().warning(
                "A record's zone is no longer configured. Restore it, or remove the record by hand",
                zone=row.zone,
                name=row.name,
                value=row.value,
                entry=row.entry,
            )


def _responder(config: ServerConfig, lasting: Lasting) -> Responder:
    sources: list[Find] = [StoredTokens(lasting.mirror, lasting.clock).find]
    if config.webroot:
        sources.append(Webroot(config.webroot).find)
    if config.thumbprints:
        sources.append(Thumbprints(config.thumbprints).find)
    responder = Responder(
        first_of(sources), HostCheck(config.host_check), redirect_to_https=config.redirect_to_https
    )
    for outcome in responder.counts:
        lasting.metrics.http01_requests.setdefault(outcome, 0)
    responder.counts = lasting.metrics.http01_requests
    return responder


def _authority(config: ServerConfig, lasting: Lasting) -> "Authority | None":
    if not config.dns_listen:
        return None
    from solvers.standalone.dns_replies import Authority

    return Authority(config.zones, lasting.mirror, lasting.clock, lasting.metrics.dns_replies)
