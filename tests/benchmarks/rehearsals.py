"""`acme-solver rehearse -A` over 200 Certificates, half DNS-01 and half through the responder."""

import time
from collections import Counter
from contextlib import AsyncExitStack

from tests.benchmarks.harness import main, until_machine_is_idle
from tests.lab.audit import Audit
from tests.lab.install import LEADER_LEASE
from tests.lab.issuer import Issuer, http01, rfc2136
from tests.lab.rehearsals import certificate, rehearse
from tests.lab.release import Release
from tests.lab.zones import Zones

CERTIFICATES = 200
_NAMESPACES = 4
_TARGET_SECONDS = 60


async def fleet(bench):
    """Installed by Helm with rehearseOnly and the shared responder, and otherwise its defaults."""
    async with AsyncExitStack() as stack:
        release, tenants = Release(bench.api), []
        stack.push_async_callback(release.remove)
        await release.helm(rehearseOnly=True, http01={"responder": "shared"})
        await release.responder.ready()
        for _ in range(_NAMESPACES):
            tenants.append(tenant := await stack.enter_async_context(bench.tenant()))
            issuers = [await Issuer.create(tenant, solver) for solver in (http01(), rfc2136())]
            for number, host in enumerate(tenant.hosts(CERTIFICATES // _NAMESPACES)):
                # Below a name that only a wildcard serves, no TXT value is rehearsed.
                await Zones().point(host)
                await certificate(tenant, issuers[number % 2].name, host)
        await until_machine_is_idle(at_most=20, empty_node=False)
        audit, start = Audit(), time.monotonic()

        code, report = await rehearse("-A")

        seconds = time.monotonic() - start
        verdicts = Counter(each["verdict"] for each in report["items"])
        assert (code, verdicts) == (0, {"WillRenew": CERTIFICATES}), (verdicts, report["items"][0])
        await release.assert_nothing_left(*tenants)
        writes = [each for each in audit.writes(user=release.user) if each.name != LEADER_LEASE]
        print(f"  All will renew: {seconds:.1f} s, {len(writes) / CERTIFICATES:.1f} writes each")
        print(f"  {'Met' if seconds < _TARGET_SECONDS else 'MISSED'}: within {_TARGET_SECONDS} s")


if __name__ == "__main__":
    main([fleet], node="real")
