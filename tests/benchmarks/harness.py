"""What the benchmarks in the lab share: the same work for acme-solver and for cert-manager.

    async def small(bench):
        "One name."
        ours = await bench.ours(rfc2136(), names=1)
        theirs = await bench.theirs(rfc2136(), names=1)    # None without CERT_MANAGER_BIN
        compare(ours, theirs)

    if __name__ == "__main__":
        main([small], node="light")

The lab's issuer places the orders beforehand, ten names each. A time runs from the first
Challenge's creation to the last one's `valid`, seen on a watch. Writes are counted from the audit
log until all is cleaned up, Events included and leader renewals left out. Memory is the process's
peak. cert-manager runs only its `challenges` and `issuers` controllers, which flatters its memory.

After the cases' names come the options that `--help` lists, such as `--rounds 1 --brief`.
"""

import argparse
import asyncio
import os
import statistics
import sys
import tempfile
import time
from contextlib import aclosing, asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path

from tests.lab import cert_manager, images, sandbox
from tests.lab.api import Api
from tests.lab.audit import Audit
from tests.lab.install import LEADER_LEASE, Install, assert_nothing_left
from tests.lab.issuer import Issuer
from tests.lab.layout import lab_file
from tests.lab.processes import memory
from tests.lab.tenant import Tenant
from tests.lab.waiting import eventually

TUNED = ("--concurrent-workers=300", "--max-concurrent-challenges=300")
_DEADLINE = 900


@dataclass
class Result:
    label: str
    times: list[float]
    writes: float  # for each challenge
    pods: int  # in one run
    mib: float
    cpu: float  # the controller's seconds for each challenge

    @property
    def seconds(self):
        return statistics.median(self.times)

    def __str__(self):
        spread = f" ({min(self.times):.2f}-{max(self.times):.2f}, {len(self.times)} runs)"
        return (
            f"  {self.label:36}{self.seconds:7.2f} s{spread if len(self.times) > 1 else ''}"
            f"  {self.writes:.1f} writes and {self.cpu * 1000:.0f} ms of CPU each,"
            f" {self.pods} pods, {self.mib:.0f} MiB"
        )


def compare(ours, theirs):
    if ours and theirs:
        print(
            f"  {ours.label} is {theirs.seconds / ours.seconds:.2f} times as fast as {theirs.label}"
        )


async def in_turns(rounds, *contenders):
    """One Result for each. They take turns, since a shared machine's speed drifts."""
    by_round = [[await run() for run in contenders] for _ in range(rounds)]
    print(f"  Over {rounds} rounds:")
    return [_merged(results) for results in zip(*by_round, strict=True)]


def _merged(results):
    merged = Result(
        results[0].label,
        [seconds for result in results for seconds in result.times],
        statistics.mean(result.writes for result in results),
        max(result.pods for result in results),
        max(result.mib for result in results),
        statistics.mean(result.cpu for result in results),
    )
    print(merged)
    return merged


class Bench:
    """`names` is a count, or a function from the tenant to a list of names."""

    def __init__(self, api, folder, options):
        self.api, self.folder, self.options = api, folder, options

    def rounds(self, usual):
        return self.options.rounds or usual

    @asynccontextmanager
    async def tenant(self):
        tenant = await Tenant(self.api).open()
        try:
            yield tenant
        finally:
            await tenant.empty()

    @asynccontextmanager
    async def install(self):
        """An Install with a tenant of its own, and no controller yet."""
        async with self.tenant() as tenant:
            with closing(await Install(self.api, self.folder).open(tenant)) as install:
                yield install

    async def ours(self, solver, names, *flags, label="acme-solver", runs=1, env=None):
        async with self.install() as install:
            issuer = await Issuer.create(install.tenants[0], solver)
            controller = await install.start(*flags, env=env)
            await install.leader()
            return await measure(label, issuer, names, controller, install.user, runs)

    async def earlier(self, solver, names, runs=1):
        """The controller that `--earlier` names, if any."""
        if not (venv := self.options.earlier):
            return None
        env = {"PATH": f"{venv.absolute()}/bin:{os.environ['PATH']}"}
        return await self.ours(solver, names, label="the earlier acme-solver", runs=runs, env=env)

    async def theirs(self, solver, names, *flags, label="cert-manager", runs=1):
        if not cert_manager.programs():
            print(f"  {label}: left out, since CERT_MANAGER_BIN is not set")
            return None
        async with self.tenant() as tenant:
            with closing(cert_manager.CertManager(tenant, self.folder)) as peer:
                issuer = await Issuer.create(tenant, solver)
                process = await peer.start("--controllers=challenges,issuers", *flags)

                async def account_loaded():
                    status = (await tenant.get("issuers", issuer.name))["status"]
                    return status["acme"].get("lastPrivateKeyHash")

                await eventually(account_loaded)
                return await measure(label, issuer, names, process, cert_manager.USER, runs)


