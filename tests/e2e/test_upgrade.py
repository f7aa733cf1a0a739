"""`helm upgrade` and `helm rollback` while challenges are in flight, on a real kubelet."""

import asyncio

import pytest

from tests.lab.install import challenge_leases, run
from tests.lab.issuer import Issuer, rfc2136
from tests.lab.layout import spare_address
from tests.lab.waiting import eventually

pytestmark = pytest.mark.exclusive


async def test_an_upgrade_and_a_rollback_replace_no_ready_pod_and_fail_no_validation(
    new_release, tenant, issuer, zones, audit
):
    release = new_release()
    await release.helm()
    # These wait through both changes: two for their self-check, one for its record to settle.
    waits = {
        "acme-solver.io/http01-self-check-address": spare_address(),
        "acme-solver.io/dns01-settle-time": "1h",
        "acme-solver.io/dns01-ttl": "1",
    }
    slow = await Issuer.create(tenant, rfc2136(), annotations=waits)
    over_http = await slow.order(*tenant.hosts(2), solver=issuer.solver)
    over_dns = await slow.order(tenant.host("dns"))
    record = f"_acme-challenge.{over_dns.names[0]}"

    async def ready_pods():
        return {pod["metadata"]["uid"] for pod in await tenant.ready_pods()}

    async def both_ready():
        pods = await ready_pods()
        return pods if len(pods) == 2 else None

    waiting_pods = await eventually(both_ready)
    values = await eventually(lambda: zones.lookup(record))

    # Others keep coming, so that each change of leader meets work at some stage or other.
    issued, enough = [], asyncio.Event()

    async def keep_ordering():
        while not enough.is_set():
            issued.append(await (await issuer.order()).issued())

    async def label_of_a_new_pod():
        order = await slow.order(solver=issuer.solver)
        uid = order.challenge["metadata"]["uid"]

        async def its_pods():
            pods = await tenant.ready_pods()
            return [pod for pod in pods if pod["metadata"]["ownerReferences"][0]["uid"] == uid]

        (pod,) = await eventually(its_pods)
        waiting.append(order)
        waiting_pods.add(pod["metadata"]["uid"])
        return pod["metadata"]["labels"].get("revision")

    async def old_controller_gone():
        return len(await release.api.list("pods")) == 1

    waiting = [over_http, over_dns]
    async with asyncio.TaskGroup() as group:
        group.create_task(keep_ordering())
        await release.helm(solverPodTemplate={"metadata": {"labels": {"revision": "two"}}})
        await eventually(old_controller_gone)
        assert await label_of_a_new_pod() == "two"
        await run("helm", "rollback", "acme-solver", "1", "-n", release.namespace)
        await release.rolled_out()
        await eventually(old_controller_gone)
        assert await label_of_a_new_pod() is None
        enough.set()

    assert waiting_pods <= await ready_pods()
    assert await zones.lookup(record) == values
    no_waits = dict.fromkeys(waits) | {"acme-solver.io/dns01-settle-time": "0s"}
    await slow.patch({"metadata": {"annotations": no_waits}})
    for order in waiting:
        await order.issued()
    await release.assert_nothing_left(tenant, leases=False)

    # A leader that was stopped in mid-call leaves a record's Lease to be cleaned once more.
    async def only_tombstones():
        return all("inDoubt" in str(lease) for lease in await challenge_leases(release.api))

    await eventually(only_tombstones)
    assert issued
    assert len(audit.creates("pods", tenant.namespace)) == len(waiting_pods) + len(issued)
