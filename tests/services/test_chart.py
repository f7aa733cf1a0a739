"""What the chart renders. tests/integration/test_manifests.py applies it to an API server."""

import json
import os
import re
import tomllib

import pytest
import yaml

from solvers.model.limits import LONGEST_FAREWELL
from solvers.model.ways import TOKEN_PAGES
from tests.charts import CHART, EVERYTHING_ON, MANIFESTS, ROOT, Refused, kustomize, only, render


def pod_of(objects, kind="Deployment"):
    return only(objects, kind)["spec"]["template"]


def images_of(objects):
    pod = pod_of(objects)
    solver_image = pod["metadata"]["annotations"]["acme-solver.io/solver-image"]
    return {pod["spec"]["containers"][0]["image"], solver_image}


def identities(objects):
    return [(o["kind"], o["metadata"].get("namespace"), o["metadata"]["name"]) for o in objects]


@pytest.fixture(scope="module")
def everything():
    return render(**EVERYTHING_ON)


def test_the_kustomize_base_is_the_chart_with_its_defaults():
    base = list(yaml.safe_load_all((MANIFESTS / "base/controller.yaml").read_text()))
    assert base == render(crds={"enabled": False}), "run `make manifests`"


def test_helm_and_kustomize_install_the_same_crds_once():
    def crds(objects):
        return [each["spec"] for each in objects if each["kind"] == "CustomResourceDefinition"]

    shipped = crds(kustomize(MANIFESTS))
    assert len(shipped) == 2
    assert crds(render("acme-solver", "--include-crds")) == shipped, "run `make manifests`"


def test_an_overlay_moves_the_install_and_changes_both_images(tmp_path):
    overlay = {
        "resources": [os.path.relpath(MANIFESTS, tmp_path)],
        "namespace": "elsewhere",
        "images": [{"name": "localhost/acme-solver", "newName": "example.test/s", "newTag": "9"}],
    }
    (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump(overlay))

    objects = kustomize(tmp_path)

    assert images_of(objects) == {"example.test/s:9"}
    assert only(objects, "Namespace")["metadata"]["name"] == "elsewhere"
    assert {s["namespace"] for o in objects for s in o.get("subjects", [])} == {"elsewhere"}


def test_the_default_image_is_this_release_and_names_no_registry():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert images_of(render()) == {f"localhost/acme-solver:{version}"}


def test_a_digest_wins_over_a_tag():
    digest = "sha256:" + "a" * 64
    image = {"repository": "example.test/s", "tag": "1", "digest": digest}
    assert images_of(render(image=image)) == {f"example.test/s@{digest}"}


def test_two_installs_share_no_object():
    own = {"admissionPolicy": {"enabled": True}, "rbac": {"secrets": ["*/a", "shop/b"]}}
    values = EVERYTHING_ON | own | {"crds": {"enabled": False}}
    both = identities(render("one", **values) + render("other", **values))
    assert len(both) == len(set(both))


def test_solver_pods_get_the_pull_secrets_beside_their_own_defaults(everything):
    flags = dict(
        arg.partition("=")[::2] for arg in pod_of(everything)["spec"]["containers"][0]["args"]
    )
    assert json.loads(flags["--solver-pod-template"])["spec"] == {
        "imagePullSecrets": [{"name": "registry"}],
        "tolerations": [{"key": "edge", "operator": "Exists"}],
    }


def test_the_api_server_is_reached_without_the_proxy(everything):
    env = {v["name"]: v.get("value") for v in pod_of(everything)["spec"]["containers"][0]["env"]}
    assert env["HTTPS_PROXY"] == "http://proxy.example.test:3128"
    assert env["NO_PROXY"] == "$(KUBERNETES_SERVICE_HOST),.svc,10.0.0.0/8"


