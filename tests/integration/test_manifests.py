"""The chart and the SolverChallenge CRD, judged by a real API server."""

import copy

import pytest
import yaml

from tests.charts import EVERYTHING_ON, MANIFESTS, only, render
from tests.lab.api import ApiError
from tests.lab.install import run
from tests.lab.issuer import gateway, http01, rfc2136
from tests.lab.waiting import eventually

RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}
HTTP = {
    "type": "HTTP-01",
    "dnsName": "www.example.test",
    "token": "tok",
    "key": "tok.thumbprint",
    "solver": http01(),
}
DNS = HTTP | {"type": "DNS-01", "key": "k" * 43, "solver": rfc2136()}
PLUGIN = {"groupName": "acme-solver.io", "solverName": "mine", "config": {"any": [{"thing": 1}]}}


def solver_challenge(spec):
    return {"kind": "SolverChallenge", "metadata": {"generateName": "one-"}, "spec": spec}


async def allowed(api, user, verb, resource, namespace=None):
    name, _, group = resource.partition(".")
    attributes = {"verb": verb, "resource": name, "group": group, "namespace": namespace}
    review = {"user": user, "resourceAttributes": attributes}
    reply = await api.create({"kind": "SubjectAccessReview", "metadata": {}, "spec": review})
    return reply["status"]["allowed"]


async def test_with_every_option_on_it_is_valid_and_its_pods_pass_restricted(new_tenant):
    own = await new_tenant(RESTRICTED)
    values = {"watchNamespaces": [own.namespace], "clusterResourceNamespace": own.namespace}
    objects = render(own.namespace, **EVERYTHING_ON | values)
    built_in = [each for each in objects if "monitoring.coreos.com" not in each["apiVersion"]]
    await own.create(only(objects, "ServiceAccount"))
    for kind in ("Deployment", "Job"):
        pod = copy.deepcopy(only(objects, kind)["spec"]["template"])
        pod["metadata"] |= {"name": kind.lower(), "namespace": own.namespace}
        built_in.append({"apiVersion": "v1", "kind": "Pod", **pod})

    applied = await run(
        *("kubectl", "apply", "--dry-run=server", "--validate=strict", "-f", "-"),
        input=yaml.safe_dump_all(built_in),
    )

    assert "pod/deployment created" in applied.stdout
    assert "pod/job created" in applied.stdout


async def test_the_kustomize_base_is_valid(tenant):
    rendered = await run("kubectl", "kustomize", MANIFESTS)
    moved = rendered.stdout.replace("namespace: acme-solver", f"namespace: {tenant.namespace}")

    applied = await run(
        *("kubectl", "apply", "--dry-run=server", "--validate=strict", "-f", "-"), input=moved
    )

    assert "deployment.apps/acme-solver created" in applied.stdout
    assert "solverchallenges.acme-solver.io" in applied.stdout


async def test_with_watched_namespaces_it_has_no_rights_in_others(api, tenant, install):
    await eventually(lambda: allowed(api, install.user, "get", "secrets", tenant.namespace))
    refused = [
        ("get", "secrets", "default"),
        ("create", "pods", "default"),
        ("list", "secrets", tenant.namespace),
        ("delete", "challenges.acme.cert-manager.io", tenant.namespace),
        ("update", "leases.coordination.k8s.io", tenant.namespace),
        ("list", "challenges.acme.cert-manager.io", None),
    ]

    assert [each for each in refused if await allowed(api, install.user, *each)] == []


async def test_a_namespaces_editors_may_ask_for_challenges(api, tenant):
    for role in render(tenant.namespace):
        if role["metadata"]["name"].endswith((":view", ":edit")):
            await api.create(role)
    for role in ("view", "edit"):
        await tenant.create(
            {
                "kind": "RoleBinding",
                "metadata": {"name": role},
                "roleRef": {"kind": "ClusterRole", "name": role},
                "subjects": [{"kind": "User", "name": f"may-{role}"}],
            }
        )

    def may(role, verb):
        resource = "solverchallenges.acme-solver.io"
        return allowed(api, f"may-{role}", verb, resource, tenant.namespace)

    for role, verb in (("edit", "create"), ("edit", "watch"), ("view", "list")):
        await eventually(lambda role=role, verb=verb: may(role, verb))
    assert not await may("view", "create")


async def test_the_api_server_keeps_a_good_solver_challenge_as_it_was_written(tenant):
    pod = {
        "spec": {"resources": {"limits": {"cpu": 1, "memory": "64Mi"}}, "priorityClassName": "a"}
    }
    for spec in (
        HTTP,
        HTTP | {"dnsName": "2001:db8::1", "solver": gateway(podTemplate=pod)},
        HTTP | {"solver": {"http01": {"ingress": {}}, "waitInsteadOfSelfCheck": "1m30s"}},
        DNS,
        DNS | {"solver": {"dns01": {"webhook": PLUGIN}, "selector": {"dnsZones": ["a.test"]}}},
    ):
        assert (await tenant.create(solver_challenge(spec)))["spec"] == spec


async def test_the_api_server_refuses_a_bad_solver_challenge_and_says_why(tenant):
    two_providers = {"dns01": rfc2136()["dns01"] | {"webhook": PLUGIN}}
    for spec, why in (
        (HTTP | {"type": "TLS-ALPN-01"}, "spec.type"),
        (DNS | {"dnsName": "*.example.test"}, 'without "\\*."'),
        (HTTP | {"token": "../x"}, "spec.token"),
        (HTTP | {"key": "other.thumbprint"}, "key is the key authorization"),
        (DNS | {"key": HTTP["key"]}, "key is the TXT value"),
        (HTTP | {"solver": rfc2136()}, "HTTP-01 needs solver.http01"),
        (HTTP | {"solver": http01() | rfc2136()}, "exactly one of http01 and dns01"),
        (HTTP | {"solver": {"http01": {}}}, "exactly one of ingress and gatewayHTTPRoute"),
        (HTTP | {"solver": http01(name="site")}, "at most one of class"),
        (HTTP | {"solver": http01() | {"waitInsteadOfSelfCheck": "5"}}, "waitInsteadOfSelfCheck"),
        (DNS | {"solver": two_providers}, "exactly one DNS provider"),
        (DNS | {"solver": {"dns01": {"cloudDNS": {}}}}, "cloudDNS.project: Required"),
    ):
        with pytest.raises(ApiError, match=why):
            await tenant.create(solver_challenge(spec))


async def test_a_solver_challenge_cannot_be_changed_even_inside_a_plugins_config(tenant):
    made = await tenant.create(solver_challenge(DNS | {"solver": {"dns01": {"webhook": PLUGIN}}}))
    config = {"solver": {"dns01": {"webhook": {"config": {"any": 2}}}}}

    for change in ({"dnsName": "other.example.test"}, config):
        with pytest.raises(ApiError, match="spec cannot be changed"):
            await tenant.patch("solverchallenges", made["metadata"]["name"], {"spec": change})


async def test_kubectl_shows_a_solver_challenges_conditions(tenant):
    condition = {"reason": "PodStarting", "lastTransitionTime": "2026-01-01T00:00:00Z"}
    conditions = [
        {"type": "Presented", "status": "True", **condition},
        {"type": "Ready", "status": "False", **condition},
    ]
    await tenant.create(solver_challenge(HTTP) | {"status": {"conditions": conditions}})

    table = await run("kubectl", "-n", tenant.namespace, "get", "solverchallenges", "--no-headers")

    assert table.stdout.split()[1:6] == ["HTTP-01", HTTP["dnsName"], "True", "False", "PodStarting"]
