"""RFC 2136 against BIND."""

import asyncio
import base64
import time
from types import SimpleNamespace

import dns.message
import pytest

from providers import (
    ConfigError,
    CredentialsRefused,
    ProviderError,
    ProviderTimeout,
    RecordRejected,
    Secret,
    ZoneNotFound,
    rfc2136,
)
from providers.builtin.rfc2136 import Rfc2136, Rfc2136Config
from providers.testing import Conformance
from tests.lab.bind import Bind, Key, free_port
from tests.provider_tools import ZONE, issuer_client, record, ref

ALGORITHMS = ["md5", "sha1", "sha224", "sha256", "sha384", "sha512"]
KEYS = {name: Key(name, algorithm=f"hmac-{name}") for name in ALGORITHMS}


@pytest.fixture(scope="module")
def bind(tmp_path_factory):
    zones = {ZONE: "", "open.test": "", "strict.test": "", "wild.test": '* 3600 TXT "v=spf1 -all"'}
    policies = {
        "open.test": "allow-update { 127.0.0.1; };",
        "strict.test": "update-policy { grant acme name _acme-challenge.strict.test. TXT; };",
    }
    folder = tmp_path_factory.mktemp("bind")
    with Bind(folder, zones, keys=KEYS.values(), zone_options=policies, ipv6=True) as server:
        yield server


def connect(bind, secret=None, **overrides):
    settings = bind.rfc2136({"tsigSecretSecretRef": ref("tsig")}) | overrides
    return issuer_client("rfc2136", settings, {"tsig": f"{secret or bind.key.secret}\n"})


async def round_trip(bind, connection, one=None, zone=ZONE):
    one = one or record()
    async with connection as client:
        await client.add(zone, [one])
        assert bind.txt(one.name) == [one.value]
        await client.remove(zone, [one])
    assert bind.txt(one.name) == []


@pytest.mark.parametrize("protocol", ["UDP", "TCP"])
class TestConformance(Conformance):
    provider = Rfc2136

    @pytest.fixture(autouse=True)
    def _server(self, bind, protocol):
        self.bind, self.read, self.seed, self.read_ttl = bind, bind.txt, bind.seed, bind.ttl
        self.protocol = protocol

    def config(self):
        address, key = self.bind.address, self.bind.key
        return Rfc2136Config(address, key.name, Secret(key.secret), key.algorithm, self.protocol)


@pytest.mark.parametrize(
    ("key", "spelling"),
    [*((name, f"HMAC{name.upper()}") for name in ALGORITHMS), ("md5", ""), ("sha1", "hmacSha1")],
)
async def test_every_algorithm_signs(bind, key, spelling):
    await round_trip(bind, connect(bind, KEYS[key].secret, tsigKeyName=key, tsigAlgorithm=spelling))


async def test_a_deep_name_is_updated(bind):
    await round_trip(bind, connect(bind), record(f"a.b.c.d.e.{ZONE}"))


async def test_no_key_is_needed_where_the_server_asks_for_none(bind):
    unsigned = connect(bind, tsigKeyName="", tsigSecretSecretRef={"name": ""})
    await round_trip(bind, unsigned, record("open.test"), "open.test")


@pytest.mark.parametrize("host", ["[::1]", "localhost"])
async def test_the_server_may_be_ipv6_or_a_name_on_any_port(bind, host):
    await round_trip(bind, connect(bind, nameserver=f"{host}:{bind.port}"))


async def test_a_secondary_forwards_the_update(bind):
    with bind.secondary() as secondary:
        for protocol in ("UDP", "TCP"):
            await round_trip(bind, connect(bind, nameserver=secondary.address, protocol=protocol))


@pytest.mark.parametrize(("protocol", "most_updates"), [("TCP", 1), ("UDP", 20)])
async def test_a_full_batch_takes_few_updates(bind, protocol, most_updates):
    before, serial = bind.snapshot(ZONE), bind.serial(ZONE)
    async with connect(bind, protocol=protocol) as client:
        records = [record() for _ in range(client.capabilities.batch_size)]
        await client.add(ZONE, records)
        assert len(bind.snapshot(ZONE)) == len(before) + len(records)
        assert bind.serial(ZONE) - serial <= most_updates
        await client.remove(ZONE, records)
    assert bind.snapshot(ZONE) == before