@pytest.mark.parametrize("kind", ["Deployment", "Job"])
def test_every_library_is_pointed_at_the_mounted_ca_bundle(kind):
    values = {"caBundle": {"configMap": "roots", "key": "all.pem"}, "check": {"enabled": True}}
    pod = pod_of(render(**values), kind)["spec"]
    (container,) = pod["containers"]
    (volume,) = (each for each in pod["volumes"] if "configMap" in each)
    (mount,) = (each for each in container["volumeMounts"] if each["name"] == volume["name"])
    (item,) = volume["configMap"]["items"]

    assert (volume["configMap"]["name"], item["key"]) == ("roots", "all.pem")
    path = f"{mount['mountPath']}/{item['path']}"
    pointing = {each["name"] for each in container["env"] if each.get("value") == path}
    assert pointing == {"SSL_CERT_FILE", "AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}


def test_the_namespace_label_is_opt_in():
    def flags(**values):
        (container,) = only(render(**values), "Deployment")["spec"]["template"]["spec"][
            "containers"
        ]
        return container["args"]

    assert set(flags(metrics={"namespaceLabel": True})) - set(flags()) == {
        "--metrics-namespace-label"
    }


def test_the_check_runs_as_the_controller_would_but_is_not_taken_for_it(everything):
    controller, check = pod_of(everything), pod_of(everything, "Job")
    ours, its = controller["spec"]["containers"][0], check["spec"]["containers"][0]

    assert its["args"] == ["check", *ours["args"][1:]]
    assert its["env"] == ours["env"]
    assert check["spec"]["serviceAccountName"] == controller["spec"]["serviceAccountName"]
    assert check["metadata"]["labels"]["azure.workload.identity/use"] == "true"
    selector = only(everything, "Service")["spec"]["selector"].items()
    assert selector <= controller["metadata"]["labels"].items()
    assert not selector <= check["metadata"]["labels"].items()


def test_the_monitoring_objects_carry_the_shipped_files(everything):
    rules = yaml.safe_load((CHART / "files/alerts.yaml").read_text())
    dashboard = (CHART / "files/dashboard.json").read_text()
    selector = only(everything, "ServiceMonitor")["spec"]["selector"]["matchLabels"]

    assert only(everything, "PrometheusRule")["spec"] == rules
    assert only(everything, "ConfigMap")["data"] == {"acme-solver.json": dashboard}
    assert selector.items() <= only(everything, "Service")["metadata"]["labels"].items()


def test_a_native_install_has_no_right_to_anything_of_cert_managers():
    objects = render(sources=["native"], watchNamespaces=["shop"], check={"enabled": True})
    groups = {g for o in objects for rule in o.get("rules", []) for g in rule["apiGroups"]}

    assert not [group for group in groups if group.endswith("cert-manager.io")]
    assert {namespace for _, namespace, _ in identities(objects)} == {None, "acme-solver", "shop"}


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"replicas": 2}, "replicas"),
        ({"image": {"repository": "example.test/s:1.0"}}, "repository"),
        ({"sources": []}, "sources"),
        ({"rbac": {"creat": False}}, "creat"),
        ({"rbac": {"secrets": ["account"]}}, "secrets"),
        ({"rbac": {"secrets": ["shop/acme-*"]}}, "secrets"),
        ({"challengeTypes": []}, "challengeTypes"),
        ({"challengeTypes": ["HTTP-01"]}, "privateKeySecretRef in rbac.secrets"),
        ({"admissionPolicy": {"enable": True}}, "enable"),
        ({"crds": {"keep": True}}, "keep"),
        ({"resources": {"limit": {}}}, "limit"),
        ({"serviceAccount": {"create": False}}, "serviceAccount.name"),
        ({"fullnameOverride": "Solver"}, "fullnameOverride"),
        ({"commonLabels": {"app.kubernetes.io/component": "a"}}, "app.kubernetes.io/component"),
        ({"topologySpreadConstraints": [{"maxskew": 1}]}, "maxskew"),
        ({"serviceMonitor": {"relabelings": [{"target_label": "a"}]}}, "target_label"),
        ({"watchNamespaces": "a,b"}, "watchNamespaces"),
        ({"webhookGroups": ["*"]}, "webhookGroups"),
        ({"webhookGroups": ["rbac.authorization.k8s.io"]}, "webhookGroups"),
        ({"solverPodTemplate": {"tolerations": []}}, "tolerations"),
        ({"http01": {"responder": "pods"}}, "responder"),
        ({"http01": {"standing": [{"domains": ["a.test"]}]}}, "namespaces"),
        ({"http01": {"standing": [{"domains": ["a*.test"], "namespaces": ["a"]}]}}, "domains"),
        ({"http01": {"standingIngress": {"enabled": True}}}, "http01.standing"),
    ],
)
def test_a_wrong_value_is_refused_by_name(values, named):
    with pytest.raises(Refused, match=named):
        render(**values)


