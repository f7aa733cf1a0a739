"""Exactly one pod for each challenge, counted from the API server's audit log."""

import asyncio
from itertools import pairwise

import pytest

from tests.integration.http01.tools import (
    foreign_pod,
    journal,
    mend,
    ready_pod,
    solver_name,
    stalled,
    uid,
)
from tests.lab.waiting import eventually


def pods_made(audit, install):
    return len(audit.creates("pods", user=install.user))


async def test_twelve_names_take_twelve_pods_and_leave_nothing(
    tenant, install, controller, issuer, audit
):
    await (await issuer.order(*tenant.hosts(12))).issued()

    await install.assert_nothing_left()
    assert len(audit.requests("pods", user=install.user, verb="create")) == 12
    assert await controller.metric("acme_solver_pods_created_total") == 12
    assert await controller.metric("acme_solver_challenges_finished_total", state="valid") == 12
    assert len(await tenant.events("Valid")) == 12
    assert controller.complaints() == []


async def test_two_replicas_that_see_pods_five_seconds_late_create_each_pod_once(
    tenant, install, issuer, audit, api_proxy
):
    api_proxy.delay_watch("pods", 5)
    await asyncio.gather(install.start(via=api_proxy), install.start(via=api_proxy))

    await (await issuer.order(*tenant.hosts(3))).issued()

    await install.assert_nothing_left()
    assert len(audit.requests("pods", user=install.user, verb="create")) == 3


@pytest.mark.parametrize("lag", [0, 3600], ids=["cached", "not yet in the cache"])
async def test_of_three_duplicates_one_survives_and_none_is_created(
    tenant, install, embed, issuer, audit, api_proxy, lag
):
    api_proxy.delay_watch("pods", lag)
    order = await stalled(issuer)
    # With no key it cannot start, so the duplicates are there first.
    secret = await tenant.get("secrets", issuer.secret_name)
    await tenant.delete("secrets", issuer.secret_name)
    running = await embed(via=api_proxy)
    await tenant.create(foreign_pod(order.challenge, "a-never-ready", image="localhost/absent:1"))
    oldest_ready = await tenant.create(foreign_pod(order.challenge, "b-ready"))
    await tenant.create(foreign_pod(order.challenge, "c-ready-too"))
    await eventually(lambda: _ready_count(tenant, 2))

    await tenant.create(secret | {"metadata": {"name": issuer.secret_name}})
    await running.until(lambda: tenant.list("ingresses"))

    assert uid(await ready_pod(tenant)) == uid(oldest_ready)
    assert running.metric("acme_solver_duplicates_removed_total", kind="Pod") == 2
    api_proxy.delay_watch("pods", 0)
    await mend(order)
    await running.valid(order)
    await install.assert_nothing_left()
    assert audit.requests("pods", user=install.user, verb="create") == []


async def _ready_count(tenant, count):
    return len(await tenant.ready_pods()) == count


async def test_duplicates_added_later_go_and_the_serving_pod_stays(
    tenant, install, embed, issuer, audit
):
    await embed()
    order = await stalled(issuer)
    serving = await ready_pod(tenant)
    strangers = foreign_pod(order.challenge, "not-ours", ownerReferences=[])

    for name in ("copy-1", "copy-2"):
        await tenant.create(foreign_pod(order.challenge, name))
    assert uid(await ready_pod(tenant)) == uid(serving)
    await tenant.create(strangers)

    await mend(order)
    await order.issued()
    await install.assert_nothing_left(keep=["not-ours"])
    assert await tenant.get("pods", "not-ours")
    assert pods_made(audit, install) == 1


def _phase(phase, **more):
    return lambda tenant, name: tenant.patch(
        "pods", name, {"status": {"phase": phase, **more}}, subresource="status"
    )


DEATHS = {
    "evicted through the API": lambda tenant, name: tenant.evict(name),
    "evicted by its node": _phase("Failed", reason="Evicted", message="Low on memory."),
    "succeeded": _phase("Succeeded"),
    "unknown": _phase("Unknown"),
    "deleted": lambda tenant, name: tenant.delete("pods", name),
    "force-deleted": lambda tenant, name: tenant.delete("pods", name, grace=0),
}


