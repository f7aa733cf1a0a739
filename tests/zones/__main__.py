"""Compares the DNS-01 check with a validating Unbound, over generated zones that BIND serves.

    python -m tests.zones --count 500
    python -m tests.zones --first 123 --count 1     # one case again

The check must pass where Unbound gives the value every time, and wait where it ever does not.
Through resolvers alone it sees one try, so there it is judged only where all tries agree.
"""

import argparse
import asyncio
import os
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from prometheus_client import CollectorRegistry

from providers import Config, Context, Provider
from providers.host.runtime import Runtime
from providers.net.tenant import TENANT
from solvers.dns01 import Dns01Settings, Engine
from solvers.model import limits
from solvers.model.journal import Entry
from solvers.model.reasons import Fault
from solvers.model.txt_actions import Locate, Look
from solvers.model.txt_memory import Wanted
from tests.clocks import SkippingClock
from tests.zones.cases import Case, sample
from tests.zones.internet import Internet, claim_addresses
from tests.zones.resolvers import Resolver

_CASES_PER_INTERNET = 100
_AT_ONCE = 12
_TRIES = 12
# Before a wait is called needless. A server that is chosen one time in eight is met all but surely.
_TRIES_TO_BE_SURE = 200
_LOOKS = 3
_INSIDE = "ZONES_IN_NAMESPACE"


class _Idle(Provider[Config]):
    """The zone files get the values."""

    async def add(self, zone, records): ...

    async def remove(self, zone, records): ...


class Trial:
    def __init__(self, case, ca, resolver, provider):
        self.case, self._ca, self._resolver = case, ca, resolver
        self._engine = Engine(SkippingClock(), CollectorRegistry())
        self._account = self._engine.account("idle", provider)
        self._settings = Dns01Settings((resolver.host,), case.recursive_only, follow_cnames=True)
        self._entry = Entry(case.origin, case.name, case.zone.name, case.value, 60)

    async def before_the_write(self):
        wanted = Wanted(self.case.origin, self.case.value, self._settings, "")
        self._placed = await self._execute(Locate(wanted, self.case.through_wildcard))
        if self.case.looks_early:
            await self._execute(Look(self._entry, self._settings))

    async def judge(self):
        """What the check did, what Unbound did, and how they disagree if they do."""
        case = self.case
        found = await self._execute(Look(self._entry, self._settings))
        passes = not (isinstance(found, Fault) or found.lacking)
        tries = []
        while len(tries) < (_TRIES if passes else _TRIES_TO_BE_SURE):
            tries.append(await self._ca.gives_afresh(case, knows_zones=len(tries) % 2))
            if not tries[-1] and not (passes and case.recursive_only):
                break
            if len(tries) == _TRIES and case.validating and not await self._resolver.gives(case):
                return passes, "not from our resolver's cache", self._spoiling(passes)
        truth = "always" if all(tries) else "not always"
        if all(tries):
            return passes, truth, self._misplacement() if passes else f"waited: {found}"
        unseen = case.recursive_only and any(tries)
        return (
            passes,
            truth,
            "passed" if passes and not unseen else "",
        )

    def _spoiling(self, passes):
        """For a CA that shares our resolver.

        In a signed zone, a denial of any name serves for its neighbours too (RFC 8198), so no
        search for the zone can avoid it. Nor can a resolver be asked for a CNAME to follow, and
        not keep the one that a wildcard gives.
        """
        case = self.case
        if case.recursive_only and passes:
            return "passed"
        is_signed = any(zone.dnssec == "signed" for zone in case.zones[1:])
        asked_too_early = case.recursive_only and (
            case.looks_early or "way: beside a wildcard CNAME" in case.traits
        )
        return "" if is_signed or asked_too_early else "spoilt the resolver's cache"

    def _misplacement(self):
        if isinstance(self._placed, Fault):
            return f"found no place: {self._placed}"
        entry = self._placed.entry
        if (entry.name, entry.zone) != (self.case.name, self.case.zone.name):
            return f"would write at {entry.name} in {entry.zone}"
        return ""

    async def _execute(self, action):
        TENANT.set(str(self.case.seed))
        for _ in range(_LOOKS):
            result = await self._engine.execute(self, action, self._account)
            if not isinstance(result, Fault):
                break
            self._engine.clock.skip(5)
        return result


async def _each(steps):
    places = asyncio.Semaphore(_AT_ONCE)

    async def run(step):
        async with places:
            return await step()

    return await asyncio.gather(*map(run, steps))


async def _compare(cases):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="zones-")))
        internet, runtime = Internet(folder, cases), Runtime()
        stack.callback(internet.stop)
        stack.callback(runtime.close)
        internet.serve(written=False)
        ca, validating, plain = (
            stack.enter_context(Resolver(folder, internet, f"127.0.0.{number}", number < 3))
            for number in (1, 2, 3)
        )
        provider = await runtime.register("idle", _Idle).open(Config(), Context())
        trials = [Trial(c, ca, validating if c.validating else plain, provider) for c in cases]
        await _each(trial.before_the_write for trial in trials)
        internet.serve(written=True)
        return await _each(trial.judge for trial in trials)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.zones", description=__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--sample", action="store_true", help="a simple case of each kind")
    options = parser.parse_args()
    if _INSIDE not in os.environ:
        unshare = ["unshare", "--net", "--pid", "--fork", "--kill-child"]
        unshare += ["--map-root-user"] if os.geteuid() else []
        environment = os.environ | {_INSIDE: "1", "PATH": f"{os.environ['PATH']}:/usr/sbin"}
        os.execvpe("unshare", [*unshare, sys.executable, *sys.orig_argv[1:]], environment)

    cases = [Case(options.first + number) for number in range(options.count)]
    if options.sample:
        cases = sample()
        # Every server answers, however busy the machine is.
        limits.PARENT_ZONE_PATIENCE = 30
    outcomes, disagreements = Counter(), 0
    udp, tcp = claim_addresses()
    with udp, tcp:
        for start in range(0, len(cases), _CASES_PER_INTERNET):
            batch = cases[start : start + _CASES_PER_INTERNET]
            for case, (passes, truth, fault) in zip(
                batch, asyncio.run(_compare(batch)), strict=True
            ):
                mode = "recursive-only" if case.recursive_only else "direct"
                outcomes[
                    f"{mode}: the check {'passed' if passes else 'waited'}, Unbound: {truth}"
                ] += 1
                if fault:
                    disagreements += 1
                    print(
                        f"{case}\n  Unbound gives the value: {truth}. The check {fault}", flush=True
                    )
    for outcome, count in sorted(outcomes.items()):
        print(f"{count:5} {outcome}")
    print(f"{len(cases)} cases, {disagreements} disagreements")
    return bool(disagreements)


if __name__ == "__main__":
    sys.exit(main())
