"""All the parts of one run, and what must be true of them once faults have stopped."""

import asyncio
import random

from solvers.model.http01_options import PodDefaults
from solvers.model.settings import Settings
from tests.simulation import guarantees
from tests.simulation.api_server import ApiServer
from tests.simulation.ca import Ca
from tests.simulation.cluster import PATH, SOLVER_OBJECTS, Cluster, condition, owner, paths, uid
from tests.simulation.faults import Faults
from tests.simulation.guarantees import LEASE_NAMESPACE, Guarantees
from tests.simulation.issuers import FINALIZER, HTTP_SOLVERS, TENANTS, Issuers, Request, dns_solver
from tests.simulation.loop import EPOCH, Stalled, VirtualLoop
from tests.simulation.replica import Replica
from tests.simulation.zone import APEX, FOREIGN, RESOLVER, Zone

_STEPS = 300_000
# Two clean-up deadlines, and the largest error of a clock that wrote a time into a journal.
_TIME_TO_CONVERGE = 2400
_LONGEST_BACK_OFF = 90
_SILENCE = 320


class Violation(Exception):
    def __init__(self, seed, guarantee, detail):
        super().__init__(f"seed {seed} breaks '{guarantee}': {detail}")
        self.guarantee = guarantee


class World:
    def __init__(self, seed):
        self.seed = seed
        self.random = random.Random(seed)
        self.loop = VirtualLoop()
        self.trace = []
        self.actor = None
        """The replica whose request is landing at this instant."""
        self.writes = 0
        self.replicas = []
        self.latency = self.random.choice((0.002, 0.02, 0.1))
        self.watch_lag = self.random.choice((0.002, 0.02, 0.5))
        self.sloth = self.random.choice((0, 1, 4, 4, 4, 9, 9, 9))
        self.types, self.provider = ("HTTP-01",), "settling"
        self.credentials_were_lost = False
        self.configure()
        self._violation = None
        self.api = ApiServer(self.wall_time)
        self.faults = Faults(self)
        self.guarantees = Guarantees(self)
        self.cluster = Cluster(self)
        self.zone = Zone(self)
        self.ca = Ca(self)
        self.issuers = Issuers(self)

    def run(self, script):
        """Raises `Violation`. Call it within `stand_ins()`."""
        random.seed(self.seed)
        try:
            self.loop.run(script(self), _STEPS)
        except Stalled as stalled:
            raise Violation(self.seed, guarantees.NO_LOOPS, str(stalled)) from None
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

    def note(self, *words):
        if not self.loop.interrupted:
            self.trace.append((self.loop.now, words))

    def story(self):
        return "\n".join(f"{at:9.3f} {' '.join(map(str, words))}" for at, words in self.trace)

    def fail(self, guarantee, detail):
        """It does not raise, since the controller would catch that."""
        if not self.loop.interrupted:
            self._violation = Violation(self.seed, guarantee, detail)
            self.loop.interrupted = True

    def start(self):
        self.replicas.append(Replica(self, f"replica{len(self.replicas)}"))
        return self.replicas[-1]

    def restart(self, replica):
        if not replica.replaced:
            replica.replaced = True
            replica.crash()
            self.faults.later(self.random.choice((0.1, 2, 30)), self.start)

    def alive(self):
        return [replica for replica in self.replicas if replica.alive]

    def some_replica(self):
        """Mostly the leader."""
        alive = self.alive()
        leaders = [self.guarantees.leader] * 2 if self.guarantees.leader in alive else []
        return self.random.choice(alive + leaders) if alive else None

    def order(self):
        choice = self.random.choice
        type_, native = choice(self.types), self.random.random() < 0.25
        to = self.ca.authorize(type_, f"{choice('aab')}.{APEX}")
        slots = type_ == "DNS-01" and self.provider == "two-slots"
        solver = HTTP_SOLVERS[choice(list(HTTP_SOLVERS))]
        if type_ == "DNS-01":
            solver = dns_solver(self.provider)
            if not slots:
                self.zone.add(to.record, FOREIGN)
        # One that stayed in a slot would rightly keep all later ones waiting.
        kept = self.random.random() < 0.3 and not (native and slots)
        request = Request(to, solver, choice(TENANTS), to.token, native, kept)
        inherited = self.random.random() < 0.1 and not (native or slots)
        if inherited and type_ == "DNS-01":
            self.zone.add(to.record, to.answer)
        return self.issuers.create(request, [FINALIZER] * inherited)

    def add_foreign(self, plural, obj):
        made = self.api.create(plural, obj)
        self.note("another client creates", plural, made["metadata"])
        return made

    async def outlast_faults(self):
        while not self.faults.over:
            await asyncio.sleep(max(2, self.faults.over_at - self.loop.now))

    async def converge(self):
        """All work ends, nothing is left, and then nothing is written."""
        await self.outlast_faults()
        deadline, calm = self.loop.now + _TIME_TO_CONVERGE, False
        while (unfinished := next(self._unfinished(), None)) or not calm:
            if unfinished and self.loop.now > deadline:
                self.fail(*unfinished)
            calm = not unfinished
            await asyncio.sleep(_LONGEST_BACK_OFF if calm else 15)
        writes = self.writes
        await asyncio.sleep(_SILENCE)
        if self.writes > writes:
            self.fail(guarantees.NO_LOOPS, f"{self.writes - writes} writes after it had converged")

    def _unfinished(self):
        live = self.issuers.live()
        for request in live:
            obj = self.issuers.object_of(request)
            ready = condition(obj, "Ready").get("status") == "True"
            if not (request.kept and ready and self.ca.would_find(request.authorization)):
                yield "converges", f"{uid(obj)} stays at {obj.get('status')}"
        for obj in self.api.all("challenges"):
            if obj["metadata"].get("finalizers"):
                yield guarantees.NEVER_BLOCKS, f"{uid(obj)} keeps cert-manager's finalizer"
        wanted = {uid(request.created) for request in live}
        for lease in self.api.all("leases"):
            name = lease["metadata"]["name"]
            if "leader" not in name and lease["spec"]["holderIdentity"] not in wanted:
                yield guarantees.NOTHING_LEFT, f"the Lease {name} stays"
        yield from self._leftover_objects(wanted, {r.authorization.token for r in live})
        yield from self._leftover_records({request.authorization.answer for request in live})

    def _leftover_objects(self, wanted, tokens):
        for plural in SOLVER_OBJECTS:
            owned = [obj for obj in self.api.all(plural) if owner(obj)]
            for obj in owned:
                if owner(obj) not in wanted:
                    yield guarantees.NOTHING_LEFT, f"{plural} {uid(obj)} stays"
                elif sum(owner(other) == owner(obj) for other in owned) > 1:
                    yield guarantees.ONE_POD, f"{owner(obj)} keeps duplicate {plural}"
                elif "labels" not in obj["metadata"]:
                    yield "converges", f"{plural} {uid(obj)} stays without labels"
        for ingress in self.api.all("ingresses"):
            for _, path, _ in paths(ingress):
                if path.startswith(PATH) and path.removeprefix(PATH) not in tokens:
                    yield guarantees.NOTHING_LEFT, f"{path} stays in {ingress['metadata']['name']}"

    def _leftover_records(self, answers):
        if self.provider == "two-slots":
            return
        for name in list(self.zone.history):
            for value in self.zone.values(name):
                exact = f'{name}. TXT "{value}"'
                reported = any(exact in report for report in self.guarantees.reports)
                excused = reported and self.credentials_were_lost
                if value != FOREIGN and value not in answers and not excused:
                    yield guarantees.NOTHING_LEFT, f"{exact} stays{' (reported)' * reported}"
