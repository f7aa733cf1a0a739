"""What answers the CA's HTTP-01 requests, in a solver pod and in the standalone server.

A solver pod imports this at each start, so it imports nothing that aiohttp's server does not.
"""

import ipaddress
import logging
import re
from collections.abc import Callable
from enum import StrEnum

from aiohttp.helpers import rfc822_formatted_time
from aiohttp.http_writer import HttpVersion11
from aiohttp.web_request import BaseRequest
from aiohttp.web_response import Response, StreamResponse

from solvers.http01.listener import LogLimit

CHALLENGE_PATH = "/.well-known/acme-challenge/"

Find = Callable[[str, str], tuple[str, bytes] | None]
"""Given a token and the host asked for: the domain that the token is for, and the body."""

_HEADERS = {
    "Cache-Control": "no-cache, no-store, must-revalidate",
    "Content-Type": "text/plain",
    "Server": "acme-solver",
}
_ANSWER = (
    "HTTP/1.1 200 OK\r\n"
    + "".join(f"{name}: {value}\r\n" for name, value in _HEADERS.items())
    + "Content-Length: %d\r\nDate: %b\r\n%b\r\n%b"
).encode()

log = logging.getLogger(__name__)


class HostCheck(StrEnum):
    """Which name of a request must be the token's domain."""

    HOST = "host"
    FORWARDED = "forwarded"
    REDIRECT = "redirect"
    OFF = "off"


def canonical_host(authority: str) -> str:
    """A Host header or a domain, with no port, brackets, final dot or capitals."""
    host = authority.strip().lower()
    if host.startswith("["):
        host = host[1:].partition("]")[0]
    elif host.count(":") < 2:
        return host.partition(":")[0].removesuffix(".")
    try:
        return str(ipaddress.IPv6Address(host))
    except ValueError:
        return host


def forwarded_host(request: BaseRequest) -> str | None:
    """The name that the first proxy was asked for."""
    if names := request.headers.get("X-Forwarded-Host"):
        return names.partition(",")[0]
    return next((hop["host"] for hop in request.forwarded if "host" in hop), None)


def redirected_host(request: BaseRequest) -> str | None:
    """The site that sent the CA here. Neither source is under the control of a token's owner."""
    if not request.rel_url.raw_path.startswith(CHALLENGE_PATH):
        # It would choose where a visitor is sent by the redirect to HTTPS.
        return None
    if name := request.query.get("host"):
        return name
    referrer = re.match(r"https?://([^/?#]+)", request.headers.get("Referer", ""))
    return referrer[1] if referrer else None


_ORIGINAL_HOST = {
    HostCheck.FORWARDED: forwarded_host,
    HostCheck.REDIRECT: redirected_host,
    HostCheck.OFF: forwarded_host,
}


class _UsualAnswer(StreamResponse):
    """For a GET over HTTP/1.1. A general `Response` makes the whole request a third dearer."""

    def __init__(self, body: bytes) -> None:
        super().__init__()
        self._answer = body

    @property
    def keep_alive(self) -> bool:
        return self._stays_open

    async def prepare(self, request: BaseRequest) -> None:
        self._stays_open, body = request.keep_alive, self._answer
        closing = b"" if self._stays_open else b"Connection: close\r\n"
        date = rfc822_formatted_time().encode()
        await request.writer.write_eof(_ANSWER % (len(body), date, closing, body))

    async def write_eof(self, data: bytes = b"") -> None:
        """`prepare` has sent everything."""


class Responder:
    """The request handler. `counts` tallies requests by outcome, for metrics."""

    def __init__(
        self,
        find: Find,
        host_check: HostCheck = HostCheck.HOST,
        *,
        health_paths: tuple[str, ...] = (),
        redirect_to_https: bool = False,
    ) -> None:
        self._find = find
        self._original_host = _ORIGINAL_HOST.get(host_check)
        self._compares_host = host_check is not HostCheck.OFF
        self._health_paths = health_paths
        self._redirect_to_https = redirect_to_https
        self._warnings = LogLimit()
        self.counts = dict.fromkeys(("answered", "unknown_token", "wrong_host", "other_path"), 0)

    async def handle(self, request: BaseRequest) -> StreamResponse:
        path = request.rel_url.raw_path
        authority = request.headers.get("Host", "")
        if self._original_host:
            authority = self._original_host(request) or authority
        host = canonical_host(authority)
        if not path.startswith(CHALLENGE_PATH):
            self.counts["other_path"] += 1
            return self._other_path(request, path, host)
        found = self._find(path[len(CHALLENGE_PATH) :], host)
        if found is None:
            self.counts["unknown_token"] += 1
            return _not_found()
        domain, body = found
        if domain != host and self._compares_host:
            self.counts["wrong_host"] += 1
            self._warn_of_wrong_host(request, domain)
            return _not_found()
        self.counts["answered"] += 1
        if request.method == "GET" and request.version == HttpVersion11:
            return _UsualAnswer(body)
        return Response(body=body, headers=_HEADERS)

    def _other_path(self, request: BaseRequest, path: str, host: str) -> Response:
        if path in self._health_paths:
            return Response(headers=_HEADERS)
        if not (
            self._redirect_to_https
            and path.startswith("/")
            and re.fullmatch(r"[a-z0-9_.-]{1,253}|[0-9a-f:.]{2,45}", host)
            and re.fullmatch(r"[!-~]+", target := request.rel_url.raw_path_qs)
        ):
            return _not_found()
        location = f"https://[{host}]{target}" if ":" in host else f"https://{host}{target}"
        return Response(status=308, headers={"Location": location, "Server": _HEADERS["Server"]})

    def _warn_of_wrong_host(self, request: BaseRequest, domain: str) -> None:
        if not self._warnings.allows():
            return
        forwarded = forwarded_host(request)
        log.warning(
            "Refused a token of %.260a: the request has Host %.260a%s. Behind a proxy that "
            "rewrites Host, set --host-check to forwarded; behind a redirect, to redirect.",
            domain,
            request.headers.get("Host", ""),
            f" and was forwarded for {forwarded!a:.260}" if forwarded else "",
        )


def _not_found() -> Response:
    return Response(status=404, body=b"404 page not found\n", headers=_HEADERS)
