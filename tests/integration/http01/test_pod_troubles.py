"""A solver pod that is refused, cannot start or cannot be reached: the reason says which."""

import json

import pytest

from solvers.controller.app import Outside
from solvers.http01.probe import SelfCheck
from tests.integration.http01.tools import (
    load_balancer,
    mend,
    ready_pod,
    stalled,
    uid,
)
from tests.lab.admission import pod_mutator
from tests.lab.issuer import http01
from tests.lab.layout import IMAGE, PAUSE_IMAGE
from tests.lab.light_node import TAINT, TAINTED_POOL
from tests.lab.light_pod import PRIVATE_IMAGE, ROOT_IMAGE
from tests.lab.waiting import eventually

RESTRICTED = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}


async def set_quota(tenant, **hard):
    quota = {"kind": "ResourceQuota", "metadata": {"name": "small"}, "spec": {"hard": hard}}
    await tenant.apply(quota)

    async def enforced():
        return (await tenant.get("resourcequotas", "small"))["status"].get("hard") == hard

    await eventually(enforced)


async def test_a_full_quota_is_named_and_tried_at_most_15_times_in_ten_minutes(
    tenant, install, embed, issuer, audit
):
    await set_quota(tenant, **{"pods": "0", "limits.cpu": "4", "requests.memory": "1Gi"})
    running = await embed()
    order = await issuer.order()
    assert "exceeded quota: small" in await order.reason("QuotaExceeded")

    await running.pass_time(590)

    assert 5 <= len(audit.requests("pods", user=install.user, verb="create")) <= 15
    assert len(audit.writes("challenges/status", user=install.user)) == 1
    assert await tenant.list("services") == []
    await set_quota(tenant, **{"pods": "1", "limits.cpu": "4", "requests.memory": "1Gi"})
    await running.pass_time(60)
    await running.valid(order)


async def test_the_default_pod_passes_the_restricted_profile(tenant, embed, issuer):
    await tenant.patch("namespaces", tenant.namespace, RESTRICTED)
    await embed()
    await stalled(issuer)

    pod = await ready_pod(tenant)

    spec = pod["spec"]
    assert spec["automountServiceAccountToken"] is False and "volumes" not in spec
    assert spec["containers"][0]["securityContext"]["readOnlyRootFilesystem"] is True
    assert spec["nodeSelector"] == {"kubernetes.io/os": "linux"}
    assert pod["metadata"]["ownerReferences"][0]["blockOwnerDeletion"] is False


async def test_an_injected_root_container_is_named(tenant, embed, issuer):
    init = [{"name": "mesh-init", "image": ROOT_IMAGE}]
    async with pod_mutator(tenant, [{"op": "add", "path": "/spec/initContainers", "value": init}]):
        await embed()
        refused_by_node = await issuer.order()
        assert "mesh-init" in await refused_by_node.reason("ContainerFailing")

        context = {"podTemplate": {"spec": {"securityContext": {"runAsNonRoot": False}}}}
        await (await issuer.order(solver=http01(**context))).valid()

        await tenant.patch("namespaces", tenant.namespace, RESTRICTED)
        refused_by_policy = await issuer.order()
        assert "mesh-init" in await refused_by_policy.reason("PodSecurityDenied")


async def test_a_pod_gets_no_sidecar_and_pins_no_node(tenant, embed, issuer):
    await embed()
    await stalled(issuer)

    annotations = (await ready_pod(tenant))["metadata"]["annotations"]
    assert annotations["sidecar.istio.io/inject"] == "false"
    assert annotations["cluster-autoscaler.kubernetes.io/safe-to-evict"] == "true"


async def test_a_pod_that_a_mesh_changed_is_not_replaced(tenant, install, embed, issuer, audit):
    sidecar = {"name": "proxy", "image": PAUSE_IMAGE}
    template = {"metadata": {"annotations": {"sidecar.istio.io/inject": "true"}}}
    operations = [
        {"op": "add", "path": "/spec/containers/-", "value": sidecar},
        {"op": "add", "path": "/metadata/annotations/acme-solver.io~1settings", "value": "x"},
    ]
    async with pod_mutator(tenant, operations):
        running = await embed()
        order = await stalled(issuer, solver=http01(podTemplate=template))
        pod = await ready_pod(tenant)
        await running.pass_time(180, step=10)
        await mend(order)
        await running.valid(order, step=10)

    assert pod["metadata"]["annotations"]["sidecar.istio.io/inject"] == "true"
    assert [container["name"] for container in pod["spec"]["containers"]] == ["acmesolver", "proxy"]
    assert len(audit.creates("pods", user=install.user)) == 1


