"""Rendering the chart with the real Helm and kustomize."""

import json
import os
import subprocess
from pathlib import Path

import yaml

from tests.lab import tools

ROOT = Path(__file__).parents[1]
MANIFESTS = ROOT / "manifests"
CHART = MANIFESTS / "chart"

BY_ZONE = {
    "maxSkew": 1,
    "topologyKey": "topology.kubernetes.io/zone",
    "whenUnsatisfiable": "ScheduleAnyway",
}
EVERYTHING_ON = {
    "image": {"repository": "registry.example.test:5000/team/solver", "tag": "2"},
    "imagePullSecrets": [{"name": "registry"}],
    "replicaCount": 2,
    "watchNamespaces": ["shop", "123"],
    "webhookGroups": ["acme.example.test"],
    "solverPodTemplate": {"spec": {"tolerations": [{"key": "edge", "operator": "Exists"}]}},
    "serviceAccount": {"annotations": {"eks.amazonaws.com/role-arn": "arn:aws:iam::1:role/dns"}},
    "proxy": {"https": "http://proxy.example.test:3128", "noProxy": ".svc,10.0.0.0/8"},
    "caBundle": {"configMap": "roots"},
    "commonLabels": {"team": "platform"},
    "topologySpreadConstraints": [BY_ZONE],
    "extraArgs": ["--max-parked=7"],
    "podLabels": {"azure.workload.identity/use": "true"},
    **{
        part: {"enabled": True}
        for part in (
            "check",
            "serviceMonitor",
            "prometheusRule",
            "dashboard",
            "podDisruptionBudget",
            "networkPolicy",
        )
    },
}


class Refused(Exception):
    pass


def _documents(*command, stdin=""):
    tools.install()
    environment = os.environ | {"PATH": tools.search_path(), "KUBECONFIG": os.devnull}
    run = subprocess.run(command, input=stdin, capture_output=True, text=True, env=environment)
    if run.returncode:
        raise Refused(run.stderr)
    return [document for document in yaml.safe_load_all(run.stdout) if document]


def render(in_namespace="acme-solver", *flags, **values):
    command = ["helm", "template", "acme-solver", CHART, "--namespace", in_namespace, "-f", "-"]
    return _documents(*command, *flags, stdin=json.dumps(values))


def kustomize(folder):
    return _documents("kubectl", "kustomize", folder)


def only(objects, kind):
    (found,) = (each for each in objects if each["kind"] == kind)
    return found
