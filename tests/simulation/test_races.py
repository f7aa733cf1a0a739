"""Schedules written by hand, one for each race that once broke a guarantee."""

import asyncio
from dataclasses import replace
from functools import partial

import pytest

from solvers.model.ways import Way, Ways
from tests.simulation import meddling
from tests.simulation.cluster import PATH, condition, is_leaving, is_serving, paths
from tests.simulation.issuers import HTTP_SOLVERS, Request, dns_solver
from tests.simulation.obstacles import obstacle
from tests.simulation.schedules.stage import DNS, steady
from tests.simulation.schedules.ways import FOR_ALL
from tests.simulation.stand_ins import stand_ins
from tests.simulation.world import World


def race(script, way=None):
    """Run it in a few worlds, whose delays differ, and require each to converge."""

    async def whole(world):
        if way:
            world.responder.install()
            world.configure(ways=Ways(way, frozenset(Way), FOR_ALL))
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


async def until(condition):
    while not condition():
        await asyncio.sleep(0.05)


async def elect(world):
    """In place of the one replica that a race begins with, one that holds the leader Lease."""
    world.alive()[0].crash()
    world.configure(leader_elect=True)
    leader = world.start()
    await until(lambda: world.journals.leader is leader)
    return leader


async def hand_over(world, end):
    successor = world.start()
    end()
    await until(lambda: world.journals.leader is successor)
    await asyncio.sleep(0.5)
    return successor


def last_good_probe(world, request):
    return world.accepts.last_good_probe(world.alive()[0], request.authorization.token)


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


@race
async def test_a_successor_does_not_make_the_cleanup_give_up_on_a_throttling_provider(world):
    first = order(world)
    await intercept(world, "accept")
    world.issuers.create(replace(first, name="twin"))
    world.faults.take_down("provider", 90)


@race
async def test_a_removal_that_fails_for_an_hour_moves_aside_for_a_successor_and_is_finished(world):
    world.provider = "settling"
    first = order(world)
    await until(lambda: world.zone.ever_added)
    world.faults.take_down("provider", 3600)
    recreate(world, first, solver=dns_solver("settling", account="other"))
    await asyncio.sleep(30)
    assert len({lease["spec"]["holderIdentity"] for lease in world.api.all("leases")}) == 2
    world.restart(world.alive()[0])
    await asyncio.sleep(3600)


@race
async def test_the_cas_visit_is_remembered_over_a_successor_and_a_handover(world):
    leader = await elect(world)
    first = order(world)
    await intercept(world, "accept")
    world.issuers.create(replace(first, name="twin"))
    await until(lambda: first.authorization.status == "valid")
    await asyncio.sleep(5)
    await hand_over(world, leader.controller.stop)
    order(world, name="other")


@race
async def test_a_write_that_timed_out_is_still_awaited_after_a_clean_handover(world):
    leader = await elect(world)
    request = order(world)
    await intercept(world, "add", way_there=120)
    await asyncio.sleep(31)
    await hand_over(world, leader.controller.stop)
    world.issuers.delete(request)


@race
async def test_a_dead_leaders_write_is_still_awaited_after_a_second_clean_handover(world):
    first = await elect(world)
    request = order(world)
    await intercept(world, "add", way_there=120)
    second = await hand_over(world, first.crash)
    await hand_over(world, second.controller.stop)
    world.issuers.delete(request)


@race
async def test_a_challenge_sends_the_accept_itself_if_that_of_its_twin_failed(world):
    first = order(world, "ingress")
    await intercept(world, "accept", way_there=25, failure="refused")
    world.issuers.create(replace(first, namespace="blue"))
    await asyncio.sleep(20)
    world.issuers.delete(first)


@race
async def test_a_path_that_is_put_back_late_is_removed(world):
    request = order(world, "edit", native=True, kept=True)
    await asyncio.sleep(20)
    while any(
        path.startswith(PATH) for _, path, _ in paths(world.api.get("ingresses", "red", "site"))
    ):
        meddling.revert_shared_ingress(world)
    await intercept(world, "PATCH ingresses", way_there=50)
    world.issuers.delete(request)


@race
async def test_a_new_leader_knows_of_the_cas_visit_though_its_lease_watch_lags(world):
    leader = await elect(world)
    standby = world.start()
    await asyncio.sleep(1)
    standby.watches_held_until["leases"] = world.loop.now + 100
    first = order(world)
    await until(lambda: not world.issuers.object_of(first))
    await asyncio.sleep(2)
    leader.controller.stop()
    order(world, name="other")


@race
async def test_a_shutdown_between_two_passes_is_not_clean_while_a_write_is_under_way(world):
    leader = await elect(world)
    request = order(world)
    await intercept(world, "add", way_there=120)
    await until(lambda: leader.controller.idle)
    await hand_over(world, leader.controller.stop)
    world.issuers.delete(request)


