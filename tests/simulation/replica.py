"""One process of the real controller, and every line between it and the model world."""

import asyncio
from contextvars import Context
from dataclasses import dataclass
from functools import partial

from solvers.clock import Clock
from solvers.controller.app import Controller, Outside
from solvers.controller.http01.solver import Http01Solver
from solvers.kube.errors import ApiError
from solvers.model.reasons import CheckFailed, Reason
from tests.simulation.api_server import route
from tests.simulation.ca import CaWire
from tests.simulation.loop import PROCESS

PATIENCE = 30.0
"""After this long with no answer, a caller gives up. Its request may still land."""

_API_FAILURES = {
    "refused": partial(ApiError, 503, "the server is shutting down"),
    "lost": partial(ApiError, 0, "no answer from the API server: connection reset"),
    "silent": partial(ApiError, 0, "the API server did not answer in time"),
}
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
    """`refused` never lands; `lost` does."""
    on_landing: object = None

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
        self.feeds = {}
        self.passed_checks = {}
        """For each token, when its last HTTP self-check passed."""
        self.sightings = {}
        """For each TXT value and server, when that server last showed it."""
        context = Context()
        context.run(PROCESS.set, self)
        outside = Outside(
            open_wire=lambda bundle, skip_verify: CaWire(self),
            http01_solver=lambda term: Http01Solver(term, _SelfCheck(self)),
        )
        self.controller = Controller(
            world.settings,
            _Transport(self, "api"),
            _Transport(self, "election"),
            self.clock,
            election_clock=_ElectionClock(world),
            outside=outside,
        )
        world.loop.create_task(self._live(), context=context)

    def crash(self):
        """Its tasks unwind, but from now on nothing that they do reaches the world."""
        self.world.note(self.name, "is gone")
        self.alive = False
        self.world.loop.kill(self)

    def pause(self, seconds):
        self.world.loop.freeze(self)
        self.world.loop.after(seconds, self.world.loop.thaw, self)

    async def call(self, service, what, effect, failures):
        """What `effect` returns or raises when the request lands, unless a fault comes between."""
        if not self.alive or self.world.loop.interrupted:
            raise asyncio.CancelledError
        world, loop = self.world, self.world.loop
        call = Call(self, service, what, 0.001 + world.random.random() * world.latency)
        world.faults.on_call(call)
        reply = loop.create_future()
        if call.way_there + call.way_back > PATIENCE:
            loop.after(PATIENCE, _settle, reply, failures["silent"]())
        if call.way_there > 1:
            world.note(self.name, "sends", what)
            world.faults.lasts(call.way_there)
        loop.after(call.way_there, self._land, call, effect, failures, reply)
        return await reply

    def _land(self, call, effect, failures, reply):
        world, result = self.world, None
        if call.failure != "refused":
            world.actor = self
            try:
                result = effect()
            except ApiError as error:
                result = error
            world.actor = None
        if call.failure:
            result = failures[call.failure]()
        if call.service != "election":
            world.note(self.name, call.what, call.failure or getattr(result, "status", ""))
            world.writes += call.writes
        if call.way_back:
            world.loop.after(call.way_back, _settle, reply, result)
        else:
            _settle(reply, result)
        if call.on_landing:
            call.on_landing()

    async def _live(self):
        try:
            await self.controller.run()
        except Exception as error:
            if self.alive:
                self.world.fail("runs", f"{self.name} died of {error!r}")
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


class _Transport:
    def __init__(self, replica, service):
        self._replica, self._service = replica, service

    def request(self, method, path, query, body=None):
        replica, world = self._replica, self._replica.world
        target = route(path)
        effect = partial(world.api.handle, method, path, query, body)
        if method != "GET" and self._service == "api" and replica.alive:
            effect = world.guarantees.on_api_write(replica, method, target, body, effect)
        what = f"{method} {target[0]} {target[2]}"
        return replica.call(self._service, what, effect, _API_FAILURES)

    async def stream(self, path, query):
        replica, world, plural = self._replica, self._replica.world, route(path)[0]
        if world.faults.is_down("api"):
            raise _API_FAILURES["refused"]()
        feed = replica.feeds[plural] = world.api.watch(path, query)
        world.loop.call_later(int(query["timeoutSeconds"]), feed.end)
        try:
            while await feed.waiting.wait():
                lines = feed.take()
                await asyncio.sleep(0.001 + world.random.random() * world.watch_lag)
                while (held := replica.watches_held_until.get(plural, 0) - world.loop.now) > 0:
                    await asyncio.sleep(held)
                for line in lines:
                    if replica.feeds.get(plural) is not feed:
                        raise _API_FAILURES["lost"]()
                    if line is None:
                        return
                    yield line
        finally:
            if feed in world.api.feeds[plural]:
                world.api.feeds[plural].remove(feed)


class _SelfCheck:
    def __init__(self, replica):
        self._replica = replica

    async def run(self, name, token, answer, detour):
        world = self._replica.world
        self._replica.passed_checks.pop(token, None)
        if not world.cluster.serves(name, token, answer):
            raise CheckFailed(Reason.WRONG_ANSWER, f"{name} answers HTTP 404.")
        self._replica.passed_checks[token] = world.loop.now
        await asyncio.sleep(0.08)
