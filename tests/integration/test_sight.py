"""The caches either follow the real API server, or say that they do not."""

import asyncio
from contextlib import AsyncExitStack

import msgspec
import pytest

from providers.net.tenant import TENANT
from solvers.cli.controller import command
from solvers.cli.controller_flags import build_settings
from solvers.controller.cluster import Cluster
from solvers.kube import kinds
from solvers.kube.api import Api
from solvers.kube.connection import connect, load_credentials
from solvers.kube.errors import ApiError
from solvers.kube.trimming import CUT
from solvers.model import limits
from tests.clocks import SkippingClock
from tests.integration.dns01_tools import no_leases
from tests.lab.issuer import rfc2136
from tests.lab.waiting import eventually

SOLVER = {"acme.cert-manager.io/http01-solver": "true"}


def service(tenant, name, **metadata):
    return {
        "kind": "Service",
        "metadata": {"name": name, "namespace": tenant.namespace, "labels": SOLVER} | metadata,
        "spec": {"clusterIP": "None"},
    }


def names(cache):
    return sorted(obj.metadata.name for obj in cache)


@pytest.fixture
async def look(install, api_proxy):
    """`await look()` gives a filled Cluster, with its `api`, `clock` and count of `changes`."""
    async with AsyncExitStack() as stack:

        async def start():
            flags = command.make_context("controller", install.flags(api_proxy)).params
            credentials = await load_credentials(flags["kubeconfig"])
            api, clock = Api(await stack.enter_async_context(connect(credentials))), SkippingClock()
            cluster = Cluster(api, build_settings(flags, credentials.namespace), clock)
            cluster.api, cluster.clock, cluster.changes = api, clock, []
            cluster.on_sight_change = lambda: cluster.changes.append(clock.monotonic())
            watching = asyncio.create_task(cluster.watch())
            stack.push_async_callback(asyncio.wait, [watching])
            stack.callback(watching.cancel)
            await cluster.wait_synced()
            return cluster

        yield start


async def skipping_until(cluster, check):
    def look_again():
        cluster.clock.skip(10)
        return check()

    await eventually(look_again, what=check, longest_pause=0.1)


def as_before_a_restore(api_proxy):
    """The first list shows a history that the server has yet to reach, with one more object."""

    def later(body):
        body["items"].append({"metadata": body["items"][0]["metadata"] | {"name": "lost"}})
        for each in (body, *body["items"]):
            each["metadata"]["resourceVersion"] += "000"
        return body

    api_proxy.rewrite("list services", later)


async def test_versions_that_go_back_are_noticed_within_a_minute(tenant, api_proxy, look):
    await tenant.create(service(tenant, "kept"))
    as_before_a_restore(api_proxy)
    cluster = await look()
    await tenant.create(service(tenant, "new"))
    assert names(cluster.services) == ["kept", "lost"]
    cluster.clock.skip(46)
    await eventually(lambda: names(cluster.services) == ["kept", "new"], 14)


@pytest.mark.parametrize("call", ["create", "read"])
async def test_our_own_calls_count_at_once_after_a_restore(tenant, api_proxy, look, call):
    await tenant.create(service(tenant, "kept"))
    as_before_a_restore(api_proxy)
    cluster = await look()
    cache = cluster.services
    if call == "create":
        live = await cache.create(cluster.api, service(tenant, "new"))
    else:
        live = await cache.read(cluster.api, tenant.namespace, "kept")
    held = cache.get(tenant.namespace, live.metadata.name)
    assert held.metadata.resource_version == live.metadata.resource_version
    await eventually(lambda: "lost" not in names(cache), 14)


async def test_a_silent_watch_is_blindness_until_it_speaks(tenant, api_proxy, look, monkeypatch):
    monkeypatch.setattr(limits, "SIGHT_TIMEOUT", 3)
    api_proxy.delay_watch("services", 3600)
    cluster = await look()
    await tenant.create(service(tenant, "new"))
    cluster.clock.skip(46)
    await eventually(lambda: names(cluster.services) == ["new"], 14)
    assert cluster.services in [each.cache for each in cluster.blind_watches]
    assert not cluster.synced
    api_proxy.delay_watch("services", 0)
    await eventually(lambda: cluster.synced)


async def test_a_clock_that_jumps_blinds_nothing_and_causes_no_relist(api_proxy, look):
    cluster = await look()
    for _ in range(30):
        await cluster.clock.pass_time(100, 100)
        assert cluster.synced
    assert len([each for each in api_proxy.seen("list pods") if "Selector" in each.path]) == 1


async def test_an_api_server_that_is_away_is_blindness(tenant, api_proxy, look):
    await tenant.create(service(tenant, "kept"))
    cluster = await look()
    await eventually(lambda: api_proxy.seen("watch services"))
    outage = api_proxy.reply("*", 503, times=None)
    await eventually(lambda: api_proxy.drop_watches() or not cluster.synced, 14)
    assert names(cluster.services) == ["kept"]
    outage.cancel()
    await skipping_until(cluster, lambda: cluster.synced)


