"""What the simulation assumes of Kubernetes. Each test runs on its model and on the real server."""

import asyncio
import os
from contextlib import aclosing

import pytest
from msgspec.json import decode, encode

from solvers.kube.api import Api
from solvers.kube.connection import connect, load_credentials
from solvers.kube.errors import ApiError
from solvers.kube.kinds import CHALLENGE, HTTP_ROUTE, INGRESS, LEASE, POD, SERVICE, SOLVER_CHALLENGE
from tests.lab.waiting import eventually
from tests.simulation.issuers import HTTP_SOLVERS, site_path
from tests.simulation.world import World

ANSWER = {"type": "HTTP-01", "dnsName": "a.example.test", "token": "token", "key": "token.key"}
ANSWER["solver"] = HTTP_SOLVERS["ingress"]
AT_CA = {"url": "https://ca.test/c", "authorizationURL": "https://ca.test/a"}
SPECS = {
    POD: {"containers": [{"name": "main", "image": "none"}], "terminationGracePeriodSeconds": 7},
    SERVICE: {"clusterIP": "None", "ports": [{"port": 80}]},
    INGRESS: {"ingressClassName": "none", "rules": [{"http": {"paths": [site_path("/")]}}]},
    HTTP_ROUTE: {"hostnames": ["a.example.test"]},
    LEASE: {"holderIdentity": "first"},
    CHALLENGE: ANSWER | AT_CA | {"issuerRef": {"name": "none"}},
    SOLVER_CHALLENGE: ANSWER,
}
every_kind = pytest.mark.parametrize("kind", SPECS, ids=lambda kind: kind.plural)


class Server:
    """Raw requests in one namespace."""

    def __init__(self, transport, namespace):
        self.transport, self.namespace = transport, namespace
        self.api = Api(transport)

    async def call(self, method, kind, name=None, body=None, subresource="", **query):
        path = kind.path(self.namespace, name) + subresource
        return decode(await self.transport.request(method, path, query, body and encode(body)))

    def manifest(self, kind, name="a", spec=None, **metadata):
        return {
            "apiVersion": kind.api_version,
            "kind": kind.name,
            "metadata": {"name": name, "namespace": self.namespace, **metadata},
            "spec": SPECS[kind] | (spec or {}),
        }

    async def create(self, kind, name="a", spec=None, **metadata):
        # Nothing schedules it, so that only the test changes a pod.
        spec = {"schedulerName": "none"} | (spec or {}) if kind is POD else spec
        made = await self.call("POST", kind, body=self.manifest(kind, name, spec, **metadata))
        return made["metadata"]

    async def get(self, kind, name="a"):
        return await self.api.get(kind, self.namespace, name)

    async def delete(self, kind, name="a", **options):
        return await self.call("DELETE", kind, name, {"kind": "DeleteOptions", **options})

    async def label(self, kind, labels, name="a", **metadata):
        changed = await self.call("PATCH", kind, name, {"metadata": {"labels": labels, **metadata}})
        return changed["metadata"]

    async def events(self, kind, version, count, selector=""):
        seen = []
        watch = self.api.watch(kind, self.namespace, selector, version)
        async with asyncio.timeout(60), aclosing(watch):
            async for event, obj in watch:
                seen += [(event, obj.metadata)] * (event != "BOOKMARK")
                if len(seen) == count:
                    break
        return seen


@pytest.fixture(params=["model", "real"])
async def server(request, tenant):
    if request.param == "model":
        world = World(seed=0)
        # Its garbage collector runs, on this test's loop. Like the real node here, its node rests.
        world.loop.after = lambda _, *call: asyncio.get_running_loop().call_soon(*call)
        world.cluster.tends_pods = False
        world.api.observers.remove(world.issuers.on_change)
        yield Server(world.api, "contract")
        return
    await tenant.leave_pods_alone()
    async with connect(await load_credentials(os.environ["KUBECONFIG"])) as transport:
        yield Server(transport, tenant.namespace)


async def refusal(call):
    with pytest.raises(ApiError) as refused:
        await call
    return refused.value.status


