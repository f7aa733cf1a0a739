"""Finding the name and zone, and checking propagation, in DNS as it really is."""

import asyncio
import ssl
import subprocess

import pytest
from aiohttp import web

from providers.net import sessions
from solvers.model.reasons import Reason
from tests.fakes.dns_relay import Relay
from tests.lab.bind import Bind, free_port
from tests.lab.unbound import Unbound
from tests.services.dns01_rig import Rig, blocked, discard, label

ZONES = {
    "example.test": "child NS ns\n_acme-challenge.cut NS ns\nwww CNAME lb.other.test.",
    "child.example.test": "",
    "_acme-challenge.cut.example.test": "@ NS ns.example.test.",
    "other.test": "lb A 192.0.2.1",
    "aliased.test": "* CNAME lb.other.test.",
    "covered.test": "* A 192.0.2.1\nreal A 192.0.2.1\n*.apps A 192.0.2.1",
    "pair.test": "@ NS a\n@ NS b\na A 127.0.0.1\nb A 127.0.0.2",
    "far.test": "@ NS b.pair.test.",
}
ANY_NAMES = "check-names primary ignore; check-names secondary ignore;"
MODES = pytest.mark.parametrize("recursive_only", [False, True], ids=["direct", "recursive-only"])


@pytest.fixture(scope="module")
def bind(tmp_path_factory):
    with Bind(
        tmp_path_factory.mktemp("bind"), ZONES, negative_ttl=3600, options=ANY_NAMES
    ) as server:
        yield server


@pytest.fixture
async def rig(bind):
    async with Rig(bind) as rig:
        yield rig


@pytest.fixture
async def account(rig):
    return await rig.rfc2136()


@pytest.fixture
async def second_server(bind):
    async with Relay(bind, "127.0.0.2", bind.port) as relay:
        yield relay


@MODES
@pytest.mark.parametrize(
    ("domain", "name", "zone"),
    [
        ("example.test", "example.test", "example.test"),
        ("*.A.b.C.Example.TEST.", "a.b.c.example.test", "example.test"),
        ("straße.example.test", "xn--strae-oqa.example.test", "example.test"),
        ("x.child.example.test", "x.child.example.test", "child.example.test"),
        ("cut.example.test", "cut.example.test", "_acme-challenge.cut.example.test"),
        ("www.example.test", "www.example.test", "example.test"),
    ],
)
async def test_the_record_goes_into_the_closest_zone_and_out_again(
    rig, account, recursive_only, domain, name, zone
):
    before = rig.bind.snapshot(zone)
    publication = rig.open(domain, recursive_only=recursive_only)
    assert await rig.ready(publication, account) == []
    assert publication.entry.zone == zone
    assert rig.bind.txt(f"_acme-challenge.{name}") == [publication.value]
    await publication.withdraw(account)
    assert rig.bind.snapshot(zone) == before


@MODES
async def test_a_wildcard_cname_is_not_followed(rig, account, recursive_only):
    publication = rig.open(
        f"{label()}.aliased.test", follow_cnames=True, recursive_only=recursive_only
    )
    await rig.ready(publication, account)
    assert (publication.entry.name, publication.entry.zone) == (publication.name, "aliased.test")
    assert rig.bind.txt("lb.other.test") == []


@MODES
@pytest.mark.parametrize("target", ["Hop.Example.TEST.", "lb.other.test."])
async def test_an_explicit_cname_is_followed_even_beside_a_wildcard(
    rig, account, recursive_only, target
):
    publication = rig.open(
        f"{label()}.aliased.test", follow_cnames=True, recursive_only=recursive_only
    )
    rig.bind.add(publication.name, "CNAME", target)
    rig.bind.add("hop.example.test", "CNAME", "LB.other.test.")
    await rig.ready(publication, account)
    assert rig.bind.txt("lb.other.test") == [publication.value]
    await publication.withdraw(account)


@MODES
@pytest.mark.parametrize("zone", ["example.test", "other.test"])
async def test_a_cname_loop_is_an_error_and_writes_nothing(rig, zone, recursive_only):
    account, script = await rig.scripted()
    publication = rig.open(
        f"{label()}.example.test", follow_cnames=True, recursive_only=recursive_only
    )
    loop = f"{label()}.{zone}."
    rig.bind.add(publication.name, "CNAME", loop)
    rig.bind.add(loop, "CNAME", publication.name + ".", zone=zone)
    assert (await blocked(publication.publish(account, discard))).reason is Reason.CNAME_LOOP
    assert script.calls == []


