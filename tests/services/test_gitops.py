"""The examples for Argo CD and Flux, with the real Helm, jq and Lua but neither tool itself."""

import json
import subprocess

import pytest
import yaml

from solvers.http01.routes import with_path
from tests.charts import CHART, MANIFESTS, ROOT, only, render


def example(path, kind):
    return only(yaml.safe_load_all((MANIFESTS / "gitops" / path).read_text()), kind)


def customization(name):
    return example("argocd/argocd-cm.yaml", "ConfigMap")["data"][f"resource.customizations.{name}"]


def test_both_tools_install_the_same_objects():
    argo = example("argocd/application.yaml", "Application")["spec"]
    flux = example("flux/release.yaml", "HelmRelease")["spec"]

    objects = render(argo["destination"]["namespace"], **argo["source"]["helm"]["valuesObject"])

    assert ROOT / argo["source"]["path"] == ROOT / flux["chart"]["spec"]["chart"] == CHART
    assert objects == render(flux["targetNamespace"], **flux["values"])
    (container,) = only(objects, "Deployment")["spec"]["template"]["spec"]["containers"]
    assert container["image"].startswith("registry.example.com/acme-solver:")


def rule(host, *paths):
    return {"host": host, "http": {"paths": list(paths)}}


@pytest.mark.parametrize(
    "rules",
    [
        [],
        [{"host": "a.test"}],
        [rule("a.test", {"path": "/"}, {"pathType": "ImplementationSpecific"})],
        [rule("b.test", {"path": "/.well-known/acme-challenge/"})],
    ],
)
def test_argo_cd_ignores_the_edit_in_place_and_nothing_else(rules):
    ignored = yaml.safe_load(customization("ignoreDifferences.networking.k8s.io_Ingress"))
    program = " | ".join(f"del({each})" for each in ignored["jqPathExpressions"])
    edited = with_path(rules, "a.test", {"path": "/.well-known/acme-challenge/token"})

    left = subprocess.check_output(
        ["jq", program], input=json.dumps({"spec": {"rules": edited}}), text=True
    )

    assert json.loads(left) == {"spec": {"rules": rules} if rules else {}}


@pytest.mark.parametrize(
    ("kind", "status", "health"),
    [
        ("SolverChallenge", "nil", "Progressing"),
        ("SolverChallenge", "{conditions={{type='Presented', status='True'}}}", "Progressing"),
        ("SolverChallenge", "{conditions={{type='Ready', status='False'}}}", "Progressing"),
        ("SolverChallenge", "{conditions={{type='Ready', status='True'}}}", "Healthy"),
        ("Rehearsal", "nil", "Progressing"),
        ("Rehearsal", "{verdict='WillFail', run=1}", "Progressing"),
        ("Rehearsal", "{verdict='WillFail', run=2}", "Degraded"),
        ("Rehearsal", "{verdict='WillRenew', run=2}", "Healthy"),
    ],
)
def test_argo_cds_health_follows_the_status(kind, status, health):
    check = customization(f"health.acme-solver.io_{kind}")
    script = f"obj = {{spec={{run=2}}, status={status}}} print((function() {check} end)().status)"
    assert subprocess.check_output(["lua5.1", "-e", script], text=True).strip() == health