@every_kind
async def test_a_name_holds_one_object_and_preconditions_tell_it_from_its_successor(server, kind):
    first = await server.create(kind)
    assert await refusal(server.create(kind)) == 409
    reply = await server.delete(kind)
    assert (reply["kind"] == kind.name) == (kind in (POD, SERVICE))
    assert await server.get(kind) is None
    assert await refusal(server.delete(kind)) == 404
    assert await refusal(server.label(kind, {"a": "b"})) == 404

    second = await server.create(kind)
    assert second["uid"] != first["uid"]
    assert int(second["resourceVersion"]) > int(first["resourceVersion"])
    stale = {"resourceVersion": first["resourceVersion"]}
    assert await refusal(server.delete(kind, preconditions={"uid": first["uid"]})) == 409
    assert await refusal(server.delete(kind, preconditions=stale)) == 409
    assert await refusal(server.label(kind, {"a": "b"}, **stale)) == 409
    assert await server.api.delete(kind, (await server.get(kind)).metadata, unchanged=True) is None
    assert await server.get(kind) is None


async def test_a_put_needs_the_current_version_and_recreates_a_lease_unless_it_has_a_uid(server):
    async def put(holder, **metadata):
        body = server.manifest(LEASE, spec={"holderIdentity": holder}, **metadata)
        return (await server.call("PUT", LEASE, "a", body))["metadata"]

    first = await server.create(LEASE, labels={"a": "b"})
    second = await put("second", uid=first["uid"], resourceVersion=first["resourceVersion"])
    assert (second["uid"], second.get("labels")) == (first["uid"], None)
    assert await refusal(put("third", resourceVersion=first["resourceVersion"])) == 409

    await server.delete(LEASE)
    version = second["resourceVersion"]
    assert await refusal(put("third", uid=first["uid"], resourceVersion=version)) == 409
    assert (await put("third", resourceVersion=version))["uid"] != first["uid"]


async def test_a_patch_merges_maps_replaces_lists_and_keeps_the_version_if_it_changes_nothing(
    server,
):
    await server.create(INGRESS, labels={"kept": "1", "dropped": "1"})
    changed = await server.label(INGRESS, {"dropped": None, "added": "1"})
    assert changed["labels"] == {"kept": "1", "added": "1"}
    again = await server.label(INGRESS, {"added": "1"}, resourceVersion=changed["resourceVersion"])
    assert again["resourceVersion"] == changed["resourceVersion"]
    rules = [{"host": "b.example.test", "http": {"paths": [site_path("/b")]}}]
    spec = (await server.call("PATCH", INGRESS, "a", {"spec": {"rules": rules}}))["spec"]
    assert spec == {"ingressClassName": "none", "rules": rules}


async def test_status_is_written_only_through_its_subresource(server):
    status = {"status": {"state": "valid"}}
    await server.call("POST", CHALLENGE, body=server.manifest(CHALLENGE) | status)
    await server.call("PATCH", CHALLENGE, "a", status)
    assert (await server.get(CHALLENGE)).status.state == ""
    await server.call(
        "PATCH", CHALLENGE, "a", status | {"metadata": {"labels": {"a": "b"}}}, "/status"
    )
    obj = await server.get(CHALLENGE)
    assert (obj.status.state, obj.metadata.labels) == ("valid", {})


async def test_only_the_version_keeps_a_status_patch_off_a_recreated_challenge(server):
    def conclude(**metadata):
        body = {"metadata": metadata, "status": {"state": "valid"}}
        return server.call("PATCH", CHALLENGE, "a", body, "/status")

    first = await server.create(CHALLENGE)
    await server.delete(CHALLENGE)
    await server.create(CHALLENGE)
    assert await refusal(conclude(resourceVersion=first["resourceVersion"])) == 409
    assert (await conclude(uid=first["uid"]))["status"]["state"] == "valid"


async def test_a_pod_on_a_node_keeps_its_name_until_it_is_deleted_with_no_grace(server):
    await server.create(POD, spec={"nodeName": "none"})
    seen = (await server.get(POD)).metadata
    leaving = (await server.api.delete(POD, seen)).metadata
    assert leaving.deletion_grace_period_seconds == 7
    assert leaving.deletion_timestamp.timestamp() >= seen.created + 7
    again = (await server.api.delete(POD, seen)).metadata
    assert again.resource_version == leaving.resource_version
    assert await refusal(server.create(POD)) == 409
    assert await server.api.delete(POD, seen, force=True) is None
    assert await server.get(POD) is None


