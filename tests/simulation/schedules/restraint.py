"""Other parties that would draw the controller into a fight, or into waiting for ever."""

import asyncio
from collections import Counter

from solvers.kube.errors import Conflict
from tests.simulation import faults, meddling
from tests.simulation.cluster import CHALLENGES, SOLVER_OBJECTS
from tests.simulation.guarantees import NO_LOOPS, ONE_POD
from tests.simulation.obstacles import obstacle
from tests.simulation.schedules.stage import HTTP, begin, end, steady, until

_TIME_TO_BACK_OFF = 300
_A_WEEK = 7 * 86_400


def _order(world, label=None, **fields):
    return world.order(label, inherited=False, native=False, kept=False, **fields)


async def rate_limited(world):
    """A challenge that the CA has told to wait does not ask again, even after a restart."""
    calls = Counter()

    def count(call):
        calls[call.service] += 1

    await begin(world, None, 1)
    seconds = world.random.choice((600, 3600))
    world.ca.limited_until = world.loop.now + seconds
    _order(world)
    await asyncio.sleep(30)
    world.faults.traps.append(count)
    world.random.choice((faults.crash, faults.shut_down))(world)
    await asyncio.sleep(seconds - 40)
    if calls["ca"]:
        world.fail(NO_LOOPS, f"{calls['ca']} calls to a CA that had asked it to wait")
    await end(world)


async def overwritten_status(world):
    """Another client puts its own words in the status whenever we write ours."""

    def overwrite(plural, old, new):
        if world.actor and plural in CHALLENGES and new:
            world.loop.after(0.2, world.api.change, plural, new, {"status": {"reason": "Mine"}})

    await begin(world, HTTP, 1)
    with obstacle(world, "missing_image"):
        world.api.observers.append(overwrite)
        _order(world)
        await asyncio.sleep(_TIME_TO_BACK_OFF)
        await world.pace.require_few_writes()
        world.api.observers.remove(overwrite)
    await end(world)


async def contended_quota(world):
    """Each create loses the race to update a quota, which the API server calls a conflict."""

    def admit(plural, obj):
        if plural == "pods":
            raise Conflict(409, 'Operation cannot be fulfilled on resourcequotas "pods"')

    await begin(world, HTTP, 1)
    before, world.api.admit = world.api.admit, admit
    request = _order(world)
    await asyncio.sleep(_TIME_TO_BACK_OFF)
    await world.pace.require_few_writes()
    world.truth.require_blocker(request, ("KubernetesUnavailable",))
    world.api.admit = before
    await end(world)


async def clock_far_ahead(world):
    """Pauses and rests are journalled by a clock that is a week ahead, and is then put right."""
    await begin(world, HTTP, 1, max_parked=1)
    clock = world.replicas[0].clock
    with obstacle(world, "pod_killer"):
        for number in range(world.random.choice((1, 3))):
            _order(world, f"h{number}")
        clock.error = _A_WEEK
        await asyncio.sleep(_TIME_TO_BACK_OFF)
    clock.error = 0
    await end(world)


async def churning_parking(world):
    """Room to park comes and goes, and each newcomer puts the same challenge out."""
    await begin(world, HTTP, 1, max_parked=1)
    with obstacle(world, "no_node"):
        _order(world, "stays")
        world.pace.watch()
        for number in range(12):
            passing = _order(world, f"h{number}")
            await asyncio.sleep(150)
            world.issuers.delete(passing)
            await asyncio.sleep(150)
    await end(world, within=2400 + 2 * world.loop.now)


async def rival_left_on(world):
    """cert-manager's solver is at work, and would delete whatever we made beside its objects."""
    made = []

    def note(plural, old, new):
        if world.actor and plural in SOLVER_OBJECTS and not old:
            made.append(plural)

    steady(world)
    await begin(world, HTTP, 1)
    with obstacle(world, "unknown_names"):
        first = _order(world)
        await asyncio.sleep(10)
        meddling.write_status_as_cert_manager(world)
        await asyncio.sleep(5)
        world.api.observers.append(note)
        _order(world, namespace=first.namespace)
        if await until(world, lambda: made, 200):
            world.fail(ONE_POD, f"it makes {made[0]} beside cert-manager's solver")
    await end(world)
