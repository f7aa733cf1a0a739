"""The chart's roles and the manual's table of them. tests/integration/rights tries them out."""

import copy
import functools
import itertools
import re

import pytest
import yaml

from tests.charts import ROOT, Refused, render

WIDEST = {
    "watchNamespaces": ["watched"],
    "clusterResourceNamespace": "issuers",
    "webhookGroups": ["acme.example.test"],
    "rehearseBefore": "14d",
    "check": {"enabled": True},
    "crds": {"enabled": False},
}


def rules_of(objects):
    """Those that are bound to the controller, each with its namespace."""
    roles = {
        (o["metadata"].get("namespace"), o["metadata"]["name"]): o for o in objects if "rules" in o
    }
    for binding in objects:
        if [each["name"] for each in binding.get("subjects", ())] == ["acme-solver"]:
            where = binding["metadata"].get("namespace")
            for rule in roles[where, binding["roleRef"]["name"]]["rules"]:
                yield where or "cluster", rule


@functools.cache
def rights(setting="{}"):
    """All that the widest install of any way has left with this setting, whose keys are dotted."""
    changes, found = yaml.safe_load(setting), set()
    # The chart refuses to rehearse without cert-manager.
    changes |= {"rehearseBefore": ""} if changes.get("sources") == ["native"] else {}
    ways = {"http01": {"otherResponders": ["shared", "standing"]}}
    values = copy.deepcopy(WIDEST) | ({} if "http01.responder" in changes else ways)
    for key, value in changes.items():
        parent, _, name = key.rpartition(".")
        (values.setdefault(parent, {}) if parent else values)[name] = value
    for where, rule in rules_of(render("own", **values)):
        found |= set(itertools.product([where], rule["resources"], rule["verbs"]))
    return found


def documented():
    page = (ROOT / "docs/security.md").read_text()
    for row in page.partition("| Dropped by |\n")[2].partition("\n\n")[0].splitlines()[1:]:
        *lists, _why, dropped_by = row.strip("| ").split(" | ")
        yield set(itertools.product(*(each.split(", ") for each in lists))), dropped_by


def test_the_manual_lists_every_right_and_no_other():
    assert set().union(*(row for row, _ in documented())) == rights()


def test_each_value_that_the_manual_names_drops_its_rights():
    for row, dropped_by in documented():
        settings = re.findall("`(.+?)`", dropped_by)
        assert settings or dropped_by == "Always needed"
        for setting in settings:
            assert not row & rights(setting), setting


@pytest.mark.parametrize(
    ("values", "readable"),
    [
        ({}, {"cluster": None}),
        ({"challengeTypes": ["HTTP-01"], "sources": ["native"]}, {}),
        ({"challengeTypes": ["HTTP-01"], "rbac": {"secrets": ["*/*"]}}, {"cluster": None}),
        (
            {"rbac": {"secrets": ["*/a", "*/b.c", "12/*", "12/d"]}},
            {"cluster": ["a", "b.c"], "12": None},
        ),
        (
            {"rbac": {"secrets": ["*/a"]}, "watchNamespaces": ["shop"]},
            {"shop": ["a"], "cert-manager": ["a"]},
        ),
        ({"rbac": {"secrets": ["keys/a"]}, "watchNamespaces": ["shop"]}, {"keys": ["a"]}),
    ],
)
def test_which_secrets_it_may_read(values, readable):
    rules = [each for each in rules_of(render(**values)) if "secrets" in each[1]["resources"]]
    assert {where: rule.get("resourceNames") for where, rule in rules} == readable
    assert len(rules) == len(readable)


def test_the_admission_policy_needs_kubernetes_1_30():
    values = {"admissionPolicy": {"enabled": True}}
    with pytest.raises(Refused, match=r"needs Kubernetes 1.30 or later, .* is v1.29.9"):
        render("own", "--kube-version=1.29.9", **values)

    objects = render("own", "--kube-version=1.30.0-eks-1", **values)

    policies = [each["spec"] for each in objects if each["kind"] == "ValidatingAdmissionPolicy"]
    confined = {each["matchConstraints"]["resourceRules"][0]["resources"][0] for each in policies}
    assert confined == {"pods", "services", "ingresses", "httproutes"}