async def require_a_steady_status_while_records_get_lost(world, count):
    with obstacle(world, "wrong_zone"):
        requests = [order(world, name=f"name{number}") for number in range(count)]

        def all_show_it():
            return all(world.issuers.shown(request) == "RecordNotVisible" for request in requests)

        await until(all_show_it)
        for _ in range(400):
            await asyncio.sleep(1)
            assert all_show_it()


@race
async def test_writing_a_lost_record_again_does_not_hide_the_fault_from_the_status(world):
    world.provider, world.zone.lags = "syncing", (0, 0, 4)
    await require_a_steady_status_while_records_get_lost(world, 1)


@race
async def test_waiting_for_a_slot_to_write_it_again_does_not_hide_the_fault_either(world):
    world.provider = "two-slots"
    await require_a_steady_status_while_records_get_lost(world, 2)


@race
async def test_waiting_for_anothers_write_does_not_hide_that_the_provider_hangs(world):
    world.provider = "two-slots"
    with obstacle(world, "hanging_provider"):
        requests = [order(world, name=f"name{number}") for number in range(2)]
        await asyncio.sleep(200)
        for _ in range(30):
            await asyncio.sleep(5)
            assert {world.issuers.shown(request) for request in requests} == {"ProviderTimeout"}


@race
async def test_a_new_leader_does_not_work_under_a_lease_that_is_already_gone(world):
    leader = await elect(world)
    standby = world.start()
    request = order(world)
    await asyncio.sleep(2.5)
    held = ("leases", "challenges")
    standby.watches_held_until |= dict.fromkeys(held, world.loop.now + 100)
    world.issuers.delete(request)
    await until(lambda: len(world.api.all("leases")) == 1)
    leader.controller.stop()


@race
async def test_ready_is_not_written_on_an_old_check_after_a_status_write_failed(world):
    order(world, "ingress", native=True)

    def refuse_status(call):
        if call.what.startswith("PATCH") and world.loop.now < 25:
            call.failure = "refused"

    world.faults.traps.append(refuse_status)


@race
async def test_a_conflict_with_its_own_renewal_does_not_keep_a_leader_from_resigning(world):
    leader = await elect(world)
    await intercept(world, "PUT leases acme-solver-leader", way_there=0.5)
    leader.controller.stop()
    await intercept(world, "PUT leases acme-solver-leader", way_there=0.9)
    await asyncio.sleep(5)
    assert world.journals.leader is None


@race
async def test_a_pod_that_became_ready_while_the_controller_was_paused_is_not_taken_for_stuck(
    world,
):
    order(world, "ingress")
    await intercept(world, "PUT leases")
    (ours,) = world.api.all("pods")
    while len(world.api.all("pods")) < 2:
        meddling.duplicate(world)
    world.api.delete("pods", ours, 0)
    call = await intercept(world, "GET pods", way_there=0.001)
    call.replica.pause(125)


@race
async def test_a_pause_that_the_ca_asked_for_stays_over_when_the_clock_is_set_back(world):
    world.ca.limited_until = world.loop.now + 20
    request = order(world, "ingress")
    call = await intercept(world, "POST pods")
    call.replica.clock.error = -600
    await asyncio.sleep(60)
    call.replica.clock.error = 0
    assert request.authorization.status == "valid"


@race
async def test_a_check_is_made_again_after_a_long_clearing_of_duplicates(world):
    request = order(world, "ingress")
    await until(lambda: last_good_probe(world, request))
    world.latency = 0.2
    while len(world.api.all("ingresses")) < 100:
        meddling.duplicate(world)
    await asyncio.sleep(120)


async def _during_the_check(world):
    """Returns the authorization, and a function that makes a stranger's copy of its pod."""
    steady(world)
    world.watch_lag = 0.002
    request = order(world, "ingress")
    while not last_good_probe(world, request):
        await asyncio.sleep(0.001)
    (pod,) = world.api.all("pods")

    def add_stranger():
        metadata = {name: pod["metadata"][name] for name in ("namespace", "labels")}
        metadata["name"] = f"stranger{world.api.version}"
        stranger = world.add_foreign("pods", pod | {"metadata": metadata}, request.authorization)
        world.cluster.start_pod(stranger)
        return stranger

    return request.authorization, add_stranger


async def _seconds_until_accepted(world, authorization):
    start = world.loop.now
    async with asyncio.timeout(120):
        await until(lambda: authorization.started)
    return world.loop.now - start


@race
async def test_the_ingress_gets_time_to_drop_a_deleted_duplicate(world):
    authorization, _ = await _during_the_check(world)
    while len(world.api.all("pods")) < 2:
        meddling.duplicate(world)
    await until(lambda: sum(not is_leaving(pod) for pod in world.api.all("pods")) == 1)
    assert 2.9 < await _seconds_until_accepted(world, authorization) < 10


