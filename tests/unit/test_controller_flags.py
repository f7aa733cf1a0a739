import re
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from solvers.cli.controller import command
from solvers.cli.controller_flags import build_settings
from solvers.model.challenge import Source
from solvers.model.settings import Settings


def settings_from(*flags):
    return build_settings(command.make_context("controller", list(flags)).params, "own")


def test_defaults_keep_tenants_from_the_controllers_identity():
    settings = settings_from()
    assert (settings.lease_namespace, settings.install_id) == ("own", "own")
    assert settings.sources == set(Source)
    assert not settings.issuer_ambient_credentials and settings.cluster_issuer_ambient_credentials


def test_the_flags_defaults_are_those_of_the_settings():
    assert settings_from() == Settings("own", "own")


def test_cert_managers_spellings_work():
    settings = settings_from(
        "--issuer-ambient-credentials",
        "--cluster-issuer-ambient-credentials=false",
        "--dns01-recursive-nameservers=127.0.0.1:53,127.0.0.2:53",
        "--max-concurrent-challenges=7",
        "--max-concurrent-dns01=9",
    )
    assert settings.issuer_ambient_credentials and not settings.cluster_issuer_ambient_credentials
    assert settings.dns01_nameservers == ("127.0.0.1:53", "127.0.0.2:53")
    assert (settings.max_http01, settings.max_dns01) == (7, 9)


def test_the_time_before_a_renewal_is_a_duration_that_may_have_days():
    for text, hours in (("14d", 336), ("36h", 36), ("1D12h", 36)):
        assert settings_from(f"--rehearse-before={text}").rehearse_before == hours * 3600
    for text in ("0h", "d", "-1d", "1.5d", "14"):
        with pytest.raises(click.BadParameter):
            settings_from(f"--rehearse-before={text}")


def test_every_flag_can_come_from_the_environment(monkeypatch):
    monkeypatch.setenv("ACME_SOLVER_NAMESPACE", "web,shop")
    monkeypatch.setenv("ACME_SOLVER_DRAIN", "true")
    settings = settings_from()
    assert (settings.namespaces, settings.drain) == (("web", "shop"), True)
    assert all(parameter.envvar.startswith("ACME_SOLVER_") for parameter in command.params)


@pytest.mark.parametrize(
    "flag",
    [
        "--sources=certmanager",
        "--namespace=../x",
        "--acme-http01-solver-nameservers=dns.test",
        "--acme-http01-solver-resource-limits-cpu=lots",
        "--acme-http01-solver-extra-labels=team",
        '--solver-pod-template={"spec":{"hostNetwork":true}}',
        "--leader-election-retry-period=1m",
    ],
)
def test_a_bad_value_is_refused_by_the_flags_name(flag):
    with pytest.raises(click.UsageError) as refusal:
        settings_from(flag)
    assert flag.partition("=")[0] in refusal.value.format_message()


@pytest.mark.parametrize("content", [None, "token: [MARKER", "{}"])
def test_an_unusable_kubeconfig_is_named_and_not_quoted(tmp_path, content):
    path = tmp_path / "config"
    if content:
        path.write_text(content)
    result = CliRunner().invoke(command, [f"--kubeconfig={path}"])
    assert result.exit_code == 1
    assert f"Cannot use {path}" in result.output and "MARKER" not in result.output


def test_the_manual_lists_exactly_these_flags():
    page = (Path(__file__).parents[2] / "docs/configuration.md").read_text()
    documented = set(re.findall(r"^\| `(--[a-z0-9-]+)", page, re.MULTILINE))
    assert documented == {parameter.opts[0] for parameter in command.params}
