"""`acme-solver providers`, as a plugin's author uses it."""

import json
import os
import re
import signal
import subprocess
import sys
import tomllib
import zipfile
from collections import defaultdict
from pathlib import Path

import pytest
from click.testing import CliRunner

from providers import Context, Secret
from providers.testing import Conformance
from solvers.cli.root import root
from tests.fakes.service import FakeService, Refusal
from tests.lab.bind import Bind, Key
from tests.provider_tools import ZONE, install_plugin

COMMAND = [Path(sys.executable).with_name("acme-solver"), "providers"]
GUIDE = (Path(__file__).parents[2] / "docs/plugins.md").read_text()


def run(*command, cwd=None, path=""):
    environment = os.environ | {"PYTHONPATH": str(path)}
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


def test_a_generated_package_installs_and_passes_the_kit(tmp_path):
    assert run(*COMMAND, "new", "my-dns", cwd=tmp_path).returncode == 0
    package, site = tmp_path / "acme-solver-my-dns", tmp_path / "site"
    project = tomllib.loads((package / "pyproject.toml").read_text())["project"]
    assert not any("acme" in requirement for requirement in project["dependencies"])
    built = run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", cwd=package)
    assert built.returncode == 0, built.stderr
    # Unpacking is all that installing a pure wheel does, and it needs no package index.
    with zipfile.ZipFile(next(package.glob("dist/*.whl"))) as wheel:
        wheel.extractall(site)
    pytest_alone = [
        sys.executable,
        "-m",
        "pytest",
        "--disable-plugin-autoload",
        "-q",
        "-W",
        "error",
    ]
    tested = run(*pytest_alone, cwd=package, path=site)
    assert "16 passed" in tested.stdout and tested.returncode == 0, tested.stdout
    listed = run(*COMMAND, "list", "my-dns", path=site).stdout
    assert re.search(r"my-dns +acme-solver-my-dns 0.1.0 +url \*apiToken", listed)


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("../up", "lower-case letters"),
        ("My_DNS", "lower-case letters"),
        ("x" * 41, "up to 40"),
        ("route53", "belongs to acme-solver"),
        ("lexicon-x", "belongs to acme-solver"),
        ("taken", "File exists"),
    ],
)
def test_new_refuses_a_bad_name_and_overwrites_nothing(tmp_path, monkeypatch, name, complaint):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "acme-solver-taken").mkdir()
    result = CliRunner().invoke(root, ["providers", "new", name])
    assert result.exit_code != 0 and complaint in result.output
    assert [path.name for path in tmp_path.rglob("*")] == ["acme-solver-taken"]


def test_list_shows_the_others_beside_a_broken_plugin(tmp_path):
    install_plugin(tmp_path, "broken", "import no_such_sdk")
    result = run(*COMMAND, "list", "--json", path=tmp_path)
    rows = {row["name"]: row for row in json.loads(result.stdout)}
    assert [name for name, row in rows.items() if "error" in row] == ["broken"]
    assert "no_such_sdk" in rows["broken"]["error"]
    assert rows["acmedns"]["capabilities"]["values_per_name"] == 2
    assert not rows["lexicon-powerdns"]["builtin"]


class MadeUpService(FakeService):
    def __init__(self):
        super().__init__()
        self.records = defaultdict(set)

    def route(self, request):
        action = request.path.removeprefix(f"/{ZONE}/")

        def handle():
            if request.headers["Authorization"] != "Bearer token":
                raise Refusal(401, "")
            for name, value, _ in json.loads(request.body):
                {"add": set.add, "remove": set.discard}[action](self.records[name], value)
            return 200, ""

        return action, handle

    def spell(self, refusal, request):
        return ""


class TestTheGuidesExample(Conformance):
    example = {"__name__": __name__}  # noqa: RUF012
    exec(re.search(r"```python\n(.*?)```", GUIDE, re.DOTALL)[1], example)
    provider = example["Example"]

    @pytest.fixture(autouse=True)
    def _service(self):
        with MadeUpService() as self.service:
            yield

    def config(self):
        host = self.service.url.removeprefix("http://")
        return self.example["ExampleConfig"](host, Secret("token"))

    def read(self, name):
        return self.service.records[name]

    def seed(self, name, values, ttl):
        self.service.records[name].update(values)


@pytest.fixture(scope="module")
def bind(tmp_path_factory):
    with Bind(tmp_path_factory.mktemp("bind"), {ZONE: '_acme-challenge 300 TXT "kept"'}) as server:
        yield server


