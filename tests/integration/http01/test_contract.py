"""cert-manager's fields mean what they mean there, and one that cannot be used is named."""

import json

import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from tests.integration.http01.tools import mend, ready_pod, solver_name, stalled
from tests.lab import pki
from tests.lab.install import run
from tests.lab.issuer import http01
from tests.lab.layout import CERT_MANAGER_IMAGE, INGRESS_CLASS, NODE_IP
from tests.lab.waiting import eventually


async def test_a_cluster_issuer_reads_its_key_from_the_cluster_resource_namespace(
    install, embed, new_issuer
):
    await embed()
    issuer = await new_issuer(secrets_in=install.namespace)
    await (await issuer.order()).issued()
    await install.assert_nothing_left()


async def test_an_ip_address_is_validated_through_a_route_with_no_host(embed, issuer):
    await embed()
    await (await issuer.order(NODE_IP)).issued()


async def test_cert_managers_solver_image_can_take_the_place_of_ours(embed, issuer):
    await embed(f"--acme-http01-solver-image={CERT_MANAGER_IMAGE}", "--solver-image=absent")
    await (await issuer.order()).valid()


async def test_the_templates_class_and_service_type_reach_the_objects(tenant, embed, issuer):
    await tenant.create({"kind": "ServiceAccount", "metadata": {"name": "solver"}})
    expression = {"key": "kubernetes.io/os", "operator": "Exists"}
    required = {"nodeSelectorTerms": [{"matchExpressions": [expression]}]}
    spec = {
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}},
        "imagePullSecrets": [{"name": "registry"}],
        "priorityClassName": "system-cluster-critical",
        "serviceAccountName": "solver",
    }
    merged = {
        "nodeSelector": {"kubernetes.io/hostname": "lab"},
        "tolerations": [{"key": "spot", "operator": "Exists"}],
        "securityContext": {"fsGroup": 2000},
        "resources": {"limits": {"cpu": "250m"}, "requests": {"memory": "32Mi"}},
    }
    labels = {"team": "web", "acme.cert-manager.io/http01-solver": "false"}
    allow_list = {"haproxy.org/whitelist-source-range": "192.0.2.0/24"}
    solver = http01(
        ingressClassName=None,
        serviceType=None,
        podTemplate={
            "metadata": {"labels": labels, "annotations": {"a": "b"}},
            "spec": spec | merged,
        },
        ingressTemplate={"metadata": {"labels": labels, "annotations": allow_list}},
        **{"class": INGRESS_CLASS},
    )
    running = await embed("--acme-http01-solver-extra-labels=cost=acme")
    order = await stalled(issuer, solver=solver)

    pod = await ready_pod(tenant)
    (ingress,) = await eventually(lambda: tenant.list("ingresses"))
    service = await tenant.get("services", solver_name(order))

    assert {name: pod["spec"][name] for name in spec} == spec
    assert pod["spec"]["nodeSelector"] == {"kubernetes.io/os": "linux"} | merged["nodeSelector"]
    assert merged["tolerations"][0] in pod["spec"]["tolerations"]
    assert pod["spec"]["securityContext"]["fsGroup"] == 2000
    assert pod["spec"]["containers"][0]["resources"] == {
        "limits": {"cpu": "250m", "memory": "64Mi"},
        "requests": {"cpu": "10m", "memory": "32Mi"},
    }
    assert pod["metadata"]["annotations"]["a"] == "b"
    for thing in (pod, ingress):
        wanted = {"team": "web", "cost": "acme", "acme.cert-manager.io/http01-solver": "true"}
        assert wanted.items() <= thing["metadata"]["labels"].items()
    annotations = ingress["metadata"]["annotations"]
    del annotations["acme-solver.io/settings"]
    assert annotations == allow_list | {"kubernetes.io/ingress.class": INGRESS_CLASS}
    assert "ingressClassName" not in ingress["spec"]
    assert service["spec"]["type"] == "NodePort"
    await mend(order)
    await running.valid(order)


MALFORMED = [
    ({"solver": {}}, "UnknownSolver", "spec.solver.http01"),
    ({"solver": {"http01": {}}}, "UnknownSolver", "gatewayHTTPRoute"),
    ({"solver": http01(**{"class": "nginx"})}, "InvalidChallenge", "ingressClassName"),
    ({"solver": http01(serviceType="LoadBalancer")}, "InvalidChallenge", "serviceType"),
    (
        {"solver": http01() | {"waitInsteadOfSelfCheck": "soon"}},
        "InvalidChallenge",
        "spec.solver.waitInsteadOfSelfCheck",
    ),
    ({"token": ""}, "InvalidChallenge", "spec.token"),
    ({"token": "../../admin"}, "InvalidChallenge", "spec.token"),
    ({"key": "$(HOME)"}, "InvalidChallenge", "spec.key"),
    ({"dnsName": "a b\r\nHost: x"}, "InvalidChallenge", "spec.dnsName"),
    ({"url": "file:///etc/passwd"}, "InvalidChallenge", "spec.url"),
    ({"issuerRef": {"name": "ca", "kind": "Vault"}}, "InvalidChallenge", "spec.issuerRef.kind"),
    ({"issuerRef": {"name": "absent"}}, "IssuerNotFound", "spec.issuerRef"),
]


