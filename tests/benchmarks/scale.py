"""How CPU and memory grow with challenges, and with objects that are not the controller's."""

import asyncio
import secrets
import time
from contextlib import aclosing

from tests.benchmarks.harness import main
from tests.lab.issuer import rfc2136
from tests.lab.layout import PAUSE_IMAGE
from tests.lab.processes import memory
from tests.lab.tenant import has_condition
from tests.lab.waiting import eventually
from tests.lab.zones import Zones

_DEADLINE = 1800
_AT_ONCE = 16


async def create_all(tenant, things):
    async def in_turn():
        for thing in things:
            await tenant.create(thing)

    await asyncio.gather(*(in_turn() for _ in range(_AT_ONCE)))


def challenges(tenant, count, first=0):
    for number in range(first, first + count):
        spec = {"type": "DNS-01", "dnsName": tenant.host(f"n{number}"), "solver": rfc2136()}
        spec |= {"token": secrets.token_urlsafe(32), "key": secrets.token_urlsafe(32)}
        yield {"kind": "SolverChallenge", "metadata": {"name": f"n{number}"}, "spec": spec}


async def solve(install, count, first=0):
    """Create SolverChallenges and, as an issuer would, delete each once it is Ready."""
    (tenant,), deleted = install.tenants, set()

    async def no_lease_is_left():
        page = await install.api.request("GET", install.api.path("leases"), limit=2)
        return len(page["items"]) == 1

    async with asyncio.timeout(_DEADLINE), asyncio.TaskGroup() as group:
        group.create_task(create_all(tenant, challenges(tenant, count, first)))
        while len(deleted) < count:
            async with aclosing(tenant.watch("solverchallenges")) as events:
                async for _, challenge in events:
                    name = challenge["metadata"].get("name")
                    if has_condition(challenge, "Ready") and name not in deleted:
                        deleted.add(name)
                        group.create_task(tenant.delete("solverchallenges", name))
                    if len(deleted) == count:
                        break
    await eventually(no_lease_is_left, _DEADLINE)


async def started(install, *flags):
    await install.tenants[0].secret("tsig", {"secret": Zones().secret})
    controller = await install.start(*flags)
    await install.leader()
    return controller


async def growth(bench):
    """CPU for each of 100, 1,000 and 10,000 DNS-01 SolverChallenges, from creation to cleanup."""
    before = None
    for count in (100, 1000, 10_000):
        async with bench.install() as install:
            controller = await started(install)
            await solve(install, 5, first=count)  # Loads the provider.
            cpu, start = controller.cpu_seconds(), time.monotonic()
            await solve(install, count)
            each = (controller.cpu_seconds() - cpu) / count
            print(
                f"  {count:6}: {time.monotonic() - start:5.0f} s, {each * 1000:.1f} ms of CPU each"
                f"{f' ({each / before - 1:+.0%})' if before else ''},"
                f" {memory(controller.pid):.0f} MiB at the peak"
            )
            before = each


async def waiting(bench):
    """Memory for each of 3,000 challenges that wait for a slot."""
    count = 3000
    async with bench.install() as install:
        (tenant,) = install.tenants
        controller = await started(install, "--max-concurrent-dns01=1", "--max-parked=1")
        # A namespace starts no more once so many have stepped aside as both limits together.
        for blocker in challenges(tenant, 2, first=count):
            blocker["spec"]["solver"]["waitInsteadOfSelfCheck"] = "1h"
            await tenant.create(blocker)
        await eventually(install.leases)
        await asyncio.sleep(2)
        before = memory(controller.pid, "VmRSS")
        await create_all(tenant, challenges(tenant, count))

        async def all_say_so():
            last = await tenant.get("solverchallenges", f"n{count - 1}")
            return "status" in last

        await eventually(all_say_so, _DEADLINE)
        assert await controller.metric("acme_solver_challenges", stage="queued") == count
        print(f"  {(memory(controller.pid, 'VmRSS') - before) * 1024 / count:.1f} KiB each")


async def unrelated(bench):
    """Memory before and after 10,000 Secrets and 10,000 pods that are none of its business."""

    def things():
        pod = {"schedulerName": "none", "containers": [{"name": "a", "image": PAUSE_IMAGE}]}
        for number in range(10_000):
            named = {"metadata": {"name": f"other-{number}"}}
            yield named | {"kind": "Secret", "stringData": {"key": "x" * 1000}}
            yield named | {"kind": "Pod", "spec": pod}

    async with bench.install() as install:
        peaks = []
        for crowd in ((), things()):
            await create_all(install.tenants[0], iter(crowd))
            controller = await started(install)
            await solve(install, 20, first=20 * len(peaks))
            peaks.append(memory(controller.pid))
            await controller.terminate()
        print(f"  {peaks[0]:.1f} MiB without them, {peaks[1]:.1f} MiB with them")
        # Deleting them would take longer than making them, and the lab ends here.
        install.tenants[0].empty = lambda: asyncio.sleep(0)


if __name__ == "__main__":
    main([growth, waiting, unrelated], node="light")
