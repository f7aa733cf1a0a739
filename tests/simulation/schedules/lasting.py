"""Faults that last for up to hours, with restarts in the middle."""

import asyncio

from tests.simulation import faults
from tests.simulation.checks.truth import TIME_TO_NOTICE
from tests.simulation.cluster import is_leaving, owner
from tests.simulation.guarantees import NO_LOOPS
from tests.simulation.issuers import TENANTS
from tests.simulation.obstacles import OBSTACLES, meets, obstacle
from tests.simulation.schedules.stage import DNS, HTTP, begin, end, plan_faults, until

OUTAGES = ("provider", "provider", "ca", "dns", "resolver", "itself")
_RESTARTS = (faults.crash, faults.shut_down)
_TIME_TO_BACK_OFF = 300
_LONGEST_FIRST_REST = 1800


async def siege(world, types=None, name=None, kinds=None, seconds=None):
    """An obstacle before a few challenges, after passing faults or another obstacle."""
    random = world.random
    await begin(world, types or random.choice((HTTP, HTTP, DNS)))
    obstacles = OBSTACLES[world.types[0]]
    name = name or random.choice(list(obstacles))
    seconds = seconds or random.choice((300, 300, 300, 1500, 1500, 2700, 9000))
    world.title += f" of {name}"
    if random.random() < 0.2:
        with obstacle(world, random.choice(list(obstacles))):
            world.order(kept=False, inherited=False)
            await asyncio.sleep(random.choice((5, 60)))
    with obstacle(world, name):
        early = list(world.issuers.requests.values())
        for _ in range(random.choice((1, 1, 2))):
            world.order(inherited=False)
        plan_faults(world, random.randint(0, 6), kinds)
        await world.outlast_faults()
        await _hold_out(world, seconds, early)
    await end(world, within=2400 + 2 * world.loop.now)


async def crowded_siege(world, name=None, count=None, seconds=None, parked=None):
    """More hopeless challenges than may be parked."""
    random = world.random
    world.tenants = TENANTS[: random.choice((1, 2, 4))]
    slots, parked = random.choice((2, 5, 60)), parked or random.choice((1, 2, 6))
    types = HTTP if name or random.random() < 0.75 else DNS
    await begin(world, types, 1, max_http01=slots, max_dns01=slots, max_parked=parked)
    name = name or random.choice(list(OBSTACLES[types[0]]))
    world.title += f" of {name}"
    with obstacle(world, name):
        count = count or random.choice((4, 4, 8, 8, 8, 20, 60 if slots > 2 else 8))
        for number in range(count):
            world.order(f"h{number}", inherited=False)
        await _hold_out(world, seconds or random.choice((2400, 2400, 7200 if count < 20 else 2400)))
        _require_bounded_pods(world)
    await end(world, within=2400 + 2 * max(world.loop.now, _LONGEST_FIRST_REST))


async def _hold_out(world, seconds, exempt=()):
    """It writes ever less, restarts or not, and all that it says names the obstacle."""
    random = world.random
    world.pace.watch()
    for _ in range(random.choice((0, 1, 2))):
        world.loop.after(random.uniform(0, seconds), random.choice(_RESTARTS), world)
    await asyncio.sleep(seconds)
    await world.outlast_faults()
    await asyncio.sleep(_TIME_TO_BACK_OFF)
    await world.pace.require_few_writes()
    for request in world.issuers.live():
        # One that came before the obstacle may have passed the step that it blocks.
        if meets(world, request) and request not in exempt:
            reasons = OBSTACLES[request.authorization.type][world.obstacle]
            world.truth.require_blocker(request, reasons)
    await world.truth.require_agreement()


def _require_bounded_pods(world):
    settings = world.settings
    # A namespace with nothing in flight is always admitted one.
    allowed = settings.max_http01 + len(world.tenants) + settings.max_parked
    owners = (owner(pod) for pod in world.api.all("pods") if not is_leaving(pod))
    if (count := sum(meets(world, world.issuers.requests[each]) for each in owners)) > allowed:
        world.fail(NO_LOOPS, f"{count} hopeless pods stay, and the limits allow {allowed}")


async def outage(world, service=None, provider=None):
    """A service is away for up to hours, from some step of a challenge's life."""
    random = world.random
    service = service or random.choice(OUTAGES)
    types = {"provider": DNS, "dns": DNS, "resolver": HTTP}.get(service)
    await begin(world, types, 1, provider)
    world.title += f" of {service}"
    requests = [world.order() for _ in range(random.choice((1, 1, 2)))]
    to = requests[0].authorization
    steps = (lambda: True, lambda: world.journals.by_name, lambda: to.started)
    await until(world, random.choice((*steps, *[lambda: to.status != "pending"] * 2)), 30)
    seconds = random.choice((900, 900, 900, 3600, 10_000))
    world.faults.struck.append(f"outage of {service}")
    if service == "itself":
        world.alive()[0].crash()
        world.faults.later(seconds, world.start)
    else:
        world.faults.take_down(service, seconds, random.choice(("failed", "silent")))
        if random.random() < 0.5:
            world.loop.after(random.uniform(0, seconds), random.choice(_RESTARTS), world)
    if random.random() < 0.3:
        world.loop.after(random.uniform(0, seconds), world.issuers.delete, requests[-1])
    await asyncio.sleep(seconds - 3 * TIME_TO_NOTICE)
    await world.pace.require_few_writes()
    await end(world, within=600)
