"""The HTTP API that clients drive. openapi.json describes it."""

import asyncio
import base64
import math
import sqlite3
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import msgspec
import structlog
from aiohttp.http_exceptions import HttpProcessingError
from aiohttp.web_protocol import RequestPayloadError
from aiohttp.web_request import BaseRequest
from aiohttp.web_response import Response

from solvers.http01.listener import IDLE_SECONDS, Listener
from solvers.model.text import printable
from solvers.standalone import identifiers
from solvers.standalone.credentials import ApiClient, Credentials
from solvers.standalone.errors import Refused
from solvers.standalone.metrics import CONTENT_TYPE, ServerMetrics
from solvers.standalone.no_zones import NoZones
from solvers.standalone.tokens import Tokens

if TYPE_CHECKING:
    from solvers.standalone.records import RecordKeeper

MAX_BODY_BYTES = 4096
MAX_CONNECTIONS = 256
MAX_REQUESTS = 1024
MAX_REQUESTS_OF_A_CLIENT = 256

_SECONDS_BETWEEN_WARNINGS = 1.0

T = TypeVar("T")
log = structlog.get_logger()


class _Message(msgspec.Struct, rename="camel", omit_defaults=True):
    """Either `fqdn` and `value`, or the other three."""

    fqdn: str = ""
    value: str = ""
    domain: str = ""
    token: str = ""
    key_auth: str = ""