async def test_foreign_strings_and_ttls_are_as_before(bind):
    one = record()
    bind.add(one.name, "TXT", '"two" "strings"', ttl=300)
    bind.add(one.domain, "TXT", '"v=spf1 -all"', ttl=900)
    before = bind.snapshot(ZONE)
    async with connect(bind) as client:
        await client.add(ZONE, [one])
        await client.remove(ZONE, [one])
    assert bind.snapshot(ZONE) == before


async def test_the_long_ttl_of_a_wildcard_is_not_copied(bind):
    one = record("app.wild.test", ttl=30)
    async with connect(bind) as client:
        await client.add("wild.test", [one])
    assert bind.ttl(one.name) == 30


async def test_the_documented_policy_admits_only_its_name(bind):
    await round_trip(bind, connect(bind), record("strict.test"), "strict.test")
    with pytest.raises(RecordRejected, match=r"key acme.*REFUSED.*update policy"):
        await round_trip(bind, connect(bind), record("www.strict.test"), "strict.test")


async def test_a_bad_key_is_told_from_a_wrong_zone(bind):
    twice = base64.b64encode(bind.key.secret.encode()).decode()
    for connection, zone, kind, words in [
        (connect(bind, twice), ZONE, CredentialsRefused, "BADSIG"),
        (connect(bind, tsigKeyName="unknown"), ZONE, CredentialsRefused, "BADKEY"),
        (connect(bind, tsigAlgorithm=""), ZONE, CredentialsRefused, r"HMACMD5 \(the default\)"),
        (connect(bind), f"sub.{ZONE}", ZoneNotFound, "NOTAUTH"),
    ]:
        with pytest.raises(kind, match=words) as caught:
            await round_trip(bind, connection, record(f"sub.{ZONE}"), zone)
        assert bind.key.secret not in str(caught.value) and twice not in str(caught.value)


async def test_a_wrong_clock_is_named(bind, monkeypatch):
    late = SimpleNamespace(time=lambda: time.time() - 1000)
    monkeypatch.setattr(dns.message, "time", late)
    with pytest.raises(CredentialsRefused, match="BADTIME"):
        await round_trip(bind, connect(bind))


class Silent(asyncio.DatagramProtocol):
    received = 0

    def datagram_received(self, data, address):
        self.received += 1


async def test_a_silent_or_closed_server_is_named(bind, monkeypatch):
    monkeypatch.setattr(rfc2136, "_UDP_WAITS", (0.05, 0.06, 0.07))
    port = free_port()
    loop = asyncio.get_running_loop()
    transport, silent = await loop.create_datagram_endpoint(Silent, ("127.0.0.1", port))
    try:
        async with connect(bind, nameserver=f"127.0.0.1:{port}") as client:
            with pytest.raises(ProviderTimeout, match=f"{port} does not answer over UDP"):
                await client.remove(ZONE, [record()])
        async with connect(bind, nameserver=f"127.0.0.1:{port}", protocol="TCP") as client:
            with pytest.raises(ProviderError, match="does not answer over TCP"):
                await client.add(ZONE, [record()])
    finally:
        transport.close()
    assert silent.received == 3


@pytest.mark.parametrize(
    ("overrides", "complaint"),
    [
        ({"nameserver": ""}, "nameserver must"),
        ({"nameserver": "127.0.0.1:99999"}, "nameserver must"),
        ({"nameserver": "udp://127.0.0.1"}, "nameserver must"),
        ({"tsigKeyName": ""}, "both tsigKeyName"),
        ({"tsigKeyName": "a..b"}, "tsigKeyName is not"),
        ({"tsigAlgorithm": "rsa"}, "one of HMACMD5"),
        ({"protocol": "quic"}, "UDP or TCP"),
        ({"secret": "not base64!"}, "must be base64.*undone once too often"),
        ({"secret": 'key "a" {\n algorithm hmac-sha256;\n secret "YWJj";\n};'}, "tsig-keygen"),
        ({"secret": "dns_rfc2136_name = a\r\ndns_rfc2136_secret = YWJj"}, "certbot's"),
    ],
)
async def test_a_bad_setting_is_named(bind, overrides, complaint):
    with pytest.raises(ConfigError, match=complaint):
        async with connect(bind, **overrides):
            pass


async def test_a_key_whose_base64_was_undone_by_kubernetes_is_named_for_that(bind):
    settings = bind.rfc2136({"tsigSecretSecretRef": ref("tsig")})
    with pytest.raises(ConfigError, match=r"key tsig of Secret credentials.*undone once too often"):
        async with issuer_client("rfc2136", settings, {"tsig": bytes(range(200, 232))}):
            pass
