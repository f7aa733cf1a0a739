"""Real faults on the real node: python -m tests.soak.faults [chaos] [lagging]

A pod that dies between the last check and the CA's visit fails any solver, so evictions pick pods
that are not ready yet or whose name does not lead to them yet.
"""

import asyncio
import random
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, suppress

import aiohttp
from aiohttp import web

from tests.benchmarks.harness import main
from tests.fakes.backends import backend
from tests.integration.dns01_tools import NO_CLOUD_METADATA, lab_bind
from tests.integration.http01.tools import load_balancer, mend, name_for, stalled
from tests.lab import daemons
from tests.lab.api import ApiError, write_kubeconfig
from tests.lab.audit import Audit
from tests.lab.issuer import Issuer, gateway, http01, rfc2136
from tests.lab.layout import lab_file, spare_address
from tests.lab.processes import Process
from tests.lab.proxies import ApiProxy, CaProxy
from tests.lab.tenant import has_condition
from tests.lab.waiting import eventually
from tests.lab.zones import Zones

_DEADLINE = 900
_ROUNDS = 3
_LEASE_SECONDS = 15
_TRAEFIK_FLAGS = (
    "--providers.kubernetesingress",
    "--providers.providersthrottleduration=100ms",
    "--global.checknewversion=false",
    "--global.sendanonymoususage=false",
)


class Chaos:
    def __init__(self, install, flags, route53, hidden):
        self.done = Counter()
        self._install, self._flags, self._route53, self._hidden = install, flags, route53, hidden
        (self._tenant,) = install.tenants
        self._random = random.Random(1)

    async def start_replica(self):
        await self._install.start(*self._flags, env=NO_CLOUD_METADATA)

    async def kill_leader(self):
        (await self._install.leader()).kill()
        await self.start_replica()

    async def pause_leader(self):
        leader = await self._install.leader()
        leader.pause()
        await asyncio.sleep(_LEASE_SECONDS + 4)
        leader.resume()

    async def restart_api_server(self):
        await daemons.restart_api_server(self._tenant, down_for=2)

    async def fail_provider(self):
        self._route53.fail("ChangeResourceRecordSets", 400, "Throttling", times=2)
        self._route53.fail("ListResourceRecordSets", 500, "InternalFailure", times=2)

    async def evict_pods(self):
        hidden = {f"--domain={name}" for order in self._hidden for name in order.names}
        victims = [
            pod["metadata"]
            for pod in await self._tenant.list("pods")
            if not has_condition(pod, "Ready") or hidden & set(pod["spec"]["containers"][0]["args"])
        ]
        for meta in self._random.sample(victims, min(8, len(victims))):
            unchanged = {"preconditions": {"resourceVersion": meta["resourceVersion"]}}
            eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "deleteOptions": unchanged}
            path = self._tenant.path("pods", meta["name"], subresource="eviction")
            with suppress(ApiError):
                await self._tenant.request(
                    "POST", path, eviction | {"metadata": {"name": meta["name"]}}
                )
                self.done["pods evicted"] += 1

    async def disturb_ca(self, request, forward):
        fault = self._random.choices(["none", "503", "429", "lost reply"], [94, 3, 1, 2])[0]
        if fault == "none":
            return await forward()
        self.done[f"CA {fault}"] += 1
        if fault == "lost reply":
            await forward()
            return None
        return web.Response(
            status=int(fault), headers={"Retry-After": "1"} if fault == "429" else {}
        )


