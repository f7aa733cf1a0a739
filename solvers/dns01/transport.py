"""One question to one server: UDP, then TCP after truncation or silence; or HTTPS."""

import asyncio
import socket
from dataclasses import dataclass, field

import aiohttp
import dns.asyncquery
import dns.exception
import dns.flags
import dns.inet
import dns.message
import dns.rcode
from dns.rdatatype import RdataType

from solvers.clock import Clock
from solvers.dns01 import udp
from solvers.model.dns01_options import Server

_UDP_TIMEOUTS = (1.0, 2.0)
_STREAM_TIMEOUT = 4.0
# A server that has gone silent is still asked every time, but is not waited for.
_SILENT_TIMEOUT = 0.3
_SILENT_FOR = 60.0
_QUESTIONS_PER_SERVER = 32
_SERVERS_REMEMBERED = 1024
_MAX_MESSAGE = 65_535
_DNS_MESSAGE = "application/dns-message"


class NoAnswer(Exception):
    """The server gave nothing that can be used. The text is stable and holds none of its bytes."""


@dataclass(slots=True)
class _Peer:
    turns: asyncio.Semaphore = field(
        default_factory=lambda: asyncio.Semaphore(_QUESTIONS_PER_SERVER)
    )
    silent_until: float = 0.0


class Transport:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._peers: dict[Server, _Peer] = {}
        self._https: aiohttp.ClientSession | None = None

    def is_silent(self, server: Server) -> bool:
        peer = self._peers.get(server)
        return peer is not None and self._clock.monotonic() < peer.silent_until

    async def ask(
        self, server: Server, name: str, rdtype: RdataType, *, recurse: bool
    ) -> dns.message.Message:
        """A reply whose code is NOERROR or NXDOMAIN."""
        if server not in self._peers:
            if len(self._peers) >= _SERVERS_REMEMBERED:
                del self._peers[next(iter(self._peers))]
            self._peers[server] = _Peer()
        peer = self._peers[server]
        async with peer.turns:
            try:
                reply = await self._exchange(server, name, rdtype, dns.flags.RD if recurse else 0)
            except (dns.exception.Timeout, OSError, EOFError, aiohttp.ClientError) as error:
                if not self.is_silent(server):
                    peer.silent_until = self._clock.monotonic() + _SILENT_FOR
                if isinstance(error, aiohttp.ClientSSLError):
                    raise NoAnswer(f"{server} has no trusted certificate") from error
                raise NoAnswer(f"{server} does not answer") from error
            except dns.exception.DNSException as error:
                raise NoAnswer(f"{server} gives no well-formed answer") from error
        peer.silent_until = 0.0
        if reply.rcode() not in (dns.rcode.NOERROR, dns.rcode.NXDOMAIN):
            raise NoAnswer(f"{server} answers {dns.rcode.to_text(reply.rcode())}")
        return reply

    async def close(self) -> None:
        if self._https:
            await self._https.close()

    async def _exchange(
        self, server: Server, name: str, rdtype: RdataType, flags: int
    ) -> dns.message.Message:
        if server.is_https:
            return await self._post(server, dns.message.make_query(name, rdtype, flags=flags))
        address = await _address_of(server)
        silent = self.is_silent(server)
        timeouts = (_SILENT_TIMEOUT,) if silent else _UDP_TIMEOUTS
        reply = await udp.ask((address, server.port), name, rdtype, flags, timeouts)
        # An old server answers FORMERR to EDNS, which TCP has no need of.
        if reply and reply.rcode() != dns.rcode.FORMERR:
            return reply
        query = dns.message.make_query(name, rdtype, flags=flags)
        timeout = _SILENT_TIMEOUT if silent else _STREAM_TIMEOUT
        return await dns.asyncquery.tcp(query, address, timeout, server.port)

    async def _post(self, server: Server, query: dns.message.Message) -> dns.message.Message:
        if self._https is None:
            self._https = aiohttp.ClientSession(
                timeout=aiohttp.ClientTimeout(total=_STREAM_TIMEOUT),
                cookie_jar=aiohttp.DummyCookieJar(),
                headers={"Content-Type": _DNS_MESSAGE, "Accept": _DNS_MESSAGE},
                trust_env=True,
            )
        post = self._https.post(server.host, data=query.to_wire(), allow_redirects=False)
        async with post as response:
            if response.status != 200:
                raise NoAnswer(f"{server} answers HTTP {response.status}")
            wire = b""
            async for chunk in response.content.iter_any():
                wire += chunk
                if len(wire) > _MAX_MESSAGE:
                    raise dns.exception.TooBig
        reply = dns.message.from_wire(wire)
        if not query.is_response(reply):
            raise dns.exception.FormError
        return reply


async def _address_of(server: Server) -> str:
    if dns.inet.is_address(server.host):
        return server.host
    loop = asyncio.get_running_loop()
    found = await loop.getaddrinfo(server.host, server.port, type=socket.SOCK_DGRAM)
    return str(min(found, key=lambda info: info[0] != socket.AF_INET)[4][0])
