"""aiohttp sessions that keep no cookies, read no ~/.netrc and share no look-up threads."""

import socket
import ssl
from typing import Any

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult

from providers.net.names import server_addresses
from providers.net.tls import system_roots


def open_session(
    tls: ssl.SSLContext | None = None, *, connections: int = 0, **options: Any
) -> aiohttp.ClientSession:
    """Give each request `proxy=proxy_for(url)`. With no `connections`, the caller bounds them."""
    connector = aiohttp.TCPConnector(
        ssl=tls or system_roots(), resolver=_OwnThreadResolver(), limit=connections
    )
    return aiohttp.ClientSession(
        connector=connector, cookie_jar=aiohttp.DummyCookieJar(), **options
    )


PROXY_ERRORS = (aiohttp.ClientHttpProxyError, aiohttp.ClientProxyConnectionError)


def proxy_fault(error: Exception) -> str:
    """For one of `PROXY_ERRORS`, whose own text can hold the proxy's password."""
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the HTTP proxy refuses the tunnel (HTTP {error.status})"
    return "the HTTP proxy cannot be reached"


class _OwnThreadResolver(AbstractResolver):
    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_UNSPEC
    ) -> list[ResolveResult]:
        return [
            ResolveResult(
                hostname=host,
                host=address,
                port=port,
                family=socket.AF_INET6 if ":" in address else socket.AF_INET,
                proto=socket.IPPROTO_TCP,
                flags=socket.AI_NUMERICHOST | socket.AI_NUMERICSERV,
            )
            for address in await server_addresses(host)
        ]

    async def close(self) -> None:
        pass
