"""Guarantee 2: under a fault that lasts, each challenge's creates grow ever rarer."""

import asyncio
from collections import defaultdict

from tests.simulation.cluster import SOLVER_OBJECTS, owner
from tests.simulation.guarantees import NO_LOOPS

# Pauses that double put at most two creates in the later half of any span. A steady rate of one
# in five minutes puts four in the later half of 40 minutes.
_CREATES_IN_LATER_HALF = 3
_SHORTEST_SPAN = 600
_WINDOW = 130
# Refused calls are retried each minute, so that window holds three tries.
_WRITES_A_CHALLENGE = 18
_SILENCE = 320


class Pace:
    def __init__(self, world):
        self.creates = None
        """While only a lasting fault is at work: when each thing of each challenge was made."""
        self._world = world
        world.api.observers.append(self._on_change)

    def watch(self):
        self.creates = defaultdict(list)

    def relax(self):
        self.creates = None

    def on_provider_write(self, action, record):
        self._count(f"provider's {action}s", record.value)

    async def require_few_writes(self):
        world = self._world
        if (writes := await self._writes_in(_WINDOW)) > _WRITES_A_CHALLENGE * len(
            world.issuers.requests
        ):
            world.fail(NO_LOOPS, f"{writes} writes in {_WINDOW} s")

    async def require_silence(self):
        if writes := await self._writes_in(_SILENCE):
            self._world.fail(NO_LOOPS, f"{writes} writes after it had converged")

    async def _writes_in(self, seconds):
        before = self._world.writes
        await asyncio.sleep(seconds)
        return self._world.writes - before

    def _on_change(self, plural, old, new):
        if self._world.actor and not old and plural in (*SOLVER_OBJECTS, "leases"):
            self._count(plural, owner(new) or new["metadata"]["name"])

    def _count(self, things, whose):
        if self.creates is None:
            return
        times, now = self.creates[things, whose], self._world.loop.now
        times.append(now)
        span = now - times[0]
        lately = sum(at > now - span / 2 for at in times)
        if span >= _SHORTEST_SPAN and lately > _CREATES_IN_LATER_HALF:
            self._world.fail(
                NO_LOOPS, f"{lately} {things} for {whose} in the later half of {span:.0f} s"
            )
