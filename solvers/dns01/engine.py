"""The one object that a process needs for DNS-01."""

import asyncio
from collections.abc import Callable, Hashable
from functools import lru_cache
from weakref import WeakKeyDictionary

import dns.resolver
from prometheus_client import CollectorRegistry, Counter

from providers.host.runtime import Client
from providers.net.tenant import TENANT
from solvers.clock import Clock
from solvers.dns01.account import Account, Job, SpreadingChange
from solvers.dns01.ledger import Ledger
from solvers.dns01.placement import place
from solvers.dns01.survey import survey
from solvers.dns01.transport import DnsTransport
from solvers.dns01.view import View
from solvers.model import limits
from solvers.model.dns01_options import Dns01Settings, Server
from solvers.model.outcomes import DONE, Failing
from solvers.model.reasons import Fault
from solvers.model.txt_actions import (
    AskInSync,
    ChangeRecord,
    Dns01Action,
    Locate,
    Look,
    ReadValues,
    Receipt,
)
from solvers.model.txt_memory import Shown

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
        self.clock = clock
        self._may_write = may_write
        self._authoritative_port = authoritative_port
        self._transport = DnsTransport(clock)
        self.ledger = Ledger(clock)
        self._jobs: dict[Hashable, Job] = {}
        self._changes: dict[Hashable, SpreadingChange] = {}
        self._views: dict[str, tuple[Callable[[tuple[str, ...], bool], View], float]] = {}
        self._calls = _calls_counter(registry)

    def account(self, name: str, client: Client) -> Account:
        """Make one for each set of credentials. Closing it closes the client."""
        return Account(name, client, self.clock, self._calls, self._may_write)

    async def execute(
        self,
        key: Hashable,
        action: Dns01Action,
        account: Account | None,
        patience: float | None = None,
    ) -> object:
        """The action's result, or its `Fault`. A write stays queued if the caller gives up."""
        try:
            match action:
                case Look():
                    return await survey(self.view(action.settings), action.entry)
                case ReadValues():
                    return Shown(await self.view(action.settings).values(action.name))
                case Locate(wanted, through_wildcard) if account:
                    view = self.view(wanted.settings)
                    return await place(
                        view,
                        account,
                        wanted.origin,
                        wanted.value,
                        wanted.settings,
                        through_wildcard,
                    )
                case ChangeRecord() if account:
                    return await self._change(key, action, account, patience)
                case AskInSync() if account:
                    change = self._changes.get(key)
                    return await account.sync_of(change) if change else DONE
        except Fault as fault:
            return Fault(fault.reason, fault.message, fault.retry_after)
        raise AssertionError(f"cannot carry out {type(action).__name__}")

    def forget(self, key: Hashable) -> None:
        self.ledger.forget(key)
        self._changes.pop(key, None)
        if job := self._jobs.pop(key, None):
            job.wanted = False

    def view(self, settings: Dns01Settings) -> View:
        """The current tenant's, so that no other can fill its caches or stall its look-ups."""
        now, tenant = self.clock.monotonic(), TENANT.get()
        known = self._views.pop(tenant, None)
        while self._views and self._views[oldest := next(iter(self._views))][1] < now:
            del self._views[oldest]
        view_through = known[0] if known else lru_cache(limits.DNS_VIEWS_KEPT)(self._new_view)
        self._views[tenant] = (view_through, now + limits.IDLE_DNS_VIEWS_KEPT_FOR)
        return view_through(settings.nameservers, settings.recursive_only)

    def name_server_lookup(self, settings: Dns01Settings) -> Callable[[str], list[str]]:
        """For `Context.name_servers`, which a provider calls from a thread."""
        loop, tenant = asyncio.get_running_loop(), TENANT.get()

        async def look_up(zone: str) -> list[str]:
            TENANT.set(tenant)
            return await self.view(settings).name_servers(zone)

        return lambda zone: asyncio.run_coroutine_threadsafe(look_up(zone), loop).result(
            limits.NAME_SERVER_LOOKUP_TIMEOUT
        )

    async def close(self) -> None:
        await self._transport.close()

    async def _change(
        self, key: Hashable, action: ChangeRecord, account: Account, patience: float | None
    ) -> Receipt | Failing | None:
        if key not in self._jobs:
            entry = action.entry
            self._jobs[key] = account.submit(
                action.verb, entry.zone, entry.record, action.batch_limit
            )
        job = self._jobs[key]
        job.wanted = not action.called_off
        await asyncio.wait([job.done], timeout=patience)
        if not job.done.done():
            return account.holdup_of(job, action.entry.zone)
        self._jobs.pop(key, None)
        receipt, change = job.done.result()
        if change:
            self._changes[key] = change
        return receipt

    def _new_view(self, nameservers: tuple[str, ...], recursive_only: bool) -> View:
        resolvers = [Server.parse(text) for text in nameservers] or _system_resolvers()
        return View(
            self._transport, self.clock, resolvers, recursive_only, self._authoritative_port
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
