"""The controller from its own manifests and image, with solver pods on a real kubelet."""

import pytest

from tests.lab.issuer import Issuer, certificate_names, rfc2136
from tests.lab.layout import IMAGE, spare_address
from tests.lab.release import RESTRICTED
from tests.lab.tenant import has_condition
from tests.lab.waiting import eventually

pytestmark = pytest.mark.exclusive


async def test_twelve_names_take_twelve_restricted_pods_and_leave_nothing(
    new_release, new_tenant, audit
):
    release = new_release()
    await release.helm()
    tenant = await new_tenant(RESTRICTED)
    order = await (await Issuer.create(tenant)).order(*tenant.hosts(12))

    certificate = await order.issued(timeout=180)

    assert certificate_names(certificate) == sorted(tenant.hosts(12))
    await release.assert_nothing_left(tenant)
    attempts = audit.requests("pods", tenant.namespace, verb="create")
    assert [(each.user, each.code) for each in attempts] == [(release.user, 201)] * 12
    assert not audit.requests(user=release.user, code=403)


async def test_an_evicted_pod_is_replaced_once(new_release, tenant, issuer, zones, audit, tmp_path):
    release = new_release("acme-solver")
    await release.kustomize(tmp_path)
    # While the name points elsewhere the check fails, and the pod stays up.
    name = tenant.host("app")
    await zones.point(name, spare_address())
    order = await issuer.order(name)
    (first,) = await eventually(tenant.ready_pods)
    assert first["spec"]["containers"][0]["image"] == IMAGE

    await tenant.evict(first["metadata"]["name"])
    await eventually(lambda: tenant.ready_pods(other_than=first))
    await zones.point(name)

    await order.issued()
    await release.assert_nothing_left(tenant)
    assert len(audit.creates("pods", tenant.namespace)) == 2


async def test_the_charts_check_runs_as_a_job_with_the_controllers_rights(
    new_release, tenant, audit
):
    await Issuer.create(tenant, rfc2136(), name="keyless")
    await tenant.delete("secrets", "tsig")
    await tenant.apply({"kind": "Namespace", "metadata": {"name": "cert-manager"}})
    release = new_release()
    await release.helm(check={"enabled": True})

    async def has_failed():
        return has_condition(await release.api.get("jobs", "acme-solver-check-1"), "Failed")

    await eventually(has_failed, 120)

    log = await release.log("check")
    assert f"{tenant.namespace}/keyless" in log and "SecretMissing" in log
    assert audit.requests("secrets", tenant.namespace, user=release.user, name="tsig", code=404)
