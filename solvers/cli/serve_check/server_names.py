"""`serve check NAME`: who may prove the name through a standalone server, and by which method."""

import asyncio
import secrets
import shlex
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass

from providers.net.names import server_addresses
from solvers.clock import Clock
from solvers.diagnosis.chain import Link, Links, State
from solvers.http01.listener import Listener
from solvers.http01.probe import SelfCheck
from solvers.http01.responder import HostCheck, Responder
from solvers.http01.sockets import host_and_port
from solvers.model import limits, name_patterns
from solvers.model.challenge import is_ip_address
from solvers.model.dns01_options import Server
from solvers.model.dns_names import PREFIX
from solvers.model.http01_options import Detour
from solvers.model.reasons import CheckFailed, Fault, Reason
from solvers.standalone.builtin_zones import BuiltinZones
from solvers.standalone.errors import Refused, SetupError
from solvers.standalone.permissions import ADMIN, ApiClient
from solvers.standalone.ports import bind
from solvers.standalone.server_config import ServerConfig
from solvers.standalone.store import Answer, AnswerKind, Store
from solvers.standalone.txt_dispatch import nowhere_to_write, require_target
from solvers.standalone.zone_routing import ZoneRouter

# Where a CA asks, whatever port the server has behind a proxy or NAT.
CA_HTTP_PORT = 80

# The self-check's own messages tell how to mend a cluster.
_HTTP_CAUSES = {
    Reason.NAME_NOT_RESOLVED: "has no usable A or AAAA record. Point it at this server.",
    Reason.PORT_UNREACHABLE: "cannot be reached on port 80 from here. Open the port.",
    Reason.CONNECTION_DROPPED: "hangs up without an HTTP answer. Check what listens on port 80.",
    Reason.BACKEND_UNREACHABLE: "has a proxy that gets no answer. Point it at http_listen.",
    Reason.WRONG_ANSWER: (
        "does not give this server's answer. Send /.well-known/acme-challenge/ here, and set "
        "host_check if a proxy rewrites Host or the site redirects."
    ),
}


@dataclass(frozen=True, slots=True)
class CheckedServer:
    config: ServerConfig
    store: Store | None
    router: ZoneRouter | None
    is_running: bool


async def name_links(checked: CheckedServer, name: str) -> Links:
    """One method that works is enough, so the other's fault is then only a warning."""
    domain = name.removeprefix("*.")
    client_link, clients = await _clients(checked, domain)
    methods = []
    if not is_ip_address(domain) and (checked.router or name != domain):
        methods.append(await _dns01(checked, domain, clients))
    if name == domain and (checked.config.http_listen or not methods):
        methods.append(await _http01(checked, domain))
    if any(link.state is State.OK for link in methods):
        for link in methods:
            link.state = State.WARNING if link.state is State.BROKEN else link.state
    return [client_link, *methods]


async def _clients(checked: CheckedServer, domain: str) -> tuple[Link, list[ApiClient]]:
    config, store = checked.config, checked.store
    known = {} if store else {ADMIN: ApiClient(ADMIN, ("*",), ("*",))}
    if store:
        async with store.reading() as reads:
            known = {c.name: ApiClient(c.name, c.domains, c.targets) for c in await reads.clients()}
    known |= {c.name: ApiClient(c.name, c.domains, c.targets) for c in config.clients.values()}
    allowed = [c for c in known.values() if name_patterns.covers(c.domains, domain)]
    link = Link("Client", ", ".join(sorted(client.name for client in allowed)), State.OK)
    if all(client.name == ADMIN for client in allowed):
        if config.webroot or name_patterns.covers(config.thumbprints, domain):
            link.detail = "HTTP-01 needs none, through the webroot or a thumbprint"
        else:
            cause = f"No client{' but admin' if allowed else ''} may answer for {domain}."
            link.fail(Reason.ACCESS_DENIED, cause, State.WARNING if allowed else State.BROKEN)
            link.fix = [f"acme-solver serve clients add NAME --domain {shlex.quote(domain)}"]
    return link, list(known.values())