async def chaos(bench):
    """300 mixed challenges and two replicas, under kills, pauses, restarts and errors."""
    async with bench.install() as install, CaProxy() as ca:
        (tenant,), zones, audit = install.tenants, Zones(), Audit()
        cloud_zone = tenant.host("cloud")
        with backend("route53", lab_bind(zones), cloud_zone) as cloud:
            await zones.add_zone(cloud_zone)
            await tenant.secret(cloud.name, {"key": cloud.secret})
            issuer = await Issuer.create(tenant, rfc2136(), ca=ca.url)
            hidden = [
                await stalled(issuer, 10, solver=s, create=False) for s in (http01(), gateway())
            ]
            solvers = [http01(), gateway()] * 9 + [rfc2136(), cloud.solver] * 5
            orders = []
            for number, solver in enumerate(solvers):
                domain = cloud_zone if solver == cloud.solver else tenant.domain
                names = [f"o{number}n{n}.{domain}" for n in range(10)]
                orders.append(await issuer.order(*names, solver=solver, create=False))
            random.Random(1).shuffle(orders)

            faults = Chaos(install, cloud.flags, cloud.fake, hidden)
            await asyncio.gather(faults.start_replica(), faults.start_replica())
            ca.on("*", faults.disturb_ca, times=None)
            start = time.monotonic()
            for order in hidden:
                await order.create_challenges()
            # New work arrives before each fault, so that each meets every stage.
            blows = [faults.kill_leader, faults.pause_leader, faults.restart_api_server] * _ROUNDS
            for number, blow in enumerate(blows):
                await install.leader()
                for order in orders[number :: len(blows)]:
                    await order.create_challenges()
                await faults.fail_provider()
                await asyncio.sleep(2)
                await faults.evict_pods()
                await asyncio.sleep(1 + number)
                await blow()
                faults.done[blow.__name__.replace("_", " ")] += 1
                print(f"  {time.monotonic() - start:4.0f} s: {blow.__name__}")
            for order in hidden:
                await mend(order)

            await _all_issued(hidden + orders)
            print(f"  all {10 * len(hidden + orders)} valid after {time.monotonic() - start:.0f} s")
            await install.assert_nothing_left(timeout=_DEADLINE)
            assert not await zones.records(cloud_zone, "TXT")
            print(f"  nothing left after {time.monotonic() - start:.0f} s; {dict(faults.done)}")
            _assert_one_pod_at_a_time(audit, install, hidden + orders)
            assert not any("Traceback" in each.log for each in install.controllers)


async def _all_issued(orders):
    for order in orders:
        await order.valid(_DEADLINE)
        await order.finalize()


def _assert_one_pod_at_a_time(audit, install, orders):
    challenges = [c for order in orders for c in order.challenges if c["spec"]["type"] == "HTTP-01"]
    (tenant,) = install.tenants
    history = defaultdict(str)
    # Evicting a pod that has no node yet deletes it at once, with no other request.
    letters = {("create", "pods"): "c", ("delete", "pods"): "d", ("create", "pods/eviction"): "d"}
    for entry in audit.writes(namespace=tenant.namespace, ok=True):
        if letter := letters.get((entry.verb, entry.resource)):
            history[entry.name] += letter
    # One name for each challenge, and a deletion between any two creations under it.
    assert history.keys() == {name_for(each) for each in challenges}
    assert not [name for name, verbs in history.items() if "cc" in verbs]
    created = sum(verbs.count("c") for verbs in history.values())
    print(f"  {created} pods created for {len(challenges)} challenges, never two at once")


async def lagging(bench):
    """100 challenges behind three ingress replicas, of which one learns of changes 5 s late."""
    async with bench.install() as install, ApiProxy() as slow_api:
        for resource in ("ingresses", "services", "endpointslices"):
            slow_api.delay_watch(resource, 5)
        token = lab_file("traefik.token").read_text()
        late = write_kubeconfig(bench.folder / "late.kubeconfig", token, slow_api.url)
        with ExitStack() as stack:
            replicas = [
                await _ingress_replica(stack, bench.folder, kubeconfig)
                for kubeconfig in (
                    lab_file("traefik.kubeconfig"),
                    lab_file("traefik.kubeconfig"),
                    late,
                )
            ]
            pick = random.Random(1).choice

            async def any_replica(_):
                return pick(replicas)

            async with load_balancer(any_replica) as address:
                issuer = await Issuer.create(install.tenants[0])
                await install.start()
                start = time.monotonic()
                orders = [await stalled(issuer, 10, address) for _ in range(10)]
                await _all_issued(orders)
                print(f"  all 100 valid after {time.monotonic() - start:.0f} s")
                await install.assert_nothing_left()


async def _ingress_replica(stack, folder, kubeconfig):
    address = spare_address()
    command = ["traefik", f"--entrypoints.web.address={address}:80", *_TRAEFIK_FLAGS]
    process = Process(command, folder / f"traefik-{address}.log", {"KUBECONFIG": str(kubeconfig)})
    stack.callback(process.kill)

    async def answers():
        async with aiohttp.request("GET", f"http://{address}/") as reply:
            return reply.status

    await eventually(answers, retry_on=aiohttp.ClientError)
    return address


if __name__ == "__main__":
    main([chaos, lagging], node="real")
