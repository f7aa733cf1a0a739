"""Certificates from Pebble through DNS-01, and what a tenant's Issuer may and may not reach."""

import asyncio
import base64
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.fakes.backends import DELETING, PROVIDERS
from tests.fakes.dns_relay import Relay
from tests.integration.dns01_tools import (
    NO_CLOUD_METADATA,
    QUICK,
    everything_shown,
    is_gone,
    lab_bind,
    no_leases,
)
from tests.lab import pki
from tests.lab.bind import Bind
from tests.lab.install import run
from tests.lab.issuer import Issuer, rfc2136
from tests.lab.layout import NODE_IP, spare_address
from tests.lab.processes import Process
from tests.lab.unbound import Unbound
from tests.lab.waiting import eventually


@pytest.mark.parametrize("provider", PROVIDERS)
async def test_a_wildcard_certificate_is_issued_and_the_zone_ends_as_it_began(
    provider, new_backend, install, new_issuer, ca_proxy
):
    service = await new_backend(provider)
    name = service.prepare(service.domain)
    if provider in DELETING:
        service.seed(name, ttl=2)
    before = service.bind.snapshot(service.domain)
    controller = await install.start("--log-level=debug", *service.flags, env=NO_CLOUD_METADATA)
    issuer = await new_issuer(service.solver, annotations=QUICK, ca=ca_proxy.url)
    accept = ca_proxy.hold("accept", times=None)
    order = await issuer.order(service.domain, f"*.{service.domain}")

    await accept.reached()
    assert {c["spec"]["key"] for c in order.challenges} <= set(service.bind.txt(name))
    shown = await everything_shown(install)
    accept.release()
    await order.issued()

    await eventually(lambda: no_leases(install))
    after = service.bind.snapshot(service.domain)
    assert [record for record in after if provider in DELETING or record[0] != name] == before
    assert controller.complaints() == []
    assert await controller.metric("acme_solver_provider_calls_total", provider=provider) >= 2
    shown += await everything_shown(install)
    assert name in shown
    assert secret_part(service) not in shown


def secret_part(service):
    if service.name == "clouddns":
        return json.loads(service.secret)["private_key"].splitlines()[3]
    return service.account["password"] if service.account else service.secret


async def test_ten_names_and_their_wildcards_cost_at_most_nine_writes_each(
    tenant, install, embed, new_issuer, audit
):
    await embed()
    issuer = await new_issuer(rfc2136(), annotations=QUICK)
    mark = audit.mark()
    order = await issuer.order(*tenant.hosts(5), *(f"*.{host}" for host in tenant.hosts(5)))
    await order.issued()
    await install.assert_nothing_left()
    assert len(audit.writes(user=install.user, since=mark)) <= 9 * len(order.challenges)


async def test_the_first_accept_is_held_for_a_wildcard_that_the_order_lists(
    tenant, embed, new_issuer, zones, ca_proxy
):
    await embed()
    issuer = await new_issuer(
        rfc2136(), annotations={"acme-solver.io/dns01-ttl": "1h"}, ca=ca_proxy.url
    )
    order = await issuer.order(tenant.domain, f"*.{tenant.domain}", create=False)
    await tenant.create(order.challenges[0])
    await eventually(lambda: zones.lookup(f"_acme-challenge.{tenant.domain}"))
    await asyncio.sleep(0.3)
    await tenant.create(order.challenges[1])
    await order.valid(timeout=60)


async def test_a_name_that_rests_on_a_wildcard_is_warned_of_and_comes_back_at_once(
    tenant, embed, new_issuer, zones
):
    await embed()
    order = await (await new_issuer(rfc2136())).order(tenant.host("app"))
    await order.valid()
    assert await eventually(lambda: tenant.events("WildcardShadowed"))
    assert await eventually(lambda: zones.lookup(tenant.host("app"), "A"))