@pytest.fixture
def trial(bind, tmp_path):
    """The command line of `providers test` for the zone."""

    def command(provider="rfc2136", secret=bind.key.secret, settle="0s"):
        (tmp_path / "tsig").write_text(secret)
        (tmp_path / "zones.toml").write_text(f"""
            [[zones]]
            name = "{ZONE}"
            provider = "{provider}"
            settle_time = "{settle}"
            [zones.config]
            nameserver = "{bind.address}"
            tsigKeyName = "{bind.key.name}"
            tsigAlgorithm = "HMACSHA256"
            tsigSecret = {{ file = "tsig" }}
        """)
        resolver = ["--dns01-recursive-nameservers", bind.address]
        config = ["--config", tmp_path / "zones.toml"]
        return [*COMMAND, "test", *config, *resolver, "--dns01-recursive-nameservers-only"]

    return command


def test_a_round_trip_leaves_the_zone_as_it_was(bind, trial):
    before, serial = bind.snapshot(ZONE), bind.serial(ZONE)
    result = run(*trial(), ZONE, f"*.www.{ZONE}")
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("adding") == 4 and result.stdout.count("no longer shows") == 2
    assert bind.snapshot(ZONE) == before and bind.serial(ZONE) >= serial + 6


def test_refused_credentials_fail_at_once_with_the_cause(trial):
    wrong = Key().secret
    result = run(*trial(secret=wrong))
    assert result.returncode == 1
    assert re.search("FAILED +CredentialsRefused.*BADSIG", result.stdout)
    assert wrong not in result.stdout + result.stderr and "by hand" not in result.stdout


def test_an_interrupted_round_trip_cleans_up(bind, trial):
    before = bind.snapshot(ZONE)
    with subprocess.Popen(trial(settle="2m"), stdout=subprocess.PIPE, text=True) as process:
        assert any("Settling" in line for line in process.stdout)
        assert len(bind.snapshot(ZONE)) == len(before) + 2
        process.send_signal(signal.SIGINT)
        assert "Interrupted" in process.stdout.read()
    assert process.returncode == 1 and bind.snapshot(ZONE) == before


def test_a_provider_that_does_not_remove_is_found_out(trial, tmp_path):
    source = "import providers.rfc2136 as r\nclass Plugin(r.Rfc2136):\n  def remove(*_): pass"
    install_plugin(tmp_path, "lazy", source)
    command, environment = [*trial("lazy"), f"lazy.{ZONE}"], {"PYTHONPATH": str(tmp_path)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        assert any("A CA would find" in line for line in process.stdout)
        process.terminate()
        assert f"may still show _acme-challenge.lazy.{ZONE}. TXT" in process.stdout.read()
    assert process.returncode == 1


def test_an_author_sees_where_a_plugin_went_wrong_but_no_secret(bind, trial, tmp_path):
    bug = "def add(self, *_): {}[self.config.tsig_secret.reveal()]"
    install_plugin(
        tmp_path, "buggy", f"import providers.rfc2136 as r\nclass Plugin(r.Rfc2136):\n  {bug}"
    )
    result = run(*trial("buggy"), f"buggy.{ZONE}", path=tmp_path)
    assert result.returncode == 1 and f", line 3, in add\n    {bug}" in result.stderr
    assert "KeyError" in result.stderr and bind.key.secret not in result.stdout + result.stderr


def test_a_file_named_providers_hides_nothing_or_is_named(tmp_path):
    (tmp_path / "providers.py").touch()
    assert run(*COMMAND, "list", "rfc2136", cwd=tmp_path).returncode == 0
    hidden = run(*COMMAND, "list", cwd=tmp_path, path=".")
    assert hidden.returncode == 1 and "providers.py hides acme-solver's own" in hidden.stderr


class SetService(FakeService):
    """The made-up service of the guide's REST example. Its gateway fails every seventh request."""

    def __init__(self):
        super().__init__()
        self.sets = {}

    def route(self, request):
        name = request.path.rpartition("/")[2]

        def handle():
            if request.headers["Authorization"] != "Bearer a-long-token":
                raise Refusal(401, "")
            if self.calls.total() % 7 == 0:
                raise Refusal(503, "")
            if request.method == "PUT":
                self.sets[name] = json.loads(request.body)
            elif name not in self.sets:
                raise Refusal(404, "")
            return 200, json.dumps(
                self.sets.pop(name) if request.method == "DELETE" else self.sets[name]
            )

        return request.method, handle

    def spell(self, refusal, request):
        return ""


class TestTheGuidesRestExample(Conformance):
    example = {"__name__": __name__}  # noqa: RUF012
    exec(re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)[1], example)
    provider = example["Sets"]

    @pytest.fixture(autouse=True)
    def _service(self, monkeypatch):
        monkeypatch.setattr("providers.limits.GATEWAY_RETRY_PAUSES", (0, 0, 0))
        with SetService() as self.service:
            yield

    def config(self):
        return self.example["SetsConfig"](Secret("a-long-token"))

    def context(self):
        return Context(endpoints={"sets": self.service.url})

    def read(self, name):
        return self.service.sets.get(name, {}).get("values", [])

    def read_ttl(self, name):
        return self.service.sets[name]["ttl"]

    def seed(self, name, values, ttl):
        self.service.sets[name] = {"values": list(values), "ttl": ttl}
