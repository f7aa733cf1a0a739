"""Guarantee 7: beside a broken or hostile tenant, a healthy one takes hardly longer than alone."""

import asyncio
from contextlib import ExitStack

from tests.simulation import faults, meddling
from tests.simulation.guarantees import NEIGHBOURS_UNHARMED
from tests.simulation.obstacles import OBSTACLES, obstacle
from tests.simulation.schedules.stage import DNS, HTTP, begin, end, steady, until
from tests.simulation.zone import APEX

_BAD, _GOOD = "red", "blue"
_PARKED_AFTER = 120
_RECHECKED_WITHIN = 75
# These come from a tenant's own provider account, so it has an Issuer of its own.
_OF_AN_ACCOUNT = ("revoked_key", "hanging_provider", "long_settle_time")
# These are done to challenges that are stuck.
_MISCHIEF = ("forged_field_manager", "churn")


def misdeeds(type_, mischief=_MISCHIEF):
    obstacles = (name for name in OBSTACLES[type_] if name != "no_leases")
    return (*obstacles, "long_settle_time", *mischief)


async def bad_neighbour(world, types=None, name=None, count=None, slots=None):
    random = world.random
    slots = slots or random.choice((2, 5, 60))
    name, usual = await _prepare(world, types, name, _MISCHIEF, slots, random.choice((2, 300)))
    with ExitStack() as stack:
        _misbehave(world, stack, name, count or random.choice((4, 12, 12, 12, 40, 60)))
        for pause in (random.choice((0.1, 1, 5)), random.choice((10, 40, 130))):
            await asyncio.sleep(pause)
            await _require_prompt(world, _GOOD, usual)
        _give_up(world)
    await end(world)


async def freed_slots(world, types=None, name=None):
    """What is parked or waiting holds no slot, even in its own namespace and after a restart."""
    random = world.random
    slots = random.choice((1, 2))
    name, usual = await _prepare(world, types, name, (), slots, 300)
    with ExitStack() as stack:
        _misbehave(world, stack, name, slots)
        await asyncio.sleep(_PARKED_AFTER + 90)
        if random.random() < 0.7:
            random.choice((faults.crash, faults.shut_down))(world)
            await world.outlast_faults()
        await _require_prompt(world, _BAD, usual)
        _give_up(world)
    await end(world)


async def contested_slots(world):
    """Several healthy ones at once, though a namespace's pods that cannot start hold every slot."""
    name, usual = await _prepare(world, HTTP, "stuck_node", (), 10, 300)
    with ExitStack() as stack:
        _misbehave(world, stack, name, 12)
        await asyncio.sleep(world.random.choice((6, 20)))
        await asyncio.gather(*(_require_prompt(world, _GOOD, usual) for _ in range(5)))
        _give_up(world)
    await end(world)


async def parked_neighbour(world):
    """One whose load balancer takes minutes keeps its objects, however many others are parked."""
    name, _ = await _prepare(world, HTTP, "closed_port", (), 60, world.random.choice((2, 5)))
    with ExitStack() as stack:
        slow = world.order("slow", False, namespace=_GOOD, native=False, kept=False).authorization
        _misbehave(world, stack, name, 8)
        await asyncio.sleep(world.random.choice((200, 400)))
        world.ca.hosts.remove(slow.host)
        if not await until(world, lambda: slow.started, _RECHECKED_WITHIN):
            world.fail(NEIGHBOURS_UNHARMED, "another tenant's parked work has taken its place")
        _give_up(world)
    await end(world)


async def _prepare(world, types, name, mischief, slots, parked):
    """Returns what the bad tenant will do, and the time that a challenge takes alone."""
    random = world.random
    steady(world)
    types = types or random.choice((HTTP, DNS))
    name = name or random.choice(misdeeds(types[0], mischief))
    provider = random.choice(("settling", "syncing", "two-slots"))
    if name == "hanging_provider" and random.random() < 0.5:
        provider = "webhook"
    for namespace in (_BAD, _GOOD):
        world.issuers.own_issuer(namespace)
    await begin(
        world, types, 1, provider, False, max_http01=slots, max_dns01=slots, max_parked=parked
    )
    world.title += f" with {name}"
    await asyncio.sleep(1)
    return name, await _time_to_accept(world, _GOOD, 300)


def _misbehave(world, stack, name, count):
    is_paced = world.types == DNS and world.provider == "syncing"

    def order():
        # The manual's limit: those who share an account share its rate limit.
        own = name in _OF_AN_ACCOUNT or (is_paced and not name.endswith("_ca"))
        label = f"bad{len(world.issuers.requests)}"
        fields = {"namespace": _BAD, "native": False, "kept": False, "own_issuer": own}
        # Calls to one account are batched, so it takes many accounts to make many calls.
        return world.order(
            label, False, account=label if name in _OF_AN_ACCOUNT else None, **fields
        )

    def again_and_again(seconds, action):
        if world.obstacle:
            action()
            world.loop.after(seconds, again_and_again, seconds, action)

    def replace_one():
        world.issuers.delete(requests.pop(0))
        requests.append(order())

    if name == "long_settle_time":
        setting = f"acme-solver.io/{world.types[0].lower().replace('-', '')}-settle-time"
        patch = {"metadata": {"annotations": {setting: "30m"}}}
        world.api.change("issuers", world.issuers.own_issuer(_BAD), patch)
    stuck = {"HTTP-01": "unknown_names", "DNS-01": "wrong_zone"}[world.types[0]]
    stack.enter_context(obstacle(world, stuck if name in _MISCHIEF else name))
    requests = [order() for _ in range(count)]
    if name == "forged_field_manager":
        again_and_again(20, lambda: meddling.forge_field_manager(world, requests[0]))
    elif name == "churn":
        again_and_again(2, replace_one)


def _give_up(world):
    for request in world.issuers.live():
        world.issuers.delete(request)


async def _time_to_accept(world, namespace, patience):
    label, began = f"good{len(world.issuers.requests)}", world.loop.now
    world.spared.add(f"{label}.{APEX}")
    # A webhook is told the namespace of the Issuer, and nothing else of the tenant.
    own = world.provider == "webhook" and namespace == _GOOD
    request = world.order(
        label, False, "ingress", namespace=namespace, native=False, kept=False, own_issuer=own
    )
    to = request.authorization
    await until(world, lambda: to.started, patience)
    return (to.started_at or world.loop.now) - began


async def _require_prompt(world, namespace, usual):
    bound = 2 * usual + 2
    if (took := await _time_to_accept(world, namespace, bound + 60)) > bound:
        detail = f"a healthy challenge takes {took:.1f} s or more, and {usual:.1f} s alone"
        world.fail(NEIGHBOURS_UNHARMED, detail)
