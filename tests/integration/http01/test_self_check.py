"""The CA is told to validate only when it will find the answer."""

import asyncio
from datetime import datetime

from aiohttp import web

from tests.integration.http01.tools import (
    load_balancer,
    mend,
    ready_pod,
    routed,
    stalled,
    through_traefik,
    uid,
    website,
)
from tests.lab.issuer import http01
from tests.lab.layout import NODE_IP, spare_address
from tests.lab.waiting import eventually

DETOUR = "acme-solver.io/http01-self-check-address"


async def only_for_the_ca(request):
    """A public address with no hairpin NAT: it passes on the CA's requests and drops ours."""
    if "pebble" not in request.headers["User-Agent"].lower():
        request.transport.abort()
        return web.Response()
    return await through_traefik(request)


async def test_a_failing_check_never_leads_to_an_accept_and_a_detour_mends_it(
    tenant, embed, new_issuer, ca_proxy
):
    issuer = await new_issuer(ca=ca_proxy.url)
    async with website(only_for_the_ca) as address:
        running = await embed()
        order = await stalled(issuer, address=address)
        await routed(order)
        await running.pass_time(300, step=20)
        assert ca_proxy.seen("accept") == []

        await issuer.patch({"metadata": {"annotations": {DETOUR: f"{NODE_IP}:80"}}})

        await order.valid()


async def test_waiting_instead_of_checking_counts_from_presented_at_across_a_restart(
    tenant, embed, new_issuer, ca_proxy
):
    issuer = await new_issuer(http01() | {"waitInsteadOfSelfCheck": "10m"}, ca=ca_proxy.url)
    async with website(only_for_the_ca) as address:
        running = await embed()
        order = await stalled(issuer, address=address)
        await order.reason("Settling")
        await routed(order)
        presented = datetime.fromisoformat((await order.status())["presentedAt"]).timestamp()
        await running.pass_time(400, step=50)
        await running.crash()

        running = await embed()
        await running.pass_time(presented + 540 - running.clock.now(), step=50)
        assert ca_proxy.seen("accept") == []
        await running.pass_time(61)

        await order.valid()


async def test_a_listener_that_wants_the_proxy_protocol_is_recognised(tenant, embed, issuer):
    async def header_first(reader):
        return (await reader.readline()).startswith(b"PROXY TCP4 ") and NODE_IP

    async with load_balancer(header_first) as address:
        # The CA comes through the real load balancer, which adds the header.
        await issuer.patch({"metadata": {"annotations": {DETOUR: address}}})
        running = await embed()
        order = await issuer.order()
        await ready_pod(tenant)
        remedy = "acme-solver.io/http01-proxy-protocol"
        assert remedy in await running.reason(order, "ConnectionDropped")

        await issuer.patch({"metadata": {"annotations": {remedy: "true"}}})

        await order.valid()


async def test_a_redirect_to_https_with_a_wrong_certificate_passes(embed, issuer):
    async def to_https(request):
        return web.Response(
            status=308, headers={"Location": str(request.url.with_scheme("https").with_port(None))}
        )

    address = spare_address()
    async with website(to_https, address), website(through_traefik, address, 443, tls=True):
        await embed()
        await (await stalled(issuer, address=address)).valid()


async def test_a_redirect_loop_is_named(tenant, embed, issuer):
    async def to_itself(request):
        return web.Response(status=301, headers={"Location": request.path})

    async with website(to_itself) as address:
        running = await embed()
        order = await stalled(issuer, address=address)
        await ready_pod(tenant)
        assert "loop" in await running.reason(order, "BadRedirect")


async def test_what_an_internal_server_says_reaches_no_status_event_or_log(
    tenant, embed, issuer, capsys
):
    async def internal(request):
        visits.append(request)
        return web.Response(text="MARKER", reason="MARKER", headers={"X-Secret": "MARKER"})

    async def to_internal(request):
        return web.Response(status=302, headers={"Location": f"http://{inside}/MARKER"})

    visits = []
    async with website(internal) as inside, website(to_internal) as address:
        running = await embed()
        order = await stalled(issuer, address=address)
        await ready_pod(tenant)
        reason = await running.reason(order, "WrongAnswer")
        events = await running.until(lambda: tenant.events("WrongAnswer"))

    log = "".join(capsys.readouterr())
    assert visits and "WrongAnswer" in log
    assert "MARKER" not in f"{reason} {events} {log}" and inside not in reason


