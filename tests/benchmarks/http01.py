"""HTTP-01 on the real node, beside cert-manager; the controller's start, memory and takeover."""

import time
from functools import partial

import aiohttp

from tests.benchmarks.floor import floor
from tests.benchmarks.harness import TUNED, compare, in_turns, main
from tests.lab import cert_manager
from tests.lab.issuer import Issuer, http01
from tests.lab.layout import CERT_MANAGER_IMAGE, IMAGE, spare_address
from tests.lab.processes import Found, memory
from tests.lab.waiting import eventually
from tests.lab.zones import Zones

_ROUNDS = 5


async def one(bench):
    """One challenge."""
    ours = await bench.ours(http01(), 1, runs=bench.rounds(5))
    compare(ours, await bench.theirs(http01(), 1, runs=bench.rounds(3)))


async def burst(bench):
    """50 challenges at once."""
    with_our_image = partial(bench.ours, http01(), 50)
    rounds = bench.rounds(_ROUNDS)
    if not cert_manager.programs():
        await in_turns(rounds, with_our_image)
        return
    cert_manager.load_solver_image()
    with_tuning = partial(bench.theirs, http01(), 50, *TUNED, label="cert-manager with 300 workers")
    if bench.options.brief:
        compare(*await in_turns(rounds, with_our_image, with_tuning))
        return
    flag = f"--acme-http01-solver-image={CERT_MANAGER_IMAGE}"
    default = await bench.theirs(http01(), 50)
    *ours, tuned = await in_turns(
        rounds,
        with_our_image,
        partial(with_our_image, flag, label="acme-solver with their image"),
        with_tuning,
    )
    for result in ours:
        compare(result, default)
        compare(result, tuned)


async def pods_alone(bench):
    """50 solver pods with their Services and Ingresses, made directly: no check and no CA."""
    print(f"  our image {await floor(bench, 50, IMAGE):.1f} s")
    if cert_manager.programs():
        cert_manager.load_solver_image()
        print(f"  their image {await floor(bench, 50, CERT_MANAGER_IMAGE):.1f} s")


async def footprint(bench):
    """The controller's start, and its memory and a solver pod's while a challenge waits."""
    async with bench.install() as install:
        start = time.monotonic()
        controller = await install.start(wait=False)

        async def ready():
            return (await controller.get("/readyz"))[0] == 200

        await eventually(ready, longest_pause=0.03, retry_on=aiohttp.ClientError)
        print(f"  controller ready after {time.monotonic() - start:.2f} s")
        (tenant,) = install.tenants
        await Zones().point(tenant.host("app"), spare_address())
        order = await (await Issuer.create(tenant)).order(tenant.host("app"))
        (pod,) = await eventually(tenant.ready_pods)
        spec = order.challenge["spec"]

        async def answers():
            url = f"http://{pod['status']['podIP']}:8089/.well-known/acme-challenge/{spec['token']}"
            async with aiohttp.request("GET", url, headers={"Host": spec["dnsName"]}) as reply:
                return await reply.text() == spec["key"]

        await eventually(answers, retry_on=aiohttp.ClientError)
        print(f"  controller {memory(controller.pid):.0f} MiB at its peak")
        print(f"  solver pod {memory(Found(spec['token']).pid):.0f} MiB at its peak")


async def takeover(bench):
    """From the leader's end until the standby leads."""
    async with bench.install() as install:
        leader = await install.start()
        await install.leader()
        for ending in ("SIGTERM", "SIGKILL"):
            standby = await install.start()
            start = time.monotonic()
            if ending == "SIGTERM":
                await leader.terminate()
            else:
                leader.kill()
            await eventually(partial(standby.metric, "acme_solver_leader"), longest_pause=0.05)
            print(f"  after {ending}: {time.monotonic() - start:.2f} s")
            leader = standby


if __name__ == "__main__":
    main([one, burst, pods_alone, footprint, takeover], node="real")
