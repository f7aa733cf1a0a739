"""What others leave for the controller: a journal that cannot be, and cert-manager's finalizer."""

import asyncio

from msgspec.json import encode

from tests.simulation import faults
from tests.simulation.api_server import merged
from tests.simulation.checks.journals import ANNOTATION, LEASE_NAMESPACE
from tests.simulation.guarantees import NEVER_BLOCKS, NOTHING_TOUCHED
from tests.simulation.obstacles import OBSTACLES, obstacle
from tests.simulation.schedules.stage import begin, end, steady, until

_KEY = "0123456789abcdef0123"
_NAME = "_acme-challenge.x.example.test"
_JOURNAL = {
    "version": 1,
    "install": LEASE_NAMESPACE,
    "source": "cert-manager",
    "namespace": "red",
    "name": "gone",
    "uid": "gone",
    "type": "DNS-01",
    "dnsName": "x.example.test",
    "dns01": {
        "choice": {
            "provider": "settling",
            "config": {"apiKeySecretRef": {"name": "dns", "key": "key"}},
            "namespace": "cert-manager",
            "namespaced": False,
        },
        "record": {"origin": _NAME, "name": _NAME, "zone": "example.test", "value": "v", "ttl": 30},
    },
}
_IMPOSSIBLE = {
    "an empty label": {"dns01": {"record": {"origin": "a..test", "name": "a..test"}}},
    "a label too long": {"dns01": {"record": {"origin": "a" * 64 + ".test"}}},
    "a port that is no number": {"dns01": {"nameservers": ["192.0.2.53:domain"]}},
    "no record": {"dns01": {"record": None}},
    "an unknown phase": {"phase": "dreaming"},
    "a later format": {"version": 2},
}
# These may be cleaned up instead.
_ODD = {
    "a namespace with a slash": {"namespace": "a/b"},
    "no name": {"name": ""},
    "a time past the calendar": {"caRetryAt": 1e30, "acceptedAt": 1e30},
    "a TTL of ages": {"acceptedAt": 1, "dns01": {"cachedFor": 1e30, "record": {"ttl": 10**15}}},
}
FLAWS = _IMPOSSIBLE | _ODD
# Half a minute of tries to journal what cert-manager presented, and then it goes regardless.
_LONGEST_HOLD = 45


async def impossible_journal(world, flaw=None):
    """That Lease is reported and left alone, at every start, and other work goes on."""
    random, name = world.random, f"acme-solver-{_KEY}"
    await begin(world)
    flaw = flaw or random.choice(list(FLAWS))
    world.title += f" with {flaw}"
    world.faults.struck.append("impossible_journal")
    phase = random.choice(("presenting", "accepting", "cleaning"))
    journal = merged(_JOURNAL | {"phase": phase}, FLAWS[flaw])
    journal["dns01"] = {"record": None} | journal["dns01"]
    labels = {"acme-solver.io/challenge": _KEY, "acme-solver.io/install": LEASE_NAMESPACE}
    metadata = {"namespace": LEASE_NAMESPACE, "name": name, "labels": labels}
    metadata["annotations"] = {ANNOTATION: encode(journal).decode()}
    world.journals.planted.add(name)
    planted = world.api.create("leases", {"metadata": metadata, "spec": {"holderIdentity": "gone"}})
    world.order()
    world.faults.later(random.uniform(0, 10), faults.crash, world)
    await end(world)
    if (lease := world.api.current("leases", planted)) or flaw in _IMPOSSIBLE:
        world.truth.require_named("JournalUnreadable", name)
        if lease != planted:
            world.fail(NOTHING_TOUCHED, f"the unreadable Lease {name} was changed or deleted")


async def inherited_finalizer(world, name=None):
    """Whatever stands in the way of the cleanup, a deleted Challenge goes."""
    random = world.random
    steady(world)
    await begin(world, replicas=1, provider="settling")
    name = name or random.choice(("no_leases", random.choice(list(OBSTACLES[world.types[0]]))))
    world.title += f" with {name}"
    with obstacle(world, name):
        request = world.order(native=False, inherited=True)
        await asyncio.sleep(random.choice((0, 0, 5, 100)))
        world.issuers.delete(request)
        if not await until(world, lambda: not world.issuers.object_of(request), _LONGEST_HOLD):
            world.fail(NEVER_BLOCKS, f"the deleted {request.uid} keeps cert-manager's finalizer")
        await asyncio.sleep(5)
        if name == "no_leases" and request.authorization.type == "DNS-01":
            world.truth.require_named("quota")
    await end(world)
