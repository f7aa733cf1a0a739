"""Turns what the journals ask of the responder into tokens and bridges, for one leader's term.

The journals are the only record. Whatever none of them names is removed, whoever left it.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from solvers.controller.responder.bridges import BridgeKeeper
from solvers.controller.responder.tokens import TokenWriter
from solvers.controller.term import Term
from solvers.kube.cache import Cache, listening
from solvers.model.journal import Journal
from solvers.model.outcomes import DONE
from solvers.model.ways import Way
from solvers.rules.observed import Hosting
from solvers.rules.responder import Claims, claims_of
from solvers.rules.token_pages import Bid


class ResponderKeeper:
    def __init__(self, term: Term) -> None:
        self._term, self._ways, self._wake = term, term.settings.ways, term.wake
        self._services, self._caches = term.cluster.services, term.cluster.responder
        self._tokens, self._bridges = TokenWriter(term), BridgeKeeper(term)
        self._claims: dict[str, Claims] = {}
        self._replicas = self._caches.replicas

    @property
    def idle(self) -> bool:
        return self._bridges.idle and self._tokens.idle

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """The Leases must have been listed live, since what they do not name is swept away."""
        handlers: dict[Cache[Any], Callable[[Any, Any], None]] = {
            self._services: self._bridges.on_service,
            self._caches.bridge_slices: self._bridges.on_slice,
            self._caches.own_slices: self._on_replicas,
            **dict.fromkeys(self._caches.pages.values(), self._tokens.look),
        }
        async with AsyncExitStack() as stack:
            for queue in (self._tokens.queue, self._bridges.queue):
                stack.push_async_callback(queue.close)
            stack.enter_context(listening(handlers))
            for key, journal in self._term.leases.all():
                self.follow(key, journal)
            for service in self._services:
                self._bridges.on_service(None, service)
            self._tokens.look()
            self._term.metrics.responder = self._census
            stack.callback(setattr, self._term.metrics, "responder", None)
            yield

    def follow(self, key: str, journal: Journal | None) -> None:
        """Call it whenever a journal may have changed or gone."""
        old, new = self._claims.pop(key, Claims()), claims_of(journal, self._ways)
        if new != Claims():
            self._claims[key] = new
        if old.token != new.token:
            if old.token:
                self._tokens.want(key, old.token.key, None)
            if journal and new.token:
                bid = Bid(new.token.answer, journal.namespace, journal.source)
                self._tokens.want(key, new.token.key, bid)
        if old.bridge != new.bridge:
            if old.bridge:
                self._bridges.want(key, *old.bridge, wanted=False)
            if new.bridge:
                self._bridges.want(key, *new.bridge, wanted=True)

    def hosting(self, key: str) -> Hosting | None:
        if not (claims := self._claims.get(key)) or not claims.token:
            return None
        token = self._tokens.outcome(claims.token.key, claims.token.answer)
        if not claims.bridge:
            return Hosting(self._replicas, token, DONE)
        namespace, bridge = claims.bridge
        service = self._services.get(namespace, bridge.name)
        return Hosting(self._replicas, token, self._bridges.outcome(namespace, bridge), service)

    def _census(self) -> tuple[int, list[Way]]:
        ways = [claims.token.way for claims in self._claims.values() if claims.token]
        return len(self._caches.ready_replicas), ways

    def _on_replicas(self, *_: object) -> None:
        if self._replicas != (replicas := self._caches.replicas):
            self._replicas = replicas
            self._bridges.look_at_all()
            for key in self._claims:
                self._wake(key)
