"""The built-in DNS, and acme-dns's API in front of it."""

import asyncio
import json
import socket
import sqlite3
import uuid
from collections import Counter
from contextlib import closing
from types import SimpleNamespace

import bcrypt
import dns.asyncquery
import dns.flags
import dns.message
import dns.rcode
import dns.update
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from providers import Context, Secret, TxtRecord
from providers.builtin.acmedns import AcmeDns, AcmeDnsConfig
from solvers.clock import Clock
from solvers.model import limits
from solvers.standalone import dns_replies
from solvers.standalone.errors import SetupError
from solvers.standalone.server_config import BuiltinSettings, ZoneEntry
from solvers.standalone.store import Answer, AnswerKind
from solvers.standalone.store.mirror import AnswerSet
from tests.lab.bind import free_port
from tests.lab.waiting import eventually
from tests.standalone_rig import BUILTIN_ZONE as ZONE
from tests.standalone_rig import builtin_zone, connect, digest, in_process

VALUE, NEVER = "v" * 43, 1e12


def authority():
    stored = [Answer(f"one.deep.{ZONE}", VALUE, "", "a", NEVER)]
    stored += [Answer(f"many.{ZONE}", digest(), "", "a", NEVER) for _ in range(15)]
    stored += [Answer(f"most.{ZONE}", digest(), "", "a", NEVER) for _ in range(32)]
    stored += [Answer(f"expired.{ZONE}", VALUE, "", "a", 1)]
    mirror = SimpleNamespace(sets={AnswerKind.TXT: AnswerSet(stored)}, is_cut_off=False)
    own = BuiltinSettings((f"ns.dns.{ZONE}", "ns.other.test"), ("192.0.2.1", "2001:db8::1"))
    zones = [ZoneEntry(ZONE, "builtin", builtin=own), ZoneEntry(f"child.{ZONE}", "rfc2136")]
    return dns_replies.Authority(zones, mirror, Clock(), Counter())


def ask(query, over_udp=True):
    reply = dns.message.from_wire(authority().reply_to(query.to_wire(), over_udp))
    assert query.is_response(reply)
    assert not reply.flags & dns.flags.RA
    return reply


SOA = f"ns.dns.{ZONE}. {ZONE}. 1 3600 3600 604800 1"
QUESTIONS = {
    "a value": (f"one.deep.{ZONE}", "TXT", "NOERROR", [f'"{VALUE}"']),
    "mixed case": (f"oNe.DeeP.{ZONE.title()}", "TXT", "NOERROR", [f'"{VALUE}"']),
    "ANY gets one set": (f"one.deep.{ZONE}", "ANY", "NOERROR", [f'"{VALUE}"']),
    "the SOA": (ZONE, "SOA", "NOERROR", [SOA]),
    "the name servers": (ZONE, "NS", "NOERROR", [f"ns.dns.{ZONE}.", "ns.other.test."]),
    "the apex's address": (ZONE, "A", "NOERROR", ["192.0.2.1"]),
    "a name server's address": (f"ns.dns.{ZONE}", "AAAA", "NOERROR", ["2001:db8::1"]),
    "another type": (f"one.deep.{ZONE}", "CAA", "NOERROR", []),
    "no value at the apex": (ZONE, "TXT", "NOERROR", []),
    "a name above a value": (f"deep.{ZONE}", "A", "NOERROR", []),
    "a name above a name server": (f"dns.{ZONE}", "A", "NOERROR", []),
    "an unknown name": (f"Other.{ZONE}", "TXT", "NXDOMAIN", []),
    "an expired value": (f"expired.{ZONE}", "TXT", "NXDOMAIN", []),
    "a dot inside a label": (rf"one\.deep.{ZONE}", "TXT", "NXDOMAIN", []),
    "another zone": (f"x{ZONE}", "TXT", "REFUSED", []),
    "a provider's zone below": (f"a.child.{ZONE}", "TXT", "REFUSED", []),
    "the root": (".", "NS", "REFUSED", []),
    "a transfer": (ZONE, "AXFR", "REFUSED", []),
}


@pytest.mark.parametrize(("name", "rdtype", "rcode", "data"), QUESTIONS.values(), ids=QUESTIONS)
def test_a_question_gets_the_answer_of_an_authoritative_server(name, rdtype, rcode, data):
    reply = ask(query := dns.message.make_query(name, rdtype))
    assert dns.rcode.to_text(reply.rcode()) == rcode
    assert sorted(str(one) for rrset in reply.answer for one in rrset) == data
    assert {str(r.name) for r in reply.question + reply.answer} == {str(query.question[0].name)}
    assert bool(reply.flags & dns.flags.AA) == (rcode != "REFUSED")
    denial = [] if data or rcode == "REFUSED" else [f"{ZONE}. 1 IN SOA {SOA}"]
    assert list(map(str, reply.authority)) == denial


