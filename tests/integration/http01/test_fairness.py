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


async def test_past_the_cap_on_parked_work_the_oldest_gives_up_its_objects_and_queues_again(
    tenant, install, embed, issuer, audit
):
    running = await embed("--max-concurrent-http01=1", "--max-parked=1")
    order = await stalled(issuer, 3)
    start, most_pods = running.clock.monotonic(), 0

    async def each_has_had_a_turn():
        nonlocal most_pods
        pods = [p for p in await tenant.list("pods") if "deletionTimestamp" not in p["metadata"]]
        most_pods = max(most_pods, len(pods))
        return len(audit.creates("pods", user=install.user)) >= 4

    await running.until(each_has_had_a_turn, step=10)

    assert running.clock.monotonic() - start >= 300
    assert most_pods <= 3 and len(audit.requests("pods", user=install.user, verb="delete")) >= 1
    await mend(order)
    await running.valid(order, step=10)
    await install.assert_nothing_left()


async def test_full_http_slots_hold_up_no_dns_challenge(tenant, embed, issuer, new_issuer):
    running = await embed("--max-concurrent-http01=1")
    hopeless = await issuer.order(*tenant.hosts(2), solver=http01(**GATED))
    await hopeless.reason("Queued")

    await (await (await new_issuer(rfc2136())).order()).valid()

    assert running.metric("acme_solver_challenges", type="HTTP-01", stage="queued") == 1
