"""`serve check`, and the way of a name into the built-in DNS, with BIND and a real resolver."""

import asyncio
import json
import socket
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from structlog.testing import capture_logs

from solvers.cli.root import root
from solvers.cli.serve_check import server_names
from solvers.standalone.builtin_zones import subdomain_of
from tests.lab.bind import Bind, free_port
from tests.lab.unbound import Unbound
from tests.standalone_rig import BUILTIN_ZONE, builtin_zone, digest, in_process, zone_entry

HOME = f"{subdomain_of('www.example.test')}.{BUILTIN_ZONE}"
RECORDS = f"""
www A 127.0.0.1
_acme-challenge.www CNAME {HOME}.
_acme-challenge.thief CNAME {HOME}.
"""


@pytest.fixture(scope="module")
def bind(tmp_path_factory):
    zones = {"example.test": RECORDS, "written.test": "", "example.net": ""}
    with Bind(tmp_path_factory.mktemp("bind"), zones) as running:
        yield running


@pytest.fixture
def site(tmp_path, bind, monkeypatch):
    ports = {key: free_port() for key in ("http_listen", "api_listen", "dns_listen")}
    monkeypatch.setattr(server_names, "CA_HTTP_PORT", ports["http_listen"])
    monkeypatch.setattr("solvers.logs.configure", lambda *_: None)
    flags = {key: f"127.0.0.1:{port}" for key, port in ports.items()}
    own = SimpleNamespace(host="127.0.0.1", port=ports["dns_listen"])
    with Unbound(tmp_path, {"example.test": bind, BUILTIN_ZONE: own}) as resolver, capture_logs():
        toml = f"""
            dns01_recursive_nameservers = "{resolver.address}"
            dns01_recursive_nameservers_only = true
        """ + builtin_zone()

        async def check(*arguments, toml=toml, output="json"):
            (tmp_path / "checked.toml").write_text(toml)
            where = [f"--{key.replace('_', '-')}={value}" for key, value in flags.items()]
            where += [f"--config={tmp_path}/checked.toml", f"--state-dir={tmp_path}/state"]
            command = ["serve", *where, "check", f"-o{output}", *arguments]
            result = await asyncio.to_thread(
                CliRunner().invoke, root, command, catch_exceptions=False
            )
            if output == "text":
                return result.stdout
            report = json.loads(result.stdout)
            assert result.exit_code == (1 if report["reason"] else 0)
            return report

        yield SimpleNamespace(toml=toml, flags=flags, ports=ports, check=check, resolver=resolver)


def states(report):
    return {link["kind"]: link["state"] for chain in report["chains"] for link in chain}


async def test_a_running_server_is_checked_and_each_name_is_explained(tmp_path, site):
    async with in_process(tmp_path, site.toml, **site.flags) as server:
        await server.add_client("web", ["*.example.test"])
        report = await site.check("www.example.test")
        kinds = ("Config", "Store", "Port", "Delegation", "Client", "DNS-01", "HTTP-01")
        assert states(report) == dict.fromkeys(kinds, "ok")
        for name, reason, words in [
            (
                "*.new.example.test",
                "DelegationMissing",
                f"CNAME {subdomain_of('new.example.test')}",
            ),
            ("*.thief.example.test", "AccessDenied", f"--add-target {HOME}"),
        ]:
            report = await site.check(name)
            assert (report["reason"], words in report["cause"] + str(report["fix"])) == (
                reason,
                True,
            )
        assert "DelegationMissing" in await site.check("*.new.example.test", output="text")


async def test_what_would_stop_a_server_is_found_before_it_starts(tmp_path, site, bind):
    assert "line 1" in (await site.check(toml="lifetime = "))["cause"]
    through_bind = site.toml.replace(site.resolver.address, bind.address)
    report = await site.check(toml=through_bind)
    assert report["reason"] == "DelegationMissing"
    assert f"{BUILTIN_ZONE}. NS ns.{BUILTIN_ZONE}." in report["cause"]

    toml = f'dns01_recursive_nameservers = "{bind.address}"\n'
    assert states(await site.check("www.example.test", toml=toml))["HTTP-01"] == "ok"
    by_name = toml.replace(bind.host, "localhost")
    assert states(await site.check("www.example.test", toml=by_name))["HTTP-01"] == "ok"
    assert (await site.check("absent.example.test", toml=toml))["reason"] == "NameNotResolved"
    with socket.create_server(("127.0.0.1", site.ports["api_listen"])):
        assert "--api-listen" in (await site.check(toml=toml))["cause"]

    toml, serial = zone_entry(tmp_path, bind, "written.test"), bind.serial("written.test")
    found = states(await site.check("*.written.test", toml=toml))
    assert (found["Provider"], found["DNS-01"], bind.serial("written.test")) == ("ok", "ok", serial)
    (tmp_path / "tsig.key").write_text("d3Jvbmc=")
    assert (await site.check(toml=toml))["reason"] == "CredentialsRefused"
    assert not (tmp_path / "state").exists()


async def test_a_program_that_may_clear_a_whole_name_is_not_run(tmp_path, site):
    (program := tmp_path / "dns.sh").write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    program.chmod(0o700)
    toml = f'[[zones]]\nname = "example.test"\nprovider = "exec"\nconfig.path = "{program}"\n'
    assert states(await site.check(toml=toml))["Provider"] == "unseen"
    assert not (tmp_path / "ran").exists()


async def test_a_cname_leads_a_client_only_to_the_name_of_its_own_domain(tmp_path, site):
    async with in_process(tmp_path, site.toml, **site.flags) as server:
        web, value = await server.add_client("web", ["*.example.test"]), digest()

        def post(path, label):
            sent = {"fqdn": f"_acme-challenge.{label}.example.test", "value": value}
            return server.post(path, sent, web)

        for label, code in {"thief": "Forbidden", "new": "DelegationMissing"}.items():
            assert json.loads((await post("/present", label)).body)["error"] == code
        assert (await post("/present", "www")).status == 200
        assert await asyncio.to_thread(site.resolver.txt, HOME) == [value]
        await post("/cleanup", "www")
        assert await server.txt(HOME) == []
