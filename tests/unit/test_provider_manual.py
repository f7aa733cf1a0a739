"""Each YAML example of the DNS-01 pages opens its provider, read as the controller reads it."""

import json
import re
from pathlib import Path

import pytest
import yaml

from providers import Context
from providers.host.runtime import Runtime
from solvers.model.issuer import Issuer, options_of
from solvers.model.resources import Meta
from solvers.model.settings import Settings
from solvers.rules.provider_choice import BUILT_IN_FIELDS, read_choice, read_dns01_settings
from tests.fakes.clouddns import FakeCloudDns

DOCS = Path(__file__).parents[2] / "docs"
EXAMPLES = [
    pytest.param(page.stem, yaml.safe_load(block), id=page.stem)
    for page in [DOCS / "dns01.md", *sorted(DOCS.glob("providers/*.md"))]
    for block in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)
]


def secret_for(provider):
    if provider == "clouddns":
        with FakeCloudDns() as google:
            return google.key_file(token_uri="https://oauth2.googleapis.com/token")
    if provider == "acmedns":
        return re.search(r"```json\n(.*?)```", (DOCS / "providers/acmedns.md").read_text(), re.S)[1]
    return "ZHVtbXk="


def no_token(name, audiences):
    raise AssertionError("Opening a provider must call no service")


def test_every_built_in_provider_has_an_example():
    assert {example.id for example in EXAMPLES} >= {field.lower() for field in BUILT_IN_FIELDS}


@pytest.mark.parametrize(("page", "example"), EXAMPLES)
async def test_an_example_opens_the_provider_of_its_page(page, example):
    annotations = example.get("metadata", {}).get("annotations", {})
    (solver,) = example["spec"]["acme"]["solvers"] if "spec" in example else [example]
    issuer = Issuer("ClusterIssuer", "ca", "solver", options_of(Meta(annotations=annotations)))

    choice = read_choice(solver["dns01"], issuer)
    settings = read_dns01_settings(solver["dns01"], issuer, Settings("solver", "solver"))
    runtime = Runtime()
    try:
        driver = await runtime.load(choice.provider)
        values = dict.fromkeys(driver.secret_refs(choice.config), secret_for(choice.provider))
        client = await driver.open_issuer(choice.config, values, Context(True, no_token))
        await client.close()
    finally:
        runtime.close()

    assert len(values) == json.dumps(solver).count("SecretRef")
    if page == "dns01":
        assert (client.name, settings.ttl, settings.follow_cnames) == ("route53", 30, True)
    else:
        assert client.name.partition("-")[0] == page
