"""Existing cert-manager webhook solvers, called through the API server."""

import pytest

from tests.fakes.webhook_solver import WebhookSolver
from tests.integration.dns01_tools import QUICK
from tests.lab.issuer import Issuer
from tests.lab.waiting import eventually


@pytest.fixture
async def webhook(install):
    async with WebhookSolver(install.api) as solver:
        yield solver


async def test_a_webhook_that_holds_one_value_issues_a_wildcard_with_cert_managers_payload(
    tenant, install, webhook, new_issuer, embed
):
    await install.grant(webhookGroups=[webhook.group])
    await embed()
    issuer = await new_issuer(webhook.solver(config={"any": ["json"]}), annotations=QUICK)
    order = await issuer.order(tenant.domain, f"*.{tenant.domain}")
    await order.issued()
    await install.assert_nothing_left()
    assert [call["action"] for _, call in webhook.calls] == ["Present", "CleanUp"] * 2
    assert {call["key"] for _, call in webhook.calls} == {
        c["spec"]["key"] for c in order.challenges
    }
    user, call = webhook.calls[0]
    assert user == install.user
    assert call == {
        "uid": "",
        "action": "Present",
        "type": "dns-01",
        "dnsName": tenant.domain,
        "key": call["key"],
        "resolvedFQDN": f"_acme-challenge.{tenant.domain}.",
        "resolvedZone": "example.test.",
        "resourceNamespace": tenant.namespace,
        "allowAmbientCredentials": False,
        "config": {"any": ["json"]},
    }

    await (
        await (
            await new_issuer(webhook.solver(), annotations=QUICK, secrets_in=install.namespace)
        ).order()
    ).valid()
    _, call = webhook.calls[4]
    assert (call["resourceNamespace"], call["allowAmbientCredentials"]) == (install.namespace, True)
    assert "config" not in call


async def test_each_way_that_a_webhook_call_fails_is_named_with_its_remedy(
    install, webhook, new_issuer, audit, embed
):
    await embed()
    issuer = await new_issuer(webhook.solver(), annotations=QUICK)
    escaping = await issuer.order(solver=webhook.solver(solverName="../../../api/v1/namespaces"))
    assert "solverName" in await escaping.reason("InvalidSetting")
    order = await issuer.order()
    assert "webhookGroups" in await order.reason("CredentialsRefused")
    webhook.failure = "the zone is locked"
    await install.grant(webhookGroups=[webhook.group])
    await order.reason("failed in Present: the zone is locked")
    webhook.failure = None
    misnamed = await issuer.order(solver=webhook.solver(solverName="other"))
    assert f"v1alpha1.{webhook.group}" in await misnamed.reason("ProviderUnavailable")
    await order.issued()


async def test_one_tenants_hanging_calls_delay_no_other_tenant_of_the_webhook(
    tenant, new_tenant, install, webhook, new_issuer, api_proxy, embed
):
    await install.grant(other := await new_tenant(), webhookGroups=[webhook.group])
    hold = api_proxy.hold("create bind", times=None, when=lambda call: b"hangs" in call.body)
    await embed(via=api_proxy)
    for number in range(6):
        issuer = await new_issuer(webhook.solver(config={"hangs": number}), annotations=QUICK)
        await issuer.order()
    await eventually(lambda: hold.hits >= 4)

    healthy = await Issuer.create(other, webhook.solver(), annotations=QUICK)
    await (await healthy.order()).valid(timeout=30)

    assert hold.hits == 4
