"""A second CA, as firms run it: Vault, for a zone that only their own Unbound can find."""

import pytest
from aiohttp import web

from tests.integration.http01.tools import through_traefik, website
from tests.lab.bind import Bind
from tests.lab.layout import NODE_IP, spare_address
from tests.lab.unbound import Unbound
from tests.lab.vault import ROOT_NAME, Vault
from tests.lab.waiting import eventually

ZONE = "corp.test"


@pytest.fixture
def bind(tmp_path):
    with Bind(tmp_path, {ZONE: f"www A {NODE_IP}\nshop CNAME www"}) as server:
        yield server


@pytest.fixture
def resolver(tmp_path, bind):
    with Unbound(tmp_path, {ZONE: bind}, spare_address(), 53) as server:
        yield server.address


@pytest.fixture
async def vault(tmp_path, resolver, show_logs):
    async with Vault(tmp_path, resolver) as server:
        show_logs([server.process])
        yield server


@pytest.fixture
async def running(embed, resolver):
    return await embed(
        f"--acme-http01-solver-nameservers={resolver}",
        f"--dns01-recursive-nameservers={resolver}",
        "--dns01-recursive-nameservers-only",
    )


async def test_vault_issues_for_both_types_at_its_first_try(
    tenant, install, new_issuer, bind, vault, running
):
    await tenant.secret("key", {"key": bind.key.secret})
    key = {"tsigSecretSecretRef": {"name": "key", "key": "key"}}
    issuer = await new_issuer(ca=vault.directory, annotations={"acme-solver.io/dns01-ttl": "1"})

    orders = [
        await issuer.order(f"www.{ZONE}", f"shop.{ZONE}"),
        await issuer.order(ZONE, f"*.{ZONE}", solver={"dns01": {"rfc2136": bind.rfc2136(key)}}),
    ]

    for order in orders:
        assert (await order.issued()).issuer.rfc4514_string() == f"CN={ROOT_NAME}"
    assert vault.misses() == []
    await install.assert_nothing_left()
    assert bind.txt(f"_acme-challenge.{ZONE}") == []


async def test_a_sealed_vault_and_one_that_misses_are_named_and_waited_for(
    tenant, new_issuer, bind, vault, running
):
    async def firewall(request):
        if closed_to_vault and "acme-solver" not in request.headers["User-Agent"]:
            return web.Response(status=403, text="Blocked")
        return await through_traefik(request)

    closed_to_vault = True
    issuer = await new_issuer(ca=vault.directory)
    async with website(firewall) as address:
        bind.add(f"guarded.{ZONE}", "A", address)
        order = await issuer.order(f"guarded.{ZONE}", create=False)
        await vault.seal()
        await order.create_challenges()
        assert "HTTP 503" in await running.reason(order, "CaUnavailable")

        await vault.unseal()
        assert "response too small" in await running.reason(order, "ValidationFailed")
        await eventually(vault.misses)

        closed_to_vault = False
        await running.valid(order)

    await order.finalize()
    assert running.metric("acme_solver_ca_calls_total", call="accept") == 1