async def _dns01(checked: CheckedServer, domain: str, clients: list[ApiClient]) -> Link:
    origin, router = PREFIX + domain, checked.router
    builtin = BuiltinZones(checked.config.zones)
    link = Link("DNS-01", origin, State.OK)
    try:
        if router and builtin.names and (target := await router.builtin_target(origin)):
            link.detail = f"answered here, at {target}"
        elif router and router.by_name:
            zone, target = await router.route(origin)
            link.detail = f"written at {target}, in zone {zone.name}"
        else:
            raise nowhere_to_write(builtin, origin)
    except Fault as fault:
        return link.fail(fault.reason, fault.message)
    owners = [c for c in clients if c.name != ADMIN and name_patterns.covers(c.domains, domain)]
    if owners and not any(_may_write(client, builtin, origin, target) for client in owners):
        link.fix = [f"acme-solver serve clients edit {owners[0].name} --add-target {target}"]
        link.fail(Reason.ACCESS_DENIED, f"No client of {domain} may write at its CNAME's target.")
    return link


def _may_write(client: ApiClient, builtin: BuiltinZones, origin: str, target: str) -> bool:
    try:
        require_target(client, builtin, origin, target)
    except Refused:
        return False
    return True


async def _http01(checked: CheckedServer, domain: str) -> Link:
    config = checked.config
    link = Link("HTTP-01", domain, State.OK)
    if not config.http_listen:
        return link.fail(Reason.INVALID_SETTING, "http_listen is off, and no zone can prove it.")
    token = secrets.token_urlsafe(32)
    body = f"{token}.{secrets.token_urlsafe(32)}"
    answer = Answer(token, domain, body, "serve check", time.time() + limits.CHECK_TOKEN_LASTS)
    resolvers = await _by_address(config.dns01_recursive_nameservers)
    try:
        async with _shown(checked, answer):
            check = SelfCheck(Clock(), resolvers, http_port=CA_HTTP_PORT)
            await check.run(domain, token, body, Detour())
    except SetupError as error:
        link.state, link.detail = State.UNSEEN, str(error)
    except CheckFailed as failure:
        where = f"{domain} ({', '.join(failure.addresses)})" if failure.addresses else domain
        cause = _HTTP_CAUSES.get(failure.reason)
        link.fail(failure.reason, f"{where} {cause}" if cause else failure.message)
    else:
        link.detail = "a token was fetched as a CA would"
    return link


async def _by_address(resolvers: Iterable[str]) -> list[str]:
    """The self-check takes no other kind. With none, it asks the system's."""
    usable = []
    for server in map(Server.parse, resolvers):
        if not server.is_https:
            with suppress(OSError):
                address = min(await server_addresses(server.host), key=lambda found: ":" in found)
                usable.append(host_and_port(address, server.port))
    return usable


@asynccontextmanager
async def _shown(checked: CheckedServer, answer: Answer) -> AsyncIterator[None]:
    """Through the running server, or else on its port for as long as the check takes."""
    config, store = checked.config, checked.store
    async with AsyncExitStack() as stack:
        if checked.is_running and store:
            await _change(store, put=[answer])
            stack.push_async_callback(_change, store, remove=[answer])
            # A server looks for other programs' writes once a round.
            await asyncio.sleep(2 * limits.BETWEEN_CHORES)
        else:
            sockets = bind(stack.enter_context(ExitStack()), config, "http_listen")
            found = answer.part, answer.detail.encode()
            responder = Responder(
                lambda token, _: found if token == answer.key else None,
                HostCheck(config.host_check),
            )
            listener = Listener(responder.handle, limits.HTTP01_CONNECTIONS)
            stack.push_async_callback(listener.stop)
            await listener.start(sockets)
        yield


async def _change(store: Store, **changes: list[Answer]) -> None:
    async with store.writing() as writes:
        await writes.change_answers(AnswerKind.TOKEN, **changes)