async def test_challenges_that_cannot_be_understood_name_the_field_and_disturb_no_other(
    tenant, install, embed, issuer, audit
):
    await embed("--max-concurrent-http01=1")
    order = await issuer.order(*tenant.hosts(len(MALFORMED)), create=False)
    for challenge, (changes, _, _) in zip(order.challenges, MALFORMED, strict=True):
        challenge["spec"] |= changes
    await order.create_challenges()

    await (await issuer.order()).valid()

    async def all_reported():
        statuses = await order.statuses()
        return all(statuses) and statuses

    for status, (_, code, field) in zip(await eventually(all_reported), MALFORMED, strict=True):
        assert status["state"] == "pending"
        assert status["reason"].startswith(f"{code}: ") and field in status["reason"]
        assert status["reason"].isprintable()
    assert len(audit.creates("pods", user=install.user)) == 1


async def test_a_challenge_resumes_at_once_when_its_issuer_is_mended(tenant, embed, issuer):
    order = await issuer.order(create=False)
    original = await tenant.get("issuers", issuer.name)
    await tenant.delete("issuers", issuer.name)
    running = await embed()
    await order.create_challenges()
    await order.reason("IssuerNotFound")
    await running.pass_time(130, step=10)

    metadata = {"name": issuer.name, "annotations": {"acme-solver.io/http01-settle": "1s"}}
    await tenant.create({"kind": "Issuer", "metadata": metadata, "spec": original["spec"]})
    assert "status.acme.uri" in await order.reason("IssuerNotReady", timeout=45)
    await tenant.patch("issuers", issuer.name, {"status": original["status"]}, subresource="status")
    assert "http01-settle-time" in await order.reason("InvalidSetting", timeout=45)
    await issuer.patch({"metadata": {"annotations": None}})

    await order.valid()


@pytest.mark.parametrize(
    ("data", "code", "words"),
    [
        (None, "SecretMissing", "does not exist"),
        ({"other": "x"}, "SecretMissing", "'tls.key'"),
        ({"tls.key": "MARKER"}, "AccountKeyInvalid", "PEM"),
        (
            {"tls.key": pki.key_pem(ec.generate_private_key(ec.SECP256R1()))},
            "AccountKeyInvalid",
            "RSA",
        ),
    ],
    ids=["no Secret", "no such key", "not a key", "not RSA"],
)
async def test_a_bad_account_key_is_named_and_read_again(tenant, embed, issuer, data, code, words):
    await tenant.delete("secrets", issuer.secret_name)
    if data:
        await tenant.secret(issuer.secret_name, data)
    running = await embed()
    order = await issuer.order()

    reason = await order.reason(code)

    assert words in reason and "privateKeySecretRef" in reason and "MARKER" not in reason
    await tenant.secret(issuer.secret_name, {"tls.key": pki.key_pem(issuer.account.key)})
    await running.valid(order)


async def test_no_object_that_a_tenant_can_write_stops_the_watch(tenant, embed, issuer):
    nested = "[" * 3000 + "]" * 3000
    config = {"webhook": {"groupName": "a.test", "solverName": "b", "config": {"deep": "NESTED"}}}
    spec = {"type": "DNS-01", "dnsName": tenant.domain, "token": "t" * 43, "key": "k" * 43}
    native = {"apiVersion": "acme-solver.io/v1alpha1", "kind": "SolverChallenge"}
    native |= {"metadata": {"name": "deep"}, "spec": spec | {"solver": {"dns01": config}}}
    await embed()
    manifest = json.dumps(native).replace('"NESTED"', nested)
    await run(
        "kubectl", "create", "--raw", tenant.path("solverchallenges"), "-f", "-", input=manifest
    )
    order = await issuer.order()
    year_zero = [
        {"op": "replace", "path": "/metadata/managedFields/0/time", "value": "0000-01-01T00:00:00Z"}
    ]
    await tenant.patch("challenges", order.challenge["metadata"]["name"], year_zero)

    await order.valid()
    await run(
        "kubectl",
        "-n",
        tenant.namespace,
        "wait",
        "--for=condition=Ready=False",
        "solverchallenge/deep",
    )
    await run("kubectl", "-n", tenant.namespace, "delete", "solverchallenge/deep")
