"""One replica's life: fill the caches, stand by, lead, and hand over."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from typing import Any

import structlog
from prometheus_client import CollectorRegistry

from solvers.acme.wire import HttpsWire
from solvers.clock import Clock
from solvers.controller.accounts import Accounts, OpenWire
from solvers.controller.cluster import Cluster
from solvers.controller.dns01.solver import Dns01Solver
from solvers.controller.events import Events
from solvers.controller.http01.solver import Http01Solver
from solvers.controller.leader import Election
from solvers.controller.leases import Leases
from solvers.controller.metrics import Metrics
from solvers.controller.reconciler import Reconciler
from solvers.controller.rival import Rival
from solvers.controller.solver import Solver, Term
from solvers.controller.triggers import Triggers
from solvers.http01.probe import SelfCheck
from solvers.kube.api import Api, Transport
from solvers.kube.errors import ApiError
from solvers.kube.queue import WorkQueue
from solvers.kube.secrets import Secrets
from solvers.model.challenge import Source, Type
from solvers.model.leader_notices import STANDING_DOWN_ANNOTATION
from solvers.model.resources import ChallengeObject
from solvers.model.settings import Settings
from solvers.rules.record import LATE_WRITE_LANDS_WITHIN

log = structlog.get_logger()

_SHUTDOWN_GRACE = 1.0
_DRAIN_POLL = 0.5


def _http01_solver(term: Term) -> Solver:
    return Http01Solver(term, SelfCheck(term.clock, term.settings.http01_nameservers))


@dataclass(frozen=True)
class Outside:
    """How the controller reaches what is not Kubernetes. A simulation replaces these."""

    open_wire: OpenWire = HttpsWire
    http01_solver: Callable[[Term], Solver] = _http01_solver
    dns01_solver: Callable[[Term], Solver] = Dns01Solver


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
        self.metrics = Metrics(CollectorRegistry())
        self.drained = asyncio.Event()
        self._settings = settings
        self._clock = clock
        self._outside = outside or Outside()
        self._election = Election(Api(election_transport), settings, election_clock or clock)
        self._api = Api(transport, before_write=self._election.require)
        self._rival = Rival(clock, self._on_rival_change)
        self._stopping = asyncio.Event()
        self._triggers: Triggers | None = None
        self._queue: WorkQueue | None = None
        self.cluster = Cluster(self._api, settings, clock)
        if (challenges := self.cluster.challenges.get(Source.CERT_MANAGER)) is not None:
            challenges.listeners.append(self._watch_for_rival)

    @property
    def ready(self) -> bool:
        """A standby is ready too: its caches are warm."""
        return self.cluster.synced

    @property
    def idle(self) -> bool:
        """Whether it leads and no pass is running."""
        return self._queue is not None and self._queue.idle

    def stop(self) -> None:
        self._stopping.set()

    async def run(self) -> None:
        """Until `stop`."""
        try:
            await _race(self.cluster.watch(), self._serve())
        finally:
            self._rival.close()

    async def _serve(self) -> None:
        await _race(self.cluster.wait_synced(), self._stopping.wait())
        while not self._stopping.is_set():
            log.info("Caches are filled; standing by for leadership")
            clean = await _race(self._election.win(), self._stopping.wait())
            if not self._stopping.is_set():
                log.info("Leading", drain=self._settings.drain)
                began = self._clock.monotonic()
                finished = await _race(
                    self._election.hold(), self._lead(unclean_takeover=not clean)
                )
                # The next leader must also hear of calls that the one before us left under way.
                clean = finished and (
                    clean or self._clock.monotonic() - began > LATE_WRITE_LANDS_WITHIN
                )
            if self._stopping.is_set():
                await self._election.resign(clean=bool(clean))
            else:
                log.warning("Lost the leader Lease, so all work has stopped")

    async def _lead(self, *, unclean_takeover: bool) -> bool:
        """Work until `stop`. True if no call was cut short."""
        settings, clock, api = self._settings, self._clock, self._api
        await _race(self._read_journals(), self._stopping.wait())
        if self._stopping.is_set():
            return True

        def wake(key: str) -> None:
            reconciler.end_back_off(key)
            queue.add(key)

        async def close(solver: Solver) -> None:
            cut_short.append(await solver.close())

        cut_short: list[bool] = []
        term = Term(
            settings=settings,
            clock=clock,
            api=api,
            cluster=self.cluster,
            leases=Leases(api, self.cluster.leases, settings),
            secrets=Secrets(api),
            events=Events(api, clock, settings.lease_namespace),
            metrics=self.metrics,
            require_leadership=self._election.require,
            wake=wake,
            unclean_takeover=unclean_takeover,
        )
        async with AsyncExitStack() as stack:
            solvers = {
                Type.HTTP01: self._outside.http01_solver(term),
                Type.DNS01: self._outside.dns01_solver(term),
            }
            accounts = Accounts(term, self._outside.open_wire)
            stack.push_async_callback(accounts.close)
            for solver in solvers.values():
                stack.push_async_callback(close, solver)
            reconciler = Reconciler(term, solvers, accounts, self._rival)
            queue = self._queue = WorkQueue(reconciler.reconcile, clock)
            stack.push_async_callback(queue.close)
            self._triggers = Triggers(self.cluster, queue.add, wake)
            stack.enter_context(self._triggers.listening())
            stack.callback(self._step_down)
            self.metrics.census = reconciler.census
            self.metrics.leader.set(1)
            self._triggers.wake_all()
            finished = await _race(term.events.send(), self._until_stop(term, queue))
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
        self._triggers = self._queue = None
        self.metrics.census = tuple
        self.metrics.leader.set(0)

    async def _until_stop(self, term: Term, queue: WorkQueue) -> bool:
        await _race(self._stopping.wait(), self._watch_drain(term, queue))
        clean = await queue.close(_SHUTDOWN_GRACE)
        with suppress(TimeoutError):
            async with asyncio.timeout(_SHUTDOWN_GRACE / 2):
                await term.events.flush()
        return clean

    async def _watch_drain(self, term: Term, queue: WorkQueue) -> None:
        while self._settings.drain and not self.drained.is_set():
            await self._clock.sleep(_DRAIN_POLL)
            if queue.idle and next(term.leases.all(), None) is None:
                log.info("Drained: no challenge Lease is left")
                self.drained.set()
        await self._stopping.wait()

    def _watch_for_rival(self, old: ChallengeObject | None, new: ChallengeObject | None) -> None:
        if new:
            self._rival.observe(new, listed=not self.cluster.filled)
        elif old:
            self._rival.forget(old)

    def _on_rival_change(self) -> None:
        self.metrics.standing_down.set(self._rival.running)
        self._election.notices[STANDING_DOWN_ANNOTATION] = str(self._rival.running).lower()
        if self._triggers:
            self._triggers.wake_all()


async def _race(*work: Awaitable[Any]) -> Any:
    """The result of whichever ends first. The others are cancelled."""
    tasks = [asyncio.ensure_future(item) for item in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    return next(task for task in tasks if task in done).result()
