"""The fixtures of tests that run in the lab.

Tests share one cluster, and keep apart by namespace and DNS name. One that disturbs the whole
cluster (restarts a program, removes a CRD, watches every namespace) is marked `exclusive`, and then
runs alone. What `create` made outside a namespace is deleted when the test ends.
"""

import asyncio
import fcntl
from contextlib import AsyncExitStack, ExitStack, closing

import pytest

from tests.lab.api import Api
from tests.lab.audit import Audit
from tests.lab.cert_manager import CertManager, programs
from tests.lab.install import Install
from tests.lab.issuer import Issuer
from tests.lab.layout import lab_file
from tests.lab.proxies import ApiProxy, CaProxy
from tests.lab.tenant import Tenant
from tests.lab.zones import Zones

_LOG_TAIL = 12000


@pytest.fixture
def _turn(request):
    exclusive = request.node.get_closest_marker("exclusive")
    with lab_file("turn.lock").open("w") as turn:
        # Passing a gate first stops newcomers from overtaking an exclusive test for ever.
        with lab_file("gate.lock").open("w") as gate:
            fcntl.flock(gate, fcntl.LOCK_EX)
            fcntl.flock(turn, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
        yield


@pytest.fixture
async def api(_turn):
    """The administrator's client, with no default namespace."""
    async with Api() as client:
        yield client
        for resource, name in reversed(dict.fromkeys(client.cluster_wide)):
            if resource != "namespaces":
                await client.delete(resource, name)


@pytest.fixture
async def new_tenant(api):
    """`await new_tenant(labels=...)` makes another; `install.grant(it)` has it watched."""
    made = []

    async def make(labels=None):
        made.append(await Tenant(api).open(labels))
        return made[-1]

    yield make
    await asyncio.gather(*(each.empty() for each in made))


@pytest.fixture
async def tenant(new_tenant):
    return await new_tenant()


@pytest.fixture
def show_logs():
    """`show_logs(processes)`: print their logs at the end, for pytest to show after a failure."""

    def show(processes):
        for process in processes:
            print(f"--- {process.log_path}\n{process.log[-_LOG_TAIL:]}")

    with ExitStack() as stack:
        yield lambda processes: stack.callback(show, processes)


@pytest.fixture
async def new_install(api, new_tenant, tmp_path, show_logs):
    """`await new_install(*tenants, **chart_values)`. With no tenant it watches the cluster."""
    async with AsyncExitStack() as stack:

        async def make(*tenants, **values):
            made = Install(api, tmp_path)
            if "http01" in values:
                stack.push_async_callback(made.responder.remove)
            stack.callback(made.close)
            show_logs(made.controllers)
            return await made.open(*tenants, **values)

        yield make


@pytest.fixture
async def install(new_install, tenant):
    """Rights and flags for a controller that watches `tenant`. None is running yet."""
    return await new_install(tenant)


@pytest.fixture
async def controller(install):
    """A running controller with the default settings."""
    return await install.start()


@pytest.fixture
def new_issuer(tenant):
    """`await new_issuer(solver, ...)` with the options of `Issuer.create`."""
    return lambda solver=None, **options: Issuer.create(tenant, solver, **options)


@pytest.fixture
async def issuer(new_issuer):
    """An Issuer that solves HTTP-01 through Traefik."""
    return await new_issuer()


@pytest.fixture(autouse=True)
def audit(_turn):
    """Always made first, so that it sees all that the test and its fixtures do."""
    return Audit()


@pytest.fixture
def cert_manager(request, tmp_path, show_logs):
    """A real cert-manager for `tenant`, not yet started."""
    if not programs():
        pytest.skip("CERT_MANAGER_BIN does not name the folder of cert-manager's programs")
    with closing(CertManager(request.getfixturevalue("tenant"), tmp_path)) as made:
        show_logs(made.processes)
        yield made


@pytest.fixture
def zones():
    return Zones()


@pytest.fixture
async def api_proxy():
    async with ApiProxy() as proxy:
        yield proxy


@pytest.fixture
async def ca_proxy():
    async with CaProxy() as proxy:
        yield proxy


__all__ = [
    "_turn",
    "api",
    "api_proxy",
    "audit",
    "ca_proxy",
    "cert_manager",
    "controller",
    "install",
    "issuer",
    "new_install",
    "new_issuer",
    "new_tenant",
    "show_logs",
    "tenant",
    "zones",
]
