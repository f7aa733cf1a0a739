"""While pods are starting, work that would slow their nodes waits, but not for long."""

import pytest

from solvers.controller import cleaning
from solvers.controller.http01 import burst
from tests.integration.http01.tools import mend, ready_pod, solver_name, stalled
from tests.lab.waiting import eventually

# Far longer than a test takes, so that only skipped time ends a wait.
PATIENCE = 600


@pytest.fixture(autouse=True)
def small_and_patient(monkeypatch):
    monkeypatch.setattr(burst, "SIZE", 3)
    monkeypatch.setattr(burst, "LONGEST_WAIT", PATIENCE)
    monkeypatch.setattr(cleaning, "_LONGEST_BURST", PATIENCE)


async def held_by_a_burst(tenant, issuer):
    """Two orders whose pods do not start. The route of the second is waiting."""

    async def both_made():
        return len(await tenant.list("ingresses")) == 2

    await tenant.leave_pods_alone()
    first = await issuer.order(*tenant.hosts(2))
    await eventually(both_made)
    last = await issuer.order(tenant.host("last"))
    await last.reason("PodStarting: Many solver pods are starting")
    assert await tenant.get("services", solver_name(last))
    assert not await tenant.get("ingresses", solver_name(last))
    return first, last


async def test_a_route_waits_until_the_pods_of_a_burst_are_up(tenant, install, embed, issuer):
    await embed()
    orders = await held_by_a_burst(tenant, issuer)

    await tenant.leave_pods_alone(False)

    for order in orders:
        await order.valid()
    await install.assert_nothing_left()


async def test_pods_that_never_start_hold_a_route_only_for_a_while(tenant, embed, issuer):
    running = await embed()
    _, last = await held_by_a_burst(tenant, issuer)

    await running.pass_time(PATIENCE, step=100)

    assert await eventually(lambda: tenant.get("ingresses", solver_name(last)))


async def test_a_finished_pod_stays_while_another_starts_but_not_for_long(tenant, embed, issuer):
    running = await embed()
    finished = await stalled(issuer)
    name = (await ready_pod(tenant))["metadata"]["name"]
    await tenant.leave_pods_alone()
    await (await issuer.order()).reason("PodStarting")
    await mend(finished)
    await finished.valid()

    await running.pass_time(2, step=1)
    assert "deletionTimestamp" not in (await tenant.get("pods", name))["metadata"]
    await running.pass_time(PATIENCE, step=100)
    pod = await tenant.get("pods", name)
    assert pod is None or "deletionTimestamp" in pod["metadata"]
