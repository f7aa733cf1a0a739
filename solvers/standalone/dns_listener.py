"""The built-in DNS on the network: UDP and TCP, with bounded size, time and connections."""

import asyncio
import socket
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from solvers.model import limits
from solvers.standalone.store.mirror import Mirror

# Linux's number, which Python names only from 3.12.
_IP_PKTINFO = getattr(socket, "IP_PKTINFO", 8)
_ANCILLARY_BYTES = 64

ReplyTo = Callable[[bytes, bool], bytes | None]
"""Given a query and whether it came over UDP."""


def udp_twin(tcp: socket.socket) -> socket.socket:
    """A UDP socket at the same address. Raises OSError."""
    udp = socket.socket(tcp.family, socket.SOCK_DGRAM)
    try:
        if tcp.family == socket.AF_INET6:
            only = socket.IPPROTO_IPV6, socket.IPV6_V6ONLY
            udp.setsockopt(*only, tcp.getsockopt(*only))
            udp.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_RECVPKTINFO, 1)
        else:
            udp.setsockopt(socket.IPPROTO_IP, _IP_PKTINFO, 1)
        udp.bind(tcp.getsockname())
    except OSError:
        udp.close()
        raise
    udp.setblocking(False)
    return udp


class DnsListener:
    def __init__(self, reply_to: ReplyTo, mirror: Mirror) -> None:
        self._reply_to = reply_to
        self._mirror = mirror
        self._loop = asyncio.get_running_loop()
        self._servers: list[asyncio.Server] = []
        self._udp: dict[socket.socket, asyncio.Task[None] | None] = {}
        self._quietest_first: dict[asyncio.StreamWriter, None] = {}

    async def start(self, sockets: Iterable[socket.socket]) -> None:
        for bound in sockets:
            if bound.type == socket.SOCK_DGRAM:
                self._udp[bound] = None
                self._loop.add_reader(bound, self._receive, bound)
            else:
                self._servers.append(
                    await asyncio.start_server(
                        self._converse,
                        sock=bound,
                        backlog=limits.LISTEN_BACKLOG,
                        limit=limits.DNS_QUERY_BYTES,
                    )
                )

    async def stop(self) -> None:
        for udp, waiting in self._udp.items():
            self._loop.remove_reader(udp)
            if waiting:
                waiting.cancel()
        for server in self._servers:
            server.close()
        for writer in self._quietest_first:
            writer.transport.abort()

    def _receive(self, udp: socket.socket) -> None:
        queries = []
        with suppress(OSError):
            for _ in range(limits.DNS_QUERIES_IN_ONE_TURN):
                queries.append(udp.recvmsg(limits.DNS_QUERY_BYTES, _ANCILLARY_BYTES))
        if self._mirror.is_current():
            self._send_replies(udp, queries)
        else:
            # Further queries wait in the kernel's buffer, which bounds them.
            self._loop.remove_reader(udp)
            self._udp[udp] = asyncio.create_task(self._reply_once_current(udp, queries))

    async def _reply_once_current(self, udp: socket.socket, queries: list[Any]) -> None:
        await self._mirror.catch_up()
        self._loop.add_reader(udp, self._receive, udp)
        self._send_replies(udp, queries)

    def _send_replies(self, udp: socket.socket, queries: list[Any]) -> None:
        for query, arrival, _, sender in queries:
            if reply := self._reply_to(query, True):
                with suppress(OSError):
                    udp.sendmsg([reply], [_from_where_it_arrived(*a) for a in arrival], 0, sender)

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._quietest_first) >= limits.DNS_CONNECTIONS:
            self._hang_up(next(iter(self._quietest_first)))
        try:
            with suppress(OSError, EOFError):
                while not writer.is_closing():
                    self._quietest_first.pop(writer, None)
                    self._quietest_first[writer] = None
                    async with asyncio.timeout(limits.CONNECTION_IDLE_SECONDS):
                        await self._answer_one(reader, writer)
                    # Queries that are already buffered would otherwise keep the loop to themselves.
                    await asyncio.sleep(0)
        finally:
            self._hang_up(writer)

    async def _answer_one(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        length = int.from_bytes(await reader.readexactly(2))
        query = await reader.readexactly(length) if length <= limits.DNS_QUERY_BYTES else b""
        if not self._mirror.is_current():
            await self._mirror.catch_up()
        if not (reply := self._reply_to(query, False)):
            raise EOFError
        writer.write(len(reply).to_bytes(2) + reply)
        await writer.drain()

    def _hang_up(self, writer: asyncio.StreamWriter) -> None:
        self._quietest_first.pop(writer, None)
        writer.transport.abort()


def _from_where_it_arrived(level: int, kind: int, info: bytes) -> tuple[int, int, bytes]:
    """On a host with several addresses, a resolver drops a reply from any other than it asked.

    The interface's number is cleared, since the route back may leave through another.
    """
    is_ipv6 = level == socket.IPPROTO_IPV6
    return level, kind, info[:16] + bytes(4) if is_ipv6 else bytes(4) + info[4:]