async def measure(label, issuer, names, process, user, runs=1, makes_pods=True):
    """Have a running controller solve these names, and print and return the Result."""
    tenant, times, writes, challenges = issuer.tenant, [], 0, 0
    cpu = process.cpu_seconds()
    for _ in range(runs):
        hosts = names(tenant) if callable(names) else tenant.hosts(names)
        batches = [hosts[start : start + 10] for start in range(0, len(hosts), 10)]
        orders = [await issuer.order(*batch, create=False) for batch in batches]
        await until_machine_is_idle(empty_node=makes_pods and len(hosts) > 1)
        audit = Audit()
        times.append(await time_to_valid(tenant, orders, len(hosts)))
        for order in orders:
            await order.finalize()
            await order.delete_challenges()
        await assert_nothing_left(None, tenant, leases=False, timeout=_DEADLINE)
        await _until_quiet(audit, user)
        writes += len(_writes(audit, user))
        challenges += len(hosts)
    result = Result(
        label,
        times,
        writes / challenges,
        len(audit.creates("pods", tenant.namespace)),
        memory(process.pid),
        (process.cpu_seconds() - cpu) / challenges,
    )
    print(result)
    return result


async def time_to_valid(tenant, orders, count, deadline=_DEADLINE):
    valid, prefixes = set(), tuple(f"{order.name}-" for order in orders)
    async with asyncio.timeout(deadline):
        start = time.monotonic()
        creating = asyncio.gather(*(order.create_challenges() for order in orders))
        # The API server ends a watch that falls behind in a burst. A new one begins with what is.
        while True:
            async with aclosing(tenant.watch("challenges")) as events:
                async for _, challenge in events:
                    status, name = challenge.get("status", {}), challenge["metadata"]["name"]
                    assert status.get("state") not in ("invalid", "errored", "expired"), status
                    if status.get("state") == "valid" and name.startswith(prefixes):
                        valid.add(name)
                    if len(valid) == count:
                        await creating
                        return time.monotonic() - start


def _writes(audit, user):
    return [each for each in audit.writes(user=user) if each.name != LEADER_LEASE]


async def _until_quiet(audit, user):
    count = None
    while count != (count := len(_writes(audit, user))):
        await asyncio.sleep(2)


async def until_machine_is_idle(at_most=60, empty_node=True):
    """A node goes on tearing pods down after their objects are gone, which slows the next run."""
    if empty_node and lab_file("node").read_text() == "real":
        # The kubelet collects the remains of pods once a minute.
        await eventually(lambda: not images.containers(), 180, longest_pause=2)

    def idle_seconds():
        return float(Path("/proc/uptime").read_text().split()[1]) / os.cpu_count()

    for _ in range(at_most // 2):
        before = idle_seconds()
        await asyncio.sleep(2)
        if idle_seconds() - before > 1.6:
            return


def main(cases, node):
    """Run the cases named on the command line, or all, in a new lab unless already in one."""
    cases = {case.__name__: case for case in cases}
    parser = argparse.ArgumentParser()
    parser.add_argument("cases", nargs="*", help=", ".join(cases))
    parser.add_argument(
        "--rounds", type=int, help="runs of each contender, where there are several"
    )
    parser.add_argument("--brief", action="store_true", help="leave out the side comparisons")
    parser.add_argument(
        "--earlier", type=Path, metavar="VENV", help="has a release to compare with"
    )
    options = parser.parse_args()
    chosen = options.cases or list(cases)
    if not set(chosen) <= cases.keys():
        sys.exit("\n".join(["The cases:", *(f"  {n:14}{c.__doc__}" for n, c in cases.items())]))
    if "LAB_DIR" not in os.environ:
        os.environ["PEBBLE_WFE_NONCEREJECT"] = "0"
        module = sys.modules["__main__"].__spec__.name
        sys.exit(sandbox.run_privately(node, [sys.executable, "-u", "-m", module, *sys.argv[1:]]))

    async def run(folder):
        async with Api() as api:
            for name in chosen:
                print(f"{name}: {cases[name].__doc__}")
                await cases[name](Bench(api, folder, options))

    asyncio.run(run(Path(tempfile.mkdtemp(prefix="bench-", dir=lab_file("log")))))