def test_every_value_is_documented():
    manual = (ROOT / "docs/installing.md").read_text()
    values = yaml.safe_load((CHART / "values.yaml").read_text())
    assert [name for name in values if f"`{name}`" not in manual] == []


GRANT = {"domains": ["*.shop.test"], "namespaces": ["*"]}


def responder_of(objects, kind):
    return only([o for o in objects if o["metadata"]["name"] == "acme-solver-responder"], kind)


@pytest.mark.parametrize(
    ("http01", "installed"),
    [
        ({}, ""),
        (None, ""),
        ({"responder": "standing"}, "standing"),
        ({"standing": [GRANT]}, "pod,standing"),
        ({"responder": "shared"}, "shared"),
        ({"otherResponders": ["shared", "pod"], "standing": [GRANT]}, "pod,shared,standing"),
    ],
)
def test_only_the_installed_ways_get_a_responder_and_rights(http01, installed):
    objects = render(http01=http01)
    rules = [rule for each in objects for rule in each.get("rules", [])]
    verbs = {v for rule in rules if rule["resources"] == ["endpointslices"] for v in rule["verbs"]}
    pods = {
        o["metadata"]["name"]: o["spec"]["template"] for o in objects if o["kind"] == "Deployment"
    }
    flags = pods["acme-solver"]["spec"]["containers"][0]["args"]

    assert ("create" in verbs) == ("shared" in installed)
    assert ("acme-solver-responder" in pods) == bool(verbs) == bool(installed)
    assert (f"--http01-other-responders={installed}" in flags) == bool(installed)


def test_the_responder_has_its_pages_and_outlasts_its_farewell_and_is_not_the_controller():
    objects = render(http01={"responder": "shared"}, podLabels={"cloud-identity": "yes"})
    deployment = responder_of(objects, "Deployment")["spec"]
    labels = deployment["template"]["metadata"]["labels"]
    (rule,) = responder_of(objects, "Role")["rules"]

    pages = [each["metadata"]["name"] for each in objects if each["kind"] == "ConfigMap"]
    assert pages == rule["resourceNames"] == list(TOKEN_PAGES)
    assert deployment["template"]["spec"]["terminationGracePeriodSeconds"] > LONGEST_FAREWELL
    assert deployment["replicas"] == 2 and "cloud-identity" not in labels
    budget = responder_of(objects, "PodDisruptionBudget")["spec"]
    assert budget["selector"]["matchLabels"].items() <= labels.items()
    assert [port["targetPort"] for port in responder_of(objects, "Service")["spec"]["ports"]] == [
        8089
    ]


def test_rehearse_only_may_write_to_nothing_of_an_issuers():
    objects = render(rehearseOnly=True, rehearseBefore="14d")
    rules = [
        r
        for o in objects
        if not o["metadata"]["name"].endswith(":edit")
        for r in o.get("rules", [])
    ]
    theirs = [
        r for r in rules if re.search("challenges|orders|issuers|certif", str(r["resources"]))
    ]

    assert {verb for rule in theirs for verb in rule["verbs"]} == {"get", "list", "watch"}
    flags = pod_of(objects)["spec"]["containers"][0]["args"]
    assert {"--rehearse-only", "--rehearse-before=14d"} <= set(flags)


@pytest.mark.parametrize(
    "values",
    [
        {"rehearseBefore": "soon"},
        {"rehearseBefore": "0h"},
        {"rehearseOnly": True, "sources": ["native"]},
    ],
)
def test_rehearsals_that_cannot_work_are_refused(values):
    with pytest.raises(Refused, match="ehears"):
        render(**values)
