"""One question to one server: UDP, then TCP after truncation or silence; or HTTPS."""

import asyncio
import math
import socket
from collections.abc import Sequence
from contextlib import suppress
from weakref import WeakValueDictionary

import aiohttp
import dns.asyncquery
import dns.exception
import dns.flags
import dns.inet
import dns.message
import dns.rcode
from dns.rdatatype import RdataType

from providers.net.names import server_addresses
from providers.net.proxies import proxy_for
from providers.net.sessions import open_session
from providers.net.tenant import TENANT
from solvers.clock import Clock
from solvers.model import limits
from solvers.model.dns01_options import Server
from solvers.net.fair_share import Slots
from solvers.net.open_files import socket_slots

_DNS_MESSAGE = "application/dns-message"


class NoAnswer(Exception):
    """The server gave nothing that can be used. The text is stable and holds none of its bytes."""


class DnsTransport:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._sockets = socket_slots()
        self._turns: WeakValueDictionary[Server, Slots] = WeakValueDictionary()
        # For each tenant, since a resolver is silent only about the names whose servers are.
        self._silent_until: dict[tuple[str, Server], float] = {}
        self._https: aiohttp.ClientSession | None = None

    def is_silent(self, server: Server) -> bool:
        return self._clock.monotonic() < self._silent_until.get((TENANT.get(), server), -math.inf)

    async def ask(
        self,
        server: Server,
        name: str,
        rdtype: RdataType,
        *,
        recurse: bool,
        validated: bool = True,
        signatures: bool = False,
    ) -> dns.message.Message:
        """A reply whose code is NOERROR or NXDOMAIN."""
        flags = (dns.flags.RD if recurse else 0) | (0 if validated else dns.flags.CD)
        if (turns := self._turns.get(server)) is None:
            turns = self._turns[server] = Slots(**limits.QUESTIONS_PER_SERVER)
        async with turns.slot(), self._sockets.slot():
            try:
                reply = await self._exchange(server, name, rdtype, flags, signatures)
            except (dns.exception.Timeout, OSError, EOFError, aiohttp.ClientError) as error:
                self._note_silence(server)
                if isinstance(error, aiohttp.ClientSSLError):
                    raise NoAnswer(f"{server} has no trusted certificate") from error
                raise NoAnswer(f"{server} does not answer") from error
            except dns.exception.DNSException as error:
                raise NoAnswer(f"{server} gives no well-formed answer") from error
        self._silent_until.pop((TENANT.get(), server), None)
        if reply.rcode() not in (dns.rcode.NOERROR, dns.rcode.NXDOMAIN):
            raise NoAnswer(f"{server} answers {dns.rcode.to_text(reply.rcode())}")
        return reply

    async def close(self) -> None:
        if self._https:
            await self._https.close()

    def _note_silence(self, server: Server) -> None:
        if not self.is_silent(server):
            self._silent_until[TENANT.get(), server] = (
                self._clock.monotonic() + limits.SERVER_COUNTS_AS_SILENT_FOR
            )
        if len(self._silent_until) > limits.SILENT_SERVERS_REMEMBERED:
            del self._silent_until[next(iter(self._silent_until))]

    async def _exchange(
        self, server: Server, name: str, rdtype: RdataType, flags: int, signatures: bool
    ) -> dns.message.Message:
        if server.is_https:
            return await self._post(server, dns.message.make_query(name, rdtype, flags=flags))
        address = min(await server_addresses(server.host), key=lambda found: ":" in found)
        silent = self.is_silent(server)
        timeouts = (limits.SILENT_SERVER_TIMEOUT,) if silent else limits.DNS_UDP_TIMEOUTS
        query = dns.message.make_query(
            name, rdtype, use_edns=0, want_dnssec=signatures, flags=flags
        )
        reply = await _over_udp(query, (address, server.port), timeouts)
        # An old server answers FORMERR to EDNS, which TCP needs only for signatures.
        if reply and reply.rcode() != dns.rcode.FORMERR:
            return reply
        if reply or not signatures:
            query = dns.message.make_query(name, rdtype, flags=flags)
        timeout = limits.SILENT_SERVER_TIMEOUT if silent else limits.DNS_STREAM_TIMEOUT
        return await dns.asyncquery.tcp(query, address, timeout, server.port)

    async def _post(self, server: Server, query: dns.message.Message) -> dns.message.Message:
        if self._https is None:
            self._https = open_session(
                timeout=aiohttp.ClientTimeout(total=limits.DNS_STREAM_TIMEOUT),
                headers={"Content-Type": _DNS_MESSAGE, "Accept": _DNS_MESSAGE},
            )
        post = self._https.post(
            server.host, data=query.to_wire(), allow_redirects=False, proxy=proxy_for(server.host)
        )
        async with post as response:
            if response.status != 200:
                raise NoAnswer(f"{server} answers HTTP {response.status}")
            wire = b""
            async for chunk in response.content.iter_any():
                wire += chunk
                if len(wire) > limits.DNS_MESSAGE_BYTES:
                    raise dns.exception.TooBig
        reply = dns.message.from_wire(wire)
        if not query.is_response(reply):
            raise dns.exception.FormError
        return reply


async def _over_udp(
    query: dns.message.Message, server: tuple[str, int], timeouts: Sequence[float]
) -> dns.message.Message | None:
    """Send once for each timeout. None means that TCP must be tried."""
    loop = asyncio.get_running_loop()
    family = socket.AF_INET6 if ":" in server[0] else socket.AF_INET
    with suppress(OSError, dns.message.Truncated), socket.socket(family, socket.SOCK_DGRAM) as sock:
        sock.setblocking(False)
        # Connected, so that a closed port is known at once and no stranger's datagram is read.
        sock.connect(server)
        for timeout in timeouts:
            sock.send(query.to_wire())
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    wire = await loop.sock_recv(sock, limits.DNS_MESSAGE_BYTES)
                reply = dns.message.from_wire(wire, ignore_trailing=True, raise_on_truncation=True)
                return reply if query.is_response(reply) else None
    return None
