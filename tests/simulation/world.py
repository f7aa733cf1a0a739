"""All the parts of one run: the models, the checks and the replicas of the real controller."""

import asyncio
import random
from functools import partial

from solvers.model.http01_options import PodDefaults
from solvers.model.settings import Settings
from tests.simulation.api_server import ApiServer
from tests.simulation.ca import Ca
from tests.simulation.checks.accepts import Accepts
from tests.simulation.checks.disturbances import Disturbances
from tests.simulation.checks.endings import Endings
from tests.simulation.checks.hosting import Hosting
from tests.simulation.checks.journals import LEASE_NAMESPACE, Journals
from tests.simulation.checks.ownership import Ownership
from tests.simulation.checks.pace import Pace
from tests.simulation.checks.truth import Truth
from tests.simulation.cluster import Cluster, uid
from tests.simulation.faults import Faults
from tests.simulation.guarantees import NO_LOOPS, Violation
from tests.simulation.ingress import Ingress
from tests.simulation.issuers import FINALIZER, HTTP_SOLVERS, TENANTS, Issuers, Request, dns_solver
from tests.simulation.loop import EPOCH, Stalled, VirtualLoop
from tests.simulation.network import Network
from tests.simulation.replica import Replica
from tests.simulation.responder import Responder
from tests.simulation.zone import APEX, FOREIGN, RESOLVER, Zone

# Two clean-up deadlines, and the largest error of a clock that wrote a time into a journal.
_TIME_TO_CONVERGE = 2400
_LATE = 1.0


class World:
    def __init__(self, seed):
        self.seed, self.title = seed, "a script"
        self.random = random.Random(seed)
        self.loop = VirtualLoop()
        self.trace = []
        self.actor = None
        """The replica whose request is landing at this instant."""
        self.write_is_late = False
        self.writes = 0
        self.replicas = []
        self.latency = self.random.choice((0.002, 0.02, 0.1))
        self.watch_lag = self.random.choice((0.002, 0.02, 0.5))
        self.sloth = self.random.choice((0, 1, 4, 4, 4, 9, 9, 9))
        self.steady = False
        """Each part takes the same time for every challenge, so that times can be compared."""
        self.types, self.provider, self.tenants = ("HTTP-01",), "settling", TENANTS[:2]
        self.obstacle = None
        self.way_has_changed = False
        self.spared = set()
        """The hosts that no obstacle meets."""
        self.configure()
        self._violation = None
        self.api = ApiServer(self.wall_time)
        self.faults = Faults(self)
        # Each sees a change before those below it do.
        self.journals = Journals(self)
        self.ownership = Ownership(self)
        self.disturbances = Disturbances(self)
        self.accepts = Accepts(self)
        self.pace = Pace(self)
        self.truth = Truth(self)
        self.endings = Endings(self)
        self.hosting = Hosting(self)
        self.responder = Responder(self)
        self.cluster = Cluster(self)
        self.ingress = Ingress(self)
        self.network = Network(self)
        self.zone = Zone(self)
        self.ca = Ca(self)
        self.issuers = Issuers(self)

    def run(self, script):
        """Raises `Violation`. Call it within `stand_ins()`."""
        random.seed(self.seed)
        try:
            self.loop.run(script(self))
        except Stalled as stalled:
            raise Violation(self, NO_LOOPS, str(stalled)) from None
        if self._violation:
            raise self._violation

    def configure(self, leader_elect=False, **settings):
        self.settings = Settings(
            LEASE_NAMESPACE,
            LEASE_NAMESPACE,
            PodDefaults(image="solver"),
            leader_elect=leader_elect,
            lease_duration=60,
            renew_deadline=40,
            retry_period=18,
            dns01_nameservers=(RESOLVER,),
            **settings,
        )

    def wall_time(self):
        return EPOCH + self.loop.now

    def delay(self, *choices):
        return choices[0] if self.steady else self.random.choice(choices)

    def obstructs(self, obstacle, host):
        return obstacle == self.obstacle and host in self.ca.hosts and host not in self.spared

    def note(self, *words):
        if not self.loop.interrupted:
            self.trace.append((self.loop.now, words))

    def story(self):
        return "\n".join(f"{at:9.3f} {' '.join(map(str, words))}" for at, words in self.trace)

    def fail(self, guarantee, detail):
        """It does not raise, since the controller would catch that."""
        if not self.loop.interrupted:
            self._violation = Violation(self, guarantee, detail)
            self.loop.interrupted = True

    def on_api_write(self, replica, method, target, body, effect):
        """Called as it is sent. Returns what to do when it lands."""
        plural, _, name, subresource = target
        self.journals.require_leader(replica, f"{method} {plural} {name}")
        self.ownership.on_api_write(method, plural, body)
        says_more = subresource and plural == "solverchallenges"
        grounds = self.accepts.grounds_for_status(replica, target, body) if says_more else None
        return partial(self._land, effect, self.loop.now, grounds)

    def start(self):
        self.replicas.append(Replica(self, f"replica{len(self.replicas)}"))
        return self.replicas[-1]

    def restart(self, replica):
        if not replica.replaced:
            replica.replaced = True
            replica.crash()
            self.faults.later(self.delay(0.1, 2, 30), self.start)

    def alive(self):
        return [replica for replica in self.replicas if replica.alive]

    def some_replica(self):
        """Mostly the leader."""
        alive = self.alive()
        leaders = [self.journals.leader] * 2 if self.journals.leader in alive else []
        return self.random.choice(alive + leaders) if alive else None

    def order(self, label=None, inherited=None, route=None, account=None, **fields):
        """A new challenge. What is not given is drawn from the seed."""
        choice, chance = self.random.choice, self.random.random
        type_ = choice(self.types)
        to = self.ca.authorize(type_, f"{label or choice('aab')}.{APEX}")
        slots = type_ == "DNS-01" and self.provider in ("two-slots", "webhook")
        solver = HTTP_SOLVERS[route or choice(list(HTTP_SOLVERS))]
        if type_ == "DNS-01":
            solver = dns_solver(self.provider, account)
            if not slots:
                self.zone.add(to.record, FOREIGN)
        native = fields.setdefault("native", chance() < 0.25)
        # One that stayed in a slot would rightly keep all later ones waiting.
        fields.setdefault("kept", chance() < 0.3 and not (native and slots))
        fields.setdefault("namespace", choice(self.tenants))
        if inherited is None:
            inherited = chance() < 0.1 and not (native or slots)
        if inherited and type_ == "DNS-01":
            self.zone.add(to.record, to.answer)
        request = Request(to, solver, name=to.token, **fields)
        return self.issuers.create(request, [FINALIZER] * inherited)

    def add_foreign(self, plural, obj, authorization):
        """Another client's copy of a solver object."""
        self.disturbances.strangers[self.api.next_uid] = authorization
        made = self.api.create(plural, obj)
        self.note("another client creates", plural, uid(made), made["metadata"])
        return made

    async def outlast_faults(self):
        while not self.faults.over:
            await asyncio.sleep(max(2, self.faults.over_at - self.loop.now))

    async def converge(self, within=_TIME_TO_CONVERGE):
        """All work ends, nothing is left, and then nothing is written."""
        await self.outlast_faults()
        await self.endings.require_within(within)
        await self.pace.require_silence()
        for replica in self.alive():
            self.truth.require_readiness(replica, True, "though all is well")

    def _land(self, effect, sent_at, grounds):
        self.accepts.grounds_of_write = grounds
        self.write_is_late = self.loop.now - sent_at > _LATE
        return effect()
