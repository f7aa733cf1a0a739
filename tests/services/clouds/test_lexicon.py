import argparse
import asyncio
import builtins
import importlib
import io
import json
import pkgutil
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import lexicon._private.providers as upstream
import pytest
import tldextract
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from providers import (
    ConfigError,
    Context,
    CredentialsRefused,
    ProviderError,
    Secret,
    TxtRecord,
    ZoneNotFound,
)
from providers.builtin import lexicon
from providers.builtin.lexicon import turns, worker
from providers.builtin.lexicon.offered import NOT_OFFERED, OFFERED, OptionKind, options_of
from providers.errors import ProviderTimeout, ProviderUnavailable
from providers.host.binding import config_type
from providers.testing import Conformance
from tests.lab.powerdns import PowerDns
from tests.lab.waiting import consistently, eventually

ZONE = "example.test"
LEFT_OUT = {
    "cloudns": {"weight", "port"},
    "dnsimple": {"auth_2fa"},
    "googleclouddns": {"private_zone"},
    "oci": {"auth_config_file", "auth_profile", "auth_key_file", "auth_type"},
    "rackspace": {"sleep_time"},
    "route53": {"private_zone", "auth_username", "auth_token"},
}


@pytest.fixture(scope="module")
def powerdns(tmp_path_factory):
    with PowerDns(tmp_path_factory.mktemp("pdns"), ZONE) as server:
        yield server


@pytest.fixture
def open_powerdns(open_issuer):
    return lambda url, key=PowerDns.api_key: open_issuer(
        "lexicon-powerdns", {"pdnsServer": str(url), "authTokenSecretRef": key}
    )


@pytest.fixture
def offline(monkeypatch):
    """For lexicon's code run in this process. Holds what it tried to reach."""
    attempts = []

    def refuse(*arguments):
        attempts.append(arguments)
        raise OSError("offline")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket.socket, "sendto", refuse)
    monkeypatch.setattr(tldextract, "extract", tldextract.extract)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    return attempts


class TestPowerDns(Conformance):
    provider = lexicon.load("lexicon-powerdns")

    @pytest.fixture(autouse=True)
    def _server(self, powerdns, monkeypatch):
        # Each call starts a process, and the writers take turns, so more rounds would add nothing.
        monkeypatch.setattr("providers.testing._RACES", 1)
        self.url, self.seed = powerdns.url, powerdns.seed
        self.read, self.read_ttl = powerdns.txt, powerdns.ttl

    def config(self):
        return config_type(self.provider)(pdns_server=self.url, auth_token=Secret(PowerDns.api_key))


@pytest.mark.parametrize(
    ("key", "zone", "error"),
    [("wrong", ZONE, CredentialsRefused), (PowerDns.api_key, "other.test", ZoneNotFound)],
)
async def test_a_refusal_keeps_its_meaning(powerdns, open_powerdns, key, zone, error):
    client = await open_powerdns(powerdns.url, key)
    with pytest.raises(error, match="lexicon-powerdns: the service answered HTTP 40"):
        await client.add(zone, [TxtRecord(f"_acme-challenge.{zone}", "ours")])


def test_a_write_that_another_process_overwrote_is_made_again(powerdns, record, monkeypatch):
    rivals = [["theirs"]]
    options = {"pdns_server": powerdns.url, "auth_token": powerdns.api_key}
    provider = worker.build({"provider": "powerdns", "zone": ZONE, "ttl": 60, "options": options})
    monkeypatch.setattr(
        provider, "notify_slaves", lambda: rivals and powerdns.seed(record.name, rivals.pop(), 60)
    )
    worker.converge(provider, [[record.name, "ours"]], present=True)
    assert (rivals, powerdns.txt(record.name)) == ([], ["ours", "theirs"])