async def test_a_cname_that_is_not_followed_is_named_with_the_remedy(rig):
    account, _ = await rig.scripted()
    publication = rig.open(f"{label()}.example.test")
    rig.bind.add(publication.name, "CNAME", "elsewhere.other.test.")
    await publication.publish(account, discard)
    await blocked(publication.verify())
    rig.clock.skip(11)
    wait = await blocked(publication.verify())
    assert wait.reason is Reason.RECORD_NOT_VISIBLE
    assert "elsewhere.other.test" in wait.message
    assert "cnameStrategy: Follow" in wait.message


async def test_the_value_moves_when_the_delegation_changes(rig, account):
    publication = rig.open(f"{label()}.example.test", follow_cnames=True)
    rig.bind.add(publication.name, "CNAME", "old.other.test.")
    saved = []

    async def save(entry):
        saved.append((entry.name, rig.bind.txt("old.other.test"), rig.bind.txt(entry.name)))

    await rig.ready(publication, account, save)
    rig.bind.add(publication.name, "CNAME", "new.child.example.test.")
    await rig.ready(publication, account, save)
    assert saved == [("old.other.test", [], []), ("new.child.example.test", [], [])]
    assert rig.bind.txt("new.child.example.test") == [publication.value]


@pytest.mark.parametrize(
    ("domain", "warned"),
    [
        ("app.covered.test", True),
        ("real.covered.test", False),
        ("*.covered.test", False),
        ("*.apps.covered.test", False),
    ],
)
async def test_a_name_that_rests_on_a_wildcard_gets_a_warning(rig, account, domain, warned):
    publication = rig.open(domain)
    await rig.ready(publication, account)
    assert bool(publication.warning) is warned
    if warned:
        assert publication.warning.reason is Reason.WILDCARD_SHADOWED
        assert rig.bind.rrset(domain, "A") is None
        await publication.withdraw(account)
        assert rig.bind.rrset(domain, "A")


async def test_a_zone_set_by_hand_wins_but_must_hold_the_name(rig):
    account, script = await rig.scripted()
    script.writes = False
    inside = rig.open("x.child.example.test", zone="Example.Test.")
    await inside.publish(account, discard)
    assert inside.entry.zone == "example.test"
    outside = rig.open("x.other.test", zone="example.test")
    assert (await blocked(outside.publish(account, discard))).reason is Reason.INVALID_SETTING


async def test_a_lagging_secondary_holds_the_check_and_is_named(rig, account, second_server):
    with rig.bind.secondary(options=ANY_NAMES) as secondary:
        second_server.upstream = secondary
        publication = rig.open(f"{label()}.pair.test")
        await publication.publish(account, discard)
        assert not (await blocked(publication.verify())).reason.is_fault
        rig.clock.skip(30)
        wait = await blocked(publication.verify())
        assert wait.reason is Reason.RECORD_NOT_VISIBLE
        assert second_server.address in wait.message
        secondary.catch_up("pair.test")
        rig.clock.skip(wait.retry_after)
        await publication.verify()


@pytest.mark.parametrize("fault", ["silent", "refused", "servfail", "garbled"])
async def test_one_broken_server_does_not_block_the_check(rig, account, second_server, fault):
    second_server.fault = fault
    publication = rig.open(f"{label()}.pair.test")
    assert await rig.ready(publication, account) == []
    assert (publication.name, "TXT") in second_server.questions


async def test_a_lame_server_whose_empty_answer_unbound_believes_is_named(
    rig, account, second_server
):
    second_server.fault = "lame"
    publication = rig.open(f"{label()}.pair.test")
    await publication.publish(account, discard)
    await blocked(publication.verify())
    rig.clock.skip(30)
    wait = await blocked(publication.verify())
    assert f"{second_server.address} (which is listed for the zone, but does not" in wait.message


async def test_with_a_zone_set_by_hand_a_resolver_hears_of_the_name_only_after_the_write(
    rig, account, second_server
):
    settings = {"nameservers": (second_server.address,), "recursive_only": True}
    publication = rig.open(f"{label()}.example.test", zone="example.test", **settings)
    await rig.ready(publication, account)
    assert second_server.questions == [(publication.name, "TXT")]


async def test_the_check_fails_when_no_server_answers(rig, account, second_server):
    second_server.fault = "refused"
    publication = rig.open(f"{label()}.far.test")
    await publication.publish(account, discard)
    wait = await blocked(publication.verify())
    assert wait.reason is Reason.DNS_LOOKUP_FAILED
    assert f"{second_server.address} answers REFUSED" in wait.message
    assert "recursive-only" in wait.message
    second_server.fault = "truncated"
    rig.clock.skip(wait.retry_after)
    await publication.verify()


