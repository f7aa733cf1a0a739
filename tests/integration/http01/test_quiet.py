"""Once converged it writes nothing, and other writers are no trouble."""

import asyncio
import itertools
import json

from tests.integration.http01.tools import ready_pod, solver_name, stalled
from tests.lab.waiting import eventually


async def test_a_waiting_challenge_costs_no_write_but_the_leaders_renewal(
    tenant, install, embed, issuer, audit
):
    running = await embed(elect=True)
    order = await stalled(issuer)
    await ready_pod(tenant)
    await running.pass_time(30)
    await running.until(lambda: _warned(tenant))
    await running.pass_time(30)
    mark = audit.mark()

    for touch in range(20):
        await tenant.patch("pods", solver_name(order), {"metadata": {"labels": {"n": str(touch)}}})
        await running.pass_time(60, step=15)
    await eventually(lambda: audit.writes(user=install.user, since=mark))

    written = {(w.verb, w.name) for w in audit.writes(user=install.user, since=mark)}
    assert written == {("update", "acme-solver-leader")}
    assert audit.requests("secrets", user=install.user, verb="list") == []


async def _warned(tenant):
    return [event for event in await tenant.events() if event["type"] == "Warning"]


async def test_another_writer_ten_times_a_second_causes_no_failure_and_no_complaint(
    tenant, install, issuer, audit
):
    async def meddle(name):
        for count in itertools.count():
            patch = {"metadata": {"annotations": {"meddler": str(count)}}}
            await asyncio.gather(tenant.patch("challenges", name, patch), asyncio.sleep(0.1))

    order = await issuer.order(*tenant.hosts(3))
    meddlers = [asyncio.create_task(meddle(c["metadata"]["name"])) for c in order.challenges]
    try:
        controller = await install.start("--log-format=json")
        await order.valid()
        await install.assert_nothing_left()
    finally:
        for meddler in meddlers:
            meddler.cancel()

    assert len(audit.writes("challenges", tenant.namespace, verb="patch")) > 30
    assert {json.loads(line)["level"] for line in controller.log.splitlines()} == {"info"}
    assert "has been modified" not in controller.log


async def test_a_status_write_that_meets_a_newer_object_is_counted_and_decided_again(
    tenant, embed, issuer, api_proxy
):
    hold = api_proxy.hold(
        "patch challenges/status", when=lambda request: b'"valid"' in request.body
    )
    running = await embed(via=api_proxy)
    order = await issuer.order()
    await hold.reached()
    name = order.challenge["metadata"]["name"]
    await tenant.patch("challenges", name, {"metadata": {"labels": {"team": "web"}}})

    hold.release()

    await order.valid()
    assert running.metric("acme_solver_conflicts_total") >= 1


async def test_a_verdict_never_lands_on_a_recreated_challenge(tenant, embed, issuer, api_proxy):
    hold = api_proxy.hold(
        "patch challenges/status", when=lambda request: b'"valid"' in request.body
    )
    await embed(via=api_proxy)
    order = await issuer.order()
    await hold.reached()
    successor = await stalled(issuer, create=False)
    successor.challenge["metadata"]["name"] = order.challenge["metadata"]["name"]
    await order.delete_challenges()
    await successor.create_challenges()
    await successor.reason("P")

    hold.release()

    await ready_pod(tenant)
    assert (await successor.status())["state"] == "pending"


async def test_it_lists_no_secret_and_only_those_pods_and_services_that_carry_the_solver_label(
    install, embed, issuer, audit
):
    await embed()
    await (await issuer.order()).valid()

    reads = [e for e in audit.requests(user=install.user) if e.verb in ("list", "watch")]
    assert not [e for e in reads if e.resource == "secrets"]
    for resource in ("pods", "services"):
        queries = [e.uri for e in reads if e.resource == resource]
        assert queries and all("labelSelector=acme.cert-manager.io" in uri for uri in queries)
