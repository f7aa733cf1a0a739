"""The HTTP API that clients drive. openapi.json describes it."""

import base64
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
import structlog
from aiohttp.web_request import BaseRequest
from aiohttp.web_response import Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from providers.net.tenant import TENANT
from solvers.http01.listener import Listener, LogLimit
from solvers.model import limits, name_patterns
from solvers.model.text import digest_of, printable
from solvers.standalone import acme_dns_api, identifiers
from solvers.standalone.api_messages import checked, decode, json_reply, read_body
from solvers.standalone.errors import Refused
from solvers.standalone.health import StoreHealth
from solvers.standalone.permissions import ApiClient
from solvers.standalone.services import Lasting, Services
from solvers.standalone.store import Answer, AnswerKind, StoreFailed
from solvers.standalone.stored_clients import StoredClients

# Those who register share one client's turns. No client can have this name.
_STRANGERS = "(unregistered)"

Handler = Callable[[BaseRequest, Services], Awaitable[Response]]

log = structlog.get_logger()


class _Message(msgspec.Struct, rename="camel", omit_defaults=True):
    """Either `fqdn` and `value`, or the other three."""

    fqdn: str = ""
    value: str = ""
    domain: str = ""
    token: str = ""
    key_auth: str = ""


class ClientApi:
    def __init__(self, lasting: Lasting, current: Callable[[], Services]) -> None:
        self.listener = Listener(self._handle, limits.SERVE_API_CONNECTIONS)
        self._lasting = lasting
        self._current = current
        self._credentials = StoredClients(lasting.store)
        self._health = StoreHealth(lasting.store)
        self._under_way: Counter[str] = Counter()
        self._warnings: defaultdict[str, LogLimit] = defaultdict(LogLimit)
        self.routes: dict[str, tuple[str, Handler]] = {
            "/present": ("POST", self._change_record),
            "/cleanup": ("POST", self._change_record),
            "/wait": ("POST", self._wait),
            "/http01/present": ("POST", self._change_token),
            "/http01/cleanup": ("POST", self._change_token),
            "/acme-dns/register": ("POST", self._register),
            "/acme-dns/update": ("POST", self._update),
            "/acme-dns/health": ("GET", self._show_health),
            "/metrics": ("GET", self._show_metrics),
            "/healthz": ("GET", self._show_health),
            "/openapi.json": ("GET", self._show_description),
        }

    async def _handle(self, request: BaseRequest) -> Response:
        route = _route(request)
        try:
            response = await self._dispatch(request, route)
        except Refused as refusal:
            self._warn(request, refusal)
            body = {"error": refusal.code, "message": refusal.message}
            response = json_reply(body, refusal.status)
            if refusal.status == 401:
                response.headers["WWW-Authenticate"] = 'Basic realm="acme-solver"'
            if refusal.status == 405:
                response.headers["Allow"] = self.routes[route][0]
        response.headers["Server"] = "acme-solver"
        label = route if route in self.routes else "other"
        self._lasting.metrics.api_requests.labels(label, response.status).inc()
        return response

    async def _dispatch(self, request: BaseRequest, route: str) -> Response:
        if route not in self.routes:
            raise Refused(404, "NotFound", f"The paths are {', '.join(self.routes)}.")
        method, handler = self.routes[route]
        if request.method != method and (request.method, method) != ("HEAD", "GET"):
            raise Refused(405, "MethodNotAllowed", f"{route} takes {method}.")
        try:
            with self._current().in_use() as services:
                return await handler(request, services)
        except StoreFailed as error:
            raise Refused(503, "StoreFailed", f"The store failed: {error}.") from None

    async def _change_record(self, request: BaseRequest, services: Services) -> Response:
        client = await _authenticate(request, services)
        message = decode(await read_body(request), _Message)
        name, value = checked(_record_of, message)
        peer, txt_values = request.remote or "", services.txt_values
        with self._turn_of(client.name, request), _hiding(value):
            if _route(request) == "/present":
                await txt_values.present(client, name, value, peer, _wants_wait(request))
            else:
                await txt_values.clean_up(client, name, value, peer)
        # Caddy compares both fields with what it sent.
        return json_reply({"fqdn": message.fqdn or name + ".", "value": value})

    async def _wait(self, request: BaseRequest, services: Services) -> Response:
        client = await _authenticate(request, services)
        message = decode(await read_body(request), _Message)
        name = checked(name_patterns.dns_name, message.fqdn)
        with self._turn_of(client.name, request):
            await services.txt_values.wait(client, name, request.remote or "")
        return json_reply({"fqdn": message.fqdn})

    async def _change_token(self, request: BaseRequest, services: Services) -> Response:
        client = await _authenticate(request, services)
        message = decode(await read_body(request), _Message)
        peer, config, answers = request.remote or "", services.config, self._lasting.answers
        # On a shared store, another server may be the one with port 80.
        if not (config.http_listen or config.store):
            raise Refused(422, "Http01Off", "The server runs with http_listen off. Use DNS-01.")
        if not (message.domain and message.token):
            raise Refused(400, "BadRequest", "Send domain, token and keyAuth.")
        domain = checked(name_patterns.identifier, message.domain)
        with self._turn_of(client.name, request):
            if _route(request) == "/http01/present":
                checked(identifiers.check_key_authorization, message.token, message.key_auth)
                client.require_domain(domain)
                expires = self._lasting.clock.now() + config.lifetime
                answer = Answer(message.token, domain, message.key_auth, client.name, expires)
                await answers.put(AnswerKind.TOKEN, answer, client, peer, config.max_tokens)
            else:
                client.require_domain(domain)
                await answers.remove(AnswerKind.TOKEN, message.token, domain, client, peer)
        return json_reply({"domain": message.domain, "token": message.token})

    async def _register(self, request: BaseRequest, services: Services) -> Response:
        acme_dns_api.require_open_registration(request, services)
        with self._turn_of(_STRANGERS, request):
            return await acme_dns_api.register(request, services, self._credentials)

    async def _update(self, request: BaseRequest, services: Services) -> Response:
        client = await acme_dns_api.authenticate(request, services)
        with self._turn_of(client.name, request):
            return await acme_dns_api.update(request, services, client)

    async def _show_metrics(self, request: BaseRequest, services: Services) -> Response:
        await _authenticate(request, services, reads=True)
        body = generate_latest(self._lasting.metrics.registry)
        return Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def _show_health(self, _request: BaseRequest, _services: Services) -> Response:
        await self._health.require()
        return Response(text="ok\n")

    async def _show_description(self, _request: BaseRequest, _services: Services) -> Response:
        description = Path(__file__).with_name("openapi.json").read_bytes()
        return Response(body=description, content_type="application/json")

    @contextmanager
    def _turn_of(self, client: str, request: BaseRequest) -> Iterator[None]:
        is_busy = self._under_way.total() >= limits.SERVE_REQUESTS
        limit = limits.RESERVED_REQUESTS_OF_A_CLIENT if is_busy else limits.REQUESTS_OF_A_CLIENT
        if self._under_way[client] >= limit:
            cause = f"Client {client} has {limit} requests under way. Try again when some end."
            raise Refused(429, "TooManyRequests", cause)
        self._under_way[client] += 1
        # Look-ups and provider calls are shared out by this. Each request is a task of its own.
        TENANT.set(client)
        try:
            with self.listener.holding(request):
                yield
        finally:
            self._under_way -= Counter([client])

    def _warn(self, request: BaseRequest, refusal: Refused) -> None:
        # A limit for each code, so that a flood of one refusal does not hide the others.
        if self._warnings[refusal.code].allows():
            path = printable(request.path, 80)
            log.warning("Request refused", peer=request.remote, path=path, cause=str(refusal))