@pytest.mark.parametrize("kill", DEATHS.values(), ids=list(DEATHS))
async def test_a_dead_pod_is_replaced_once(tenant, install, embed, issuer, audit, kill):
    running = await embed()
    order = await stalled(issuer)
    first = await ready_pod(tenant)

    await kill(tenant, first["metadata"]["name"])

    second = await ready_pod(tenant, other_than=first)
    assert second["metadata"]["name"] == first["metadata"]["name"]
    assert running.clock.skipped == 0
    await mend(order)
    await running.valid(order)
    assert len(audit.requests("pods", user=install.user, verb="create")) == 2


async def test_a_pod_on_a_lost_node_is_replaced(tenant, install, embed, issuer, audit):
    running = await embed()
    start = running.clock.monotonic()
    order = await stalled(issuer)
    first = await ready_pod(tenant)
    name = first["metadata"]["name"]
    await tenant.leave_pods_alone(pod=name)
    # What the node controller writes for a silent node.
    conditions = [
        each | {"status": "False"} if each["type"] == "Ready" else each
        for each in first["status"]["conditions"]
    ]
    await tenant.patch("pods", name, {"status": {"conditions": conditions}}, subresource="status")

    await running.until(lambda: pods_made(audit, install) == 2, step=5)

    assert running.clock.monotonic() - start >= 59 and running.clock.skipped < 200
    assert (await journal(install))["http01"]["pod"]["cause"] == "its node stopped reporting"
    await ready_pod(tenant, other_than=first)
    await mend(order)
    await running.valid(order)


async def test_whatever_kills_every_pod_meets_a_back_off_and_is_named(
    tenant, install, embed, issuer, audit
):
    await tenant.leave_pods_alone()
    running = await embed()
    order = await issuer.order()
    evict = _phase("Failed", reason="Evicted", message="The node was low on memory.")
    created_at = []

    while running.clock.skipped < 300:
        step = max(3, running.clock.skipped / 8)
        pod = await running.until(lambda: tenant.get("pods", solver_name(order)), step=step)
        created_at.append(running.clock.monotonic())
        await evict(tenant, solver_name(order))
        await eventually(lambda pod=pod: _gone(tenant, pod))

    pauses = [later - earlier for earlier, later in pairwise(created_at)]
    assert len(created_at) <= 11
    assert pauses[-1] >= 120 and pauses[3] >= 14
    assert "The node was low on memory" in await order.reason("PodKeepsDying")
    await tenant.leave_pods_alone(False)
    await running.until(lambda: pods_made(audit, install) > len(created_at), step=60)
    await running.valid(order)


async def _gone(tenant, pod):
    now = await tenant.get("pods", pod["metadata"]["name"])
    return now is None or uid(now) != uid(pod)


async def test_a_pod_stuck_terminating_is_forced_out_and_replaced_once(
    tenant, install, embed, issuer, audit
):
    running = await embed()
    order = await stalled(issuer)
    stuck = await ready_pod(tenant)
    await tenant.leave_pods_alone(pod=solver_name(order))
    await tenant.delete("pods", solver_name(order), grace=300)

    await running.pass_time(200, step=20)
    assert pods_made(audit, install) == 1
    await running.until(lambda: pods_made(audit, install) == 2, step=20)

    await ready_pod(tenant, other_than=stuck)
    await mend(order)
    await running.valid(order)
    assert pods_made(audit, install) == 2


async def test_a_foreign_finalizer_is_named_and_left_in_place(tenant, install, embed, issuer):
    running = await embed()
    order = await stalled(issuer)
    held = await ready_pod(tenant)
    name = solver_name(order)
    await tenant.patch("pods", name, {"metadata": {"finalizers": ["backup.test/hold"]}})
    await tenant.delete("pods", name)

    assert "backup.test/hold" in await running.reason(order, "StuckTerminating")

    assert [uid(pod) for pod in await tenant.list("pods")] == [uid(held)]
    await tenant.patch("pods", name, {"metadata": {"finalizers": None}})
    await ready_pod(tenant, other_than=held)