async def test_a_call_that_hangs_is_stopped_with_its_process(open_powerdns, record, monkeypatch):
    processes, spawn = [], asyncio.create_subprocess_exec

    async def spawn_and_note(*command, **options):
        processes.append(await spawn(*command, **options))
        return processes[-1]

    monkeypatch.setattr(asyncio, "create_subprocess_exec", spawn_and_note)
    monkeypatch.setattr(lexicon, "DEADLINE_SECONDS", 1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        client = await open_powerdns(f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(ProviderTimeout, match="did not finish in 1 s"):
            await client.add(ZONE, [record])
    assert [process.returncode for process in processes] == [-9]


async def test_a_tenant_whose_calls_hang_does_not_hold_every_process(monkeypatch):
    monkeypatch.setattr(turns, "SLOW_CALL_SECONDS", 0.01)
    shared, running = turns.Turns(), []

    async def hang(tenant, zone):
        async with shared.take(tenant, zone):
            running.append(tenant)
            await asyncio.Event().wait()

    calls = [asyncio.create_task(hang("stuck", zone)) for zone in range(20)]
    calls += [asyncio.create_task(hang("with the same key and zone", 0))]
    calls += [asyncio.create_task(hang(f"other{n}", f"zone{n}")) for n in range(20)]
    await eventually(lambda: len(running) >= turns.MOST_PROCESSES, 20)
    await consistently(lambda: len(running) == turns.MOST_PROCESSES, 0.3)
    assert [name for name in running if "other" not in name] == ["stuck"] * turns.USUAL_PROCESSES
    for call in calls:
        call.cancel()


async def test_nothing_of_ours_goes_out_and_no_fetched_text_comes_back(
    open_powerdns, record, tmp_path, monkeypatch
):
    (tmp_path / ".netrc").write_text("default login operator password hidden\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("NETRC", str(tmp_path / ".netrc"))
    monkeypatch.setenv("LEXICON_POWERDNS_PDNS_SERVER_ID", "operators")
    seen = []

    async def answer(request):
        seen.append((request.path, request.headers.get("Authorization")))
        return web.Response(status=500, reason="Private words", text="Private words")

    async with RawTestServer(answer) as server:
        client = await open_powerdns(server.make_url("/"))
        with pytest.raises(ProviderError) as caught:
            await client.add(ZONE, [record])
    assert seen == [("/api/v1/servers/localhost/zones/example.test.", None)]
    assert str(caught.value) == "lexicon-powerdns: the service answered HTTP 500."


async def test_an_answer_too_large_for_memory_fails_only_the_call(open_powerdns, record):
    async def answer(request):
        response = web.StreamResponse()
        await response.prepare(request)
        with suppress(ConnectionError):
            for _ in range(300):
                await response.write(bytes(2**20))
        return response

    async with RawTestServer(answer) as server:
        client = await open_powerdns(server.make_url("/"))
        with pytest.raises(ProviderError, match="MemoryError"):
            await client.add(ZONE, [record])


async def test_a_missing_option_is_named(open_issuer, record):
    client = await open_issuer("lexicon-powerdns", {"authTokenSecretRef": "hidden"})
    with pytest.raises(ConfigError, match="pdns_server"):
        await client.add(ZONE, [record])


def test_every_provider_and_option_of_the_installed_lexicon_has_been_decided_on():
    assert {m.name for m in pkgutil.iter_modules(upstream.__path__)} == {*OFFERED, *NOT_OFFERED}
    for name in OFFERED:
        parser = argparse.ArgumentParser(add_help=False)
        importlib.import_module(f"{upstream.__name__}.{name}").Provider.configure_parser(parser)
        offered = {option.replace("-", "_") for option in options_of(name)}
        assert set(vars(parser.parse_args([]))) == offered | LEFT_OUT.get(name, set()), name


def test_no_provider_takes_an_options_value_for_a_file(tmp_path, monkeypatch, offline):
    path, opened, real_open = str(tmp_path / "canary"), [], open

    def noting_open(file, *arguments, **options):
        opened.append(str(file))
        return real_open(file, *arguments, **options)

    monkeypatch.setattr(builtins, "open", noting_open)
    monkeypatch.setattr(io, "open", noting_open)
    for text in (path, f"file::{path}"):
        samples = {
            OptionKind.SECRET: Secret(text),
            OptionKind.KEY_FILE: Secret(text),
            OptionKind.TEXT: text,
        }
        samples |= {
            OptionKind.URL: "http://a.test",
            OptionKind.HOST: "a.test",
            OptionKind.WORD: "a",
            OptionKind.FLAG: True,
        }
        for name in OFFERED:
            provider = lexicon.load(f"lexicon-{name}")
            given = {key.replace("-", "_"): samples[kind] for key, kind in options_of(name).items()}
            options = provider(config_type(provider)(**given), Context())._options
            with suppress(worker.ExplainedError):
                worker.build({"provider": name, "zone": ZONE, "ttl": 60, "options": options})
    assert [file for file in opened if "canary" in file] == []
    with suppress(worker.ExplainedError):
        unguarded = {"auth_api_key": path}
        worker.build({"provider": "transip", "zone": ZONE, "ttl": 60, "options": unguarded})
    assert path in opened


async def test_a_key_that_lexicon_expects_in_a_file_is_given_as_content(offline):
    key = {"client_email": "a@b.test", "private_key": "pem", "project_id": "mine"}
    provider = lexicon.load("lexicon-googleclouddns")
    config = config_type(provider)(auth_service_account_info=Secret(json.dumps(key)))
    options = provider(config, Context())._options
    order = {"provider": "googleclouddns", "zone": ZONE, "ttl": 60, "options": options}
    assert worker.build(order)._service_account_info == key


@pytest.mark.parametrize("name", ["godaddy", "namecheap"])
def test_the_public_suffix_list_is_not_downloaded(name, offline):
    worker.build({"provider": name, "zone": ZONE, "ttl": 60, "options": {}})
    module = importlib.import_module(f"{upstream.__name__}.{name}")
    assert module.tldextract.extract("www.example.co.uk").suffix == "co.uk"
    assert offline == []


@pytest.mark.parametrize(
    ("name", "block", "message"),
    [
        ("powerdns", {"pdnsServer": "pdns.sock"}, "pdnsServer must be an http"),
        ("powerdns", {"pdnsServer": "http+unix://pdns.sock"}, "pdnsServer must be an http"),
        ("powerdns", {"pdnsServerId": "a/b"}, "pdnsServerId must be letters"),
        ("powerdns", {"authToken": "inline"}, "cannot be inline"),
        ("conoha", {"authRegion": "example.test/"}, "authRegion must be letters"),
        ("infoblox", {"ibHost": "example.test/a?"}, "ibHost must be a host"),
        ("oci", {"authKeyFile": "key.pem"}, "authKeyFile is not a setting"),
        ("oci", {"authType": "instance_principal"}, "authType is not a setting"),
        ("dnsimple", {"apiEndpoint": "http://example.test"}, "apiEndpoint is not a setting"),
        ("route53", {"authAccessKeySecretRef": "id"}, "authAccessSecretSecretRef is required"),
        ("hetzner", {}, "needs credentials: authTokenSecretRef"),
    ],
)
async def test_a_config_cannot_name_a_file_or_lean_on_our_identity(
    open_issuer, name, block, message
):
    with pytest.raises(ConfigError, match=message):
        await open_issuer(f"lexicon-{name}", block, ambient=True)


@pytest.mark.parametrize("name", [*NOT_OFFERED, "nonesuch"])
async def test_a_provider_that_is_not_offered_says_why(open_issuer, name):
    with pytest.raises(ProviderUnavailable, match=f"lexicon-{name} is not offered: "):
        await open_issuer(f"lexicon-{name}", {})


def test_without_the_extra_nothing_is_offered(monkeypatch):
    monkeypatch.setitem(sys.modules, "lexicon", None)
    assert lexicon.names() == []
    with pytest.raises(ProviderUnavailable, match="EXTRAS=lexicon"):
        lexicon.load.__wrapped__("lexicon-hetzner")


def test_loading_one_provider_imports_neither_lexicon_nor_another_provider():
    code = (
        "import sys; from providers.host import registry; registry.entries();"
        "registry.find('lexicon-hetzner').load(); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "providers.builtin.lexicon" in modules
    assert {"lexicon", "requests", "providers.rest"}.isdisjoint(modules)


def test_the_manual_lists_every_provider_with_its_fields():
    manual = (Path(__file__).parents[3] / "docs/providers/lexicon.md").read_text()
    rows = [line.split("|") for line in manual.splitlines() if line.startswith("| `")]
    for name in OFFERED:
        (row,) = [row for row in rows if f"`{name}`" in row[1]]
        fields = config_type(lexicon.load(f"lexicon-{name}")).__struct_encode_fields__
        assert set(fields) == {field.strip(" `*") for field in row[2].split(",")}, name