async def _authenticate(request: BaseRequest, services: Services, reads: bool = False) -> ApiClient:
    scheme, _, encoded = request.headers.get("Authorization", "").partition(" ")
    try:
        name, colon, password = base64.b64decode(encoded).decode().strip().partition(":")
    except ValueError:
        colon = ""
    if scheme.lower() != "basic" or not colon:
        raise Refused(401, "Unauthorized", "Send a client's user:password with Basic auth.")
    return await services.authenticator.client(name, password, request.remote or "", reads=reads)


@contextmanager
def _hiding(value: str) -> Iterator[None]:
    """acme.sh takes any answer that quotes the value for success."""
    try:
        yield
    except Refused as refusal:
        cause = refusal.message.replace(value, "<value>")
        raise Refused(refusal.status, refusal.code, cause) from None


def _route(request: BaseRequest) -> str:
    # acme.sh doubles the slash when its endpoint ends with one.
    return "/" + "/".join(filter(None, request.rel_url.raw_path.split("/")))


def _wants_wait(request: BaseRequest) -> bool:
    wait = request.query.get("wait", "false").lower()
    if wait not in ("true", "false", "1", "0"):
        raise Refused(400, "BadRequest", "wait must be true or false.")
    return wait in ("true", "1")


def _record_of(message: _Message) -> tuple[str, str]:
    if message.fqdn and message.value:
        if not identifiers.is_digest(message.value):
            raise ValueError(
                "value must be the key authorization's digest: 43 base64url characters"
            )
        return name_patterns.dns_name(message.fqdn), message.value
    if message.domain and message.key_auth:
        domain = message.domain.strip().removeprefix("*.")
        name = name_patterns.dns_name(f"{identifiers.CHALLENGE_LABEL}.{domain}")
        return name, digest_of(message.key_auth)
    raise ValueError("Send fqdn and value, or domain and keyAuth")