async def test_a_pod_that_lost_its_labels_gets_them_back_and_is_not_replaced(
    tenant, install, embed, issuer, audit
):
    running = await embed()
    order = await stalled(issuer)
    pod = await ready_pod(tenant)

    async def labelled():
        now = await tenant.get("pods", solver_name(order))
        return now["metadata"].get("labels") == pod["metadata"]["labels"]

    start = running.clock.monotonic()
    await tenant.patch("pods", solver_name(order), {"metadata": {"labels": None}})
    await eventually(labelled)
    for _ in range(3):
        await tenant.patch("pods", solver_name(order), {"metadata": {"labels": None}})
        await running.until(labelled)

    assert running.clock.monotonic() - start >= 4 + 8 + 16
    assert len(audit.requests("pods", user=install.user, verb="create")) == 1


@pytest.mark.parametrize("resource", ["leases", "pods", "services", "ingresses"])
async def test_an_object_whose_create_reply_was_lost_is_adopted(
    tenant, install, embed, issuer, audit, api_proxy, resource
):
    api_proxy.delay_watch(resource, 3600)
    lost = api_proxy.lose_reply(f"create {resource}")
    running = await embed(via=api_proxy)
    order = await issuer.order()

    await eventually(lambda: lost.hits)
    # The Ingress itself can come and go between two looks.
    await running.until(lambda: audit.creates("ingresses", tenant.namespace))
    api_proxy.delay_watch(resource, 0)
    await order.issued()

    await install.assert_nothing_left()
    assert len(audit.requests(resource, user=install.user, verb="create")) == 1


@pytest.mark.parametrize("resource", ["services", "ingresses"])
async def test_a_deleted_service_or_route_is_put_back(tenant, embed, issuer, resource):
    await embed()
    order = await stalled(issuer)
    await ready_pod(tenant)
    (first,) = await eventually(lambda: tenant.list(resource))

    await tenant.delete(resource, solver_name(order))

    (second,) = await eventually(lambda: tenant.list(resource))
    assert uid(second) != uid(first)
    await mend(order)
    # In real time: Traefik needs the pause that follows a repair.
    await order.valid()


async def test_two_challenges_for_one_token_take_turns(tenant, install, embed, issuer, audit):
    running = await embed()
    order = await stalled(issuer)
    first_pod = await ready_pod(tenant)
    old = order.challenge
    twin = {"kind": "Challenge", "metadata": {"name": "after-an-edit"}, "spec": old["spec"]}
    order.challenges = [await tenant.create(twin)]
    await order.reason("WaitingForTurn")
    assert pods_made(audit, install) == 1

    await tenant.delete("challenges", old["metadata"]["name"])

    second_pod = await ready_pod(tenant, other_than=first_pod)
    assert second_pod["metadata"]["ownerReferences"][0]["uid"] == uid(order.challenge)
    await mend(order)
    await running.valid(order)
    await install.assert_nothing_left()


async def test_a_strangers_pod_with_our_name_is_reported_and_left(tenant, embed, issuer):
    order = await issuer.order()
    name = solver_name(order)
    stranger = await tenant.create(foreign_pod(order.challenge, name, ownerReferences=[]))
    running = await embed()

    assert name in await running.reason(order, "NameTaken")

    assert uid(await tenant.get("pods", name)) == uid(stranger)
    await tenant.delete("pods", name)
    await running.valid(order)


async def test_a_pod_that_appears_after_the_cleanup_is_removed(tenant, install, embed, issuer):
    await embed()
    order = await issuer.order()
    await order.valid()
    await install.assert_nothing_left()

    await tenant.create(foreign_pod(order.challenge, "late"))

    await install.assert_nothing_left()
