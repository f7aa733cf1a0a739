"""One replica of the responder: it follows the pages of live tokens, and answers from them."""

import asyncio
import signal
from contextlib import AsyncExitStack
from functools import partial

import structlog

from solvers.clock import Clock
from solvers.http01.listener import Listener
from solvers.http01.responder import Responder
from solvers.http01.sockets import listen
from solvers.kube import kinds
from solvers.kube.api import Api
from solvers.kube.cache import Cache
from solvers.kube.watch import Watch
from solvers.model import limits
from solvers.model.limits import FAREWELL_POLL, LONGEST_FAREWELL
from solvers.model.resources import ConfigMap
from solvers.model.ways import RESPONDER_PORTS, TOKEN_PAGES, Way, token_key
from solvers.race import race

log = structlog.get_logger()


class LiveTokens:
    """The last that was seen of each page, however long ago."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._pages: dict[str, dict[str, str]] = {}

    def __len__(self) -> int:
        return sum(map(len, self._pages.values()))

    def take_in(self, old: ConfigMap | None, new: ConfigMap | None) -> None:
        if new:
            self._pages[new.metadata.name] = new.data
        elif old and (name := old.metadata.name) in self._pages:
            # Removing the responder takes the pages first, while a CA may still be looking.
            self._clock.call_later(LONGEST_FAREWELL, partial(self._forget, name, self._pages[name]))

    def _forget(self, name: str, page: dict[str, str]) -> None:
        if self._pages.get(name) is page:
            del self._pages[name]

    def find(self, way: Way, token: str, host: str) -> tuple[str, bytes] | None:
        key = token_key(way, host, token)
        answer = next((page[key] for page in self._pages.values() if key in page), None)
        return None if answer is None else (host, answer.encode())


async def run(api: Api, namespace: str, host: str, clock: Clock) -> None:
    """Until a while after SIGTERM or SIGINT. Raises `ListenError`."""
    tokens, watches = LiveTokens(clock), []
    for name in TOKEN_PAGES:
        cache = Cache(kinds.CONFIG_MAP.only(name), [namespace])
        cache.listeners.append(tokens.take_in)
        watches.append(Watch(api, cache, namespace, clock, may_be_forbidden=False))

    async def serve() -> None:
        for watch in watches:
            await watch.answered.wait()
        # Only now, so that no probe or request meets a replica that lacks a live token.
        for way, port in RESPONDER_PORTS.items():
            responder = Responder(partial(tokens.find, way), health_paths=("/", "/healthz"))
            listener = Listener(responder.handle, limits.HTTP01_CONNECTIONS)
            stack.push_async_callback(listener.stop)
            await listener.start(listen(host, port))
        log.info("Answering", tokens=len(tokens))
        await asyncio.Event().wait()

    async def leave() -> None:
        await told_to_stop.wait()
        log.info("Leaving once no token is live", within=LONGEST_FAREWELL)
        for _ in range(LONGEST_FAREWELL // FAREWELL_POLL):
            await clock.sleep(FAREWELL_POLL)
            if not tokens:
                break

    told_to_stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, told_to_stop.set)
    async with AsyncExitStack() as stack:
        await race(leave(), serve(), *(watch.run() for watch in watches))
