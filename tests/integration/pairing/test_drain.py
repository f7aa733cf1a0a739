"""`--drain` hands everything back, and several installs keep out of each other's way."""

import asyncio
import re

import pytest

from tests.integration.pairing.tools import (
    FINALIZER,
    NO_SUCH_IMAGE,
    Seeder,
    exactly,
    held,
    leave_as_cert_manager,
    let_go,
    path_to,
    presented,
    rule,
    users_ingress,
    write_as_cert_manager,
)
from tests.lab.issuer import Issuer, gateway, http01, rfc2136
from tests.lab.waiting import eventually


def flags(status):
    return status.get("state"), status.get("presented"), status.get("processing")


async def test_a_drain_removes_all_that_was_presented_resets_the_flags_and_exits(
    tenant, install, embed, new_issuer, audit
):
    site = users_ingress(rule(tenant.host("www"), path_to("web")))
    await tenant.create(site)
    running = await embed(elect=True)
    issuer = await new_issuer(rfc2136(), annotations=held())
    solvers = [http01(), gateway(), http01(name="site", ingressClassName=None), rfc2136()]
    orders = [await issuer.order(solver=solver) for solver in solvers]
    for order in orders:
        await presented(order)
    await running.stop()
    untouched = await issuer.order()
    mark = audit.mark()

    draining = await install.start("--drain", wait=False)

    await eventually(lambda: draining.exit_code is not None)
    assert draining.exit_code == 0
    await install.assert_nothing_left(keep=["site"], timeout=0)
    assert (await tenant.get("ingresses", "site"))["spec"] == site["spec"]
    assert {each.resource for each in audit.creates(user=install.user, since=mark)} <= {"events"}
    for order in orders:
        status = await order.status()
        assert flags(status) == ("pending", False, False)
        assert status["reason"].startswith("Draining")
        assert await order.at_ca() == ["pending"]
    assert not await untouched.status()

    # Ending the drain takes the work up again.
    await let_go(tenant, issuer.name)
    await embed()
    for order in (*orders, untouched):
        await order.valid()


async def test_a_drain_after_a_crash_says_what_it_waits_for_and_how_long(
    install, embed, new_issuer
):
    running = await embed(elect=True)
    order = await (await new_issuer(rfc2136(), annotations=held())).order()
    await presented(order)
    await running.crash()

    draining = await embed("--drain")

    async def events():
        return [each for each in await install.api.list("events") if each["reason"] == "Settling"]

    (event,) = await eventually(events)
    name = order.challenge["metadata"]["name"]
    assert re.search(rf"waits for \S+/{name} for 1[0-8]\d s.*late write", event["message"])
    assert (await order.status())["reason"].startswith("Draining")
    await draining.until(draining.controller.drained.is_set, step=30)


async def test_a_drain_lets_an_accepted_challenge_finish(
    tenant, install, embed, new_issuer, ca_proxy
):
    accept = ca_proxy.hold("accept")
    running = await embed()
    order = await (await new_issuer(ca=ca_proxy.url)).order()
    await accept.reached()
    await running.crash()

    draining = await embed("--drain")
    await draining.pass_time(6)
    assert await tenant.ready_pods() and not draining.controller.drained.is_set()
    accept.release()

    await draining.valid(order, step=0.5)
    await eventually(draining.controller.drained.is_set)
    await install.assert_nothing_left()
    assert len(ca_proxy.seen("accept")) == 1


async def test_a_drain_leaves_alone_what_is_cert_managers(tenant, install, embed, issuer, audit):
    order = await issuer.order()
    await Seeder(tenant, order.challenge).pod(NO_SUCH_IMAGE)
    await leave_as_cert_manager(tenant, order.challenge)
    draining = await embed("--drain")
    new = await issuer.order()
    await draining.pass_time(60, step=30)
    await write_as_cert_manager(tenant, new.challenge, processing=True)
    await draining.pass_time(60, step=30)
    assert not draining.metric("acme_solver_standing_down")
    assert draining.controller.drained.is_set()
    assert not audit.writes(user=install.user)


