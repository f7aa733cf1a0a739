"""`acme-solver serve` with the plugin and the zone entry of docs/plugins.md."""

import json
import re
import subprocess

import pytest

from tests.fakes.service import FakeService, Refusal
from tests.lab.bind import Bind, quoted
from tests.provider_tools import ZONE, install_plugin
from tests.standalone_rig import FREE_PORTS, PROGRAM, REPO, Process, digest, zone_entry

PLUGIN_ZONE, TOKEN = "example.com", "token-of-the-plugin"


def guide(language, marker):
    blocks = re.findall(rf"```{language}\n(.*?)```", (REPO / "docs/plugins.md").read_text(), re.S)
    (block,) = (block for block in blocks if marker in block)
    return block


class Service(FakeService):
    """The made-up service that the plugin calls."""

    def __init__(self, bind):
        super().__init__()
        self.bind = bind

    def route(self, request):
        _, zone, action = request.path.split("/")

        def edit():
            if request.headers["Authorization"] != f"Bearer {TOKEN}":
                raise Refusal(403, "Forbidden")
            change = self.bind.add if action == "add" else self.bind.delete
            for name, value, _ in json.loads(request.body):
                change(name, "TXT", quoted(value), zone=zone)
            return 200, ""

        return action, edit

    def spell(self, refusal, request):
        return refusal.code


@pytest.fixture(scope="module")
def bind(tmp_path_factory):
    with Bind(tmp_path_factory.mktemp("bind"), [ZONE, PLUGIN_ZONE]) as running:
        yield running


@pytest.fixture
def service(tmp_path, bind):
    with Service(bind) as fake:
        entry = guide("toml", "[[zones]]").replace("dns.internal", fake.url.removeprefix("http://"))
        (tmp_path / "config.toml").write_text(entry + zone_entry(tmp_path, bind, ZONE))
        yield fake


@pytest.fixture
def env(tmp_path, bind):
    return {
        "PYTHONPATH": str(tmp_path),
        "DNS_TOKEN": TOKEN,
        "no_proxy": "127.0.0.1",
        "ACME_SOLVER_CONFIG": str(tmp_path / "config.toml"),
        "ACME_SOLVER_DNS01_RECURSIVE_NAMESERVERS": bind.address,
        "ACME_SOLVER_DNS01_RECURSIVE_NAMESERVERS_ONLY": "true",
    }


def record(zone):
    return {"fqdn": f"_acme-challenge.{zone}", "value": digest()}


async def test_a_plugin_publishes_and_cleans_up_even_after_a_kill(tmp_path, bind, service, env):
    install_plugin(tmp_path, "example", guide("python", "class Example(") + "Plugin = Example")
    sent = record(PLUGIN_ZONE)
    with Process(tmp_path, env=env) as server:
        assert (await server.post("/present?wait=true", sent)).status == 200
        assert bind.txt(sent["fqdn"]) == [sent["value"]]
    with Process(tmp_path, env=env) as server:
        assert (await server.post("/cleanup", sent)).status == 200
    assert bind.txt(sent["fqdn"]) == []
    assert service.calls == {"add": 1, "remove": 1}


async def test_a_plugin_that_raises_fails_only_its_zone_and_shows_no_secret(tmp_path, service, env):
    failing = """
class Plugin(Example):
    def post(self, action, zone, records):
        raise RuntimeError("cannot use " + self.config.api_token.reveal())
"""
    install_plugin(tmp_path, "example", guide("python", "class Example(") + failing)
    with Process(tmp_path, env=env) as server:
        refusal = await server.post("/present", record(PLUGIN_ZONE))
        assert (await server.post("/present", record(ZONE))).status == 200
    assert (refusal.status, json.loads(refusal.body)["error"]) == (502, "ProviderFailed")
    assert "Provider example failed in add: RuntimeError: cannot use" in refusal.body
    assert TOKEN not in refusal.body + server.output


def test_a_plugin_that_cannot_be_imported_stops_the_start_at_its_line(tmp_path, service, env):
    install_plugin(tmp_path, "example", "import its_missing_library")
    command = [PROGRAM, "serve", *FREE_PORTS, f"--state-dir={tmp_path}/state"]
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    assert re.match(r"Error: .*line 3\b.*cannot be imported.*its_missing_library", result.stderr)
