"""The one object that a process needs for DNS-01."""

import math
from collections.abc import Callable
from functools import lru_cache
from weakref import WeakKeyDictionary

import dns.resolver
from prometheus_client import CollectorRegistry, Counter

from providers.host.runtime import Client
from solvers.clock import Clock
from solvers.dns01.account import Account
from solvers.dns01.ledger import Ledger, Visit
from solvers.dns01.publication import Publication
from solvers.dns01.transport import Transport
from solvers.dns01.view import View
from solvers.model.dns01_options import Dns01Settings, Server
from solvers.model.dns_names import canonical
from solvers.model.journal import Entry

_VIEWS_KEPT = 256
_COUNTERS: WeakKeyDictionary[CollectorRegistry, Counter] = WeakKeyDictionary()


class Engine:
    """`may_write` is asked right before each provider call."""

    def __init__(
        self,
        clock: Clock,
        registry: CollectorRegistry,
        may_write: Callable[[], bool] = lambda: True,
        authoritative_port: int = 53,
    ) -> None:
        self._clock = clock
        self._may_write = may_write
        self._authoritative_port = authoritative_port
        self._transport = Transport(clock)
        self._ledger = Ledger(clock)
        self._view_through = lru_cache(_VIEWS_KEPT)(self._new_view)
        self._calls = _calls_counter(registry)

    def account(self, name: str, client: Client) -> Account:
        """Make one for each set of credentials. Closing it closes the client."""
        return Account(name, client, self._clock, self._calls, self._may_write)

    def open(self, name: str, value: str, settings: Dns01Settings, realm: str = "") -> Publication:
        """`name` is the one that the CA asks for. Raises ValueError if it is not a DNS name.

        `realm` names the service that is written to. Those who use a service of their own for
        someone else's name take none of its slots, and cannot lengthen its waits.
        """
        name = canonical(name)
        return Publication(self._clock, self._ledger, self.view, name, value, settings, realm)

    def resume(self, entry: Entry, settings: Dns01Settings, realm: str = "") -> Publication:
        """Take up a stored entry. Resume them all before using any: they share values and slots."""
        publication = self.open(entry.origin, entry.value, settings, realm)
        publication.recall(entry)
        return publication

    def recall_visit(self, entry: Entry, cached_for: float, realm: str = "") -> None:
        """Restore the `cached_for` of a publication that was closed before a restart."""
        visit = Visit(realm, entry.value, -math.inf, self._clock.monotonic(), cached_for)
        self._ledger.note_visit(entry.name, visit)

    def view(self, settings: Dns01Settings) -> View:
        return self._view_through(settings.nameservers, settings.recursive_only)

    async def close(self) -> None:
        await self._transport.close()

    def _new_view(self, nameservers: tuple[str, ...], recursive_only: bool) -> View:
        resolvers = [Server.parse(text) for text in nameservers] or _system_resolvers()
        return View(
            self._transport, self._clock, resolvers, recursive_only, self._authoritative_port
        )


def _calls_counter(registry: CollectorRegistry) -> Counter:
    """A registry outlives an engine: the controller makes one for each spell of leadership."""
    if registry not in _COUNTERS:
        labels = ["provider", "call", "outcome"]
        _COUNTERS[registry] = Counter(
            "acme_solver_provider_calls", "Calls to DNS providers.", labels, registry=registry
        )
    return _COUNTERS[registry]


def _system_resolvers() -> list[Server]:
    try:
        return [Server(str(address)) for address in dns.resolver.Resolver().nameservers]
    except dns.resolver.NoResolverConfiguration:
        return []
