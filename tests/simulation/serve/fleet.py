"""One run: a few clients, one or two servers on one store, a provider and its zone."""

import asyncio
import random
import sqlite3
from types import SimpleNamespace

from solvers.standalone.permissions import ApiClient
from solvers.standalone.store.rows import schema
from tests.simulation.guarantees import CONVERGES, NOTHING_TOUCHED, RUNS
from tests.simulation.loop import VirtualLoop
from tests.simulation.serve.checker import Checker
from tests.simulation.serve.faults import Faults
from tests.simulation.serve.server import Server
from tests.simulation.world import World
from tests.simulation.zone import APEX, FOREIGN, Zone

# The longest pause between two tries at a removal, a late write's second removal, and some naps.
_TIME_TO_CONVERGE = 2 * 3600
_PAUSES = (0, 0, 0.05, 1, 10, 40, 200)
_VERBS = (*["present"] * 3, "wait", *["clean_up"] * 3, "wipe", "trespass", "blind")


class Fleet(World):
    def __init__(self, seed, configs):
        self.seed, self.title = seed, "serve"
        self.random = random.Random(seed)
        self.loop = _WatchedLoop(self)
        self.trace, self.writes, self.obstacle, self._violation = [], 0, None, None
        self.latency = self.random.choice((0.002, 0.02, 0.1))
        self.config = self.random.choice(configs)
        self.names = [f"_acme-challenge.{host}.{APEX}" for host in "ab"]
        self.size, self.servers = self.random.choice((1, 2, 2)), []
        self.db = sqlite3.connect(":memory:", isolation_level=None)
        self.db.executescript(";".join(schema("BLOB", "REAL")))
        self.stirred_at, self.next_stir = 0.0, self.loop.create_future()
        self.faults = Faults(self)
        self.zone = Zone(self)
        # The models of the zone and the provider report to the controller's checks by these names.
        self.checker = self.ownership = self.accepts = self.truth = Checker(self)
        self.pace = SimpleNamespace(on_provider_write=lambda action, record: None)

    def stir(self):
        """Wakes the servers' background work, which naps while nothing happens."""
        self.next_stir.set_result(None)
        self.stirred_at, self.next_stir = self.loop.now, self.loop.create_future()

    def rows(self):
        return self.db.execute("SELECT * FROM record_states").fetchall()

    def reload(self, server):
        if server.alive and server.is_ready:
            server.spawn(server.reload())

    async def schedule(self):
        for name in self.names:
            self.zone.add(name, FOREIGN)
        self.servers = [Server(self, f"serve{n}") for n in range(self.size)]
        keys = [
            (self.random.choice(self.names), f"v{n}") for n in range(self.random.choice((1, 2)))
        ]
        await asyncio.gather(*(self._act(key) for key in keys for _ in range(2)))
        await asyncio.sleep(self.random.choice((0, self.config.lifetime + 60)))
        self.faults.left = 0
        await asyncio.sleep(max(0, self.faults.end_at - self.loop.now) + 1)
        if self.random.random() < 0.5 or not self.ready():
            await self._restart_the_dead()
        await asyncio.sleep(self.config.lifetime + _TIME_TO_CONVERGE)
        self.checker.require_nothing_left()
        for verb in ("wait", "clean_up"):
            if (status := await self._ask(verb, keys[0])) != 200:
                self.fail(CONVERGES, f"with no fault left, {verb} gets {status}")
        await asyncio.sleep(5)
        self.checker.require_nothing_left()

    async def _restart_the_dead(self):
        while not all(server.alive and server.is_ready for server in self.servers):
            self.servers = [s if s.alive else Server(self, s.name + "'") for s in self.servers]
            await asyncio.sleep(1 + 30 * self.faults.is_down("store"))

    async def _act(self, key):
        for verb in ["present", *self.random.choices(_VERBS, k=self.random.randrange(5))]:
            await asyncio.sleep(self.random.choice(_PAUSES))
            if self.random.random() < 0.5 or not self.ready():
                await self._restart_the_dead()
            if verb == "wipe":
                self.zone.remove(*key)
                self.checker.on_erased(key)
            elif verb == "blind":
                self.faults.begin_outage("dns")
            elif verb == "trespass":
                await self._trespass(key)
            else:
                await self._ask(verb, key)

    def ready(self):
        return [server for server in self.servers if server.alive and server.is_ready]

    async def _ask(self, verb, key):
        server, asked_at = self.random.choice(self.ready()), self.loop.now
        client = ApiClient("web", (f"*.{APEX}",), ())
        self.stir()
        self.note("client asks", server.name, verb, key[1])
        if verb == "clean_up":
            self.checker.on_cleanup(key)
            status = await server.ask(verb, client, *key, "")
        else:
            self.checker.on_present(key)
            status = await server.ask("present", client, *key, "", verb == "wait")
            if status == 200:
                self.checker.on_acknowledged(server, key, asked_at, waited=verb == "wait")
        self.note("client gets", status, "from", server.name, verb, key[1])
        self.stir()
        return status

    async def _trespass(self, key):
        """A value that was never presented, and a name that is another client's."""
        server = self.random.choice(self.ready())
        stranger = ApiClient("stranger", (f"other.{APEX}",), ())
        if await server.ask("clean_up", stranger, *key, "") not in (403, None):
            self.fail(NOTHING_TOUCHED, "a stranger's cleanup is not refused")
        if self.ready():
            await self._ask("clean_up", (key[0], FOREIGN))


class _WatchedLoop(VirtualLoop):
    """Nobody awaits the server's background tasks, so a bug in one would go unseen."""

    def __init__(self, world):
        super().__init__()
        self._world = world

    def create_task(self, coro, **settings):
        task = super().create_task(coro, **settings)
        if getattr(coro, "__qualname__", "").startswith(("RecordKeeper.", "RunningServer.")):
            task.add_done_callback(self._check)
        return task

    def _check(self, task):
        if not task.cancelled() and (error := task.exception()):
            self._world.fail(RUNS, f"a task died of {error!r}")