@race
async def test_the_ingress_gets_time_to_take_up_a_strangers_pod_with_our_labels(world):
    authorization, add_stranger = await _during_the_check(world)
    stranger = add_stranger()
    await until(lambda: is_serving(world.api.current("pods", stranger)))
    assert 2.9 < await _seconds_until_accepted(world, authorization) < 10
    world.api.delete("pods", stranger, 0)


@race
async def test_the_ingress_gets_time_to_notice_that_a_pod_lost_its_labels_and_got_them_back(world):
    world.ingress.lags = (2,)
    authorization, _ = await _during_the_check(world)
    (pod,) = world.api.all("pods")
    world.api.change("pods", pod, {"metadata": {"labels": None}})
    assert 2.9 < await _seconds_until_accepted(world, authorization) < 10


@race
async def test_after_a_restart_one_that_failed_before_it_made_anything_takes_no_slot(world):
    steady(world)
    world.configure(max_http01=1)
    with obstacle(world, "hanging_ca"):
        order(world, "ingress")
        await asyncio.sleep(40)
        world.restart(world.alive()[0])
        await asyncio.sleep(2)
        world.spared.add("b.example.test")
        healthy = world.order("b", False, namespace="red", native=False).authorization
        assert await _seconds_until_accepted(world, healthy) < 10


@race
async def test_strangers_that_never_stop_coming_hold_the_accept_for_half_a_minute(world):
    # With stale endpoints the check itself would rightly fail.
    world.ingress.lags = (0,)
    authorization, add_stranger = await _during_the_check(world)
    start = world.loop.now
    while not authorization.started and world.loop.now < start + 60:
        stranger = add_stranger()
        await asyncio.sleep(1)
        world.api.delete("pods", stranger, 0)
    assert 29 < world.loop.now - start < 35


@race
async def test_ready_that_another_write_took_away_comes_back_only_after_a_new_check(world):
    request = order(world, "ingress", native=True, kept=True)
    await asyncio.sleep(20)
    obj = world.issuers.object_of(request)
    taken_at = world.loop.now
    conditions = [each | {"status": "False"} for each in obj["status"]["conditions"]]
    world.api.change("solverchallenges", obj, {"status": {"conditions": conditions}})
    await asyncio.sleep(0.5)
    assert last_good_probe(world, request) >= taken_at
    await asyncio.sleep(20)
    assert condition(world.issuers.object_of(request), "Ready")["status"] == "True"
    world.issuers.delete(request)


@race
async def test_a_duplicate_that_alone_serves_stays_while_the_ca_validates(world):
    steady(world)
    world.ingress.lags = (0.05,)
    request = order(world, "ingress")
    call = await intercept(world, "accept", way_there=10)
    call.replica.watches_held_until["pods"] = world.loop.now + 9
    (ours,) = world.api.all("pods")
    while len(world.api.all("pods")) < 2:
        meddling.duplicate(world)
    await until(lambda: all(map(is_serving, world.api.all("pods"))))
    world.cluster.lose_node(world.api.current("pods", ours))
    world.delay = lambda *choices: max(choices)
    await until(lambda: request.authorization.status != "pending")
    assert request.authorization.status == "valid"


@race
async def test_a_path_that_came_and_went_before_it_was_journalled_is_put_back_as_a_repair(world):
    steady(world)
    world.ingress.lags = (2,)
    order(world, "edit")
    call = await intercept(world, "PATCH ingresses")
    call.replica.crash()
    await asyncio.sleep(3)
    world.tenants = ("red",)
    meddling.revert_shared_ingress(world)
    world.start()


@partial(race, way=Way.STANDING)
async def test_a_token_that_comes_back_counts_only_once_the_replicas_have_heard_it_go(world):
    steady(world)
    first = order(world, "ingress")
    await intercept(world, "PATCH configmaps")
    await until(world.responder.tokens)
    slow = world.responder.ready()[0]
    slow.deaf_until = world.loop.now + 2.5
    world.issuers.delete(first)
    await until(lambda: not world.responder.tokens())
    slow.deaf_until = world.loop.now + 30
    world.delay = lambda *choices: max(choices)
    second = world.issuers.create(replace(first))
    await until(lambda: second.authorization.status != "pending")
    assert second.authorization.status == "valid"


@race
async def test_writes_that_queue_behind_a_call_that_hung_name_it(world):
    steady(world)
    world.types, world.provider = DNS, "two-slots"
    with obstacle(world, "hanging_provider"):
        requests = [world.order(f"h{n}", False, namespace="red", kept=False) for n in range(8)]
        await asyncio.sleep(100)
        assert {world.issuers.shown(request) for request in requests} == {"ProviderTimeout"}
    for request in requests:
        world.issuers.delete(request)
