"""Hopeless challenges hold up nobody for long."""

from tests.integration.http01.tools import mend, stalled
from tests.lab.issuer import Issuer, http01, rfc2136
from tests.lab.waiting import eventually

# They stay Pending, which is as hopeless as can be and costs the lab nothing.
GATED = {"podTemplate": {"spec": {"nodeSelector": {"no-such": "node"}}}}


async def test_sixty_hopeless_challenges_do_not_stop_another_namespace(
    tenant, new_tenant, install, embed, issuer, audit
):
    neighbour = await new_tenant()
    await install.grant(neighbour)
    running = await embed()
    await issuer.order(*tenant.hosts(60), solver=http01(**GATED))
    await eventually(lambda: len(audit.creates("ingresses", user=install.user)) == 60, 150)
    sibling = await issuer.order()
    assert "60 slots" in await sibling.reason("Queued")

    await (await (await Issuer.create(neighbour)).order()).valid()

    assert running.clock.skipped == 0
    await running.valid(sibling, step=30)
    assert running.metric("acme_solver_challenges", stage="parked") > 0


async def test_past_the_cap_on_parked_work_the_oldest_rests_and_says_so_over_a_restart(
    tenant, install, embed, issuer, audit
):
    flags = "--max-concurrent-http01=1", "--max-parked=1"
    running = await embed(*flags)
    order = await stalled(issuer, 3)

    async def two_rest():
        reasons = [status.get("reason", "") for status in await order.statuses()]
        resting = [text for text in reasons if "--max-parked it rests until" in text]
        return len(resting) == 2 and len(await tenant.list("pods")) == 1 and resting

    resting = await running.until(two_rest, step=10)
    assert all(text.startswith("PortUnreachable") for text in resting)
    await running.crash()
    running = await embed(*flags)
    await running.pass_time(900, step=60)

    assert await two_rest() == resting
    assert len(audit.creates("pods", user=install.user)) == 3
    await mend(order)
    await running.valid(order, step=10)
    await install.assert_nothing_left()


async def test_parked_challenges_take_no_slot_back_after_a_restart(tenant, embed, issuer):
    running = await embed("--max-concurrent-http01=2")
    hopeless = await issuer.order(*tenant.hosts(2), solver=http01(**GATED))
    await hopeless.reason("PodUnschedulable")
    await running.pass_time(130, step=30)
    await running.crash()
    await embed("--max-concurrent-http01=2")

    await (await issuer.order(tenant.host("healthy"))).valid()


async def test_a_long_settle_time_holds_no_slot(tenant, embed, issuer, new_issuer):
    await embed("--max-concurrent-http01=1")
    patient = await new_issuer(annotations={"acme-solver.io/http01-settle-time": "1h"})
    await (await patient.order(tenant.host("patient"))).reason("Settling")

    await (await issuer.order()).valid()


async def test_full_http_slots_hold_up_no_dns_challenge(tenant, embed, issuer, new_issuer):
    running = await embed("--max-concurrent-http01=1")
    hopeless = await issuer.order(*tenant.hosts(2), solver=http01(**GATED))
    await hopeless.reason("Queued")

    await (await (await new_issuer(rfc2136())).order()).valid()

    assert running.metric("acme_solver_challenges", type="HTTP-01", stage="queued") == 1
