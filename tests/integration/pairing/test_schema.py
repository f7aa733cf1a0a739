"""Each field of cert-manager's solver block changes what we do, or is reported by name."""

from pathlib import Path

import msgspec
import yaml

from providers.errors import ConfigError
from providers.host import binding, registry
from solvers.http01.objects import Blueprint
from solvers.model.challenge import Challenge, Source, Type
from solvers.model.http01_options import (
    GatewayRouting,
    PodDefaults,
    ignored_fields,
    read_http01_settings,
)
from solvers.model.issuer import Issuer
from solvers.model.journal import Http01Entry
from solvers.model.reasons import Fault
from solvers.model.settings import Settings
from solvers.rules import provider_choice as choice
from tests.lab.layout import REPO

_LINES = Path(__file__).with_name("solver_fields.txt").read_text().splitlines()
FIELDS = dict(line.split() for line in _LINES if not line.startswith("#"))
# The Order controller chooses a solver by these, before there is a Challenge.
ALREADY_APPLIED = {"selector.dnsNames", "selector.dnsZones", "selector.matchLabels"}

ROLES = "arn:aws:iam::123456789012:role"
VALUES = {
    "string": ["one", "two"],
    "integer": [1001, 1002],
    "boolean": [True, False],
    "strings": [["one"], ["two"]],
    "integers": [[1001], [1002]],
    "map": [{"name": "1"}, {"name": "2"}],
    "any": [{"name": 1}, {"name": 2}],
    "serviceType": ["NodePort", "ClusterIP"],
    "waitInsteadOfSelfCheck": ["1s", "1m30s"],
    "role": [f"{ROLES}/one", f"{ROLES}/two"],
    "serviceConsumerDomain": ["one.akamaiapis.net", "two.akamaiapis.net"],
}
REF = {"name": "secret", "key": "key"}
# What one field needs beside it.
COMPANIONS = {
    "accessKeyID": {"secretAccessKeySecretRef": REF},
    "accessKeyIDSecretRef": {"secretAccessKeySecretRef": REF},
    "secretAccessKeySecretRef": {"accessKeyID": "id"},
    "auth": {"role": f"{ROLES}/any"},
}
# What a block needs to be valid at all.
REQUIRED = {
    "dns01.acmeDNS": {"host": "https://acme-dns.test", "accountSecretRef": REF},
    "dns01.akamai": {
        "serviceConsumerDomain": "a.akamaiapis.net",
        **dict.fromkeys(
            ["accessTokenSecretRef", "clientSecretSecretRef", "clientTokenSecretRef"], REF
        ),
    },
    "dns01.azureDNS": {"subscriptionID": "id", "resourceGroupName": "group"},
    "dns01.cloudDNS": {"project": "project"},
    "dns01.rfc2136": {"nameserver": "192.0.2.1"},
    "dns01.route53.auth.kubernetes.serviceAccountRef": {"name": "account"},
    "dns01.webhook": {"groupName": "group.test", "solverName": "solver"},
}


def solver_with(path, value):
    steps = path.split(".")
    for depth in reversed(range(len(steps))):
        step, parent = steps[depth], ".".join(steps[:depth])
        beside = REF if parent.endswith("SecretRef") else REQUIRED.get(parent, {})
        beside = beside | COMPANIONS.get(step, {})
        value = beside | {step.removesuffix("[]"): [value] if step.endswith("[]") else value}
    if steps[0] not in ("http01", "dns01"):
        value["http01"] = {"ingress": {}}
    elif steps[0] == "dns01" and len(steps) == 2:
        value["dns01"]["rfc2136"] = REQUIRED["dns01.rfc2136"]
    return value


def effect(solver):
    """All that the controller would send to the cluster, or hand to a DNS provider."""
    kind = Type.DNS01 if "dns01" in solver else Type.HTTP01
    challenge = Challenge(
        Source.NATIVE, "team", "name", "uid", 0, "key", kind, "a.test", "token", "answer", solver
    )
    challenge.validate()
    if warning := ignored_fields(challenge):
        raise Fault(warning.reason, warning.message)
    made = (dns_effect if kind is Type.DNS01 else http_effect)(challenge)
    return made, challenge.wait_instead_of_check


def http_effect(challenge):
    settings, entry = read_http01_settings(challenge.solver_config, {}), Http01Entry()
    blueprint = Blueprint(challenge, settings, PodDefaults(image="image"), "install")
    routing = settings.routing
    if isinstance(routing, GatewayRouting):
        route = blueprint.http_route(routing, "service")
    else:
        route = routing.name or blueprint.ingress(routing, "service", entry)
    return blueprint.pod(routing, entry), blueprint.service(routing, entry), route


def dns_effect(challenge):
    block, issuer = challenge.solver_config, Issuer("Issuer", "ca", "team", {})
    chosen = choice.read_choice(block, issuer)
    settings = choice.read_dns01_settings(block, issuer, Settings("acme-solver", "acme-solver"))
    if chosen.webhook_group:
        return settings, chosen
    shape = binding.config_type(registry.find(chosen.provider).load())
    secrets = {ref: f"{ref.name}/{ref.key}" for ref in binding.secret_refs(shape, chosen.config)}
    bound = binding.from_issuer(shape, chosen.config, secrets)
    return settings, msgspec.to_builtins(bound, enc_hook=lambda secret: secret.reveal())


def verdict(path, values):
    effects = []
    for value in values:
        try:
            effects.append(effect(solver_with(path, value)))
        except (Fault, ConfigError) as refusal:
            assert path.rpartition(".")[2] in str(refusal), f"{path}: {refusal}"
            return "named"
    return "honoured" if all(effects.count(one) == 1 for one in effects) else "ignored"


def test_every_published_field_is_honoured():
    verdicts = {
        path: verdict(path, VALUES.get(path.rpartition(".")[2], VALUES.get(kind, kind.split("|"))))
        for path, kind in FIELDS.items()
    }
    others = {path: found for path, found in verdicts.items() if found != "honoured"}
    assert others == dict.fromkeys(ALREADY_APPLIED, "ignored")


def test_a_field_of_a_later_cert_manager_is_passed_on_or_named_at_any_depth():
    parents = {path.rsplit(".", cut)[0] for path in FIELDS for cut in range(1, path.count(".") + 1)}
    # A reference is refused as a whole, under its own name.
    paths = [f"{p}.novelty" for p in parents - {"selector"} if not p.endswith("SecretRef")]
    verdicts = {path: verdict(path, VALUES["string"]) for path in [*paths, "novelty"]}
    assert [path for path, found in verdicts.items() if found == "ignored"] == []


def test_a_solver_challenge_takes_the_same_fields():
    crd = yaml.safe_load((REPO / "manifests/chart/crds/solverchallenges.yaml").read_text())
    root = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]

    def keeps(path):
        schema = root
        for step in f"spec.solver.{path}".split("."):
            if schema.get("x-kubernetes-preserve-unknown-fields"):
                return True
            if not (schema := schema["properties"].get(step.removesuffix("[]"))):
                return False
            schema = schema["items"] if step.endswith("[]") else schema
        return True

    assert [path for path in FIELDS if not keeps(path)] == []
    assert not keeps("http01.ingress.novelty")
