"""What the DNS-01 tests in the lab share."""

import json

import pytest

from tests.fakes.backends import backend
from tests.lab.bind import BindClient, Key
from tests.lab.layout import NODE_IP

JOURNAL = "acme-solver.io/journal"
QUICK = {"acme-solver.io/dns01-ttl": "1", "acme-solver.io/dns01-settle-time": "0s"}
NO_CLOUD_METADATA = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "GOOGLE_APPLICATION_CREDENTIALS": "/nonexistent",
}
ALONE = "--leader-elect=false"


def lab_bind(zones):
    return BindClient(NODE_IP, 53, Key("lab", zones.secret, "hmac-sha256"))


@pytest.fixture
def new_backend(tenant, zones, request):
    """`await new_backend(name)` serves the zone NAME.DOMAIN, and puts its Secret in the tenant."""

    async def make(name):
        domain = tenant.host(name)
        await zones.add_zone(domain)
        context = backend(name, lab_bind(zones), domain)
        made = context.__enter__()
        request.addfinalizer(lambda: context.__exit__(None, None, None))
        made.domain = domain
        await tenant.secret(name, {"key": made.secret})
        return made

    return make


def journal_of(lease):
    return json.loads(lease["metadata"]["annotations"][JOURNAL])


async def everything_shown(install):
    """All the text that the controller has put anywhere."""
    things = [await install.api.list("leases"), await install.api.list("events")]
    for tenant in install.tenants:
        things += [await tenant.list("challenges"), await tenant.events()]
    return json.dumps(things) + "".join(controller.log for controller in install.controllers)


async def no_leases(install):
    return not await install.leases()


async def is_gone(zones, name):
    return not await zones.lookup(name)
