"""`shared` and `standing`: the usual faults, and those of the responder and of its Service."""

import asyncio
from dataclasses import replace

from solvers.model.ways import Grant, Way, Ways
from tests.simulation import faults, meddling
from tests.simulation.cluster import is_bridge, owner
from tests.simulation.guarantees import NEIGHBOURS_UNHARMED, NOTHING_TOUCHED, TRUE_STATUS
from tests.simulation.schedules.stage import HTTP, begin, end, plan_faults, steady, until

FOR_ALL = (Grant(frozenset({"*"}), frozenset({"*"})),)
_BLOCKERS = {Way.SHARED: "ChangeReverted", Way.STANDING: "StandingNotAllowed"}


def replace_replica(world):
    """As a rolling restart does."""
    responder = world.responder
    new = responder.start()

    def swap():
        old = responder.ready()
        responder.set_ready(new, True)
        if old:
            responder.stop(old[0])

    world.faults.later(world.random.choice((0.1, 2)), swap)


def kill_replica(world):
    responder = world.responder
    if ready := responder.ready():
        responder.kill(world.random.choice(ready))
        wait = world.random.choice((2, 100))
        world.faults.later(wait, lambda: responder.set_ready(responder.start(), True))


def cut_off_replica(world):
    """It stays ready, and hears of no new token."""
    if ready := world.responder.ready():
        seconds = world.faults.lasts(world.random.choice((1, 10, 200)))
        world.random.choice(ready).deaf_until = world.loop.now + seconds


def wipe_tokens(world):
    """As `helm upgrade --force` does."""
    for page in world.api.all("configmaps"):
        world.api.change("configmaps", page, {"data": None})
    world.responder.disturb("the tokens were wiped")


def break_bridge(world):
    found = [("services", each) for each in world.api.all("services") if is_bridge(each)]
    found += [("endpointslices", each) for each in world.api.all("endpointslices") if owner(each)]
    if found:
        plural, obj = world.random.choice(found)
        if plural == "services" or world.random.random() < 0.5:
            world.api.delete(plural, obj)
        else:
            world.api.change(plural, obj, {"endpoints": None})
        world.responder.disturb("the bridge was broken")


def change_way(world):
    """An upgrade with another default."""
    ways = world.settings.ways
    way = world.random.choice([way for way in Way if way is not ways.default])
    world.note("the way is now", way)
    world.way_has_changed = True
    world.settings = replace(world.settings, ways=Ways(way, ways.others, ways.grants))
    for replica in world.alive():
        world.restart(replica)


_OF_THE_RESPONDER = (
    *(replace_replica, replace_replica, kill_replica, cut_off_replica, cut_off_replica),
    *(wipe_tokens, break_bridge, change_way, change_way),
    *(meddling.delete_solver_object, meddling.revert_shared_ingress, meddling.order_another),
)


async def _begin(world, way, grants=FOR_ALL, **more):
    world.responder.install()
    await begin(world, HTTP, ways=Ways(way, frozenset(Way), grants), **more)


async def responder_skirmish(world, way=None, kinds=None):
    random = world.random
    await _begin(world, way or random.choice((Way.SHARED, Way.STANDING)))
    for _ in range(random.choice((1, 2, 3, 6))):
        world.faults.later(random.choice((0.05, 0.05, 1, 6)), world.order)
    if kinds is None:
        kinds = random.sample(faults.GENERAL, 3) + random.sample(_OF_THE_RESPONDER, 3)
    plan_faults(world, random.randint(2, 10), kinds)
    await end(world)


async def responder_siege(world):
    """For hours one tenant deletes its Service, or asks for names that it was not granted."""
    steady(world)
    bad, good = world.tenants
    way = world.random.choice((Way.SHARED, Way.STANDING))
    await _begin(world, way, (Grant(frozenset({"*"}), frozenset({good})),), replicas=1)

    def prune(plural, old, new):
        if plural == "services" and not old and new["metadata"]["namespace"] == bad:
            world.responder.disturb("the Service is pruned")
            world.loop.after(0.001, world.api.delete, plural, new)

    world.api.observers.append(prune)
    stuck = [world.order(f"h{n}", False, namespace=bad, kept=False) for n in range(4)]
    world.pace.watch()
    await asyncio.sleep(world.random.choice((900, 3600, 4 * 3600)))
    for request in stuck:
        if not world.issuers.is_live(request):
            world.fail(TRUE_STATUS, f"{request.uid} is not refused")
        else:
            world.truth.require_blocker(request, [_BLOCKERS[way]])
    if not way.makes_route and world.responder.tokens():
        world.fail(NOTHING_TOUCHED, "the responder has a token for a name that was not granted")
    healthy = world.order("good", False, namespace=good, kept=False, native=False)
    if not await until(world, lambda: healthy.authorization.status != "pending", 20):
        world.fail(NEIGHBOURS_UNHARMED, f"{healthy.uid} is held up by its neighbour")
    world.api.observers.remove(prune)
    world.pace.relax()
    for request in stuck:
        world.issuers.delete(request)
    await end(world)
