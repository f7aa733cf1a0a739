"""The values that platform teams expect of any chart."""

import pytest

from tests.charts import BY_ZONE, EVERYTHING_ON, only, render

WITH_RESPONDER = EVERYTHING_ON | {"http01": {"responder": "shared"}}
WITH_RESPONDER |= {"admissionPolicy": {"enabled": True}}


def pods_of(objects):
    return [each["spec"]["template"] for each in objects if each["kind"] in ("Deployment", "Job")]


def test_common_labels_are_on_every_object_and_pod_and_in_no_selector():
    values = {"podLabels": {"team": "own"}}
    objects = render(**WITH_RESPONDER | values)

    assert {each["metadata"]["labels"]["team"] for each in objects} == {"platform"}
    teams = sorted(pod["metadata"]["labels"]["team"] for pod in pods_of(objects))
    assert teams == ["own", "own", "platform"]
    assert "team" not in str([each.get("spec", {}).get("selector") for each in objects])


@pytest.mark.parametrize(
    "names", [{"nameOverride": "certs"}, {"nameOverride": "other", "fullnameOverride": "certs"}]
)
def test_an_override_renames_the_controllers_objects_and_what_refers_to_them(names):
    objects = render(**EVERYTHING_ON | names)
    own = [each for each in objects if each["metadata"].get("namespace") == "acme-solver"]

    assert {each["metadata"]["name"] for each in own} == {
        "certs",
        "certs-check-1",
        "certs-dashboard",
    }
    assert only(own, "RoleBinding")["roleRef"]["name"] == "certs"
    assert {s["name"] for each in objects for s in each.get("subjects", [])} == {"certs"}
    assert {pod["spec"]["serviceAccountName"] for pod in pods_of(objects)} == {"certs"}


@pytest.mark.parametrize("create", [True, False])
def test_a_named_service_account_runs_the_pods_and_gets_the_rights(create):
    objects = render(**EVERYTHING_ON | {"serviceAccount": {"create": create, "name": "123"}})
    made = [each["metadata"]["name"] for each in objects if each["kind"] == "ServiceAccount"]
    rules = [rule for each in objects for rule in each.get("rules", [])]

    assert made == ["123"] * create
    assert {s["name"] for each in objects for s in each.get("subjects", [])} == {"123"}
    assert {pod["spec"]["serviceAccountName"] for pod in pods_of(objects)} == {"123"}
    assert [r["resourceNames"] for r in rules if r["resources"] == ["serviceaccounts"]] == [["123"]]


def test_without_rbac_only_the_roles_and_bindings_go():
    others = [each for each in render(**WITH_RESPONDER) if "Role" not in each["kind"]]
    assert render(**WITH_RESPONDER, rbac={"create": False}) == others


def test_a_spread_constraint_counts_its_own_pods_unless_it_says_otherwise():
    chosen = BY_ZONE | {"topologyKey": "rack", "labelSelector": {"matchLabels": {"a": "b"}}}
    spread = {"topologySpreadConstraints": [BY_ZONE, chosen]}
    objects = render(http01={"responder": "shared"}, responder=spread, **spread)
    controller, responder = (each["spec"] for each in objects if each["kind"] == "Deployment")

    for spec in (controller, responder):
        assert spec["template"]["spec"]["topologySpreadConstraints"] == [
            BY_ZONE | {"labelSelector": spec["selector"]},
            chosen,
        ]


def test_relabelings_reach_the_service_monitor():
    both = {
        "relabelings": [{"targetLabel": "cluster", "replacement": "a"}],
        "metricRelabelings": [{"sourceLabels": ["__name__"], "regex": "go_.*", "action": "drop"}],
    }
    monitor = only(render(serviceMonitor={"enabled": True, **both}), "ServiceMonitor")
    assert monitor["spec"]["endpoints"] == [{"port": "metrics", "interval": "30s", **both}]


def test_values_reused_from_a_chart_that_lacked_these_give_the_default_install():
    # Helm drops a key that is null, as if the chart had never had it.
    absent = dict.fromkeys(
        ("nameOverride", "fullnameOverride", "commonLabels", "rbac", "challengeTypes", "crds")
    )
    absent |= dict.fromkeys(("admissionPolicy", "http01", "responder")) | {
        "topologySpreadConstraints": None,
        "serviceAccount": {"create": None, "name": None},
    }
    assert render(**absent) == render()