async def test_readyz_fails_while_blind_and_names_no_tenant(tenant, install, api_proxy):
    controller = await install.start(via=api_proxy)
    outage = api_proxy.reply("* services", 503, times=None)

    async def unready():
        api_proxy.drop_watches("services")
        status, text = await controller.get("/readyz")
        return status == 503 and text

    assert await eventually(unready) == "cannot watch services; the log says why\n"
    outage.cancel()
    await controller.ready()


async def test_a_lost_right_keeps_what_was_seen_and_is_named(tenant, install, look):
    await tenant.create(service(tenant, "kept"))
    cluster = await look()
    await tenant.delete("rolebindings")
    await skipping_until(cluster, lambda: cluster.services.refusal_in(tenant.namespace))
    assert "services is forbidden" in cluster.services.refusal_in(tenant.namespace).message
    assert names(cluster.services) == ["kept"]
    assert cluster.changes and not cluster.synced and not cluster.is_gone(tenant.namespace)

    await install.grant()
    await skipping_until(cluster, lambda: cluster.synced)
    assert cluster.services.refusal_in(tenant.namespace) is None


async def test_a_deleted_namespace_is_empty_and_no_blindness(api, tenant, api_proxy, look):
    await tenant.create(service(tenant, "held", finalizers=["example.test/stuck"]))
    cluster = await look()
    await api.delete("namespaces", tenant.namespace)
    await tenant.delete("rolebindings")
    await skipping_until(cluster, lambda: not names(cluster.services) and cluster.synced)
    assert cluster.is_gone(tenant.namespace)
    assert cluster.services.refusal_in(tenant.namespace) is None
    assert await cluster.services.read(cluster.api, tenant.namespace, "held") is None


async def test_only_what_is_used_is_cached(tenant, issuer, look):
    order = await issuer.order(tenant.host("www"))
    name = order.challenge["metadata"]["name"]
    cluster = await look()
    bloat = {
        "annotations": {"example.test/big": "x" * 120_000, "acme-solver.io/big": "x" * 120_000}
        | {"acme-solver.io/small": "kept"},
        "labels": {f"acme-solver.io/{number}": "x" * 60 for number in range(2000)},
        "finalizers": [f"example.test/{number}" for number in range(2000)],
    }
    await tenant.patch("challenges", name, {"metadata": bloat})
    cache = next(each for each in cluster.challenges.values() if each.kind is kinds.CHALLENGE)
    await eventually(lambda: cache.get(tenant.namespace, name).metadata.finalizers)
    held = cache.get(tenant.namespace, name)
    assert len(msgspec.json.encode(held)) < 8000
    assert held.metadata.annotations == {"acme-solver.io/big": CUT, "acme-solver.io/small": "kept"}

    with pytest.raises(ApiError, match="Invalid value"):
        changes = {"metadata": {"finalizers": held.metadata.finalizers}}
        await cluster.api.patch(cache.kind, held.metadata, changes)
    live = await cache.read(cluster.api, tenant.namespace, name)
    assert len(live.metadata.finalizers) == 2000
    await tenant.patch("challenges", name, {"metadata": {"finalizers": None}})


async def test_calls_that_hang_in_one_namespace_delay_no_other(
    tenant, new_tenant, install, api_proxy, look
):
    await install.grant(other := await new_tenant())
    cluster = await look()
    hold = api_proxy.hold("create services", times=None, when=lambda r: b"stuck" in r.body)

    async def create(owner, name):
        TENANT.set(owner.namespace)
        return await cluster.api.create(kinds.SERVICE, service(owner, name), dry_run=True)

    stuck = [asyncio.create_task(create(tenant, f"stuck{number}")) for number in range(60)]
    await eventually(lambda: hold.hits >= 32)
    await asyncio.wait_for(create(other, "free"), 20)
    assert hold.hits == 32
    hold.release()
    assert len(await asyncio.gather(*stuck)) == 60


async def test_a_live_txt_value_outlasts_a_lost_right_but_not_its_namespace(
    api, tenant, install, new_issuer, zones, embed
):
    running = await embed()
    patient = {"acme-solver.io/dns01-settle-time": "1h"}
    issuer = await new_issuer(rfc2136(), annotations=patient, secrets_in=install.namespace)
    record = f"_acme-challenge.{(await issuer.order()).names[0]}"
    value = await eventually(lambda: zones.lookup(record))

    await tenant.delete("rolebindings")
    await running.until(lambda: not running.controller.ready, step=10)
    await running.pass_time(300, step=30)
    assert await zones.lookup(record) == value and await install.leases()

    await api.delete("namespaces", tenant.namespace)
    await running.until(lambda: no_leases(install), step=10)
    await running.until(lambda: running.controller.ready, step=10)
    assert not await zones.lookup(record)
