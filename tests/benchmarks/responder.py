"""`shared` and `standing`, installed by Helm on the real node, beside cert-manager."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

from solvers.model.ways import TOKEN_PAGES, Way, token_key
from tests.benchmarks.harness import TUNED, compare, main, measure, time_to_valid
from tests.lab.issuer import Issuer, http01
from tests.lab.processes import Found, memory
from tests.lab.release import Release
from tests.lab.responder import standing
from tests.lab.waiting import eventually

_WAYS = ("standing", "shared")


@asynccontextmanager
async def _installed(bench):
    """A release with both ways, and an Issuer for each in a namespace of its own."""
    async with AsyncExitStack() as stack:
        tenants = {way: await stack.enter_async_context(bench.tenant()) for way in _WAYS}
        release = Release(bench.api)
        stack.push_async_callback(release.remove)
        await release.helm(http01=standing(tenants["standing"], otherResponders=["shared"]))
        issuers = {
            way: await Issuer.create(tenant, annotations={"acme-solver.io/http01-responder": way})
            for way, tenant in tenants.items()
        }
        yield release, issuers


def _controller():
    return Found("--http01-other-responders")


async def _measure(release, issuers, count, runs):
    return [
        await measure(f"{count} {way}", issuer, count, _controller(), release.user, runs, False)
        for way, issuer in issuers.items()
    ]


async def speed(bench):
    """One challenge, and 50 at once."""
    label = "cert-manager with 300 workers"
    tuned = await bench.theirs(http01(), 50, *TUNED, label=label)
    default = await bench.theirs(http01(), 1, runs=bench.rounds(2))
    async with _installed(bench) as (release, issuers):
        for count, theirs in ((1, default), (50, tuned)):
            for ours in await _measure(release, issuers, count, bench.rounds(3)):
                compare(ours, theirs)


async def thousand(bench):
    """1,000 at once."""
    async with _installed(bench) as (release, issuers):
        await _measure(release, issuers, 1000, 1)


async def upheaval(bench):
    """100 in each way, while the responder restarts and the controller is killed."""
    async with _installed(bench) as (release, issuers):
        runs = []
        for issuer in issuers.values():
            hosts = issuer.tenant.hosts(100)
            orders = [await issuer.order(*hosts[n::10], create=False) for n in range(10)]
            runs.append((issuer.tenant, orders, len(hosts)))
        await release.responder.restart()
        # It fails at the first validation that does.
        solving = asyncio.gather(*(time_to_valid(*run) for run in runs))

        async def under_way():
            found = [each for tenant, *_ in runs for each in await tenant.list("challenges")]
            return sum(each.get("status", {}).get("state") == "valid" for each in found)

        before = await eventually(under_way)
        _controller().kill()
        print(f"  killed with {before} valid; all valid after {max(await solving):.1f} s")
        await release.responder.ready()
        await release.assert_nothing_left(*(tenant for tenant, *_ in runs))


async def footprint(bench):
    """A replica's memory with 10,000 tokens, which are written as the controller writes them."""
    async with _installed(bench) as (release, _):
        # The controller would sweep them away.
        await release.api.delete("deployments", "acme-solver")
        await eventually(lambda: not Found.all("--http01-other-responders"))
        for batch in range(200):
            tokens = [f"{batch * 50 + number:043}" for number in range(50)]
            data = {token_key(Way.STANDING, "a.test", one): f"{one}.{one}" for one in tokens}
            await release.api.patch("configmaps", TOKEN_PAGES[batch % 4], {"data": data})
        last = {"spec": {"token": tokens[-1], "dnsName": "a.test"}}

        async def known():
            return await release.responder.answers(last, "standing") == {
                f"{tokens[-1]}.{tokens[-1]}"
            }

        await eventually(known)
        peak = max(memory(replica.pid) for replica in Found.all("responder\0--log-level"))
        print(f"  {len(await release.responder.tokens()):,} tokens: {peak:.0f} MiB at its peak")


if __name__ == "__main__":
    main([speed, thousand, upheaval, footprint], node="real")
