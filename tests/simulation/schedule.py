"""The random schedule that a seed stands for: a small world, a few faults, and then calm."""

import asyncio

from tests.simulation import faults
from tests.simulation.api_server import stamp
from tests.simulation.cluster import condition, uid
from tests.simulation.guarantees import LEASE_NAMESPACE, NO_LOOPS, TRUE_STATUS
from tests.simulation.obstacles import OBSTACLES
from tests.simulation.zone import PROVIDERS

_TIME_TO_BACK_OFF = 200
_WINDOW = 130
# In a window that holds three tries at the longest back-off.
_WRITES_A_CHALLENGE = 18
_WAITS_FOR_ANOTHER = ("Queued", "WaitingForTurn", "WaitingForSlot")


async def schedule(world, types=None, kinds=None, replicas=None):
    """What is not given is drawn from the seed."""
    random = world.random
    world.types = types or random.choice((["HTTP-01"], ["DNS-01"]) * 4 + (["HTTP-01", "DNS-01"],))
    world.provider = random.choice(list(PROVIDERS))
    limits = {"max_http01": 1, "max_dns01": 1, "max_parked": 1} if random.random() < 0.1 else {}
    replicas = replicas or 1 + (random.random() < 0.3)
    world.configure(leader_elect=replicas > 1, **limits)
    world.note("world", world.types, world.provider, world.zone.lags, limits)
    for _ in range(replicas):
        world.start()
    for _ in range(random.choice((1, 1, 1, 1, 2, 2, 3))):
        world.faults.later(random.choice((0.3, 0.3, 1, 6)), world.order)

    if kinds is None:
        kinds = [*faults.GENERAL]
        kinds += faults.OF_HTTP01 if "HTTP-01" in world.types else ()
        kinds += faults.OF_DNS01 if "DNS-01" in world.types else ()
        # A few kinds at a time meet each other far more often than all kinds at once would.
        kinds = random.sample(kinds, random.choice((2, 4, 8)))
    await asyncio.sleep(0.25)
    count = 16 if random.random() < 0.05 else random.randint(2, 8)
    world.faults.plan(random.choices(kinds, k=count))

    if random.random() < 0.06:
        type_ = random.choice(world.types)
        with random.choice(OBSTACLES[type_])(world) as reason:
            await world.outlast_faults()
            await require_patience(world, type_, reason)
    await world.outlast_faults()
    if world.settings.leader_elect and random.random() < 0.9:
        # Ending a replica tests the handover, and halves the cost of the calm.
        world.some_replica().controller.stop()
    await world.converge()
    if kept := world.issuers.live():
        for request in kept:
            world.issuers.delete(request)
        await world.converge()


async def require_patience(world, type_, reason):
    """Against a lasting obstacle it writes little, and the status names the obstacle."""
    world.note("OBSTACLE", reason)
    await asyncio.sleep(_TIME_TO_BACK_OFF)
    before = world.writes
    await asyncio.sleep(_WINDOW)
    if (writes := world.writes - before) > _WRITES_A_CHALLENGE * len(world.issuers.requests):
        world.fail(NO_LOOPS, f"{writes} writes in {_WINDOW} s against {reason}")
    for request in world.issuers.live():
        obj = world.issuers.object_of(request)
        shown = condition(obj, "Ready").get("reason") or obj.get("status", {}).get("reason", "")
        allowed = (reason, *_WAITS_FOR_ANOTHER)
        take_turns = world.settings.max_parked <= 1 or world.provider == "two-slots"
        if take_turns and _began_lately(world, request):
            # Past the cap on parked work or on a name's values, each turn starts afresh.
            allowed += ("Presenting", "PodStarting", "Settling")
        if request.authorization.type == type_ and not shown.startswith(allowed):
            world.fail(TRUE_STATUS, f"{uid(obj)} is held up by {reason}, and shows {shown!r}")


def _began_lately(world, request):
    lease = world.api.get("leases", LEASE_NAMESPACE, request.solver_name)
    return lease and lease["metadata"]["creationTimestamp"] > stamp(int(world.wall_time()) - 60)