def test_edns_is_answered_in_kind_and_other_requests_are_refused():
    assert ask(dns.message.make_query(ZONE, "SOA")).edns == -1
    reply = ask(dns.message.make_query(ZONE, "SOA", want_dnssec=True, pad=128))
    assert (reply.edns, reply.payload, reply.ednsflags) == (0, 1232, dns.flags.DO)
    assert ask(dns.message.make_query(ZONE, "SOA", use_edns=1)).rcode() == dns.rcode.BADVERS
    assert ask(dns.message.make_query(ZONE, "TXT", "CH")).rcode() == dns.rcode.REFUSED
    assert ask(dns.update.UpdateMessage(ZONE)).rcode() == dns.rcode.REFUSED


@pytest.mark.parametrize(
    ("label", "payload", "over_udp", "count"),
    [
        ("many", None, True, 0),
        ("many", 1232, True, 15),
        ("most", 4096, True, 0),
        ("most", None, False, 32),
    ],
)
def test_an_answer_that_does_not_fit_is_truncated_whole(label, payload, over_udp, count):
    reply = ask(dns.message.make_query(f"{label}.{ZONE}", "TXT", payload=payload), over_udp)
    assert (sum(map(len, reply.answer)), bool(reply.flags & dns.flags.TC)) == (count, not count)


def test_a_flood_over_udp_is_not_amplified(monkeypatch):
    monkeypatch.setattr(dns_replies, "time", SimpleNamespace(monotonic=lambda: 0))
    server, query = authority(), dns.message.make_query(f"many.{ZONE}", "TXT", payload=1232)
    sizes = [len(server.reply_to(query.to_wire(), True)) for _ in range(200)]
    assert sum(size > len(query.to_wire()) for size in sizes) == 20
    small = dns.message.make_query(f"one.deep.{ZONE}", "TXT").to_wire()
    assert VALUE.encode() in server.reply_to(small, True)


@settings(derandomize=True, deadline=None, database=None, max_examples=400)
@given(st.integers(0, 50), st.integers(0, 4), st.binary(max_size=4), st.just(authority()))
def test_any_packet_gets_a_well_formed_reply_or_none(at, removed, inserted, server):
    wire = dns.message.make_query(f"x.{ZONE}", "TXT", use_edns=0, id=1).to_wire()
    if reply := server.reply_to(wire[:at] + inserted + wire[at + removed :], True):
        assert dns.message.from_wire(reply).flags & dns.flags.QR
        assert server.reply_to(reply, True) is None


@pytest.fixture
async def server(tmp_path):
    async with in_process(tmp_path, builtin_zone()) as running:
        yield running


async def add_account(server, name, domain):
    result = await server.clients("add", name, f"--domain={domain},*.{domain}", "--acme-dns")
    ((listed, account),) = json.loads(result.stdout).items()
    assert f"_acme-challenge.{listed}. CNAME {account['fulldomain']}." in result.stderr
    return account


async def test_a_value_is_answered_until_it_is_cleaned_up_or_expires(server):
    name, (cleaned, forgotten) = f"a.{ZONE}", (digest(), digest())
    for value in (cleaned, forgotten):
        assert (await server.post("/present", {"fqdn": name, "value": value})).status == 200
    assert len((await server.ask(name)).answer[0]) == 2
    await server.post("/cleanup", {"fqdn": name, "value": cleaned})
    assert await server.txt(name) == [forgotten]
    assert 'acme_solver_dns_replies_total{rcode="NOERROR"} 2.0' in await server.metrics()
    server.clock.skip(3601)
    assert await server.txt(name) == []

    async def is_empty():
        return 'acme_solver_stored_answers{type="DNS-01"} 0.0' in await server.metrics()

    await eventually(is_empty)


@pytest.mark.parametrize("listen", [":0", "0.0.0.0:0"])
async def test_a_reply_comes_from_the_address_that_was_asked(tmp_path, listen):
    async with in_process(tmp_path, builtin_zone(listen)) as server:
        server.dns_address = "127.0.0.2:" + server.dns_address.rpartition(":")[2]
        assert (await server.ask(ZONE, "SOA")).answer


async def test_silent_connections_cannot_keep_a_resolver_out(server, monkeypatch):
    monkeypatch.setattr(limits, "DNS_CONNECTIONS", 2)
    silent = [await connect(server.dns_address) for _ in range(4)]
    assert (await server.ask(ZONE, "SOA", dns.asyncquery.tcp)).answer
    assert await asyncio.wait_for(silent[0][0].read(), 5) == b""
    for _, writer in silent:
        writer.close()


async def test_a_udp_port_that_is_taken_is_named(tmp_path):
    with socket.socket(type=socket.SOCK_DGRAM) as taken:
        taken.bind(("127.0.0.1", port := free_port()))
        with pytest.raises(SetupError, match=f"127.0.0.1:{port} for UDP"):
            await in_process(tmp_path, builtin_zone(f"127.0.0.1:{port}")).__aenter__()