async def test_a_drain_never_strands_a_challenge_that_cert_manager_has_taken_back(
    tenant, install, embed, new_issuer
):
    """cert-manager writes a record only while `presented` is false."""
    running = await embed(elect=True)
    order = await (await new_issuer(rfc2136(), annotations=held())).order()
    await presented(order)
    await running.stop()
    await leave_as_cert_manager(tenant, order.challenge)

    draining = await embed("--drain", elect=True)
    await eventually(draining.controller.drained.is_set)

    await install.assert_nothing_left()
    assert flags(await order.status()) == ("pending", False, False)
    (challenge,) = await tenant.list("challenges")
    assert challenge["metadata"]["finalizers"] == [FINALIZER]


async def test_a_drain_that_stands_down_leaves_the_record_until_cert_manager_has_finished(
    tenant, install, embed, new_issuer, zones, audit
):
    running = await embed(elect=True)
    order = await (await new_issuer(rfc2136(), annotations=held())).order()
    await presented(order)
    starting = asyncio.create_task(embed("--drain", elect=True))
    try:
        # The new replica stands by, and sees cert-manager at work before it leads.
        await eventually(
            lambda: len(audit.requests("challenges", verb="watch", user=install.user)) == 2
        )
        await leave_as_cert_manager(tenant, order.challenge)
        await write_as_cert_manager(tenant, order.challenge, reason="Waiting for propagation")
        await eventually(lambda: running.metric("acme_solver_standing_down"))
    finally:
        await running.stop()
        draining = await starting

    await draining.pass_time(60, step=20)
    assert await zones.lookup(f"_acme-challenge.{order.names[0]}")
    assert not draining.controller.drained.is_set()
    await write_as_cert_manager(tenant, order.challenge, state="valid")
    await draining.until(draining.controller.drained.is_set)
    await install.assert_nothing_left()


async def test_two_installs_over_disjoint_namespaces_leave_each_others_work_alone(
    tenant, install, new_tenant, new_install, embed, zones, audit
):
    their_tenant = await new_tenant()
    theirs = await new_install(their_tenant)
    first = await embed(elect=True)
    second = await embed(of=theirs, elect=True)
    work = {}
    for each in (tenant, their_tenant):
        issuer = await Issuer.create(each, rfc2136(), name="ca", annotations=held())
        work[each.namespace] = [await issuer.order(), await issuer.order(solver=http01())]
        for order in work[each.namespace]:
            await presented(order)
    assert first.metric("acme_solver_leader") == second.metric("acme_solver_leader") == 1

    await first.stop()
    draining = await embed("--drain", elect=True)
    await eventually(draining.controller.drained.is_set)
    await install.assert_nothing_left()

    assert len(await theirs.leases()) == 2
    assert await zones.records(their_tenant.domain, "TXT")
    await let_go(their_tenant, "ca")
    for order in work[their_tenant.namespace]:
        await order.issued()
    await theirs.assert_nothing_left()
    assert len(audit.creates("pods", their_tenant.namespace)) == 1
    for one, own in ((install, tenant), (theirs, their_tenant)):
        asked_in = {request.namespace for request in audit.requests(user=one.user)}
        assert asked_in - {None} == {one.namespace, own.namespace}


@pytest.mark.parametrize("shared_leases", [False, True], ids=["own Leases", "shared Leases"])
async def test_an_install_that_overlaps_another_reports_it_and_touches_nothing(
    shared_leases, tenant, install, new_install, embed, new_issuer, audit
):
    await embed()
    issuer = await new_issuer(annotations=held())
    order = await issuer.order()
    await presented(order)
    (pod,) = await eventually(tenant.ready_pods)

    other = install if shared_leases else await new_install(tenant)
    intruder = await embed("--install-id=intruder", of=other)

    (event,) = await eventually(lambda: tenant.events("OtherInstall"))
    assert install.namespace in event["message"] and "--namespace" in event["message"]
    await intruder.pass_time(30, step=5)
    assert (await exactly(1, tenant.list, "pods"))[0]["metadata"]["uid"] == pod["metadata"]["uid"]
    await let_go(tenant, issuer.name)
    await order.issued()
    await install.assert_nothing_left()
    await other.assert_nothing_left()
    assert len(audit.creates("pods", tenant.namespace)) == 1
    if not shared_leases:
        assert {w.resource for w in audit.writes(user=other.user)} == {"events"}
