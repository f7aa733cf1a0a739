"""What cert-manager left in flight is adopted, finished and removed."""

import itertools

import pytest

from tests.integration.pairing.tools import (
    FINALIZER,
    LEGACY_FINALIZER,
    NO_SUCH_IMAGE,
    Seeder,
    exactly,
    held,
    leave_as_cert_manager,
    let_go,
    name_of,
    path_to,
    rule,
    users_ingress,
)
from tests.lab.issuer import gateway, http01
from tests.lab.layout import IMAGE
from tests.lab.tenant import SOLVER_OBJECTS
from tests.lab.waiting import eventually

BOTH = (FINALIZER, LEGACY_FINALIZER)
FOREIGN = "example.test/backup"
IN_PLACE = http01(name="site", ingressClassName=None)


async def finalizers_are(tenant, *wanted):
    async def matching():
        found = [c["metadata"].get("finalizers", []) for c in await tenant.list("challenges")]
        assert found == list(wanted)
        return True

    await eventually(matching)


def made_by_us(audit, install):
    return [e.resource for e in audit.creates(user=install.user) if e.resource in SOLVER_OBJECTS]


@pytest.mark.parametrize("solver", [http01(), gateway()], ids=["ingress", "gateway"])
async def test_its_pod_service_and_route_finish_the_challenge_and_none_is_made_anew(
    solver, tenant, install, embed, new_issuer, audit
):
    order = await (await new_issuer(solver)).order()
    seed = Seeder(tenant, order.challenge)
    await seed.pod()
    await seed.route(await seed.service())
    await leave_as_cert_manager(tenant, order.challenge, [*BOTH, FOREIGN])

    running = await embed()

    await order.valid()
    await install.assert_nothing_left()
    await finalizers_are(tenant, [FOREIGN])
    assert made_by_us(audit, install) == []
    assert not running.metric("acme_solver_standing_down")
    await order.finalize()


async def test_of_its_duplicates_the_ready_pod_and_a_matching_service_and_route_stay(
    tenant, install, embed, new_issuer, audit
):
    issuer = await new_issuer(annotations=held())
    order = await issuer.order()
    seed = Seeder(tenant, order.challenge)
    await seed.pod(NO_SUCH_IMAGE)
    serving = await seed.pod()
    await seed.pod(NO_SUCH_IMAGE)
    for _ in range(3):
        await seed.route(await seed.service())
    await leave_as_cert_manager(tenant, order.challenge)
    await eventually(tenant.ready_pods)

    await embed()

    assert name_of(*await exactly(1, tenant.list, "pods")) == serving
    (service,) = await exactly(1, tenant.list, "services")
    (ingress,) = await exactly(1, tenant.list, "ingresses")
    assert ingress["spec"]["rules"][0]["http"]["paths"] == [seed.path(name_of(service))]
    await let_go(tenant, issuer.name)
    await order.issued()
    await install.assert_nothing_left()
    assert made_by_us(audit, install) == []


async def test_its_dead_pod_is_replaced_behind_its_own_service_and_route(
    tenant, install, embed, issuer, audit
):
    order = await issuer.order()
    seed = Seeder(tenant, order.challenge)
    pod = await seed.pod()
    await seed.route(await seed.service())
    await eventually(tenant.ready_pods)
    await tenant.patch("pods", pod, {"status": {"phase": "Failed"}}, subresource="status")
    await leave_as_cert_manager(tenant, order.challenge)

    await embed()

    await order.issued()
    await install.assert_nothing_left()
    assert made_by_us(audit, install) == ["pods"]


@pytest.mark.parametrize("found", ["pending", "invalid", "terminating"])
async def test_its_edit_of_a_users_ingress_is_undone(
    found, tenant, install, embed, new_issuer, audit
):
    host = tenant.host("www")
    order = await (await new_issuer(IN_PLACE)).order(host)
    seed = Seeder(tenant, order.challenge)
    await seed.pod(IMAGE if found == "pending" else NO_SUCH_IMAGE)
    await tenant.create(users_ingress(rule(host, seed.path(await seed.service()), path_to("web"))))
    state = "pending" if found == "terminating" else found
    await leave_as_cert_manager(tenant, order.challenge, BOTH, state)
    if found == "terminating":
        await order.delete_challenges()

    await embed()

    await finalizers_are(tenant, *[[]] * (found != "terminating"))
    if found == "pending":
        await order.valid()
    await install.assert_nothing_left(keep=["site"])
    assert (await tenant.get("ingresses", "site"))["spec"]["rules"] == [rule(host, path_to("web"))]
    assert made_by_us(audit, install) == []


async def test_finished_and_terminating_challenges_are_released_even_with_their_issuer_gone(
    tenant, install, embed, issuer, audit
):
    order = await issuer.order(*tenant.hosts(4))
    cases = itertools.product(["valid", "pending"], BOTH)
    for challenge, (state, finalizer) in zip(order.challenges, cases, strict=True):
        seed = Seeder(tenant, challenge)
        await seed.pod(NO_SUCH_IMAGE)
        await seed.route(await seed.service())
        await leave_as_cert_manager(tenant, challenge, [finalizer], state)
        if state == "pending":
            await tenant.delete("challenges", name_of(challenge))
    await tenant.delete("issuers", issuer.name)

    await embed()

    await finalizers_are(tenant, [], [])
    await install.assert_nothing_left()

    async def flags_cleared():
        return not any(s.get("presented") or s.get("processing") for s in await order.statuses())

    await eventually(flags_cleared)
    assert [status.get("state") for status in await order.statuses()] == ["valid"] * 2 + [None] * 2
    assert made_by_us(audit, install) == []


async def test_a_challenge_that_it_had_accepted_is_not_accepted_again(
    tenant, install, embed, new_issuer, ca_proxy
):
    issuer = await new_issuer(ca=ca_proxy.url)
    order = await issuer.order()
    await leave_as_cert_manager(tenant, order.challenge)
    # Nothing answers, so the CA's verdict is against it.
    await issuer.account.call(order.challenge["spec"]["url"], {})

    await embed()

    assert await order.final() == ["invalid"]
    assert not ca_proxy.seen("accept")
    await finalizers_are(tenant, [])
    await install.assert_nothing_left()


async def test_a_deleted_challenge_goes_though_no_lease_can_be_made_and_what_is_left_is_named(
    tenant, install, embed, new_issuer, api_proxy
):
    message = "leases is forbidden: exceeded quota: none, used: 1"
    api_proxy.reply("create leases", 403, {"kind": "Status", "message": message}, times=None)
    order = await (await new_issuer(IN_PLACE)).order()
    await leave_as_cert_manager(tenant, order.challenge)
    await order.delete_challenges()
    running = await embed(via=api_proxy)
    await eventually(lambda: tenant.events("QuotaExceeded"))

    async def gone():
        return not await tenant.list("challenges")

    await running.until(gone, step=5)

    async def named():
        return [e for e in await install.api.list("events") if "Ingress" in e["message"]]

    (event,) = await eventually(named)
    assert order.challenge["spec"]["token"] in event["message"] and "quota" in event["message"]
