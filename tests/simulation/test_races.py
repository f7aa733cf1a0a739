"""Schedules written by hand, one for each race that once broke a guarantee."""

import asyncio
from dataclasses import replace

import pytest

from tests.simulation.issuers import HTTP_SOLVERS, Request, dns_solver
from tests.simulation.stand_ins import stand_ins
from tests.simulation.world import World


def race(script):
    """Run it in a few worlds, whose delays differ, and require each to converge."""

    async def whole(world):
        world.start()
        await asyncio.sleep(1)
        await script(world)
        await world.converge()

    @pytest.mark.parametrize("seed", range(3))
    def test(seed):
        world = World(seed)
        try:
            with stand_ins():
                world.run(whole)
        finally:
            print(world.story())

    return test


def order(world, route=None, name="first", **options):
    """Through that kind of HTTP route; with none, through DNS."""
    to = world.ca.authorize("HTTP-01" if route else "DNS-01", "a.example.test")
    solver = HTTP_SOLVERS[route] if route else dns_solver(world.provider)
    return world.issuers.create(Request(to, solver, "red", name, **options))


async def intercept(world, what, **fate):
    """Returns as the next such call sets out, with these fields of its `Call` changed."""
    sent = world.loop.create_future()

    def trap(call):
        if call.what.startswith(what):
            for field, value in fate.items():
                setattr(call, field, value)
            sent.set_result(call)
        return sent.done()

    world.faults.traps.append(trap)
    return await sent


def recreate(world, request, **changes):
    world.issuers.delete(request)
    return world.issuers.create(replace(request, **changes))


@race
async def test_a_recreated_challenge_is_solved_though_a_live_read_saw_it_before_the_watch(world):
    first = order(world, "ingress")
    call = await intercept(world, "PATCH challenges")
    call.replica.watches_held_until["challenges"] = world.loop.now + 5
    recreate(world, first, authorization=world.ca.authorize("HTTP-01", "a.example.test"))


@race
async def test_a_path_that_lands_in_a_users_ingress_after_the_cleanup_is_removed(world):
    request = order(world, "edit")
    await intercept(world, "PATCH ingresses", way_there=50)
    world.issuers.delete(request)


@race
async def test_a_record_that_lands_after_its_successor_has_finished_is_removed(world):
    first = order(world)
    await intercept(world, "add", way_there=120)
    recreate(world, first)


@race
async def test_a_record_that_lands_late_is_removed_though_its_writer_was_restarted(world):
    request = order(world)
    call = await intercept(world, "add", way_there=120)
    world.issuers.delete(request)
    await asyncio.sleep(1)
    world.restart(call.replica)


@race
async def test_a_jump_of_the_clock_does_not_shorten_the_wait_for_a_late_record(world):
    request = order(world)
    call = await intercept(world, "add", way_there=120)
    world.issuers.delete(request)
    await asyncio.sleep(40)
    call.replica.clock.error = 600


@race
async def test_a_successor_is_not_accepted_while_the_removal_of_its_value_still_spreads(world):
    world.provider, world.zone.lags = "settling", (0, 3, 4)
    first = order(world)
    await asyncio.sleep(6)
    recreate(world, first)
