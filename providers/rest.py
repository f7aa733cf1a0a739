"""A base for providers of JSON-over-HTTP services. `__all__` is part of the plugin API.

Answers are bounded in size and time, redirects are never followed (they would carry credentials
to another host), and no error quotes a URL, a header or a body that the caller did not pick.
"""

import asyncio
import math
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

import aiohttp
import msgspec
from yarl import URL

from providers import limits
from providers.api import ConfigT, Context, Provider, Secret
from providers.errors import (
    ConfigError,
    CredentialsRefused,
    ProviderError,
    ProviderTimeout,
    RecordRejected,
    Throttled,
)
from providers.net.proxies import proxy_for
from providers.net.sessions import open_session
from providers.races import pauses
from providers.redact import excerpt
from providers.unreachable import EGRESS, unreachable

__all__ = ["HttpReply", "RestProvider", "base_url", "header_value", "quoted", "relative_name"]

# Of one listing. A service that never says that it has ended must not be asked for ever.
MAX_PAGES = 50

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class HttpReply:
    service: str
    status: int
    headers: Mapping[str, str]
    body: bytes

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    def parse(self, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(self.body, type=shape)
        except (ValueError, msgspec.DecodeError, RecursionError):
            raise ProviderError(
                f"{self.service} answered HTTP {self.status} with a body that is not its API's. "
                "Check for a proxy in the way."
            ) from None

    def parse_or(self, default: T) -> T:
        """For error bodies, which a gateway may have replaced with a page of its own."""
        try:
            return self.parse(type(default))
        except ProviderError:
            return default

    def error(
        self, detail: str = "", *, grant: str = "", retry_after: float | None = None
    ) -> ProviderError:
        """The error that this status calls for. `grant` is the remedy for refused credentials."""
        detail = excerpt(detail)
        text = f"{self.service} answered HTTP {self.status}{': ' if detail else ''}{detail}."
        if self.status == 429:
            return Throttled(text, _bounded(self.headers.get("Retry-After", retry_after)))
        if self.status in (401, 403):
            return CredentialsRefused(f"{text} {grant}".rstrip())
        if self.status in (400, 409, 422):
            return RecordRejected(text)
        return ProviderError(text)


class HttpClient:
    """Connections to one service, opened on first use."""

    def __init__(self, service: str) -> None:
        self.service = service
        self._session: aiohttp.ClientSession | None = None

    async def request(
        self,
        method: str,
        url: str | URL,
        *,
        headers: Mapping[str, str] | None = None,
        query: Mapping[str, str | int] | None = None,
        json: object = None,
        form: Mapping[str, str] | None = None,
        use_proxy: bool = True,
    ) -> HttpReply:
        """Any status is a `HttpReply`; a failure to get one is a `ProviderError`."""
        if self._session is None:
            self._session = open_session(
                connections=limits.CONNECTIONS,
                headers={"User-Agent": "acme-solver", "Accept": "application/json"},
            )
        target = URL(url)
        sent = dict(headers or {})
        if json is not None:
            sent["Content-Type"] = "application/json"
        try:
            async with self._session.request(
                method,
                target,
                params=query,
                headers=sent,
                data=form if json is None else msgspec.json.encode(json),
                allow_redirects=False,
                proxy=proxy_for(str(target)) if use_proxy else None,
                timeout=aiohttp.ClientTimeout(total=limits.REQUEST_TIMEOUT),
            ) as response:
                body = await self._read(response)
                return HttpReply(self.service, response.status, response.headers, body)
        except TimeoutError:
            raise ProviderTimeout(
                f"{self.service} at {target.host} did not answer in {limits.REQUEST_TIMEOUT} s. "
                f"{EGRESS}"
            ) from None
        except aiohttp.ClientError as error:
            raise unreachable(f"{self.service} at {target.host}", error, "SSL_CERT_FILE") from None

    async def _read(self, response: aiohttp.ClientResponse) -> bytes:
        body = bytearray()
        async for chunk in response.content.iter_chunked(64 * 1024):
            body += chunk
            if len(body) > limits.REPLY_BYTES:
                raise ProviderError(
                    f"{self.service} sent an answer of more than {limits.REPLY_BYTES >> 20} MiB."
                )
        return bytes(body)

    async def close(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            await session.close()


class RestProvider(Provider[ConfigT]):
    service: str = "The DNS service"
    """The service's name in messages."""

    def __init__(self, config: ConfigT, context: Context) -> None:
        super().__init__(config, context)
        self.client = HttpClient(self.service)

    def endpoint(self, name: str, public: str) -> str:
        return self.context.endpoints.get(name, public).rstrip("/")

    async def call(
        self,
        method: str,
        url: str | URL,
        *,
        headers: Mapping[str, str] | None = None,
        query: Mapping[str, str | int] | None = None,
        json: object = None,
        allow: Collection[int] = (),
        grant: str = "Check the credentials and their rights.",
    ) -> HttpReply:
        """A reply whose status is 2xx or in `allow`, or else the error that the status calls for.

        The body stays out of the error, since a tenant may have chosen the host.
        """
        repeats = list(limits.GATEWAY_RETRY_PAUSES) if method in ("GET", "PUT", "DELETE") else []
        while True:
            reply = await self.client.request(method, url, headers=headers, query=query, json=json)
            if reply.ok or reply.status in allow:
                return reply
            if reply.status not in (502, 503, 504) or not repeats:
                raise reply.error(grant=grant)
            await asyncio.sleep(repeats.pop(0))

    async def attempts(self, what: str) -> AsyncIterator[None]:
        """Turns at a read-modify-write. Leave the loop on success; running out is an error."""
        for pause in pauses():
            await asyncio.sleep(pause)
            yield
        raise ProviderError(f"Another writer keeps changing {what} at {self.service}.")

    async def close(self) -> None:
        await self.client.close()


def base_url(field: str, text: str) -> URL:
    """A setting as an address that paths can be joined to with `/`."""
    # A URL decodes its host only when asked, so that can fail too.
    with suppress(ValueError):
        url = URL(text.strip().rstrip("/"))
        if url.scheme in ("http", "https") and url.host and not (url.query_string or url.fragment):
            return url
    raise ConfigError(f"{field} must be a URL such as https://dns.example.com.")


def header_value(field: str, value: Secret | str) -> str:
    """A setting as it can be sent in a header. Secrets often end in a stray newline."""
    text = (value.reveal() if isinstance(value, Secret) else value).strip()
    if not text:
        raise ConfigError(f"{field} is empty.")
    if not (text.isascii() and text.isprintable()):
        raise ConfigError(f"{field} holds a line break or a character that is not printable ASCII.")
    return text


def relative_name(name: str, zone: str) -> str:
    if name == zone:
        return "@"
    if not name.endswith(f".{zone}"):
        raise RecordRejected(f"{name} is not in the zone {zone}.")
    return name.removesuffix(f".{zone}")


def quoted(value: str) -> str:
    """A value as a zone file spells it."""
    return '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _bounded(seconds: str | float | None) -> float | None:
    try:
        wait = math.nan if seconds is None else float(seconds)
    except ValueError:
        return None
    return min(wait, limits.LONGEST_RETRY_AFTER) if wait > 0 else None