async def test_an_account_writes_its_own_name_and_a_full_name_drops_its_oldest(server, monkeypatch):
    monkeypatch.setattr(limits, "MAX_VALUES_PER_NAME", 3)
    account, values = await add_account(server, "web", "a.test"), [digest() for _ in range(4)]
    for value in values:
        reply = await server.update(account, value)
        assert (reply.status, json.loads(reply.body)) == (200, {"txt": value})
    assert await server.txt(account["fulldomain"]) == sorted(values[1:])
    assert (await add_account(server, "twin", "a.test"))["fulldomain"] == account["fulldomain"]
    other = await add_account(server, "other", "b.test")
    for changed, value, status, code in [
        ({"subdomain": other["subdomain"]}, VALUE, 401, "forbidden"),
        ({"password": other["password"]}, VALUE, 401, "forbidden"),
        ({"subdomain": "a.b"}, VALUE, 400, "bad_subdomain"),
        ({}, "short", 400, "bad_txt"),
    ]:
        reply = await server.update(account | changed, value)
        assert (reply.status, json.loads(reply.body)["error"]) == (status, code)
    assert (
        "with no *" in (await server.clients("add", "x", "--domain=*.a.test", "--acme-dns")).stderr
    )


async def test_the_accounts_file_names_the_server_for_caddy(server):
    add = ("add", "caddy", "--domain=a.test", "--acme-dns")
    assert "must be http://" in (await server.clients(*add, "--api-url=a.test:8090")).stderr
    for command in (add, ("rotate", "caddy", "--acme-dns")):
        result = await server.clients(*command, f"--api-url={server.api_url}/")
        assert json.loads(result.stdout)["a.test"]["server_url"] == f"{server.api_url}/acme-dns"


async def test_registration_is_open_only_to_the_named_networks(server):
    def register(**settings):
        return server.request("POST", server.api_url + "/acme-dns/register", **settings)

    assert (await register()).status == 403
    await server.reload('acme_dns_register_from = ["192.0.2.0/24"]' + builtin_zone())
    assert (await register(headers={"X-Forwarded-For": "192.0.2.1"})).status == 403
    await server.reload('acme_dns_register_from = ["127.0.0.0/8"]' + builtin_zone())
    for body, status in [(None, 200), ({"AllowFrom": ["192.0.2.0/24"]}, 401)]:
        reply = await register(json=body)
        account = json.loads(reply.body)
        assert (reply.status, len(account["password"])) == (201, 40)
        assert account["fulldomain"] == f"{uuid.UUID(account['subdomain'])}.{ZONE}"
        assert (await server.update(account, VALUE)).status == status
    assert "invalid_allowfrom_cidr" in (await register(json={"allowfrom": ["x"]})).body
    assert "malformed_json_payload" in (await register(data=b"[")).body


async def test_imported_accounts_keep_their_passwords_names_and_networks(server, tmp_path):
    accounts = [
        {"username": str(uuid.uuid4()), "password": digest()[:40], "subdomain": str(uuid.uuid4())}
        for _ in range(2)
    ]
    with closing(sqlite3.connect(old := tmp_path / "acme-dns.db", isolation_level=None)) as db:
        db.execute(
            "CREATE TABLE records (Username TEXT, Password TEXT, Subdomain TEXT, AllowFrom TEXT)"
        )
        for one, networks in zip(accounts, ["[]", '["192.0.2.0/24"]'], strict=True):
            hashed = bcrypt.hashpw(one["password"].encode(), bcrypt.gensalt(4, b"2a"))
            row = one["username"], hashed, one["subdomain"], networks
            db.execute("INSERT INTO records VALUES (?, ?, ?, ?)", row)
        db.execute("INSERT INTO records VALUES ('broken', 'x', 'y', NULL)")
        assert "account broken" in (await server.clients("import-acme-dns", str(old))).stderr
        db.execute("DELETE FROM records WHERE Username = 'broken'")
    assert "Imported 2" in (await server.clients("import-acme-dns", str(old))).stdout
    free, fenced = accounts
    # The first use replaces the hash, so each is tried before and after.
    for _ in range(2):
        assert (await server.update(free | {"password": "x" * 99}, VALUE)).status == 401
        assert (await server.update(free, VALUE)).status == 200
    assert await server.txt(f"{free['subdomain']}.{ZONE}") == [VALUE]
    assert (await server.update(fenced, VALUE)).status == 401
    assert "2 were here already" in (await server.clients("import-acme-dns", str(old))).stdout
    assert "Cannot read" in (await server.clients("import-acme-dns", __file__)).stderr


async def test_our_own_acme_dns_provider_writes_with_the_printed_file(server):
    account = await add_account(server, "web", "a.test")
    config = AcmeDnsConfig(server.api_url + "/acme-dns", Secret(json.dumps({"a.test": account})))
    provider = AcmeDns(config, Context())
    try:
        await provider.add(ZONE, [TxtRecord(account["fulldomain"], VALUE, domain="a.test")])
    finally:
        await provider.close()
    assert await server.txt(account["fulldomain"]) == [VALUE]