async def test_a_failed_pod_goes_at_once(server):
    await server.create(POD, spec={"nodeName": "none"})
    await server.call("PATCH", POD, "a", {"status": {"phase": "Failed"}}, "/status")
    assert await server.api.delete(POD, (await server.get(POD)).metadata) is None
    assert await server.get(POD) is None


async def test_a_finalizer_holds_an_object_until_it_is_removed(server):
    await server.create(CHALLENGE, finalizers=["example.test/hold"])
    held = (await server.api.delete(CHALLENGE, (await server.get(CHALLENGE)).metadata)).metadata
    assert (bool(held.deletion_timestamp), held.deletion_grace_period_seconds) == (True, 0)
    await server.api.patch(CHALLENGE, held, {"metadata": {"finalizers": []}})
    assert await server.get(CHALLENGE) is None


async def test_a_list_selects_by_the_presence_or_the_value_of_labels(server):
    for name, labels in {"a": {"x": "1", "y": "1"}, "b": {"x": "2"}, "c": {"z": "1"}}.items():
        await server.create(LEASE, name, labels=labels)
    for selector, names in {"": "abc", "x": "ab", "x=2": "b", "x=1,y=1": "a", "x,z": ""}.items():
        found = await server.api.list(LEASE, server.namespace, selector)
        assert sorted(lease.metadata.name for lease in found) == list(names)


async def test_a_watch_resumes_in_order_and_shows_a_lost_label_as_a_deletion(server):
    _, version = await server.api.list_with_version(LEASE, server.namespace)
    await server.create(LEASE, "unselected")
    made = await server.create(LEASE, labels={"x": "1"})
    changed = await server.label(LEASE, {"x": "2"})
    stripped = await server.label(LEASE, None)
    restored = await server.label(LEASE, {"x": "3"})
    await server.delete(LEASE)

    seen = await server.events(LEASE, version, 5, "x")
    assert [(event, meta.labels["x"]) for event, meta in seen] == [
        *(("ADDED", "1"), ("MODIFIED", "2"), ("DELETED", "2"), ("ADDED", "3"), ("DELETED", "3"))
    ]
    *versions, last = [meta.resource_version for _, meta in seen]
    assert versions == [meta["resourceVersion"] for meta in (made, changed, stripped, restored)]
    assert int(last) > int(versions[-1])
    assert await server.events(LEASE, versions[2], 2, "x") == seen[3:]


async def test_a_pod_is_marked_before_it_goes_even_with_no_grace(server):
    made = await server.create(POD)
    await server.delete(POD)
    seen = await server.events(POD, made["resourceVersion"], 2)
    graces = [(event, meta.deletion_grace_period_seconds) for event, meta in seen]
    assert graces == [("MODIFIED", 0), ("DELETED", 0)]


async def test_a_watch_from_a_forgotten_version_ends_with_410(server):
    # The real server's memory of a custom kind begins when its CRD is installed.
    await server.create(CHALLENGE)
    if server.namespace == "contract":
        server.transport.compact()
    assert await refusal(server.events(CHALLENGE, "1", 1)) == 410


async def test_dependents_are_collected_even_if_made_after_their_owner_was_replaced(server):
    owner = {"apiVersion": CHALLENGE.api_version, "kind": CHALLENGE.name, "name": "a"}
    first = owner | {"uid": (await server.create(CHALLENGE))["uid"], "controller": True}
    await server.create(SERVICE, "early", ownerReferences=[first])
    await server.delete(CHALLENGE)
    second = first | {"uid": (await server.create(CHALLENGE))["uid"]}
    await server.create(SERVICE, "kept", ownerReferences=[second])
    await server.create(SERVICE, "late", ownerReferences=[first])

    async def only_the_successors_is_left():
        found = await server.api.list(SERVICE, server.namespace)
        return [service.metadata.name for service in found] == ["kept"]

    await eventually(only_the_successors_is_left)