async def test_an_answer_too_large_for_udp_is_read_over_tcp(rig, account):
    publication = rig.open(f"{label()}.example.test")
    rig.bind.seed(publication.name, [f"{n}" * 300 for n in range(9)])
    assert await rig.ready(publication, account) == []


async def test_a_failing_resolver_is_passed_over(rig, account, second_server):
    second_server.fault = "servfail"
    resolvers = (second_server.address, f"127.0.0.1:{free_port()}", f"localhost:{rig.bind.port}")
    assert (
        await rig.ready(rig.open(f"{label()}.example.test", nameservers=resolvers), account) == []
    )


async def test_each_set_of_resolvers_has_its_own_view(rig, account, tmp_path):
    inside = {"example.test": "corp NS ns", "corp.example.test": ""}
    with Bind(tmp_path, inside) as private:
        internal = await rig.rfc2136(private)
        for _ in range(2):
            first = rig.open(
                "a.corp.example.test", nameservers=(private.address,), recursive_only=True
            )
            second = rig.open("a.corp.example.test", recursive_only=True)
            await asyncio.gather(rig.ready(first, internal), rig.ready(second, account))
            assert (first.entry.zone, second.entry.zone) == ("corp.example.test", "example.test")


@pytest.fixture
async def doh(bind, tmp_path):
    """Its URL, the relay behind it, and its certificate."""
    key, certificate = tmp_path / "key.pem", tmp_path / "cert.pem"
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=doh -addext"
    names = "subjectAltName=IP:127.0.0.1"
    command = [*request.split(), names, "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(certificate, key)
    relay = Relay(bind, "127.0.0.1", free_port())

    async def query(request):
        assert request.content_type == "application/dns-message"
        wire = await relay.answer(await request.read())
        return web.Response(body=wire, content_type="application/dns-message")

    app = web.Application()
    app.router.add_post("/private-id", query)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, relay.host, relay.port, ssl_context=tls).start()
    yield f"https://{relay.address}/private-id", relay, certificate
    await runner.cleanup()


async def test_recursive_only_mode_over_https_contacts_nothing_else(
    rig, account, doh, second_server, monkeypatch
):
    url, resolver, certificate = doh
    trusting = ssl.create_default_context(cafile=certificate)
    monkeypatch.setattr(sessions, "system_roots", lambda: trusting)
    publication = rig.open(
        f"{label()}.far.test", nameservers=(url,), recursive_only=True, follow_cnames=True
    )
    await rig.ready(publication, account)
    assert {kind for _, kind in resolver.questions} == {"SOA", "CNAME", "TXT"}
    assert second_server.questions == []


async def test_an_untrusted_https_resolver_is_refused_without_showing_its_path(rig, account, doh):
    publication = rig.open("a.example.test", nameservers=(doh[0],))
    wait = await blocked(publication.publish(account, discard))
    assert "has no trusted certificate" in wait.message
    assert "private-id" not in wait.message


@pytest.fixture
def unbound(bind, tmp_path):
    with Unbound(tmp_path, dict.fromkeys(ZONES, bind)) as resolver:
        yield resolver


async def late_record(rig, unbound, **settings):
    """A publication whose provider has taken the write, but does not serve it yet."""
    account, script = await rig.scripted()
    script.writes = False
    publication = rig.open(f"{label()}.example.test", nameservers=(unbound.address,), **settings)
    await publication.publish(account, discard)
    return publication, await blocked(publication.verify())


async def test_checking_early_does_not_make_the_resolver_deny_the_record(rig, unbound):
    publication, wait = await late_record(rig, unbound, follow_cnames=True)
    assert wait.retry_after < 1
    rig.bind.seed(publication.name, [publication.value])
    rig.clock.skip(wait.retry_after)
    await publication.verify()
    assert unbound.txt(publication.name) == [publication.value]


async def test_recursive_only_mode_reports_the_negative_ttl_in_stable_words(rig, unbound):
    publication, first = await late_record(rig, unbound, recursive_only=True)
    rig.bind.seed(publication.name, [publication.value])
    rig.clock.skip(30)
    assert "negative TTL runs until 20" in first.message
    assert str(await blocked(publication.verify())) == str(first)


async def test_recursive_only_mode_can_delay_its_first_query(rig, unbound):
    publication, wait = await late_record(rig, unbound, recursive_only=True, first_check_delay=30)
    assert wait.reason is Reason.SETTLING
    rig.bind.seed(publication.name, [publication.value])
    rig.clock.skip(wait.retry_after)
    await publication.verify()
