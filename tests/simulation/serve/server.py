"""One process of `serve` from below its HTTP API down, on a model of the database."""

import asyncio
from contextlib import suppress
from contextvars import Context
from functools import partial
from types import SimpleNamespace

from solvers.clock import Clock
from solvers.standalone import chores
from solvers.standalone.errors import Refused
from solvers.standalone.metrics import ServerMetrics
from solvers.standalone.server import RunningServer
from solvers.standalone.services import Lasting
from solvers.standalone.store import Store, StoreFailed
from tests.simulation.loop import EPOCH, PROCESS
from tests.simulation.replica import Replica

_STORE_FAILURES = {kind: partial(StoreFailed, kind) for kind in ("refused", "silent")}
_SOCKETS = {"api_listen": [SimpleNamespace(getsockname=lambda: ("127.0.0.1", 8090))]}
_LONGEST_NAP = 900.0


class Server(Replica):
    def __init__(self, world, name):
        self.world, self.name, self.alive = world, name, True
        self.is_ready, self._one_reload = False, asyncio.Lock()
        self._context = Context()
        self._context.run(PROCESS.set, self)
        lasting = Lasting(Store(_Database(self)), None, None, ServerMetrics(), _Clock())
        self.running = RunningServer(lasting, _SOCKETS)
        self.spawn(self._live())

    def spawn(self, work):
        return self.world.loop.create_task(work, context=self._context.copy())

    async def ask(self, verb, *arguments):
        """The status that the API would give. None if the connection breaks."""

        async def handle():
            try:
                with self.running.services.in_use() as services:
                    await getattr(services.txt_values, verb)(*arguments)
            except Refused as refusal:
                return refusal.status
            except StoreFailed:
                return 503
            return 200

        await asyncio.wait([request := self.spawn(handle())])
        return request.result() if self.alive and not request.cancelled() else None

    async def reload(self):
        try:
            async with self._one_reload:
                await self.running.reload(self.world.config)
        except StoreFailed:
            self.world.note(self.name, "keeps its settings")

    async def _live(self):
        try:
            await self.running._apply(self.world.config)
        except StoreFailed:
            self.crash()
            return
        self.is_ready = True
        try:
            await chores.repeat("expire", self.running._remove_due_records, _Naps(self.world))
        finally:
            while self.running._open:
                with suppress(asyncio.CancelledError):
                    await self.running._open.popitem()[1].aclose()


class _Clock(Clock):
    def now(self):
        return EPOCH + self.monotonic()


class _Naps(Clock):
    """A round each second for hours would cost more than all the rest of a schedule."""

    def __init__(self, world):
        self._world = world

    async def sleep(self, seconds):
        world = self._world
        until = world.loop.now + min((world.loop.now - world.stirred_at) / 3, _LONGEST_NAP)
        await asyncio.sleep(seconds)
        if until > world.loop.now:
            await asyncio.wait([world.next_stir], timeout=until - world.loop.now)


class _Database:
    """The product's own SQL on SQLite in memory. It is also its own connection.

    A transaction runs in one instant between two calls, at either of which a fault can strike.
    """

    name, is_open = "the model store", True

    def __init__(self, server):
        self._server, self._db = server, server.world.db
        self.is_shared = server.world.size > 1

    async def connect(self):
        return self

    async def begin_write(self):
        await self._travel("begin")
        self._db.execute("BEGIN")

    async def run(self, statement, *arguments):
        if not self._db.in_transaction:
            await self._travel("read")
        rows = self._db.execute(statement.replace("$", "?"), arguments).fetchall()
        if statement == "COMMIT":
            await self._travel("committed")
        return rows

    async def run_many(self, statement, rows):
        self._db.executemany(statement.replace("$", "?"), rows)

    async def close(self):
        pass

    def _travel(self, what):
        return self._server.call("store", what, lambda: None, _STORE_FAILURES)
