"""One GET on a fresh connection to a chosen address, bounded in size and time.

aiohttp can neither send a PROXY header nor be pinned to one of a name's addresses per request.
"""

import asyncio
import base64
import errno
import socket
import ssl
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache, lru_cache
from http import HTTPStatus
from urllib.parse import SplitResult, unquote

import h11

from providers.net import tls
from solvers.model import limits

_NO_ROUTE = {errno.ENETUNREACH, errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT}
# How a cluster with addresses but no way out on IPv6 fails.
_NO_IPV6_ROUTE = _NO_ROUTE | {errno.EHOSTUNREACH, errno.EACCES, errno.EPERM}


class Failure(Enum):
    NO_ROUTE = auto()
    REFUSED = auto()
    UNREACHABLE = auto()
    TLS = auto()
    DROPPED = auto()
    READ_TIMEOUT = auto()


class FetchFailed(Exception):
    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.name)
        self.failure = failure


class ProxyFailed(Exception):
    """The request never left our own proxy, so nothing is known of the site."""


@dataclass(frozen=True, slots=True)
class Dial:
    host: str
    """An IP address."""
    port: int
    proxy_protocol: bool = False
    proxy: SplitResult | None = None
    """Set when the address is that of an HTTP proxy."""


@dataclass(frozen=True, slots=True)
class Page:
    status: int
    location: str = ""
    body: bytes = b""
    """Only of a 200, and cut at limits.ANSWER_BODY_BYTES."""


# The site has no certificate yet, so the CA checks none either.
_unverified_tls = cache(tls.unverified)


async def fetch(url: SplitResult, dial: Dial, timeout: float) -> Page:
    reader, writer = await _connect(dial, timeout / 2)
    try:
        async with asyncio.timeout(timeout):
            if dial.proxy_protocol:
                writer.write(_proxy_header(writer))
            target = (url.path or "/") + (f"?{url.query}" if url.query else "")
            headers = _proxy_login(dial.proxy)
            if url.scheme == "https":
                if dial.proxy:
                    tunnel = url.netloc if url.port else f"{url.netloc}:443"
                    page = await _exchange(reader, writer, "CONNECT", tunnel, tunnel, headers)
                    if page.status != 200:
                        raise _refusal(page)
                    headers = []
                await writer.start_tls(_unverified_tls(), server_hostname=url.hostname)
            elif dial.proxy:
                target = f"http://{url.netloc}{target}"
            page = await _exchange(reader, writer, "GET", target, url.netloc, headers)
            if dial.proxy and page.status == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
                raise _refusal(page)
            return page
    except TimeoutError:
        raise FetchFailed(Failure.READ_TIMEOUT) from None
    except ssl.SSLError:
        raise FetchFailed(Failure.TLS) from None
    except (OSError, h11.ProtocolError):
        raise FetchFailed(Failure.DROPPED) from None
    finally:
        writer.transport.abort()


def _refusal(page: Page) -> ProxyFailed:
    return ProxyFailed(f"refuses the request (HTTP {page.status})")


async def _connect(dial: Dial, timeout: float) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    try:
        async with asyncio.timeout(timeout):
            return await asyncio.open_connection(dial.host, dial.port)
    except OSError as error:
        if dial.proxy:
            raise ProxyFailed("cannot be reached") from None
        if error.errno in (_NO_IPV6_ROUTE if ":" in dial.host else _NO_ROUTE):
            raise FetchFailed(Failure.NO_ROUTE) from None
        refused = isinstance(error, ConnectionRefusedError)
        raise FetchFailed(Failure.REFUSED if refused else Failure.UNREACHABLE) from None


async def _exchange(
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
    method: str,
    target: str,
    host: str,
    more_headers: list[tuple[str, str]],
) -> Page:
    writer.write(_request(method, target, host, *more_headers))
    data = await reader.read(limits.ANSWER_FIRST_READ)
    if page := _whole_page(method, data):
        return page
    parser = _Parser(method)
    while not (page := parser.feed(data)):
        data = await reader.read(limits.ANSWER_HEADER_BYTES)
    return page


class _Parser:
    def __init__(self, method: str) -> None:
        self._http = h11.Connection(
            h11.CLIENT, max_incomplete_event_size=limits.ANSWER_HEADER_BYTES
        )
        # The method decides whether a reply has a body.
        self._http.send(h11.Request(method=method, target="/", headers=[("Host", "any")]))
        self._wants_body = method == "GET"
        self._body = b""

    def feed(self, data: bytes) -> Page | None:
        """None while it needs more. No data means that the server has hung up."""
        self._http.receive_data(data)
        while (event := self._http.next_event()) is not h11.NEED_DATA:
            if isinstance(event, h11.Response):
                if event.status_code != 200 or not self._wants_body:
                    location = dict(event.headers).get(b"location", b"")
                    return Page(event.status_code, location.decode("latin-1"))
            elif isinstance(event, h11.Data):
                self._body += event.data
            elif isinstance(event, h11.ConnectionClosed) or event is h11.PAUSED:
                raise FetchFailed(Failure.DROPPED)
            if isinstance(event, h11.EndOfMessage) or len(self._body) >= limits.ANSWER_BODY_BYTES:
                return Page(200, body=self._body[: limits.ANSWER_BODY_BYTES])
        return None


# One check sends the same request many times, and mostly gets the very same bytes back.
@lru_cache(maxsize=64)
def _whole_page(method: str, data: bytes) -> Page | None:
    return _Parser(method).feed(data)


@lru_cache(maxsize=128)
def _request(method: str, target: str, host: str, *more_headers: tuple[str, str]) -> bytes:
    headers = [("Host", host), ("User-Agent", "acme-solver self-check"), ("Accept", "*/*")]
    if method == "GET":
        headers.append(("Connection", "close"))
    request = h11.Request(method=method, target=target, headers=[*headers, *more_headers])
    return h11.Connection(h11.CLIENT).send(request)


def _proxy_header(writer: asyncio.StreamWriter) -> bytes:
    ours, theirs = writer.get_extra_info("sockname"), writer.get_extra_info("peername")
    if not theirs:
        raise FetchFailed(Failure.DROPPED)
    family = "TCP6" if writer.get_extra_info("socket").family == socket.AF_INET6 else "TCP4"
    return f"PROXY {family} {ours[0]} {theirs[0]} {ours[1]} {theirs[1]}\r\n".encode()


def _proxy_login(proxy: SplitResult | None) -> list[tuple[str, str]]:
    if not proxy or not proxy.username:
        return []
    login = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}".encode()
    return [("Proxy-Authorization", f"Basic {base64.b64encode(login).decode()}")]
