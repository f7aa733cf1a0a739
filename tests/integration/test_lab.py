"""The lab's own parts, with no controller: other tests are only as good as these."""

import time

import aiohttp
import pytest

from tests.lab import daemons, pki
from tests.lab.api import ApiError
from tests.lab.issuer import certificate_names, rfc2136
from tests.lab.layout import GATEWAY, IMAGE, NODE_IP, PAUSE_IMAGE, spare_address
from tests.lab.light_pod import ROOT_IMAGE
from tests.lab.waiting import consistently, eventually


def pod(image=IMAGE, challenge=None, **spec):
    fields = challenge or {"dnsName": "a.test", "token": "t", "key": "t.k"}
    flags = "respond --listen-port=8089 --domain={dnsName} --token={token} --key={key}"
    container = {"name": "main", "image": image, "args": flags.format(**fields).split()}
    return {
        "kind": "Pod",
        "metadata": {"name": "solver", "labels": {"app": "solver"}},
        "spec": {"containers": [container], **spec},
    }


def route(kind, host):
    if kind == "HTTPRoute":
        rule = {"backendRefs": [{"name": "solver", "port": 8089}]}
        spec = {"parentRefs": [GATEWAY], "hostnames": [host], "rules": [rule]}
    else:
        backend = {"service": {"name": "solver", "port": {"number": 8089}}}
        http = {"paths": [{"path": "/.well-known", "pathType": "Prefix", "backend": backend}]}
        spec = {"rules": [{"http": http} | ({} if host == NODE_IP else {"host": host})]}
    return {"kind": kind, "metadata": {"name": "solver"}, "spec": spec}


async def accept_and_finalize(order):
    for challenge in order.challenges:
        await order.issuer.account.call(challenge["spec"]["url"], {})

    async def validated():
        return {*await order.at_ca()} == {"valid"}

    await eventually(validated)
    return certificate_names(await order.finalize())


@pytest.mark.parametrize("kind", ["Ingress", "HTTPRoute"])
async def test_a_pod_made_by_hand_answers_the_ca_through_traefik(
    kind, tenant, issuer, install, audit
):
    order = await issuer.order()
    spec = order.challenge["spec"]
    await tenant.create(pod(challenge=spec))
    service = {"selector": {"app": "solver"}, "ports": [{"name": "http", "port": 8089}]}
    await tenant.create({"kind": "Service", "metadata": {"name": "solver"}, "spec": service})
    await tenant.create(route(kind, spec["dnsName"]))

    async def answers():
        url = "http://{dnsName}/.well-known/acme-challenge/{token}".format(**spec)
        async with aiohttp.request("GET", url) as reply:
            return await reply.text() == spec["key"]

    await eventually(answers)
    assert await accept_and_finalize(order) == order.names
    assert [entry.name for entry in audit.creates("pods", tenant.namespace)] == ["solver"]
    with pytest.raises(AssertionError, match=f"Pod solver.*Service solver.*{kind} solver"):
        await install.assert_nothing_left(timeout=0)
    for resource in ("pods", "services", "ingresses", "httproutes"):
        await tenant.delete(resource, "solver")
    await install.assert_nothing_left()


async def test_records_made_by_hand_get_a_wildcard_certificate(tenant, new_issuer, install, zones):
    order = await (await new_issuer(rfc2136())).order(tenant.domain, tenant.host("*"))
    name = f"_acme-challenge.{tenant.domain}"
    await zones.set(name, "TXT", *(each["spec"]["key"] for each in order.challenges))
    assert await accept_and_finalize(order) == sorted(order.names)
    with pytest.raises(AssertionError, match=f"TXT {name}"):
        await install.assert_nothing_left(timeout=0)


async def test_names_can_be_pointed_elsewhere_and_into_other_zones(tenant, zones):
    zone, address = f"{tenant.namespace}.other.test", spare_address()
    await zones.add_zone(zone)
    await zones.point(f"lb.{zone}", address)
    await zones.set(tenant.host("app"), "CNAME", f"lb.{zone}")
    assert await zones.lookup(tenant.host("app"), "A") == [address]
    assert await zones.lookup(tenant.host("www"), "A") == [NODE_IP]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (pod("localhost/absent"), "ImagePullBackOff"),
        (
            pod(
                initContainers=[{"name": "setup", "image": ROOT_IMAGE}],
                securityContext={"runAsNonRoot": True},
            ),
            "image will run as root",
        ),
        (pod(activeDeadlineSeconds=1), "DeadlineExceeded"),
        (pod(nodeSelector={"lab.test/pool": "tainted"}), "untolerated taint"),
    ],
    ids=["image", "root", "deadline", "taint"],
)
async def test_a_pod_that_cannot_run_says_why(tenant, body, words):
    await tenant.create(body)

    async def says_so():
        return words in str((await tenant.get("pods", "solver"))["status"])

    await eventually(says_so)
    assert not await tenant.ready_pods()


async def test_a_pod_that_is_left_alone_stays_terminating(tenant):
    await tenant.create(pod(PAUSE_IMAGE))
    await eventually(tenant.ready_pods)
    await tenant.leave_pods_alone(pod="solver")
    await tenant.delete("pods", "solver")
    await consistently(lambda: tenant.get("pods", "solver"), 1)


async def test_a_challenge_refuses_an_unknown_state(tenant, issuer):
    name = (await issuer.order()).challenge["metadata"]["name"]
    with pytest.raises(ApiError, match="Unsupported value"):
        await tenant.patch("challenges", name, {"status": {"state": "done"}}, subresource="status")


async def test_the_api_proxy_loses_replies_and_delays_events(tenant, install, api_proxy):
    token = await install.api.token("acme-solver")
    async with aiohttp.ClientSession(
        api_proxy.url,
        headers={"Authorization": f"Bearer {token}"},
        connector=aiohttp.TCPConnector(ssl=pki.client_context()),
    ) as client:
        api_proxy.delay_watch("pods", 1)
        watch = await client.get(tenant.path("pods") + "?watch=true&resourceVersion=0")
        api_proxy.lose_reply("create pods")
        start = time.monotonic()
        with pytest.raises(aiohttp.ClientError):
            await client.post(tenant.path("pods"), json={"apiVersion": "v1"} | pod(PAUSE_IMAGE))
        assert b'"ADDED"' in await watch.content.readline()
        assert time.monotonic() - start >= 1
        assert (await client.get(tenant.path("secrets"))).status == 403
    assert [each.what for each in api_proxy.seen()] == ["watch pods", "create pods", "list secrets"]


async def test_the_ca_proxy_scripts_everyone_but_the_issuer(new_issuer, ca_proxy):
    ca_proxy.reply("directory", 429, "<html>", {"Retry-After": "9"})
    ca_proxy.rewrite("directory", lambda body: body["newOrder"])
    order = await (await new_issuer(ca=ca_proxy.url)).order()
    assert order.challenge["spec"]["url"].startswith(ca_proxy.url)
    async with aiohttp.ClientSession() as client:
        first = await client.get(f"{ca_proxy.url}/dir", ssl=pki.client_context())
        second = await client.get(f"{ca_proxy.url}/dir", ssl=pki.client_context())
        assert (first.status, first.headers["Retry-After"]) == (429, "9")
        assert (await second.text()).startswith(ca_proxy.url)
    assert len(ca_proxy.seen()) == 2


@pytest.mark.exclusive
async def test_the_light_node_works_on_after_the_api_server_restarts(api, tenant):
    await daemons.restart_api_server(api)
    await tenant.create(pod())
    assert await eventually(tenant.ready_pods)
