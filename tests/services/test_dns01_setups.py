"""Odd DNS set-ups that people really have. A challenge is held only where the CA would fail it."""

import json
from contextlib import ExitStack

import pytest

from solvers.model.reasons import Reason
from tests.fakes.acmedns import FakeAcmeDns
from tests.fakes.dns_relay import Relay
from tests.lab.bind import Bind, Key, free_port
from tests.lab.unbound import Unbound
from tests.services.dns01_rig import Rig, blocked, discard, label

ZONES = {
    "example.test": """
        acme NS ns
        *.lan CNAME all.acme
        moved NS new
        moved NS retired
        private NS retired
        split NS ns.split
        ns.split A 127.0.0.3
        left NS retired
        deaf NS ns
        dead A 127.0.0.5
        new A 127.0.0.2
        retired A 127.0.0.3
    """.replace("  ", ""),
    "acme.example.test": "",
    "deaf.example.test": "@ NS dead.example.test.",
    "auth.test": "",
    "locked.test": "* CNAME lb.auth.test.",
    "home.test": "@ NS ns\nns A 127.0.0.4",
}
CHILDREN = {
    f"{name}.example.test": "@ NS new.example.test." for name in ("moved", "private", "left")
}
CHILDREN["split.example.test"] = "@ NS ns\nns A 127.0.0.2"
PUBLIC_SIDES = {
    "private.example.test": "@ NS retired.example.test.",
    "split.example.test": "@ NS ns\nns A 127.0.0.3",
}
ACME_ONLY = Key("acme-only")


@pytest.fixture(scope="module")
def bind(tmp_path_factory):
    only_main_key = dict.fromkeys(
        ZONES.keys() - {"acme.example.test"}, 'allow-update { key "acme"; };'
    )
    folder = tmp_path_factory.mktemp("bind")
    with Bind(
        folder, ZONES, keys=[ACME_ONLY], zone_options=only_main_key, negative_ttl=3600
    ) as bind:
        yield bind


@pytest.fixture
async def rig(bind):
    async with Rig(bind) as rig:
        yield rig


async def acme_dns(rig, service, registration):
    settings = {"host": service.url, "accountSecretRef": {"name": "dns", "key": "key"}}
    return await rig.account("acmedns", settings, json.dumps(registration))


async def test_a_resolver_is_asked_only_for_txt_at_a_server_that_denies_all_else(rig, tmp_path):
    service = rig.enter_context(FakeAcmeDns(rig.bind, "auth.test"))
    registration = service.register()
    service.write(target := registration["fulldomain"], "o" * 43)
    async with Relay(rig.bind, "127.0.0.1", free_port()) as upstream:
        upstream.fault = "only TXT"
        with Bind(tmp_path, ["idle.test"], forward_to=upstream) as resolver:
            value = rig.open(
                f"{label()}.example.test", nameservers=(resolver.address,), recursive_only=True
            )
            rig.bind.add(value.name, "CNAME", target + ".")
            await value.publish(await acme_dns(rig, service, registration), discard)
            await value.verify()
    assert {kind for name, kind in upstream.questions if name.endswith(target)} == {"TXT"}


async def test_a_gateway_with_acme_dns_api_needs_no_cname(rig):
    service, domain = rig.enter_context(FakeAcmeDns()), f"{label()}.example.test"
    registration, value = service.register(), rig.open(domain)
    del registration["fulldomain"]
    service.before("update", lambda: rig.bind.seed(value.name, [value.value]))
    assert await rig.ready(value, await acme_dns(rig, service, {domain: registration})) == []


async def with_key_for_the_acme_zone(rig):
    settings = rig.bind.rfc2136({"tsigSecretSecretRef": {"name": "dns", "key": "key"}})
    return await rig.account(
        "rfc2136", settings | {"tsigKeyName": ACME_ONLY.name}, ACME_ONLY.secret
    )


@pytest.mark.parametrize("recursive_only", [False, True], ids=["direct", "recursive-only"])
async def test_a_wildcard_cname_is_followed_by_a_key_that_can_write_only_at_its_end(
    rig, recursive_only
):
    account = await with_key_for_the_acme_zone(rig)
    value = rig.open("app.lan.example.test", follow_cnames=True, recursive_only=recursive_only)
    assert len(await rig.ready(value, account)) == 1
    assert rig.bind.txt("all.acme.example.test") == [value.value]
    await value.withdraw(account)
    assert rig.bind.txt("all.acme.example.test") == []