class ClientApi:
    def __init__(
        self,
        clients: Credentials,
        tokens: Tokens | None,
        records: "RecordKeeper | NoZones",
        metrics: ServerMetrics,
    ) -> None:
        """`tokens` is None when nothing serves them."""
        self.listener = Listener(self._handle, MAX_CONNECTIONS)
        self._clients = clients
        self._tokens = tokens
        self._records = records
        self._metrics = metrics
        self._under_way: Counter[str] = Counter()
        self._last_warning = -math.inf
        self.routes: dict[str, tuple[str, Callable[[BaseRequest], Awaitable[Response]]]] = {
            "/present": ("POST", self._change_record),
            "/cleanup": ("POST", self._change_record),
            "/http01/present": ("POST", self._change_token),
            "/http01/cleanup": ("POST", self._change_token),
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
            response = _json({"error": refusal.code, "message": refusal.message}, refusal.status)
            if refusal.status == 401:
                response.headers["WWW-Authenticate"] = 'Basic realm="acme-solver"'
            if refusal.status == 405:
                response.headers["Allow"] = self.routes[route][0]
        response.headers["Server"] = "acme-solver"
        label = route if route in self.routes else "other"
        self._metrics.api_requests.labels(label, response.status).inc()
        return response

    async def _dispatch(self, request: BaseRequest, route: str) -> Response:
        if route not in self.routes:
            raise Refused(404, "NotFound", f"The paths are {', '.join(self.routes)}.")
        method, handler = self.routes[route]
        if request.method != method and (request.method, method) != ("HEAD", "GET"):
            raise Refused(405, "MethodNotAllowed", f"{route} takes {method}.")
        try:
            return await handler(request)
        except sqlite3.Error as error:
            raise Refused(503, "StoreFailed", f"The store failed: {error}.") from None

    async def _change_record(self, request: BaseRequest) -> Response:
        client = self._authenticate(request)
        message = await _read(request)
        name, value = _checked(_record_of, message)
        peer = request.remote or ""
        try:
            with self._turn_of(client), self.listener.holding(request):
                if _route(request) == "/present":
                    await self._records.present(client, name, value, peer, _wants_wait(request))
                else:
                    await self._records.clean_up(client, name, value, peer)
        except Refused as refusal:
            # acme.sh takes any answer that quotes the value for success.
            cause = refusal.message.replace(value, "<value>")
            raise Refused(refusal.status, refusal.code, cause) from None
        # Caddy compares both fields with what it sent.
        return _json({"fqdn": message.fqdn or name + ".", "value": value})

    async def _change_token(self, request: BaseRequest) -> Response:
        client = self._authenticate(request)
        message = await _read(request)
        peer = request.remote or ""
        if self._tokens is None:
            raise Refused(422, "Http01Off", "The server runs with http_listen off. Use DNS-01.")
        if not (message.domain and message.token):
            raise Refused(400, "BadRequest", "Send domain, token and keyAuth.")
        domain = _checked(identifiers.identifier, message.domain)
        if _route(request) == "/http01/present":
            _checked(identifiers.check_key_authorization, message.token, message.key_auth)
            self._tokens.present(client, domain, message.token, message.key_auth, peer)
        else:
            self._tokens.clean_up(client, domain, message.token, peer)
        return _json({"domain": message.domain, "token": message.token})

    async def _show_metrics(self, request: BaseRequest) -> Response:
        self._authenticate(request)
        return Response(body=self._metrics.render(), headers={"Content-Type": CONTENT_TYPE})

    async def _show_health(self, _request: BaseRequest) -> Response:
        self._clients.check_store()
        return Response(text="ok\n")

    async def _show_description(self, _request: BaseRequest) -> Response:
        description = Path(__file__).with_name("openapi.json").read_bytes()
        return Response(body=description, content_type="application/json")

    def _authenticate(self, request: BaseRequest) -> ApiClient:
        scheme, _, encoded = request.headers.get("Authorization", "").partition(" ")
        try:
            name, _, password = base64.b64decode(encoded).decode().strip().partition(":")
        except ValueError:
            name = password = ""
        client = self._clients.authenticate(name, password)
        if client is None or scheme.lower() != "basic":
            raise Refused(401, "Unauthorized", "Send a client's credential with Basic auth.")
        return client

    @contextmanager
    def _turn_of(self, client: ApiClient) -> Iterator[None]:
        if (
            self._under_way[client.name] >= MAX_REQUESTS_OF_A_CLIENT
            or self._under_way.total() >= MAX_REQUESTS
        ):
            raise Refused(
                429,
                "TooManyRequests",
                f"At most {MAX_REQUESTS_OF_A_CLIENT} requests of a client, and {MAX_REQUESTS} in "
                "all, can be under way. Try again when some have ended.",
            )
        self._under_way[client.name] += 1
        try:
            yield
        finally:
            self._under_way[client.name] -= 1

    def _warn(self, request: BaseRequest, refusal: Refused) -> None:
        # Strangers can cause these, and must not be able to fill the log.
        if refusal.status in (401, 404, 405):
            if time.monotonic() - self._last_warning < _SECONDS_BETWEEN_WARNINGS:
                return
            self._last_warning = time.monotonic()
        path = printable(request.path, 80)
        log.warning("Request refused", peer=request.remote, path=path, cause=str(refusal))


def _route(request: BaseRequest) -> str:
    # acme.sh doubles the slash when its endpoint ends with one.
    return "/" + request.rel_url.raw_path.lstrip("/")


def _wants_wait(request: BaseRequest) -> bool:
    wait = request.query.get("wait", "false").lower()
    if wait not in ("true", "false", "1", "0"):
        raise Refused(400, "BadRequest", "wait must be true or false.")
    return wait in ("true", "1")


async def _read(request: BaseRequest) -> _Message:
    too_large = Refused(413, "TooLarge", f"The body is larger than {MAX_BODY_BYTES} bytes.")
    if (request.content_length or 0) > MAX_BODY_BYTES:
        raise too_large
    if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    body = b""
    try:
        async with asyncio.timeout(IDLE_SECONDS):
            async for chunk in request.content.iter_any():
                if len(body := body + chunk) > MAX_BODY_BYTES:
                    raise too_large
        return msgspec.json.decode(body.decode("utf-8-sig"), type=_Message)
    except TimeoutError:
        raise Refused(408, "Timeout", f"The body took over {IDLE_SECONDS:g} s.") from None
    except (ValueError, RecursionError, HttpProcessingError, RequestPayloadError) as error:
        cause = printable(str(error), 120)
        raise Refused(400, "BadRequest", f"The body must be a JSON object: {cause}.") from None


def _record_of(message: _Message) -> tuple[str, str]:
    if message.fqdn and message.value:
        if not identifiers.is_digest(message.value):
            raise ValueError(
                "value must be the key authorization's digest: 43 base64url characters"
            )
        return identifiers.dns_name(message.fqdn), message.value
    if message.domain and message.key_auth:
        domain = message.domain.strip().removeprefix("*.")
        name = identifiers.dns_name(f"{identifiers.CHALLENGE_LABEL}.{domain}")
        return name, identifiers.digest_of(message.key_auth)
    raise ValueError("Send fqdn and value, or domain and keyAuth")


def _checked(check: Callable[..., T], *arguments: object) -> T:
    try:
        return check(*arguments)
    except ValueError as error:
        raise Refused(400, "BadRequest", f"{error}.") from None


def _json(body: dict[str, str], status: int = 200) -> Response:
    return Response(status=status, body=msgspec.json.encode(body), content_type="application/json")
