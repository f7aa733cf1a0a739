"""One process of the real controller, and what becomes of each call that it makes."""

import asyncio
from contextvars import Context
from dataclasses import dataclass

from solvers.clock import Clock
from solvers.controller.app import Controller, Outside
from solvers.kube.errors import ApiError
from tests.simulation.api_line import ApiLine
from tests.simulation.ca import CaWire
from tests.simulation.guarantees import RUNS
from tests.simulation.loop import PROCESS

PATIENCE = 30.0
"""After this long with no answer, a caller gives up. Its request may still land."""

_ELECTION_POLL = 6.0
_LATEST_TIMER = 10.0


@dataclass(slots=True, eq=False)
class Call:
    """One request on its way. A fault may change what becomes of it."""

    replica: "Replica"
    service: str
    what: str
    way_there: float
    way_back: float = 0.0
    failure: str = ""
    """Only a `lost` one lands. A `silent` one is never answered."""

    @property
    def writes(self):
        return not self.what.startswith("GET")


class Replica:
    def __init__(self, world, name):
        self.world, self.name = world, name
        self.alive = True
        self.replaced = False
        self.clock = _Clock(world)
        self.watches_held_until = {}
        self.feeds = []
        self.started_at = self.thawed_at = world.loop.now
        context = Context()
        context.run(PROCESS.set, self)
        self.controller = Controller(
            world.settings,
            ApiLine(self, "api"),
            ApiLine(self, "election"),
            self.clock,
            election_clock=_ElectionClock(world),
            outside=Outside(open_wire=lambda *trust: CaWire(self)),
        )
        world.loop.create_task(self._live(), context=context)

    def crash(self):
        """Its tasks unwind, but from now on nothing that they do reaches the world."""
        self.world.note(self.name, "is gone")
        self.alive = False
        self.world.loop.kill(self)

    def pause(self, seconds):
        self.thawed_at = self.world.loop.now + seconds
        self.world.loop.freeze(self)
        self.world.loop.after(seconds, self.world.loop.thaw, self)

    async def call(self, service, what, effect, failures, way_back=0.0, hangs_for=0.0):
        """What `effect` returns or raises when the request lands, unless a fault comes between."""
        if not self.alive or self.world.loop.interrupted:
            raise asyncio.CancelledError
        world, loop = self.world, self.world.loop
        call = Call(self, service, what, 0.001 + world.random.random() * world.latency, way_back)
        world.faults.on_call(call)
        reply = loop.create_future()
        if hangs_for:
            call.failure = "silent"
        if call.failure == "silent" or call.way_there + call.way_back > PATIENCE:
            loop.after(hangs_for or PATIENCE, _settle, reply, failures["silent"]())
        if call.way_there > 1:
            world.note(self.name, "sends", what)
            world.faults.lasts(call.way_there)
        loop.after(call.way_there, self._land, call, effect, failures, reply)
        return await reply

    def _land(self, call, effect, failures, reply):
        world, result = self.world, None
        if call.failure in ("", "lost"):
            world.actor = self
            try:
                result = effect()
            except ApiError as error:
                result = error
            world.actor = None
        if call.failure:
            result = failures.get(call.failure, failures["refused"])()
        if call.service != "election":
            world.note(self.name, call.what, call.failure or getattr(result, "status", ""))
            world.writes += call.writes
        if call.failure == "silent":
            return
        if call.way_back:
            world.loop.after(call.way_back, _settle, reply, result)
        else:
            _settle(reply, result)

    async def _live(self):
        try:
            await self.controller.run()
        except Exception as error:
            if self.alive:
                self.world.fail(RUNS, f"{self.name} died of {error!r}")
        self.alive = False


def _settle(reply, result):
    if not reply.done():
        (reply.set_exception if isinstance(result, Exception) else reply.set_result)(result)


class _Clock(Clock):
    def __init__(self, world):
        self.error = 0.0
        self._world = world

    def now(self):
        return self._world.wall_time() + self.error

    def monotonic(self):
        return self._world.loop.now

    def call_later(self, delay, callback):
        """Timers may be late, as on a busy machine. That also saves most of the polling passes."""
        lateness = min(delay * self._world.sloth, _LATEST_TIMER)
        return self._world.loop.call_later(delay + lateness, callback)

    def sleep(self, seconds):
        return asyncio.sleep(seconds)


class _ElectionClock(_Clock):
    def sleep(self, seconds):
        """A standby that looks each second would cost more than all the rest of a schedule."""
        return asyncio.sleep(max(seconds, _ELECTION_POLL))
