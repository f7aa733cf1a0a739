"""An aiohttp server that is safe on the open internet: size, idle time and connections are bounded.

It uses only aiohttp's low-level server, which a solver pod can import without the rest.
"""

import asyncio
import math
import socket
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, cast

from aiohttp.http_exceptions import HttpProcessingError
from aiohttp.web_protocol import RequestHandler
from aiohttp.web_request import BaseRequest
from aiohttp.web_response import StreamResponse
from aiohttp.web_server import Server

from solvers.model import limits

_TOO_LARGE_TEXT = b"The request is larger than %d bytes.\n" % limits.REQUEST_BYTES
_TOO_LARGE = (
    b"HTTP/1.1 413 Content Too Large\r\nConnection: close\r\nContent-Type: text/plain\r\n"
    b"Content-Length: %d\r\n\r\n%s" % (len(_TOO_LARGE_TEXT), _TOO_LARGE_TEXT)
)


class LogLimit:
    """Lets one line a second through, so that those who cause the lines cannot fill the log."""

    _last = -math.inf

    def allows(self) -> bool:
        if (now := time.monotonic()) - self._last < limits.BETWEEN_LOG_LINES:
            return False
        self._last = now
        return True


class _Connection(RequestHandler):
    """aiohttp bounds each header but not their sum, which decides the memory held."""

    received = 0
    _tracebacks = LogLimit()

    def data_received(self, data: bytes) -> None:
        if self.received > limits.REQUEST_BYTES:
            return
        self.received += len(data)
        if self.received <= limits.REQUEST_BYTES:
            super().data_received(data)
        elif self.transport is not None:
            self.transport.write(_TOO_LARGE)
            # Closing with bytes unread resets the connection, and the client loses the refusal.
            asyncio.get_running_loop().call_later(limits.REFUSAL_LINGERS_FOR, self.transport.abort)

    def log_exception(self, *args: Any, **settings: Any) -> None:
        # A malformed request gets its 400. A traceback for each would let anyone fill the log.
        is_ours = not isinstance(settings.get("exc_info"), HttpProcessingError | ConnectionError)
        if is_ours and self._tracebacks.allows():
            super().log_exception(*args, **settings)


class Listener(Server):
    """When it is full, the connection that has been quiet longest makes room for a new one.

    Refusing the new one would let slow clients keep the CA out.
    """

    def __init__(
        self,
        handler: Callable[[BaseRequest], Awaitable[StreamResponse]],
        max_connections: int,
        idle_seconds: float = limits.CONNECTION_IDLE_SECONDS,
    ) -> None:
        super().__init__(handler, request_factory=self._begin_request)
        self._max_connections = max_connections
        self._idle_seconds = idle_seconds
        self._quietest_first: dict[object, asyncio.Transport] = {}
        self._servers: list[asyncio.Server] = []

    async def start(
        self,
        sockets: Iterable[socket.socket],
        greeter: Callable[[], asyncio.Protocol] | None = None,
    ) -> None:
        """A `greeter` takes each connection first, and hands it over when it is ready."""
        for listening in sockets:
            server = await self._loop.create_server(
                greeter or self, sock=listening, backlog=limits.LISTEN_BACKLOG
            )
            self._servers.append(server)

    async def stop(self, grace_seconds: float = limits.LISTENER_GRACE) -> None:
        for server in self._servers:
            server.close()
        self.pre_shutdown()
        await self.shutdown(grace_seconds)

    def admit(self, connection: object, transport: asyncio.Transport) -> None:
        while len(self._quietest_first) >= self._max_connections:
            self._quietest_first.pop(next(iter(self._quietest_first))).abort()
        self._quietest_first[connection] = transport

    def forget(self, connection: object) -> None:
        self._quietest_first.pop(connection, None)

    @contextmanager
    def holding(self, request: BaseRequest) -> Iterator[None]:
        """Keep a trusted request's connection while it waits. The caller bounds their number."""
        transport = self._quietest_first.pop(request.protocol, None)
        try:
            yield
        finally:
            if transport is not None and not transport.is_closing():
                self._quietest_first[request.protocol] = transport

    def __call__(self) -> RequestHandler:
        return _Connection(
            self,
            loop=self._loop,
            access_log=cast(Any, None),
            keepalive_timeout=self._idle_seconds,
            lingering_time=limits.REFUSAL_LINGERS_FOR,
            max_line_size=limits.REQUEST_LINE_BYTES,
            max_field_size=limits.REQUEST_LINE_BYTES,
            max_headers=limits.REQUEST_HEADERS,
            auto_decompress=False,
        )

    def connection_made(self, handler: RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        self.admit(handler, transport)

    def connection_lost(self, handler: RequestHandler, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        self.forget(handler)

    def _begin_request(
        self, message: Any, payload: Any, connection: Any, writer: Any, task: Any
    ) -> BaseRequest:
        if connection.received <= limits.REQUEST_BYTES:
            connection.received = 0
        if (transport := self._quietest_first.pop(connection, None)) is not None:
            self._quietest_first[connection] = transport
        if message.url.absolute:
            # Only Host is compared. aiohttp decodes the target's host outside its error handling.
            message = message._replace(url=message.url.relative())
        return BaseRequest(message, payload, connection, writer, task, self._loop)
