from pathlib import Path

import pytest
import yaml

from providers.builtin import azuredns
from providers.host import registry
from providers.host.binding import config_type, fields

CRD = Path(__file__).parents[3] / "manifests/chart/crds/solverchallenges.yaml"


@pytest.fixture(scope="module")
def dns01():
    """The schema of cert-manager's `dns01` block, which SolverChallenge shares."""
    schema = yaml.safe_load(CRD.read_text())["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    for step in ("spec", "solver", "dns01"):
        schema = schema["properties"][step]
    return schema["properties"]


def written(config):
    return {field.name + "SecretRef" * field.secret: field.required for field in fields(config)}


def published(schema):
    return {name: name in schema.get("required", ()) for name in schema["properties"]}


@pytest.mark.parametrize("block", ["akamai", "azureDNS", "cloudflare", "digitalocean"])
def test_a_provider_takes_exactly_the_published_fields(dns01, block):
    assert written(config_type(registry.find(block.lower()).load())) == published(dns01[block])


def test_azures_identity_and_environments_are_the_published_ones(dns01):
    azure = dns01["azureDNS"]["properties"]
    assert written(azuredns.ManagedIdentity) == published(azure["managedIdentity"])
    assert set(azure["environment"]["enum"]) == {*azuredns.CLOUDS, "AzureGermanCloud"}
