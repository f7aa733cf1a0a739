"""How schedules begin and end."""

import asyncio

from tests.simulation import faults
from tests.simulation.dns_services import PROVIDERS

HTTP, DNS, BOTH = ("HTTP-01",), ("DNS-01",), ("HTTP-01", "DNS-01")


async def begin(world, types=None, replicas=None, provider=None, scoped=None, **limits):
    """Starts the controller. What is not given is drawn from the seed."""
    random = world.random
    world.types = types or random.choice((HTTP, DNS) * 4 + (BOTH,))
    world.provider = provider or random.choice(list(PROVIDERS))
    replicas = replicas or 1 + (random.random() < 0.25)
    if random.random() < 0.08 if scoped is None else scoped:
        limits["namespaces"] = world.tenants
    world.configure(leader_elect=replicas > 1, **limits)
    # A set would be printed in another order by each process.
    shown = limits | {"ways": world.settings.ways.default}
    world.note("world", world.types, world.provider, world.zone.lags, world.ingress.lags, shown)
    for _ in range(replicas):
        world.start()
    await asyncio.sleep(0.25)


def steady(world):
    """For a schedule that bounds a time."""
    world.steady, world.sloth, world.watch_lag = True, 0, min(world.watch_lag, 0.02)


def small_limits(world):
    slots = world.random.choice((1, 2, 5))
    return {"max_http01": slots, "max_dns01": slots, "max_parked": world.random.choice((1, 2, 6))}


def plan_faults(world, count, kinds=None):
    if kinds is None:
        kinds = [*faults.GENERAL]
        kinds += faults.OF_HTTP01 if "HTTP-01" in world.types else ()
        kinds += faults.OF_DNS01 if "DNS-01" in world.types else ()
        # A few kinds at a time meet each other far more often than all kinds at once would.
        kinds = world.random.sample(kinds, world.random.choice((2, 4, 8)))
    world.faults.plan(world.random.choices(kinds, k=count))


async def until(world, condition, within):
    """Whether it came true in that time."""
    began = world.loop.now
    while not condition() and (waited := world.loop.now - began) < within:
        await asyncio.sleep(max(0.1, waited / 20))
    return condition()


async def end(world, **deadline):
    await world.outlast_faults()
    if len(world.alive()) > 1 and world.random.random() < 0.9:
        # Ending a replica tests the handover, and halves the cost of the calm.
        world.some_replica().controller.stop()
    await world.converge(**deadline)
    if kept := world.issuers.live():
        for request in kept:
            world.issuers.delete(request)
        await world.converge()