async def test_a_settle_time_holds_the_accept_until_the_ca_sees_the_name(
    embed, new_issuer, ca_proxy
):
    settings = {"acme-solver.io/http01-settle-time": "2m", DETOUR: NODE_IP}
    slow = await new_issuer(annotations=settings, ca=ca_proxy.url)
    running = await embed()
    order = await stalled(slow)
    await order.reason("Settling")

    await (await (await new_issuer()).order()).valid()
    await running.pass_time(20)
    assert ca_proxy.seen("accept") == []
    await mend(order)

    await running.valid(order, step=10)


async def test_a_route_that_takes_ten_minutes_keeps_its_objects_and_validates(
    tenant, install, embed, issuer, audit
):
    async def programmed(_):
        return running.clock.monotonic() - start >= 600 and NODE_IP

    async with load_balancer(programmed) as address:
        running = await embed()
        start = running.clock.monotonic()
        order = await stalled(issuer, address=address)
        pod = await ready_pod(tenant)
        await routed(order)
        await running.pass_time(start + 540 - running.clock.monotonic(), step=10)
        assert running.metric("acme_solver_challenges", stage="parked") == 1
        assert uid(await ready_pod(tenant)) == uid(pod)

        await running.pass_time(121, step=10)
        await order.valid()

    for resource in ("pods", "services", "ingresses"):
        assert len(audit.creates(resource, user=install.user)) == 1


async def test_one_wrong_address_among_several_blocks(tenant, embed, new_issuer, ca_proxy, zones):
    async def parked_domain(_):
        return web.Response(text="For sale")

    issuer = await new_issuer(ca=ca_proxy.url)
    async with website(parked_domain) as address:
        await zones.point(tenant.host("two"), NODE_IP, address)
        running = await embed()
        order = await issuer.order(tenant.host("two"))
        await ready_pod(tenant)
        await running.reason(order, address)
    assert ca_proxy.seen("accept") == []


async def test_an_address_family_with_no_route_only_warns(
    tenant, embed, new_issuer, zones, ca_proxy
):
    issuer = await new_issuer(ca=ca_proxy.url)
    accept = ca_proxy.hold("accept")
    name = tenant.host("dual")
    await zones.point(name)
    await zones.set(name, "AAAA", "2001:db8::1")
    await embed(f"--acme-http01-solver-nameservers={NODE_IP}:53")

    order = await issuer.order(name)

    await accept.reached()
    assert await eventually(lambda: tenant.events("AddressFamilyUnchecked"))
    # The lab's CA has no IPv6 either.
    await zones.set(name, "AAAA")
    accept.release()
    await order.valid()


async def test_a_lagging_replica_is_met_before_the_ca_meets_it(embed, issuer):
    async def one_in_three_lags(request):
        reply = await through_traefik(request)
        if reply.status == 200:
            turns.append(asyncio.get_running_loop().time())
            if len(turns) % 3 == 0 and turns[-1] - turns[0] < 3:
                return web.Response(status=404)
        return reply

    turns = []
    async with website(one_in_three_lags) as address:
        await embed()
        await (await stalled(issuer, address=address)).valid()


async def test_an_ingress_with_a_rate_limit_is_checked_slowly(tenant, embed, issuer):
    async def limited(request):
        now = running.clock.monotonic()
        if "acme-solver" in request.headers["User-Agent"]:
            recent[:] = [*(then for then in recent if now - then < 1), now]
        return web.Response(status=429) if len(recent) > 3 else await through_traefik(request)

    async def hurry():
        while True:
            await asyncio.sleep(0.05)
            running.clock.skip(0.5)

    recent = []
    async with website(limited) as address:
        running = await embed()
        order = await stalled(issuer, address=address)
        await ready_pod(tenant)
        hurrying = asyncio.create_task(hurry())
        try:
            await order.valid()
        finally:
            hurrying.cancel()
