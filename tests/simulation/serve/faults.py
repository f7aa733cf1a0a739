"""The faults of a schedule. Most strike at a call, so they fall between any two steps."""

from collections import Counter
from functools import partial

_HOUR = 3600
_AT_A_CALL = {
    "provider": ("refused", "failed", "lost", "silent", "late", "slow", "outage", "crash"),
    "store": ("refused", "silent", "slow", "outage", "crash", "reload"),
}
_OUTAGES = {"provider": (20, 600, 5 * _HOUR), "store": (3, 60, 600), "dns": (5, 600)}


class Faults:
    def __init__(self, world):
        self.struck = Counter()
        self.left = world.random.choice((2, 6, 12))
        self.end_at = 0.0
        self._world = world
        self._chance = {"provider": world.random.choice((0.2, 0.5)), "store": 0.02}
        self._down_until = Counter()
        self._down_as = {}

    def is_down(self, service):
        return self._world.loop.now < self._down_until[service]

    def lasts(self, seconds):
        self.end_at = max(self.end_at, self._world.loop.now + seconds)

    def begin_outage(self, service):
        random = self._world.random
        self.lasts(seconds := random.choice(_OUTAGES[service]))
        self._down_until[service] = self._world.loop.now + seconds
        self._down_as[service] = random.choice(("refused", "failed", "silent"))
        self._world.note(service, "is down for", seconds)

    def on_call(self, call):
        world, random = self._world, self._world.random
        if self.is_down(call.service):
            call.failure = self._down_as[call.service]
        elif self.left and random.random() < self._chance[call.service]:
            self.left -= 1
            self._strike(call, fault := random.choice(_AT_A_CALL[call.service]))
            self.struck[call.service, fault] += 1
            world.note(call.replica.name, call.what, "meets", fault)
            world.stir()

    def _strike(self, call, fault):
        world, random = self._world, self._world.random
        if fault == "outage":
            self.begin_outage(call.service)
        elif fault == "late":
            call.way_there = random.uniform(31, 120)
        elif fault == "slow":
            call.way_there, call.way_back = (random.uniform(0, 4) ** 2 for _ in "ab")
        elif fault == "crash":
            call.way_there = random.choice((call.way_there, call.way_there, random.uniform(1, 120)))
            call.way_back = 0.01
            moment = random.choice((0, call.way_there + 0.005))
            world.loop.after(moment, call.replica.crash)
        elif fault == "reload":
            world.loop.after(0, partial(world.reload, call.replica))
        else:
            call.failure = fault