async def test_a_zone_set_by_hand_leads_through_a_wildcard_cname_at_once(rig):
    account = await with_key_for_the_acme_zone(rig)
    value = rig.open("app.lan.example.test", follow_cnames=True, zone="acme.example.test")
    assert await rig.ready(value, account) == []
    await value.withdraw(account)


async def test_a_wildcard_cname_into_a_zone_that_the_key_cannot_write_is_tried_ever_less(rig):
    account, value = (
        await with_key_for_the_acme_zone(rig),
        rig.open("a.locked.test", follow_cnames=True),
    )
    places = []
    for _ in range(20):
        rig.clock.skip((await blocked(value.publish(account, discard))).retry_after)
        places.append(value.entry.name)
    assert [n for n, name in enumerate(places) if name != value.name] == [1, 4, 16]
    await rig.ready(value, await rig.rfc2136())
    assert rig.bind.txt(value.name) == [value.value]


@pytest.fixture
async def moved(rig, tmp_path):
    """Zones that have moved: the new server, one with an old copy, and a resolver."""
    with ExitStack() as stack:
        new = stack.enter_context(Bind(tmp_path, CHILDREN))
        old = stack.enter_context(Bind(tmp_path, CHILDREN | PUBLIC_SIDES))
        zones = {"example.test": rig.bind} | dict.fromkeys(CHILDREN, new)
        resolver = stack.enter_context(Unbound(tmp_path, zones))
        port = rig.bind.port
        async with Relay(new, "127.0.0.2", port), Relay(old, "127.0.0.3", port) as retired:
            yield await rig.rfc2136(new), retired, (resolver.address,)


async def test_a_retired_server_that_the_parent_still_lists_holds_the_check(rig, moved):
    account, retired, resolvers = moved
    value = rig.open("a.moved.example.test", nameservers=resolvers)
    await value.publish(account, discard)
    await blocked(value.verify())
    rig.clock.skip(30)
    wait = await blocked(value.verify())
    assert wait.reason is Reason.RECORD_NOT_VISIBLE
    assert f"{retired.address} (which only the parent zone still lists)" in wait.message
    retired.fault = "refused"
    rig.clock.skip(wait.retry_after)
    await value.verify()


async def test_a_zone_that_lists_only_dead_servers_is_held_though_the_parents_answer(rig, tmp_path):
    account, _ = await rig.scripted()
    with Unbound(tmp_path, {"example.test": rig.bind}) as resolver:
        value = rig.open("a.deaf.example.test", nameservers=(resolver.address,))
        await value.publish(account, discard)
        assert "No server that deaf.example.test lists" in (await blocked(value.verify())).message


async def test_the_public_servers_of_a_private_zones_name_do_not_unless_they_lead_to_it(rig, moved):
    account, retired, resolvers = moved
    for zone in PUBLIC_SIDES:
        assert await rig.ready(rig.open(f"a.{zone}", nameservers=resolvers), account) == []
    assert "TXT" not in {kind for _, kind in retired.questions}
    in_dns = rig.engine.view(rig.settings(nameservers=resolvers)).name_servers
    assert await in_dns("private.example.test") == ["retired.example.test"]
    left_behind = rig.open("a.left.example.test", nameservers=resolvers)
    await left_behind.publish(account, discard)
    await blocked(left_behind.verify())


async def test_behind_a_router_that_intercepts_port_53_the_resolvers_check(rig, tmp_path):
    account, script = await rig.scripted()
    with Unbound(tmp_path, {"home.test": rig.bind}, "127.0.0.4", rig.bind.port) as router:
        value = rig.open(f"{label()}.home.test", nameservers=(router.address,))
        assert await rig.ready(value, account) == []
        assert value.warning.reason is Reason.DNS_INTERCEPTED
        script.writes = False
        lost = rig.open(f"{label()}.home.test", nameservers=(router.address,))
        await lost.publish(account, discard)
        assert (await blocked(lost.verify())).reason is Reason.RECORD_NOT_VISIBLE
