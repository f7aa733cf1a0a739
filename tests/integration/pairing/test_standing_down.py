"""Beside a `challenges` controller that is still on, it stands down. The test plays the other."""

import asyncio

from tests.integration.pairing.tools import (
    CERT_MANAGER,
    FINALIZER,
    NO_SUCH_IMAGE,
    Seeder,
    exactly,
    held,
    leave_as_cert_manager,
    let_go,
    name_of,
    presented,
    write_as_cert_manager,
)
from tests.lab.issuer import Issuer
from tests.lab.waiting import eventually

FLAG = "--controllers=*,-challenges"


def standing_down(running):
    return running.metric("acme_solver_standing_down")


async def test_it_names_the_flag_once_and_then_leaves_challenges_and_their_objects_alone(
    tenant, install, embed, new_issuer, audit
):
    running = await embed()
    issuer = await new_issuer(annotations=held())
    ours = await issuer.order()
    await presented(ours)
    await leave_as_cert_manager(tenant, ours.challenge)
    await write_as_cert_manager(tenant, ours.challenge, reason="Waiting for propagation")
    (event,) = await eventually(lambda: tenant.events("BothControllersRunning"))
    assert event["type"] == "Warning" and FLAG in event["message"]
    assert standing_down(running)
    await running.idle()

    mark = audit.mark()
    await leave_as_cert_manager(tenant, ours.challenge)
    await Seeder(tenant, ours.challenge).pod(NO_SUCH_IMAGE)
    await let_go(tenant, issuer.name)
    theirs = await issuer.order()
    for attempt in range(20):
        await write_as_cert_manager(tenant, theirs.challenge, reason=f"attempt {attempt}")
        await running.pass_time(10, step=10)

    await exactly(2, tenant.events, "BothControllersRunning")
    assert [w.resource for w in audit.writes(user=install.user, since=mark)] == ["events"]
    assert await ours.at_ca() == await theirs.at_ca() == ["pending"]

    # What the other finishes is still cleaned up, since only we know of our Lease.
    await write_as_cert_manager(tenant, ours.challenge, state="valid")
    await install.assert_nothing_left()
    assert standing_down(running)


async def test_it_resumes_after_five_quiet_minutes_and_waits_twice_as_long_after_a_relapse(
    tenant, install, embed, issuer
):
    running = await embed()
    marker = await issuer.order(create=False)
    marker.challenge["spec"]["issuerRef"] = {"name": "absent"}
    await marker.create_challenges()

    async def rival_writes(text):
        # managedFields keep whole seconds.
        await asyncio.sleep(1)
        await write_as_cert_manager(tenant, marker.challenge, reason=text)
        await eventually(lambda: standing_down(running))

    for minutes in (5, 10, 20):
        await rival_writes(f"before {minutes} minutes")
        if minutes == 5:
            await running.pass_time(200, step=100)
            await rival_writes("a further write starts the wait afresh")
            order = await issuer.order()
        await running.pass_time(minutes * 60 - 30, step=90)
        assert standing_down(running)
        assert not await tenant.list("pods")
        await running.pass_time(40, step=40)
        assert not standing_down(running)
        if minutes == 5:
            await order.issued()
            await install.assert_nothing_left()


async def test_its_name_on_anything_but_a_status_write_is_no_evidence(
    tenant, install, embed, new_issuer
):
    running = await embed()
    issuer = await new_issuer(annotations=held())
    order = await issuer.order()
    await presented(order)
    patch = {"metadata": {"labels": {"a": "b"}, "finalizers": [FINALIZER]}}
    await tenant.patch("challenges", name_of(order.challenge), patch, manager=CERT_MANAGER)
    await let_go(tenant, issuer.name)
    await order.issued()
    await exactly(0, tenant.list, "challenges")
    assert not standing_down(running)


async def test_a_finalizer_that_keeps_coming_back_is_not_fought_over(
    tenant, install, embed, new_issuer, api_proxy
):
    order = await (await new_issuer(annotations=held())).order()
    await leave_as_cert_manager(tenant, order.challenge)

    async def put_back(request, forward):
        reply = await forward()
        metadata = {"name": name_of(order.challenge), "finalizers": [FINALIZER]}
        await tenant.apply({"kind": "Challenge", "metadata": metadata}, CERT_MANAGER)
        return reply

    rival = api_proxy.on("patch challenges", put_back, times=None)
    running = await embed(via=api_proxy)
    await eventually(tenant.ready_pods)
    await running.pass_time(300, step=10)
    assert 2 <= rival.hits <= 12


async def test_the_log_and_the_leader_lease_say_so(tenant, install, controller, issuer):
    await tenant.leave_pods_alone()
    order = await issuer.order()
    await write_as_cert_manager(tenant, order.challenge, reason="Waiting for propagation")

    async def announced():
        lease = await install.api.get("leases", "acme-solver-leader")
        return (
            lease and lease["metadata"]["annotations"].get("acme-solver.io/standing-down") == "true"
        )

    await eventually(announced)
    assert [line for line in controller.complaints() if "error" in line and FLAG in line]


async def test_a_forged_entry_in_managed_fields_is_no_evidence(tenant, embed, new_issuer):
    running = await embed()
    issuer = await new_issuer(annotations=held())
    order = await issuer.order()
    await presented(order)
    forged = {
        "manager": CERT_MANAGER,
        "operation": "Update",
        "subresource": "status",
        "time": "2100-01-01T00:00:00Z",
        "apiVersion": "acme.cert-manager.io/v1",
        "fieldsType": "FieldsV1",
        "fieldsV1": {"f:status": {"f:reason": {}}},
    }
    patch = [{"op": "add", "path": "/metadata/managedFields/-", "value": forged}]
    assert CERT_MANAGER in str(await tenant.patch("challenges", name_of(order.challenge), patch))

    await let_go(tenant, issuer.name)

    await order.issued()
    assert not standing_down(running)


async def test_it_stands_down_only_in_the_namespace_where_the_other_was_seen(
    tenant, new_tenant, install, embed, issuer
):
    neighbour = await new_tenant()
    await install.grant(neighbour)
    running = await embed()
    await tenant.leave_pods_alone()
    await write_as_cert_manager(tenant, (await issuer.order()).challenge, reason="Waiting")
    await eventually(lambda: standing_down(running))

    await (await (await Issuer.create(neighbour)).order()).valid()