async def test_no_validation_fails_behind_a_caching_resolver_and_a_lagging_secondary(
    tenant, new_issuer, tmp_path, embed
):
    zone, first, second, ca = "cached.test", spare_address(), spare_address(), spare_address()
    records = f"@ NS a\n@ NS b\na A {first}\nb A {second}"
    with (
        Bind(tmp_path, {zone: records}, negative_ttl=3600) as primary,
        primary.secondary() as secondary,
    ):
        async with Relay(primary, first, 53) as one, Relay(secondary, second, 53) as two:
            with Unbound(tmp_path, {zone: [one, two]}, spare_address(), 53) as resolver:
                pebble = await start_pebble(tmp_path, ca, resolver)
                transfers = asyncio.create_task(transfer_every(1.5, secondary, zone))
                try:
                    await tenant.secret("key", {"key": primary.key.secret})
                    key = {"tsigSecretSecretRef": {"name": "key", "key": "key"}}
                    issuer = await new_issuer(
                        {"dns01": {"cnameStrategy": "Follow", "rfc2136": primary.rfc2136(key)}},
                        annotations={"acme-solver.io/dns01-ttl": "6"},
                        ca=f"https://{ca}:14000",
                    )
                    flag = f"--dns01-recursive-nameservers={resolver.address}"
                    controller = await embed(flag)
                    await (await issuer.order(zone, f"*.{zone}")).issued()
                    await (await issuer.order(zone)).issued()
                    await controller.stop()
                    await embed(flag)
                    await (await issuer.order(zone)).issued()
                finally:
                    transfers.cancel()
                    pebble.kill()


async def transfer_every(seconds, secondary, zone):
    while True:
        await asyncio.sleep(seconds)
        await asyncio.to_thread(secondary.catch_up, zone)


async def start_pebble(folder, host, resolver):
    certificate, key = pki.issue(f"pebble-{host}", [host])
    settings = {
        "listenAddress": f"{host}:14000",
        "certificate": str(certificate),
        "privateKey": str(key),
    }
    (folder / "pebble.json").write_text(json.dumps({"pebble": settings}))
    command = ["pebble", "-config", folder / "pebble.json", "-dnsserver", resolver.address]
    pebble = Process(
        command, folder / "pebble.log", {"PEBBLE_VA_NOSLEEP": "1", "PEBBLE_AUTHZREUSE": "0"}
    )
    await eventually(lambda: asyncio.open_connection(host, 14000), retry_on=OSError)
    return pebble


async def test_an_issuers_own_resolvers_replace_the_default_one(tenant, new_issuer, zones, embed):
    async with Relay(lab_bind(zones), spare_address(), 53) as default:
        await embed(f"--dns01-recursive-nameservers={default.address}")
        own = QUICK | {"acme-solver.io/dns01-nameservers": f"{NODE_IP}:53"}
        await (await (await new_issuer(rfc2136(), annotations=own)).order()).valid()
        assert default.questions == []
        await (await (await new_issuer(rfc2136(), annotations=QUICK)).order()).valid()
        assert default.questions


async def test_a_bad_annotation_is_named_and_mending_it_wakes_the_challenge(embed, new_issuer):
    await embed()
    issuer = await new_issuer(rfc2136(), annotations={"acme-solver.io/dns01-ttl": "soon"})
    order = await issuer.order()
    assert "acme-solver.io/dns01-ttl" in await order.reason("InvalidSetting")
    await issuer.patch({"metadata": {"annotations": QUICK}})
    await order.valid()


async def test_a_refused_key_is_reported_without_showing_it_and_a_new_one_is_picked_up(
    tenant, install, new_issuer, zones
):
    await install.start("--log-level=debug")
    issuer = await new_issuer(rfc2136(), annotations=QUICK)
    wrong = base64.b64encode(b"not the key that BIND knows").decode()
    await tenant.secret("tsig", {"secret": wrong})
    order = await issuer.order()
    await order.reason("CredentialsRefused")
    assert wrong not in await everything_shown(install)
    await tenant.secret("tsig", {"secret": zones.secret})
    await order.valid()


async def test_an_issuer_cannot_use_a_secret_that_another_namespace_has_just_used(
    tenant, new_tenant, install, new_issuer, embed
):
    other = await new_tenant()
    await install.grant(other)
    await embed()
    await (await (await new_issuer(rfc2136(), secrets_in=install.namespace)).order()).valid()
    await (await (await new_issuer(rfc2136())).order()).valid()
    issuer = await Issuer.create(other, rfc2136())
    await other.delete("secrets", "tsig")
    assert f"{other.namespace}/tsig" in await (await issuer.order()).reason("SecretMissing")
    sideways = {"name": f"../../{tenant.namespace}/secrets/tsig", "key": "secret"}
    order = await issuer.order(solver=rfc2136(tsigSecretSecretRef=sideways))
    await order.reason("ProviderConfigInvalid")


