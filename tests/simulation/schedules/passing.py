"""Faults that pass, struck between the controller's own calls, and then calm."""

from tests.simulation.issuers import TENANTS
from tests.simulation.schedules.stage import begin, end, plan_faults, small_limits


async def skirmish(world, types=None, kinds=None, replicas=None, provider=None):
    """One to three challenges, often for one name."""
    random = world.random
    limits = {"max_http01": 1, "max_dns01": 1, "max_parked": 1} if random.random() < 0.1 else {}
    if random.random() < 0.08:
        world.ca.reply_takes = random.choice((1, 2.5, 10))
    if random.random() < 0.08:
        world.network.lookup_takes = world.zone.reachable_in = random.choice((0.5, 2.5))
    await begin(world, types, replicas, provider, **limits)
    for _ in range(random.choice((1, 1, 1, 1, 2, 2, 3))):
        world.faults.later(random.choice((0.05, 0.05, 1, 6)), world.order)
    plan_faults(world, 16 if random.random() < 0.05 else random.randint(2, 8), kinds)
    await end(world, within=2400 + 4 * 1800 * bool(limits))


async def crowd(world):
    """Up to sixty, from several namespaces, through a few slots."""
    random = world.random
    world.tenants = TENANTS
    await begin(world, **small_limits(world))
    count = random.choice((8, 8, 20, 20, 60))
    for _ in range(count):
        world.faults.later(random.choice((0, 0, 5, 40)), world.order, f"h{random.randrange(count)}")
    plan_faults(world, random.randint(4, 16))
    await end(world, within=4 * 3600)
