"""acme-dns, against a fake that keeps the real server's two slots."""

import asyncio
import json
from dataclasses import replace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from providers import (
    ConfigError,
    CredentialsRefused,
    ProviderError,
    RecordRejected,
    Secret,
    acmedns,
)
from providers.builtin.acmedns import AcmeDns, AcmeDnsConfig
from providers.testing import Conformance
from tests.fakes.acmedns import FakeAcmeDns
from tests.lab.bind import Bind
from tests.provider_tools import ZONE, issuer_client, record, ref

DOMAIN = f"app.{ZONE}"


@pytest.fixture(scope="module")
def bind(tmp_path_factory):
    with Bind(tmp_path_factory.mktemp("bind")) as server:
        yield server


@pytest.fixture
def server(bind):
    with FakeAcmeDns(bind) as fake:
        yield fake


def connect(server, accounts, host=None):
    text = accounts if isinstance(accounts, str) else json.dumps(accounts)
    settings = {"host": host or f"{server.url}/", "accountSecretRef": ref("file")}
    return issuer_client("acmedns", settings, {"file": text})


def through(account, domain=DOMAIN):
    """A record whose CNAME leads to the account."""
    return replace(record(domain), name=account["fulldomain"])


class TestConformance(Conformance):
    provider = AcmeDns

    @pytest.fixture(autouse=True)
    def _service(self, server, bind, monkeypatch):
        # No test of the kit writes a third value, so the order of the slots cannot matter.
        monkeypatch.setattr(acmedns, "_SPACING_SECONDS", 0)
        self.server, self.read, self.read_ttl = server, bind.txt, bind.ttl
        self.accounts = {f"n{number}.{ZONE}": server.register() for number in range(20)}
        self.unused = list(self.accounts)

    def config(self):
        return AcmeDnsConfig(self.server.url, Secret(json.dumps(self.accounts)))

    def new_domain(self):
        return self.unused.pop()

    def seed(self, name, values, ttl):
        for value in values:
            self.server.write(name, value)


async def test_quick_writes_from_separate_configs_evict_the_oldest(server):
    account = server.register()
    records = [through(account) for _ in range(4)]
    for one in records:
        async with connect(server, {DOMAIN: account}) as client:
            await client.add(ZONE, [one])
    assert [evicted for *_, evicted in server.writes] == ["", "", *(r.value for r in records[:2])]


async def test_naming_someone_elses_subdomain_does_not_use_up_their_turn(server, monkeypatch):
    monkeypatch.setattr(acmedns, "_SPACING_SECONDS", 3600)
    monkeypatch.setattr(acmedns, "_STARTED", float("-inf"))
    owner = server.register()
    async with connect(server, server.register() | {"subdomain": owner["subdomain"]}) as client:
        with pytest.raises(CredentialsRefused):
            await client.add(ZONE, [through(owner)])
    async with connect(server, owner) as client:
        await asyncio.wait_for(client.add(ZONE, [through(owner)]), 30)
    assert len(server.writes) == 1


SHAPES = {
    "exact key": lambda a: {DOMAIN: a},
    "key in capitals with a final dot": lambda a: {f"{DOMAIN.upper()}.": a},
    "wildcard key": lambda a: {f"*.{DOMAIN}": a},
    "record name as key": lambda a: {f"_acme-challenge.{DOMAIN}": a},
    "parent key": lambda a: {ZONE: a},
    "parent's wildcard key": lambda a: {f"*.{ZONE}": a},
    "bare account": lambda a: a,
    "lego's file": lambda a: {DOMAIN: a | {"server_url": "http://127.0.0.1:9"}},
    "Go's field names": lambda a: {DOMAIN: {key.title(): value for key, value in a.items()}},
    "a broken neighbour": lambda a: {DOMAIN: a, "other.test": {"username": 1}, "note": "x"},
}