async def test_a_taint_gives_the_schedulers_verdict_and_a_toleration_mends_it(embed, issuer):
    await embed(f"--solver-pod-template={json.dumps({'spec': {'nodeSelector': TAINTED_POOL}})}")

    stuck = await issuer.order()
    tolerant = {"spec": {"tolerations": [{"key": TAINT, "operator": "Exists"}]}}
    await (await issuer.order(solver=http01(podTemplate=tolerant))).valid()

    assert "untolerated taint" in await stuck.reason("PodUnschedulable")


async def test_an_image_that_cannot_be_pulled_is_named_and_replaced_once_corrected(
    tenant, install, embed, issuer, audit
):
    running = await embed(f"--solver-image={PRIVATE_IMAGE}")
    order = await stalled(issuer)
    reason = await order.reason("ImagePullFailed")
    assert PRIVATE_IMAGE in reason and f"namespace {tenant.namespace}" in reason
    await running.pass_time(100, step=10)
    assert len(audit.creates("pods", user=install.user)) == 1
    await running.stop()

    secrets = json.dumps({"spec": {"imagePullSecrets": [{"name": "registry"}]}})
    running = await embed(f"--solver-image={PRIVATE_IMAGE}", f"--solver-pod-template={secrets}")
    pod = await ready_pod(tenant)
    assert pod["spec"]["imagePullSecrets"] == [{"name": "registry"}]
    await running.stop()

    # A ready pod stays, whatever changes.
    running = await embed(f"--solver-image={IMAGE}")
    await running.pass_time(30, step=10)
    assert uid(await ready_pod(tenant)) == uid(pod)
    await mend(order)
    await running.valid(order)
    assert len(audit.creates("pods", user=install.user)) == 2


async def test_a_ready_pod_behind_a_route_that_times_out_gives_the_port_and_label(
    tenant, embed, issuer
):
    async def never(reader):
        await reader.read()

    async with load_balancer(never) as address:
        running = await embed(outside=_impatient())
        order = await stalled(issuer, address=address)
        await ready_pod(tenant)
        reason = await running.reason(order, "BackendUnreachable", step=8)

    assert "The pod is ready, but the route fails" in reason
    assert "port 8089" in reason and "acme.cert-manager.io/http01-solver=true" in reason


def _impatient():
    return Outside(self_check=lambda clock, _: SelfCheck(clock, timeout=1))


async def cpu_limits(tenant):
    pods = await tenant.list("pods")
    return [pod["spec"]["containers"][0]["resources"]["limits"]["cpu"] for pod in pods]


async def test_a_quota_on_cpu_limits_holds_as_many_pods_as_it_did_for_cert_manager(
    tenant, embed, issuer
):
    await set_quota(tenant, **{"limits.cpu": "1"})
    running = await embed()
    for _ in range(2):
        await stalled(issuer)
    await eventually(tenant.ready_pods)

    await running.valid(await issuer.order())

    assert set(await cpu_limits(tenant)) == {"100m"}


@pytest.mark.parametrize(
    "rule", [{"maxLimitRequestRatio": {"cpu": "12"}}, {"max": {"cpu": "500m"}}]
)
async def test_a_limit_range_lowers_an_unset_cpu_limit_and_never_a_chosen_one(
    tenant, embed, issuer, rule
):
    spec = {"limits": [{"type": "Container", **rule}]}
    await tenant.create({"kind": "LimitRange", "metadata": {"name": "small"}, "spec": spec})
    await embed()
    template = {"spec": {"resources": {"limits": {"cpu": "1"}}}}
    chosen = await issuer.order(solver=http01(podTemplate=template))
    assert "cpu" in await chosen.reason("AdmissionDenied")

    await (await issuer.order()).valid()

    (event,) = await eventually(lambda: tenant.events("AdmissionDenied"))
    assert event["involvedObject"]["name"] == chosen.challenge["metadata"]["name"]
