"""What lies under the product's own self-check: a resolver, and the way to the ingress."""

import asyncio
from collections import Counter

from solvers.http01.fetch import Failure, FetchFailed, Page
from tests.simulation.cluster import PATH
from tests.simulation.loop import PROCESS

ADDRESS = "198.51.100.80"
_UNREACHABLE_FROM_OUTSIDE = ("unknown_names", "unanswered_names", "closed_port", "tarpit")
_RESOLVER_GIVES_UP = 30.0


class Network:
    def __init__(self, world):
        self.lookup_takes = 0.002
        self._world = world
        self._turns = Counter()

    def serves(self, authorization):
        """Whether the CA gets the answer, whichever replica and endpoint it meets."""
        world, host = self._world, authorization.host
        if any(world.obstructs(obstacle, host) for obstacle in _UNREACHABLE_FROM_OUTSIDE):
            return False
        return world.ingress.answers(host, authorization.token) == [(200, authorization.answer)]

    async def addresses(self, name):
        world = self._world
        if world.obstructs("unanswered_names", name) or world.faults.is_down("resolver"):
            await asyncio.sleep(_RESOLVER_GIVES_UP)
            return []
        await asyncio.sleep(self.lookup_takes)
        return [] if world.obstructs("unknown_names", name) else [ADDRESS]

    async def get(self, host, token, timeout):
        world = self._world
        if world.obstructs("closed_port", host):
            await asyncio.sleep(timeout / 2)
            raise FetchFailed(Failure.UNREACHABLE)
        if world.obstructs("tarpit", host):
            await asyncio.sleep(timeout)
            raise FetchFailed(Failure.READ_TIMEOUT)
        answers = world.ingress.answers(host, token, pinned=True)
        self._turns[token] += 1
        status, body = answers[self._turns[token] % len(answers)]
        if status == 200 and world.faults.at_next_good_probe:
            world.faults.at_next_good_probe.pop()()
        return Page(status, body=body.encode())


async def look_up(name, nameservers):
    """In place of `solvers.http01.addresses.look_up`."""
    return await PROCESS.get().world.network.addresses(name)


async def fetch(url, dial, timeout):
    """In place of `solvers.http01.fetch.fetch`."""
    replica, token, page = PROCESS.get(), url.path.removeprefix(PATH), None
    world, asked_at = replica.world, replica.world.loop.now
    try:
        page = await world.network.get(url.hostname, token, timeout)
        return page
    finally:
        world.accepts.on_probe(replica, token, page, asked_at)