@pytest.mark.parametrize("shape", SHAPES.values(), ids=list(SHAPES))
async def test_every_file_shape_names_the_cname_and_publishes(server, bind, shape):
    account = server.register()
    async with connect(server, shape(account)) as client:
        assert await client.delegation(record(DOMAIN)) == account["fulldomain"]
        await client.add(ZONE, [one := through(account)])
    assert bind.txt(account["fulldomain"]) == [one.value]


async def test_the_exact_key_wins_and_then_the_account_that_the_cname_leads_to(server):
    exact, parent, linked = (server.register() for _ in range(3))
    accounts = {ZONE: parent, "other.test": linked}
    async with connect(server, accounts | {DOMAIN: exact}) as client:
        assert await client.delegation(through(linked)) == exact["fulldomain"]
    async with connect(server, accounts) as client:
        assert await client.delegation(through(linked)) == linked["fulldomain"]


async def test_an_account_without_fulldomain_works_as_with_cert_manager(server):
    account = server.register()
    short = {key: account[key] for key in ("username", "password", "subdomain")}
    async with connect(server, {DOMAIN: short}) as client:
        assert await client.delegation(through(account)) == account["fulldomain"]
        assert await client.delegation(record(DOMAIN)) == f"_acme-challenge.{DOMAIN}"


async def test_an_outdated_fulldomain_yields_to_the_cname(server):
    account = server.register()
    stale = account | {"fulldomain": f"{account['subdomain']}.old.{ZONE}"}
    async with connect(server, {DOMAIN: stale}) as client:
        assert await client.delegation(through(account)) == account["fulldomain"]


@pytest.mark.parametrize("status", [307, 308])
async def test_a_redirect_is_followed_only_to_the_same_host(server, status):
    account, locations = server.register(), [f"{server.url}/update", "/api/update"]

    async def redirect(request):
        return web.Response(status=status, headers={"Location": locations.pop()})

    async with RawTestServer(redirect) as front:
        host = str(front.make_url(""))
        async with connect(server, account, host) as client:
            await client.add(ZONE, [one := through(account)])
            locations.append(f"{server.url}/update".replace("127.0.0.1", "localhost"))
            with pytest.raises(ConfigError, match="redirects to another host"):
                await client.add(ZONE, [through(account)])
    assert (server.values(account["fulldomain"]), server.calls["update"]) == ([one.value], 1)


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda a: json.dumps({DOMAIN: a})[:-1], "not a JSON object"),
        (lambda a: [a], "not a JSON object"),
        (lambda a: '{"a":' * 100_000, "not a JSON object"),
        (lambda a: {"other.test": a}, f"no entry for {DOMAIN}"),
        (lambda a: {DOMAIN: a | {"username": ""}}, f"incomplete entry for {DOMAIN}"),
    ],
)
async def test_a_bad_file_shows_the_expected_shape_and_no_password(server, spoil, complaint):
    account = server.register()
    with pytest.raises(ConfigError, match=f'{complaint}.*"fulldomain"') as caught:
        async with connect(server, spoil(account)) as client:
            await client.delegation(record(DOMAIN))
    assert account["password"] not in str(caught.value)


async def test_refusals_are_explained(server):
    account = server.register(allowfrom=["192.0.2.0/24"])
    async with connect(server, account) as client:
        with pytest.raises(CredentialsRefused, match="allowfrom"):
            await client.add(ZONE, [through(account)])
        with pytest.raises(RecordRejected, match="43 characters"):
            await client.add(ZONE, [replace(through(account), value="short")])
    server.fail("update", 500, "text of the peer")
    async with connect(server, account := server.register()) as client:
        with pytest.raises(ProviderError, match=r"HTTP 500\.$"):
            await client.add(ZONE, [through(account)])


@pytest.mark.parametrize("host", ["auth.example.test", "file:///etc", "http://127.0.0.1/?a=b"])
async def test_the_host_must_be_a_web_address(server, host):
    with pytest.raises(ConfigError, match="host must be a URL"):
        async with connect(server, server.register(), host):
            pass
