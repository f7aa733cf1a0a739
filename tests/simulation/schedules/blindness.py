"""A controller that cannot see says so, keeps its work as it is, and soon sees again."""

import asyncio

from tests.simulation import faults, meddling
from tests.simulation.checks.truth import TIME_TO_NOTICE
from tests.simulation.guarantees import CONVERGES, NOTHING_TOUCHED
from tests.simulation.obstacles import obstacle
from tests.simulation.schedules.stage import HTTP, begin, end, steady, until

_TIME_TO_SOLVE = 30


async def _begin(world, types=None, **options):
    steady(world)
    await begin(world, types, 1, **options)
    await asyncio.sleep(world.random.uniform(1, 100))
    world.faults.struck.append(world.title)
    return world.replicas[0]


async def _require_new_work_seen(world, cause, **fields):
    to = world.order(label="new", native=False, kept=False, **fields).authorization
    if not await until(world, lambda: to.started, TIME_TO_NOTICE + _TIME_TO_SOLVE):
        world.fail(CONVERGES, f"new work is not seen within a minute of {cause}")


async def dead_watches(world):
    replica = await _begin(world)
    dead = faults.silence_watches(world)

    def require_noticed():
        if any(feed in replica.feeds for feed in dead):
            world.truth.require_readiness(replica, False, "a minute after a watch went silent")

    world.faults.later(TIME_TO_NOTICE, require_noticed)
    await _require_new_work_seen(world, "a watch's death")
    await end(world)


async def lost_api_server(world):
    replica = await _begin(world)
    world.order()
    await asyncio.sleep(world.random.uniform(0, 6))
    seconds = world.random.choice((100, 100, 900, 3600))
    faults.restart_api_server(world, seconds)
    await asyncio.sleep(TIME_TO_NOTICE)
    world.truth.require_readiness(replica, False, "a minute after it lost the API server")
    await world.outlast_faults()
    await asyncio.sleep(TIME_TO_NOTICE)
    world.truth.require_readiness(replica, True, "a minute after the API server came back")
    await end(world, within=600)


async def lost_rights(world, types=None):
    """A challenge is waiting for its issuer, or for a name to be mended, when a binding goes."""
    world.tenants = world.tenants[: world.random.choice((1, 2))]
    replica = await _begin(world, types, provider="settling", scoped=world.random.random() < 0.6)
    with obstacle(world, "unknown_names"):
        request = world.order(native=world.random.random() < 0.5, kept=True, inherited=False)
        if not request.native:
            world.ca.verdicts_to_lose = 1000
        await asyncio.sleep(20)
        before = _work_of(world, request)
        namespace = faults.revoke_rights(world, 400)
        if world.random.random() < 0.3:
            world.restart(replica)
        await asyncio.sleep(390)
        if _work_of(world, request) != before:
            world.fail(NOTHING_TOUCHED, f"a 403 ended the work of the live {request.uid}")
        world.truth.require_named("forbidden", namespace)
        # A deleted namespace takes its RoleBinding along, and that must not stop the others.
        if not namespace:
            world.truth.require_readiness(world.replicas[-1], False, "with no right to watch")
        world.ca.verdicts_to_lose = 0
    await end(world)


def _work_of(world, request):
    to, journal = request.authorization, world.journals.of(request)
    in_hand = journal.get("phase") in ("presenting", "accepting")
    return in_hand, to.answer in world.zone.values(to.record), len(world.api.all("pods"))


async def deleted_namespace(world):
    """A watched namespace takes its RoleBinding and Secrets along, at any step of a challenge."""
    replica, (doomed, other) = await _begin(world, scoped=True), world.tenants
    world.order(namespace=doomed, inherited=False)
    await asyncio.sleep(world.random.uniform(0, 10))
    meddling.delete_namespace(world, doomed)
    if world.random.random() < 0.5:
        world.restart(replica)
    await _require_new_work_seen(world, "a namespace's end", namespace=other)
    await end(world)


async def restored_backup(world):
    """etcd goes back to when one challenge was stuck, and another had yet to come and go."""
    await _begin(world, HTTP)
    with obstacle(world, "unknown_names"):
        world.order(label="stuck", native=False, kept=False)
        await asyncio.sleep(world.random.choice((10, 200)))
        backup = world.api.back_up()
        world.api.version += world.random.choice((20, 100_000))
        world.spared |= {"new.example.test"}
        await _require_new_work_seen(world, "the start")
        await asyncio.sleep(world.random.choice((30, 200)))
        world.api.restore(backup)
        await _require_new_work_seen(world, "a restore")
    await end(world)
