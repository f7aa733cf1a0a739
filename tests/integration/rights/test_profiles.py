"""Each narrow install works with the rights that the chart gives it, and has no more."""

import json

import pytest

from tests.charts import only, render
from tests.integration.pairing import tools
from tests.lab.api import ApiError
from tests.lab.install import run
from tests.lab.issuer import http01, rfc2136
from tests.lab.rehearsals import begin, certificate, verdict
from tests.lab.responder import standing
from tests.lab.waiting import eventually

ROUTING = ("services", "ingresses", "httproutes")


async def assert_refused(install, tenant, resources):
    """With its own token: making and removing these, and reading a Secret that is not listed."""
    await tenant.secret("private", {"password": "a"})
    calls = [("GET", tenant.path("secrets", "private"), None)]
    for resource in resources:
        calls += [("POST", tenant.path(resource), {}), ("DELETE", tenant.path(resource, "a"), {})]
    async with install.client() as client:
        for call in calls:
            with pytest.raises(ApiError, match=r'403: .* cannot \w+ resource "'):
                await client.request(*call)


async def faults_found_by_check(install, tenant, **values):
    """It is given no feature's flag, and so must learn them from the Deployment."""
    values |= {"watchNamespaces": [tenant.namespace], "clusterResourceNamespace": install.namespace}
    deployment = only(render(install.namespace, **values), "Deployment")
    await install.api.create(deployment | {"spec": deployment["spec"] | {"paused": True}})
    command = ("check", f"--lease-namespace={install.namespace}", "--offline", "-o", "json")
    try:
        chains = json.loads((await run("acme-solver", *command, check=False)).stdout)["chains"]
    finally:
        await install.api.delete("deployments", "acme-solver")
    (account,) = (link for link in chains[0] if link["kind"] == "ServiceAccount")
    assert account["state"] == "ok", account
    return {
        head["name"].partition("/")[2]: [
            link["reason"] for branch in head["branches"] for link in branch if link.get("reason")
        ]
        for head, *_ in chains
        if head["kind"] == "Issuer"
    }


async def test_dns01_alone_needs_no_pod_service_or_route(new_install, tenant, new_issuer, audit):
    dns = await new_issuer(rfc2136(), name="dns", annotations=tools.QUICK_DNS)
    http = await new_issuer(name="http")
    secrets = ["*/dns-account", "*/http-account", f"{tenant.namespace}/tsig"]
    values = {"challengeTypes": ["DNS-01"], "rbac": {"secrets": secrets}}
    install = await new_install(tenant, **values)
    controller = await install.start()

    refused = await http.order()
    rehearsal = await begin(tenant, await certificate(tenant, "http", tenant.host("later")))
    await (await dns.order()).issued()

    assert "add HTTP-01 to challengeTypes" in await refused.reason("ChallengeTypeDisabled")
    status = await verdict(tenant, rehearsal)
    assert (status["verdict"], status["reason"]) == ("WillFail", "ChallengeTypeDisabled")
    await install.assert_nothing_left()
    assert not audit.requests(user=install.user, code=403)
    await controller.ready()
    explained = ("acme-solver", "explain", "-n", tenant.namespace, tools.name_of(refused.challenge))
    assert "challengeTypes={HTTP-01,DNS-01}" in (await run(*explained, check=False)).stdout
    await assert_refused(install, tenant, ("pods", *ROUTING))
    found = await faults_found_by_check(install, tenant, **values)
    assert found == {"dns": [], "http": ["ChallengeTypeDisabled"]}


async def test_http01_alone_reads_only_the_listed_account_keys(
    new_install, tenant, new_issuer, audit
):
    http, unlisted = await new_issuer(name="http"), await new_issuer(name="unlisted")
    secrets = [f"{tenant.namespace}/http-account"]
    values = {"challengeTypes": ["HTTP-01"], "rbac": {"secrets": secrets}}
    install = await new_install(tenant, **values)
    await install.start()

    refused = await http.order(solver=rfc2136())
    await (await http.order()).issued()

    assert "add DNS-01 to challengeTypes" in await refused.reason("ChallengeTypeDisabled")
    await install.assert_nothing_left()
    assert not audit.requests(user=install.user, code=403)
    assert {each.name for each in audit.requests("secrets", user=install.user)} == {"http-account"}
    assert "rbac.secrets" in await (await unlisted.order()).reason("AccessDenied")
    assert {e.name for e in audit.requests(user=install.user, code=403)} == {"unlisted-account"}
    await assert_refused(install, tenant, ())
    found = await faults_found_by_check(install, tenant, **values)
    assert found == {"http": [], "unlisted": ["AccessDenied"]}


@pytest.mark.parametrize(("way", "dropped"), [("standing", ROUTING), ("shared", ())])
async def test_the_responder_needs_no_pod_even_for_a_challenge_that_had_one(
    new_install, tenant, new_issuer, audit, way, dropped
):
    held = await new_issuer(name="held", annotations=tools.held())
    site = tools.users_ingress(tools.rule(tenant.host("site"), tools.path_to("site")))
    await tenant.create(site)
    # Its responder starts meanwhile.
    narrow = standing(tenant) if way == "standing" else {"responder": way}
    values = {
        "http01": narrow,
        "responder": {"replicaCount": 1},
        "rbac": {"secrets": ["*/held-account"]},
    }
    install = await new_install(
        tenant, **values | {"http01": narrow | {"otherResponders": ["pod"]}}
    )
    earlier = await install.start("--http01-responder=pod")
    in_flight = await held.order(
        tenant.host("site"), solver=http01(name="site", ingressClassName=None)
    )
    await tools.presented(in_flight)
    await earlier.terminate()

    await install.grant(**values)
    await install.start()
    await tools.let_go(tenant, "held")

    await in_flight.issued()
    await (await held.order()).issued()
    await install.assert_nothing_left(keep=["site"])
    assert not audit.requests(user=install.user, code=403)
    if way == "shared":
        assert (await tenant.get("ingresses", "site"))["spec"] == site["spec"]
    else:
        (event,) = await eventually(
            lambda: install.api.list("events", fields="reason=AccessDenied")
        )
        assert f"{tools.path_of(in_flight.challenge)} in Ingress site" in event["message"]
    await assert_refused(install, tenant, ("pods", *dropped))
    flags = [*install.flags()[1:], "--offline", "-o", "json"]
    checked = json.loads((await run("acme-solver", "check", *flags, check=False)).stdout)
    assert [link["state"] for link in checked["chains"][0] if link["kind"] == "ServiceAccount"] == [
        "ok"
    ]
