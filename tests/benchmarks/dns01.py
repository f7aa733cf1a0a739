"""DNS-01 on BIND with the propagation check on, beside cert-manager; batching on Route 53."""

from tests.benchmarks.harness import TUNED, compare, main, measure
from tests.fakes.backends import backend
from tests.integration.dns01_tools import NO_CLOUD_METADATA, lab_bind
from tests.lab.issuer import Issuer, rfc2136
from tests.lab.layout import next_number
from tests.lab.zones import Zones


def name_and_wildcard(tenant):
    # A new name each run: one that the CA has just seen would wait out its TTL.
    name = tenant.host(f"site{next_number()}")
    return [name, f"*.{name}"]


async def wildcard(bench):
    """A name and its wildcard."""
    ours = await bench.ours(rfc2136(), name_and_wildcard, runs=bench.rounds(5))
    compare(ours, await bench.theirs(rfc2136(), name_and_wildcard))


async def hundred(bench):
    """100 names at once."""
    ours = await bench.ours(rfc2136(), 100)
    compare(ours, await bench.theirs(rfc2136(), 100, *TUNED, label="cert-manager with 300 workers"))


async def thousand(bench):
    """1,000 names at once, with our check on and cert-manager's off."""
    ours = await bench.ours(rfc2136(), 1000)
    unchecked = rfc2136() | {"waitInsteadOfSelfCheck": "0s"}
    label = "cert-manager, 300 workers, no check"
    compare(ours, await bench.theirs(unchecked, 1000, *TUNED, label=label))


async def route53(bench):
    """500 names at once in one zone of the Route 53 fake, whose changes take 5 s to be in sync."""
    async with bench.install() as install:
        (tenant,), zones = install.tenants, Zones()
        with backend("route53", lab_bind(zones), tenant.domain) as service:
            await zones.add_zone(tenant.domain)
            service.fake.sync_seconds = 5
            await tenant.secret(service.name, {"key": service.secret})
            issuer = await Issuer.create(tenant, service.solver)
            controller = await install.start(*service.flags, env=NO_CLOUD_METADATA)
            await install.leader()
            await measure("acme-solver", issuer, 500, controller, install.user)
            calls = service.fake.calls
            print(
                f"  {calls['ChangeResourceRecordSets']} writes of {calls.total()} calls,"
                f" {service.fake.throttled} throttled"
            )


if __name__ == "__main__":
    main([wildcard, hundred, thousand, route53], node="light")
