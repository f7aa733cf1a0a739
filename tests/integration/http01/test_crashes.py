"""Whenever the controller dies, and whatever is deleted meanwhile, nothing is left or blocked."""

import asyncio
import json

import pytest

from solvers.model.journal import ANNOTATION
from tests.integration.http01.tools import mend, ready_pod, solver_name, stalled, uid
from tests.lab.waiting import eventually

QUICK_ELECTION = (
    "--leader-election-lease-duration=6s",
    "--leader-election-renew-deadline=5s",
    "--leader-election-retry-period=0.5s",
)


def _holding(text):
    return lambda request: text.encode() in request.body


# Each write of a challenge's life. The process is killed just after it lands.
STAGES = {
    "lease": ("create leases", None),
    "pod": ("create pods", None),
    "service": ("create services", None),
    "route": ("create ingresses", None),
    "journalled": ("update leases", _holding("settings")),
    "accepting": ("update leases", _holding("accepting")),
    "accepted": ("accept", None),
    "valid": ("patch challenges/status", _holding('"valid"')),
    "cleaning": ("update leases", _holding("cleaning")),
    "route gone": ("delete ingresses", None),
    "service gone": ("delete services", None),
    "pod gone": ("delete pods", None),
}


@pytest.mark.parametrize(("write", "when"), STAGES.values(), ids=list(STAGES))
async def test_kill_9_after_any_write_loses_nothing_and_leaves_nothing(
    tenant, install, embed, new_issuer, audit, api_proxy, ca_proxy, write, when
):
    issuer = await new_issuer(ca=ca_proxy.url)
    hold = (ca_proxy if write == "accept" else api_proxy).hold(write, landed=True, when=when)
    doomed = await install.start("--leader-elect=false", via=api_proxy, wait=False)
    order = await issuer.order()
    await hold.reached()
    doomed.kill()

    running = await embed()

    await running.valid(order, step=1)
    await order.finalize()
    await install.assert_nothing_left()
    assert len(audit.creates("pods", user=install.user)) == 1
    assert len(ca_proxy.seen("accept")) == 1


@pytest.mark.parametrize("policy", ["Background", "Foreground", "Orphan"])
async def test_a_challenge_deleted_while_the_controller_is_down_goes_and_leaves_nothing(
    tenant, install, embed, issuer, policy
):
    running = await embed()
    order = await stalled(issuer)
    await order.reason("P")
    await ready_pod(tenant)
    await running.crash()
    name = order.challenge["metadata"]["name"]
    assert "finalizers" not in (await tenant.get("challenges", name))["metadata"]

    await tenant.delete("challenges", name, propagationPolicy=policy)
    await eventually(lambda: _absent(tenant, "challenges", name))
    await embed()

    await install.assert_nothing_left()


async def _absent(api, resource, name):
    return await api.get(resource, name) is None


@pytest.mark.parametrize("controller_is", ["up", "down"])
async def test_a_namespace_goes_at_once_and_leaves_no_lease(
    api, tenant, install, embed, issuer, controller_is
):
    running = await embed()
    await stalled(issuer)
    await ready_pod(tenant)
    if controller_is == "down":
        await running.crash()

    await api.delete("namespaces", tenant.namespace)
    await eventually(lambda: _absent(api, "namespaces", tenant.namespace), 150)
    if controller_is == "down":
        running = await embed()

    async def no_lease():
        return await install.leases() == []

    await running.until(no_lease)


async def test_a_challenge_watch_that_lags_tears_down_nothing(
    tenant, install, embed, issuer, api_proxy
):
    api_proxy.delay_watch("challenges", 3600)
    standby_gate = api_proxy.hold("get leases", when=lambda request: "leader" in request.path)
    starting = asyncio.create_task(embed(via=api_proxy, elect=True))
    await standby_gate.reached()
    first = await embed()
    order = await stalled(issuer)
    pod = await ready_pod(tenant)
    await first.crash()

    standby_gate.release()
    second = await starting
    await second.pass_time(30)

    assert uid(await ready_pod(tenant)) == uid(pod)
    await mend(order)
    await second.valid(order)


async def test_a_journal_from_a_newer_release_is_reported_and_left_alone(
    tenant, install, embed, issuer, audit
):
    running = await embed()
    order = await stalled(issuer)
    await ready_pod(tenant)
    await running.stop()
    newer = {"metadata": {"annotations": {ANNOTATION: json.dumps({"version": 99})}}}
    await install.api.patch("leases", solver_name(order), newer)
    mark = audit.mark()

    running = await embed()
    assert "format 99" in await order.reason("JournalUnreadable")
    await order.delete_challenges()
    await running.pass_time(120, step=20)

    assert audit.writes("leases", user=install.user, since=mark) == []


async def test_a_standby_takes_over_after_a_stop_a_pause_and_a_kill(tenant, install, issuer, audit):
    await asyncio.gather(*(install.start(*QUICK_ELECTION) for _ in range(3)))
    order = await stalled(issuer)
    pod = await ready_pod(tenant)

    stopped = await install.leader()
    assert await stopped.terminate() == 0
    paused = await install.leader()
    (killed,) = set(install.controllers) - {stopped, paused}
    paused.pause()
    await eventually(lambda: killed.metric("acme_solver_leader"))
    paused.resume()
    await eventually(lambda: "Lost the leader Lease" in paused.log)
    killed.kill()
    assert await install.leader() is paused

    assert uid(await ready_pod(tenant)) == uid(pod)
    await mend(order)
    await order.issued()
    await install.assert_nothing_left()
    assert len(audit.creates("pods", user=install.user)) == 1
