"""A healthy namespace's challenge, on a quiet controller and beside 60 stuck ones of another.

The target is twice the quiet time plus 2 s. The slowest run beside them is held to it.
"""

import asyncio
import statistics
from collections import Counter
from contextlib import asynccontextmanager, closing

from tests.benchmarks.harness import main, time_to_valid, until_machine_is_idle
from tests.fakes.dns_relay import Relay
from tests.fakes.webhook_solver import WebhookSolver
from tests.integration.dns01_tools import ALONE, QUICK
from tests.integration.http01.tools import website
from tests.lab.install import Install
from tests.lab.issuer import Issuer, http01, rfc2136
from tests.lab.layout import spare_address
from tests.lab.proxies import CaProxy
from tests.lab.waiting import eventually
from tests.lab.zones import Zones

STUCK = 60
_PATIENCE_SECONDS = 20
_SETTLING_SECONDS = 12


class Pair:
    """Two namespaces of one install."""

    def __init__(self, install, rounds):
        self.install, self._rounds = install, rounds
        self.healthy, self.stuck = install.tenants

    async def compare(self, solver, troubled, under="stuck", solver_for=None):
        """`troubled` orders the stuck names; `solver_for(n)` gives each a config of its own."""
        issuer = await Issuer.create(self.healthy, solver, annotations=QUICK)
        await self.install.start(ALONE)
        # The first challenge pays for imports and connections.
        await self._times(issuer, 1)
        quiet = statistics.median(await self._times(issuer, self._rounds))
        await self._get_stuck(troubled, under, solver_for)
        beside, target = await self._times(issuer, self._rounds), 2 * quiet + 2
        statuses = [each.get("status", {}) for each in await self.stuck.list("challenges")]
        assert {status.get("state") for status in statuses} <= {None, "pending"}, statuses
        reasons = Counter(status.get("reason", "").partition(":")[0] for status in statuses)
        print(
            f"  {'Met' if max(beside) <= target else 'MISSED'}: quiet {quiet:.2f} s, beside them"
            f" {statistics.median(beside):.2f} s, at worst {max(beside):.2f} s of {target:.2f} s;"
            f" they say {', '.join(f'{why or None} ({n})' for why, n in reasons.most_common())}"
        )

    async def _get_stuck(self, issuer, under, solver_for):
        hosts = [self.stuck.host(f"n{number}.{under}") for number in range(STUCK)]
        orders = [await issuer.order(*hosts[n : n + 10], create=False) for n in range(0, STUCK, 10)]
        if solver_for:
            for number, challenge in enumerate(c for order in orders for c in order.challenges):
                challenge["spec"]["solver"] = solver_for(number)
        await asyncio.gather(*(order.create_challenges() for order in orders))
        # Starting 60 pods keeps the machine busy, which is not the controller's doing.
        await until_machine_is_idle(_SETTLING_SECONDS)

    async def _times(self, issuer, runs):
        times = []
        for _ in range(runs):
            order = await issuer.order(create=False)
            try:
                times.append(await time_to_valid(self.healthy, [order], 1, _PATIENCE_SECONDS))
            except TimeoutError:
                return [*times, float("inf")]
            await eventually(self._is_cleaned_up)
        return times

    async def _is_cleaned_up(self):
        return not await self.healthy.list("ingresses")


@asynccontextmanager
async def _pair(bench):
    async with bench.tenant() as healthy, bench.tenant() as stuck:
        with closing(await Install(bench.api, bench.folder).open(healthy, stuck)) as install:
            yield Pair(install, bench.rounds(3))


@asynccontextmanager
async def _silent_zone(tenant):
    """Names under `silent` are delegated to a server that never answers."""
    async with Relay(None, spare_address(), 53) as server:
        server.fault = "silent"
        await Zones().point(tenant.host("mute"), server.host)
        await Zones().set(tenant.host("silent"), "NS", tenant.host("mute"))
        yield


async def _hang(_request):
    await asyncio.Event().wait()


async def unschedulable(bench):
    """Their pods fit no node."""
    async with _pair(bench) as pair:
        nowhere = http01(podTemplate={"spec": {"nodeSelector": {"pool": "none"}}})
        await pair.compare(http01(), await Issuer.create(pair.stuck, nowhere))


async def pending(bench):
    """Their pods stay Pending on the node."""
    async with _pair(bench) as pair:
        await pair.stuck.leave_pods_alone()
        await pair.compare(http01(), await Issuer.create(pair.stuck))


async def resolver(bench):
    """The resolver gets no answer for their names."""
    async with _pair(bench) as pair, _silent_zone(pair.stuck):
        await pair.compare(http01(), await Issuer.create(pair.stuck), under="silent")


async def port(bench):
    """Port 80 of their names takes a request and never answers."""
    async with _pair(bench) as pair, website(_hang) as address:
        await Zones().point(pair.stuck.host("*.stuck"), address)
        await pair.compare(http01(), await Issuer.create(pair.stuck))


async def nameserver(bench):
    """Each names an RFC 2136 server whose name never resolves; the healthy one's does."""
    async with _pair(bench) as pair, _silent_zone(pair.stuck):
        await pair.compare(
            rfc2136(nameserver=pair.healthy.host("ns")),
            await Issuer.create(pair.stuck, rfc2136()),
            solver_for=lambda n: rfc2136(nameserver=pair.stuck.host(f"ns{n}.silent")),
        )


class _HangingWebhook(WebhookSolver):
    async def _solve(self, request):
        if "hang" in (await request.json())["request"].get("config", {}):
            await _hang(request)
        return await super()._solve(request)


async def webhook(bench):
    """Their calls hang at a webhook solver that the healthy one uses too."""
    async with _pair(bench) as pair, _HangingWebhook(pair.install.api) as shared:
        await pair.install.grant(webhookGroups=[shared.group])
        await pair.compare(
            shared.solver(),
            await Issuer.create(pair.stuck, shared.solver()),
            solver_for=lambda n: shared.solver(config={"hang": n}),
        )


async def ca(bench):
    """Their CA takes requests and never answers."""
    async with _pair(bench) as pair, CaProxy() as dead:
        dead.hold("*", times=None)
        await pair.compare(http01(), await Issuer.create(pair.stuck, ca=dead.url))


async def settle(bench):
    """Their records have an hour's settle time."""
    async with _pair(bench) as pair:
        slow = {"acme-solver.io/dns01-settle-time": "1h"}
        await pair.compare(rfc2136(), await Issuer.create(pair.stuck, rfc2136(), annotations=slow))


if __name__ == "__main__":
    # Those that leave pods to be torn down come last.
    main([settle, webhook, nameserver, ca, unschedulable, pending, resolver, port], node="light")