@pytest.mark.parametrize("provider", ["route53", "clouddns"])
async def test_only_a_cluster_issuer_gets_the_controllers_identity(
    provider, new_backend, install, new_issuer, tmp_path
):
    service = await new_backend(provider)
    if provider == "route53":
        solver = {"dns01": {"route53": {}}}
        identity = {
            "AWS_ACCESS_KEY_ID": service.fake.access_key_id,
            "AWS_SECRET_ACCESS_KEY": service.secret,
        }
    else:
        solver = {"dns01": {"cloudDNS": {"project": service.fake.project}}}
        (tmp_path / "key.json").write_text(service.secret)
        identity = {"GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path / "key.json")}
    await install.start(*service.flags, env=NO_CLOUD_METADATA | identity)
    trusted = await new_issuer(solver, annotations=QUICK, secrets_in=install.namespace)
    await (await trusted.order(f"a.{service.domain}")).issued()
    await eventually(lambda: no_leases(install))
    calls = service.fake.calls.total()
    order = await (await new_issuer(solver)).order(f"b.{service.domain}")
    assert "--issuer-ambient-credentials" in await order.reason("AmbientCredentialsDenied")
    assert service.fake.calls.total() == calls


async def test_a_service_account_of_the_issuers_namespace_assumes_a_role_once_that_is_granted(
    tenant, new_backend, install, new_issuer
):
    service = await new_backend("route53")

    def trusts(token):
        claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        subject = f"system:serviceaccount:{tenant.namespace}:default"
        return (claims["sub"], claims["aud"]) == (subject, ["sts.amazonaws.com"])

    role = service.fake.iam.add_role("dns", trusts_users=False, trusts_token=trusts)
    auth = {"kubernetes": {"serviceAccountRef": {"name": "default"}}}
    await install.start(*service.flags, env=NO_CLOUD_METADATA)
    issuer = await new_issuer({"dns01": {"route53": {"role": role, "auth": auth}}})
    order = await issuer.order(service.domain)
    assert "serviceaccounts/token" in await order.reason("CredentialsRefused")
    await run(
        *("kubectl", "-n", tenant.namespace, "create", "role", "token", "--verb=create"),
        *("--resource=serviceaccounts/token", "--resource-name=default"),
    )
    await run(
        *("kubectl", "-n", tenant.namespace, "create", "rolebinding", "token", "--role=token"),
        f"--user={install.user}",
    )
    await order.issued()


@pytest.fixture(scope="module")
def with_plugin(tmp_path_factory):
    """An environment in which the sample plugin's wheel is installed."""
    folder = tmp_path_factory.mktemp("plugin")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=Path(__file__).with_name("sample_plugin"), check=True)
    shutil.unpack_archive(next(folder.glob("*.whl")), folder / "site", "zip")
    return {"PYTHONPATH": str(folder / "site")}


def plugin(name="sample", **config):
    config = {"server": NODE_IP, "apiKeySecretRef": {"name": "api", "key": "key"}} | config
    return {
        "dns01": {"webhook": {"groupName": "acme-solver.io", "solverName": name, "config": config}}
    }


async def test_a_plugin_issues_a_wildcard_while_broken_ones_affect_only_their_own_challenges(
    tenant, install, new_issuer, zones, with_plugin
):
    await tenant.secret("api", {"key": zones.secret})
    await install.start(
        "--issuer-plugins=sample,unimportable", "--log-level=debug", env=with_plugin
    )
    issuer = await new_issuer(plugin(), annotations=QUICK)
    hanging = await issuer.order(solver=plugin(fault="hang"))
    raising = await issuer.order(solver=plugin(fault="raise"))
    unimportable = await issuer.order(solver=plugin("unimportable"))
    inline = await issuer.order(solver=plugin(apiKey="written-inline"))

    await (await issuer.order(tenant.domain, f"*.{tenant.domain}")).issued()

    assert "RuntimeError: key <secret> failed, see <varies>" in await raising.reason(
        "ProviderFailed"
    )
    assert "cannot be imported" in await unimportable.reason("ProviderUnavailable")
    await inline.reason("ProviderConfigInvalid")
    assert await hanging.at_ca() == ["pending"]
    assert "written-inline" not in json.dumps(await install.leases())
    assert zones.secret not in await everything_shown(install)
    await eventually(lambda: is_gone(zones, f"_acme-challenge.{tenant.domain}"))
    assert "sample" in await hanging.reason("ProviderTimeout", timeout=120)


async def test_a_plugin_is_closed_to_namespaced_issuers_until_the_operator_lists_it(
    tenant, install, new_issuer, zones, with_plugin
):
    for api in (tenant, install.api):
        await api.secret("api", {"key": zones.secret})
    await install.start(env=with_plugin)
    order = await (await new_issuer(plugin())).order()
    assert "--issuer-plugins" in await order.reason("ProviderNotAllowed")
    await (await (await new_issuer(plugin(), secrets_in=install.namespace)).order()).valid()
