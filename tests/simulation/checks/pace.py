"""Guarantee 2: under a fault that lasts, each challenge's creates grow ever rarer."""

import asyncio
from collections import defaultdict

from tests.simulation.checks.journals import LEADER_LEASE, journal_in
from tests.simulation.cluster import SOLVER_OBJECTS, is_bridge, owner
from tests.simulation.guarantees import NO_LOOPS

# Pauses that double put at most two creates in the later half of any span. A steady rate of one
# in five minutes puts four in the later half of 40 minutes.
_CREATES_IN_LATER_HALF = 3
# After a rest, the pauses before a lost object is put back go on from where they were.
_CREATES_AFTER_A_REST = 6
_SHORTEST_SPAN = 600
_WINDOW = 130
# Refused calls are retried each minute, so that window holds three tries.
_WRITES_A_CHALLENGE = 18
# Idle watches are a good part of the cost, so only some runs outlast the slowest poll.
_SILENCES = (70, 70, 70, 320)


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
        world = self._world
        # Challenges in several namespaces can share a value, and each writes it.
        writers = [
            r for r in world.issuers.requests.values() if r.authorization.answer == record.value
        ]
        # The manual's limit: these pauses begin again after a restart or a rest.
        rests = sum(world.journals.of(request).get("rests", 0) for request in writers)
        whose = f"{record.value} ({world.actor.name}, {rests} rests)"
        self._count(f"provider's {action}s", whose, _CREATES_IN_LATER_HALF * len(writers))

    async def require_few_writes(self):
        world = self._world
        if (writes := await self._writes_in(_WINDOW)) > _WRITES_A_CHALLENGE * len(
            world.issuers.requests
        ):
            world.fail(NO_LOOPS, f"{writes} writes in {_WINDOW} s")

    async def require_silence(self):
        if writes := await self._writes_in(self._world.random.choice(_SILENCES)):
            self._world.fail(NO_LOOPS, f"{writes} writes after it had converged")

    async def _writes_in(self, seconds):
        before = self._world.writes
        await asyncio.sleep(seconds)
        return self._world.writes - before

    def _on_change(self, plural, old, new):
        world = self._world
        if not (world.actor and new and self.creates is not None):
            return
        if not old and is_bridge(new):
            self._count(plural, new["metadata"]["namespace"])
        elif plural in SOLVER_OBJECTS and not old:
            rested = "rests" in world.journals.of(world.issuers.requests[owner(new)])
            self._count(plural, owner(new), _CREATES_AFTER_A_REST if rested else None)
        elif plural == "leases" and _begins_a_turn(old, new):
            self._count("turns", new["metadata"]["name"])

    def _count(self, things, whose, allowed=None):
        if self.creates is None:
            return
        times, now = self.creates[things, whose], self._world.loop.now
        times.append(now)
        span = now - times[0]
        lately = sum(at > now - span / 2 for at in times)
        if span >= _SHORTEST_SPAN and lately > (allowed or _CREATES_IN_LATER_HALF):
            self._world.fail(
                NO_LOOPS, f"{lately} {things} for {whose} in the later half of {span:.0f} s"
            )


def _begins_a_turn(old, new):
    if new["metadata"]["name"] == LEADER_LEASE:
        return False
    return not old or journal_in(old).get("rests") != journal_in(new).get("rests")
