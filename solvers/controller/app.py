"""One replica's life: fill the caches, stand by, lead, and hand over."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass

import structlog
from prometheus_client import CollectorRegistry

from solvers.acme.registration import OpenWire
from solvers.acme.wire import HttpsWire
from solvers.clock import Clock
from solvers.controller.acme_accounts import AcmeAccounts
from solvers.controller.cluster import Cluster
from solvers.controller.dns01.edge import Dns01Edge
from solvers.controller.events import Events
from solvers.controller.execute import Executor
from solvers.controller.leader import Election
from solvers.controller.leases import Leases
from solvers.controller.metrics import Metrics
from solvers.controller.observe import Observer
from solvers.controller.places import Places
from solvers.controller.rehearsals.director import Director
from solvers.controller.rehearsals.facts import FactFinder
from solvers.controller.rehearsals.metrics import RehearsalMetrics
from solvers.controller.responder.keeper import ResponderKeeper
from solvers.controller.rival import Rival
from solvers.controller.rounds import Rounds
from solvers.controller.term import Term
from solvers.controller.triggers import Triggers
from solvers.http01.probe import SelfCheck
from solvers.kube.api import Api, Transport
from solvers.kube.errors import ApiError
from solvers.kube.queue import WorkQueue
from solvers.kube.secrets import Secrets
from solvers.model import limits
from solvers.model.challenge import Source, Type
from solvers.model.leader_notices import standing_down_notices
from solvers.model.resources import ChallengeObject
from solvers.model.settings import Settings
from solvers.race import race
from solvers.rules.admission import inherited_place

log = structlog.get_logger()


def _self_check(clock: Clock, settings: Settings) -> SelfCheck:
    return SelfCheck(clock, settings.http01_nameservers)


@dataclass(frozen=True)
class Outside:
    """How the controller reaches what is not Kubernetes. A simulation replaces these."""

    open_wire: OpenWire = HttpsWire
    self_check: Callable[[Clock, Settings], SelfCheck] = _self_check


class Controller:
    def __init__(
        self,
        settings: Settings,
        transport: Transport,
        election_transport: Transport,
        clock: Clock,
        *,
        election_clock: Clock | None = None,
        outside: Outside | None = None,
    ) -> None:
        self.metrics = Metrics(CollectorRegistry(), settings.metrics_by_namespace)
        self.drained = asyncio.Event()
        self._settings = settings
        self._clock = clock
        self._outside = outside or Outside()
        self._election = Election(Api(election_transport), settings, election_clock or clock)
        self._api = Api(transport, before_write=self._election.require)
        self._rival = Rival(clock, self._on_rival_change, is_expected=settings.drain)
        self._stopping = asyncio.Event()
        self._triggers: Triggers | None = None
        self._rounds: Rounds | None = None
        self.cluster = Cluster(self._api, settings, clock)
        self.metrics.registry.register(
            RehearsalMetrics(lambda: self.cluster.rehearsals if self._rounds else ())
        )
        self.cluster.on_sight_change = self._wake_all
        if (challenges := self.cluster.challenges.get(Source.CERT_MANAGER)) is not None:
            challenges.listeners.append(self._watch_for_rival)

    @property
    def ready(self) -> bool:
        """A standby is ready too: its caches are warm."""
        return self.cluster.synced

    @property
    def idle(self) -> bool:
        """Whether it leads and no pass is running."""
        return self._rounds is not None and self._rounds.queue.idle

    def stop(self) -> None:
        self._stopping.set()

    async def run(self) -> None:
        """Until `stop`."""
        try:
            await race(self.cluster.watch(), self._serve())
        finally:
            self._rival.close()

    async def _serve(self) -> None:
        await race(self.cluster.wait_synced(), self._stopping.wait())
        while not self._stopping.is_set():
            log.info("Caches are filled; standing by for leadership")
            clean = await race(self._election.win(), self._stopping.wait())
            if not self._stopping.is_set():
                log.info("Leading", drain=self._settings.drain)
                began = self._clock.monotonic()
                finished = await race(self._election.hold(), self._lead(unclean_takeover=not clean))
                # The next leader must also hear of calls that the one before us left under way.
                clean = finished and (
                    clean or self._clock.monotonic() - began > limits.LATE_WRITE_LANDS_WITHIN
                )
            if self._stopping.is_set():
                await self._election.resign(clean=bool(clean))
            else:
                log.warning("Lost the leader Lease, so all work has stopped")

    async def _lead(self, *, unclean_takeover: bool) -> bool:
        """Work until `stop`. True if no call was cut short."""
        settings, clock, api = self._settings, self._clock, self._api
        await race(self._read_journals(), self._stopping.wait())
        if self._stopping.is_set():
            return True

        def wake(key: str) -> None:
            rounds.wake(key)

        async def close_dns01() -> None:
            cut_short.append(await dns01.close())

        cut_short: list[bool] = []
        term = Term(
            settings=settings,
            clock=clock,
            api=api,
            cluster=self.cluster,
            leases=Leases(api, self.cluster.leases, settings),
            secrets=Secrets(api),
            metrics=self.metrics,
            require_leadership=self._election.require,
            wake=wake,
            unclean_takeover=unclean_takeover,
        )
        async with AsyncExitStack() as stack:
            events = Events(api, clock, settings.lease_namespace)
            stack.push_async_callback(events.close, 0)
            accounts = AcmeAccounts(term, self._outside.open_wire)
            stack.push_async_callback(accounts.close)
            dns01 = Dns01Edge(term)
            stack.push_async_callback(close_dns01)
            places = {
                Type.HTTP01: Places(settings.max_http01, settings.max_parked, clock, wake),
                Type.DNS01: Places(settings.max_dns01, settings.max_parked, clock, wake),
            }
            for each in places.values():
                stack.callback(each.close)
            self_check = self._outside.self_check(clock, settings)
            responder = ResponderKeeper(term)
            rounds = self._rounds = Rounds(
                term,
                Observer(term, places, dns01, responder, self._rival),
                Executor(term, places, dns01, accounts, self_check, events),
                dns01.note,
            )
            stack.push_async_callback(rounds.queue.close)
            await stack.enter_async_context(responder.running())
            _place_inherited_work(term, places)
            finder = FactFinder(term, self._outside.open_wire, dns01.view)
            await stack.enter_async_context(Director(term, finder, events).running())
            self._triggers = Triggers(self.cluster, rounds.queue.add, wake)
            stack.enter_context(self._triggers.listening())
            stack.callback(self._step_down)
            self.metrics.census = rounds.census
            self.metrics.leader.set(1)
            self._triggers.wake_all()
            await race(self._stopping.wait(), self._watch_drain(term, rounds.queue, responder))
            finished = await rounds.queue.close(limits.SHUTDOWN_GRACE)
            await events.close(limits.SHUTDOWN_GRACE / 2)
        return finished and not any(cut_short)

    async def _read_journals(self) -> None:
        """A standby's cache may lag, and a leader must know of all the work that it inherits."""
        leases, namespace = self.cluster.leases, self._settings.lease_namespace
        while True:
            try:
                listed = await self._api.list_with_version(leases.kind, namespace, leases.selector)
                return leases.replace(namespace, *listed)
            except ApiError as error:
                log.info("Cannot list the challenge Leases yet", cause=error.message)
                await self._clock.sleep(self._settings.retry_period)

    def _step_down(self) -> None:
        self._triggers = self._rounds = None
        self.metrics.census = tuple
        self.metrics.leader.set(0)

    async def _watch_drain(self, term: Term, queue: WorkQueue, responder: ResponderKeeper) -> None:
        while self._settings.drain and not self.drained.is_set():
            await self._clock.sleep(limits.DRAIN_POLL)
            if queue.idle and responder.idle and next(term.leases.all(), None) is None:
                log.info("Drained: no challenge Lease is left")
                self.drained.set()
        await self._stopping.wait()

    def _watch_for_rival(self, old: ChallengeObject | None, new: ChallengeObject | None) -> None:
        # The writes that the first list shows all came before our start.
        if new and self.cluster.filled:
            self._rival.observe(old, new)

    def _on_rival_change(self, namespace: str) -> None:
        namespaces = sorted(self._rival.namespaces)
        self.metrics.standing_down.set(bool(namespaces) and not self._settings.drain)
        self._election.notices |= standing_down_notices(namespaces)
        self._wake_all(namespace)

    def _wake_all(self, namespace: str = "") -> None:
        if self._triggers:
            self._triggers.wake_all(namespace)


def _place_inherited_work(term: Term, places: Mapping[Type, Places]) -> None:
    """What is in flight counts against the limits before any more is admitted."""
    for key, journal in term.leases.all():
        if lease := term.leases.get(key):
            place = inherited_place(journal, term.clock.now() - lease.metadata.created)
            places[journal.type].move(key, journal.namespace, place)
