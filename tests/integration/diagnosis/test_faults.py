"""The lab, broken in one real way after another.

Each fault breaks something and yields the order that it blocks. What follows the `yield` mends it.
"""

import asyncio
import json
from contextlib import AsyncExitStack, asynccontextmanager
from types import SimpleNamespace

import pytest
from aiohttp import web

from solvers.diagnosis.chain import first_broken, walk
from solvers.model.limits import LONGEST_RETRY
from tests.fakes.dns_relay import Relay
from tests.fakes.route53 import FakeRoute53
from tests.integration.dns01_tools import QUICK, lab_bind
from tests.lab import pki
from tests.lab.api import ApiError, b64
from tests.lab.bind import Bind
from tests.lab.issuer import gateway, http01, rfc2136
from tests.lab.layout import GATEWAY, IMAGE, NODE_IP, spare_address
from tests.lab.light_node import TAINT, TAINTED_POOL
from tests.lab.waiting import eventually

FAULTS = []
# The longest wait of a challenge that is making progress.
POLL = 5.0


def fault(code, link, says, watched=False):
    """`link` is where `explain` must put it. A `watched` mend needs no time to pass."""

    def add(function):
        case = (asynccontextmanager(function), code, link, says, watched)
        FAULTS.append(pytest.param(*case, id=function.__name__))

    return add


@pytest.fixture
async def lab(tenant, install, new_issuer, new_backend, zones, ca_proxy, embed, tmp_path):
    async with AsyncExitStack() as stack:
        lab = SimpleNamespace(**locals(), host=tenant.host("www"), running=None)

        async def order(solver=None, *flags, name=lab.host, **options):
            lab.issuer = await new_issuer(solver, **{"annotations": QUICK} | options)
            lab.running = await embed(*flags, elect=True)
            return await lab.issuer.order(name, create=False)

        lab.order = order
        yield lab


async def serve(lab, handler):
    """Point the name at a web server that is not the ingress controller."""
    address, runner = spare_address(), web.ServerRunner(web.Server(handler), shutdown_timeout=0.1)
    await runner.setup()
    lab.stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, address, 80).start()
    await lab.zones.point(lab.host, address)


async def change_solver(lab, order, solver):
    """What cert-manager does when the issuer's solver is edited."""
    (old,) = order.challenges
    metadata = {"name": f"{order.name}-new", "ownerReferences": old["metadata"]["ownerReferences"]}
    spec = old["spec"] | {"solver": solver}
    order.challenges = [{"kind": "Challenge", "metadata": metadata, "spec": spec}]
    await order.create_challenges()
    await lab.tenant.delete("challenges", old["metadata"]["name"])


async def until_pods_are(lab, admitted, **spec):
    """Admission follows a change of policy a moment later."""
    containers = [{"name": "any", "image": IMAGE}]
    pod = {"metadata": {"name": "trial"}, "spec": {"containers": containers, **spec}}

    async def in_force():
        try:
            await lab.tenant.request("POST", lab.tenant.path("pods"), pod, dryRun="All")
        except ApiError:
            return not admitted
        return admitted

    await eventually(in_force)


async def create_site(lab):
    backend = {"service": {"name": "site", "port": {"number": 80}}}
    rules = [
        {
            "host": lab.host,
            "http": {"paths": [{"path": "/site", "pathType": "Exact", "backend": backend}]},
        }
    ]
    spec = {"ingressClassName": "traefik", "rules": rules}
    await lab.tenant.create({"kind": "Ingress", "metadata": {"name": "site"}, "spec": spec})
    return rules


# Solver objects


@fault("QuotaExceeded", "Pod", "exceeded quota: compute")
async def a_full_pod_quota(lab):
    hard = {"hard": {"pods": "0"}}
    status = hard | {"used": {"pods": "0"}}
    await lab.tenant.create(
        {"kind": "ResourceQuota", "metadata": {"name": "compute"}, "spec": hard}
    )
    await lab.tenant.patch("resourcequotas", "compute", {"status": status}, subresource="status")
    await until_pods_are(lab, admitted=False)
    yield await lab.order()
    await lab.tenant.delete("resourcequotas", "compute")
    await until_pods_are(lab, admitted=True)


@fault("PodSecurityDenied", "Pod", "runAsUser=0")
async def a_root_pod_in_a_restricted_namespace(lab):
    async def enforce(level):
        labels = {"pod-security.kubernetes.io/enforce": level}
        await lab.tenant.patch("namespaces", lab.tenant.namespace, {"metadata": {"labels": labels}})
        await until_pods_are(lab, admitted=level != "restricted")

    await enforce("restricted")
    yield await lab.order(http01(podTemplate={"spec": {"securityContext": {"runAsUser": 0}}}))
    await enforce("baseline")


@fault("AdmissionDenied", "Pod", 'serviceaccount "solver" not found')
async def a_missing_service_account(lab):
    yield await lab.order(http01(podTemplate={"spec": {"serviceAccountName": "solver"}}))
    await lab.tenant.create({"kind": "ServiceAccount", "metadata": {"name": "solver"}})


@fault("AccessDenied", "Challenge", 'cannot create resource "services"')
async def a_trimmed_role(lab):
    name = f"acme-solver:{lab.install.namespace}"
    rules = (await lab.tenant.get("roles", name))["rules"]
    trimmed = [
        rule | {"verbs": ["get", "list", "watch"]} if "services" in rule["resources"] else rule
        for rule in rules
    ] + [{"apiGroups": [""], "resources": ["pods"], "verbs": ["*"]}]
    await lab.tenant.patch("roles", name, {"rules": trimmed})
    yield await lab.order()
    await lab.tenant.patch("roles", name, {"rules": rules})


@fault("PodUnschedulable", "Pod", "untolerated taint", watched=True)
async def a_taint(lab):
    pod = {"nodeSelector": TAINTED_POOL}
    order = await lab.order(http01(podTemplate={"spec": pod}))
    yield order
    pod["tolerations"] = [{"key": TAINT, "operator": "Exists"}]
    await change_solver(lab, order, http01(podTemplate={"spec": pod}))


@fault("ImagePullFailed", "Pod", "localhost/mistyped:1", watched=True)
async def a_missing_image(lab):
    yield await lab.order(None, "--solver-image=localhost/mistyped:1")
    await lab.running.stop()
    lab.running = await lab.embed(elect=True)


@fault("PodKeepsDying", "Pod", "another client deleted it")
async def something_deletes_every_pod(lab):
    async def reap():
        while True:
            for pod in await lab.tenant.list("pods"):
                await lab.tenant.delete("pods", pod["metadata"]["name"], grace=0)
            await asyncio.sleep(0.05)

    await lab.tenant.leave_pods_alone()
    reaper = asyncio.create_task(reap())
    lab.stack.callback(reaper.cancel)
    yield await lab.order()
    reaper.cancel()
    await lab.tenant.leave_pods_alone(False)


# Routes


@fault("IngressClassUnknown", "Ingress", "No IngressClass is named", watched=True)
async def a_wrong_ingress_class(lab):
    order = await lab.order(http01(ingressClassName="ngnix"))
    yield order
    await change_solver(lab, order, http01())


@fault("IngressNotFound", "Ingress", "no such Ingress")
async def a_missing_ingress_to_edit(lab):
    yield await lab.order(http01(ingressClassName=None, name="site"))
    await create_site(lab)


@fault("ChangeReverted", "Ingress", "argocd-controller")
async def a_reverting_gitops_tool(lab):
    async def revert():
        while True:
            await lab.tenant.patch(
                "ingresses", "site", {"spec": {"rules": rules}}, manager="argocd-controller"
            )
            await asyncio.sleep(0.05)

    rules = await create_site(lab)
    # Or the CA might slip in between an edit and its revert.
    await lab.zones.point(lab.host, spare_address())
    tool = asyncio.create_task(revert())
    lab.stack.callback(tool.cancel)
    yield await lab.order(http01(ingressClassName=None, name="site"))
    tool.cancel()
    await lab.zones.point(lab.host)
    # Two faults were mended, the name and the reverts, and each may have a back-off running.
    await lab.running.pass_time(LONGEST_RETRY, step=LONGEST_RETRY)


@fault("RouteNotAccepted", "HTTPRoute", "parentRefs", watched=True)
async def a_route_to_a_listener_that_is_not_there(lab):
    order = await lab.order(gateway(parentRefs=[GATEWAY | {"sectionName": "https"}]))
    yield order
    await change_solver(lab, order, gateway())


# The way to the pod


@fault("PortUnreachable", "Probe", ":80")
async def a_closed_port_80(lab):
    await lab.zones.point(lab.host, spare_address())
    yield await lab.order()
    await lab.zones.point(lab.host)


@fault("NameNotResolved", "Probe", "no usable A or AAAA record")
async def a_name_with_no_address(lab):
    await lab.zones.set(lab.host, "TXT", "keeps-the-wildcard-off")
    yield await lab.order()
    await lab.zones.point(lab.host)


async def publish(lab, resource, status):
    for each in await lab.tenant.list(resource):
        name = each["metadata"]["name"]
        await lab.tenant.patch(resource, name, {"status": status}, subresource="status")


async def serve_old_site(lab, **balancer):
    async def old_site(request):
        # The lab's Traefik does not publish its address, as an ingress controller usually does.
        await publish(lab, "ingresses", {"loadBalancer": {"ingress": [balancer]}})
        return web.Response(status=404)

    await serve(lab, old_site)


@fault("NamePointsElsewhere", "Probe", f"is served at {NODE_IP}")
async def a_name_that_points_at_the_old_site(lab):
    await serve_old_site(lab, ip=NODE_IP)
    yield await lab.order()
    await lab.zones.point(lab.host)


@fault("NamePointsElsewhere", "Probe", "is served at balancer.")
async def a_name_that_points_past_a_load_balancer_with_a_host_name(lab):
    await serve_old_site(lab, hostname=lab.tenant.host("balancer"))
    yield await lab.order()
    await lab.zones.point(lab.host)


@fault("WrongAnswer", "Probe", "HTTP 404")
async def a_load_balancer_with_a_host_name_that_lacks_the_route(lab):
    await serve_old_site(lab, hostname=lab.host)
    yield await lab.order()
    await lab.zones.point(lab.host)


@fault("NamePointsElsewhere", "Probe", "is served at 192.0.2.7", watched=True)
async def a_name_that_points_past_its_gateway(lab):
    async def old_site(request):
        # This Gateway's class has no controller to write either status.
        await publish(lab, "gateways", {"addresses": [{"value": "192.0.2.7"}]})
        accepted = [{"type": "Accepted", "status": "True"}]
        parent = {"parentRef": {"name": "edge"}, "controllerName": "example.test/other"}
        await publish(lab, "httproutes", {"parents": [parent | {"conditions": accepted}]})
        return web.Response(status=404)

    spec = {"gatewayClassName": "other", "listeners": []}
    await lab.tenant.create({"kind": "Gateway", "metadata": {"name": "edge"}, "spec": spec})
    await serve(lab, old_site)
    order = await lab.order(gateway(parentRefs=[{"name": "edge"}]))
    yield order
    await lab.zones.point(lab.host)
    await change_solver(lab, order, gateway())


def answering(status, **headers):
    async def handler(request):
        return web.Response(status=status, headers=headers)

    return handler


@fault("WrongAnswer", "Probe", "HTTP 401")
async def a_login_in_front(lab):
    await serve(lab, answering(401))
    yield await lab.order()
    await lab.zones.point(lab.host)


@fault("BadRedirect", "Probe", "port other than 80 or 443")
async def a_redirect_to_another_port(lab):
    await serve(lab, answering(302, Location=f"https://{lab.host}:8443/"))
    yield await lab.order()
    await lab.zones.point(lab.host)


@fault("ConnectionDropped", "Probe", "PROXY protocol", watched=True)
async def a_load_balancer_that_hangs_up(lab):
    address = spare_address()
    server = await asyncio.start_server(lambda _, writer: writer.close(), address, 80)
    lab.stack.callback(server.close)
    setting = "acme-solver.io/http01-self-check-address"
    yield await lab.order(annotations={setting: address})
    await lab.issuer.patch({"metadata": {"annotations": {setting: None}}})


# The issuer and the CA


@fault("IssuerNotFound", "Challenge", "does not exist", watched=True)
async def a_deleted_issuer(lab):
    order = await lab.order()
    issuer = await lab.tenant.get("issuers", lab.issuer.name)
    await lab.tenant.delete("issuers", lab.issuer.name)
    await eventually(lambda: not len(lab.running.controller.cluster.issuers))
    yield order
    await lab.tenant.create(issuer | {"metadata": {"name": lab.issuer.name}})


@fault("InvalidSetting", "Challenge", "http01-settle-time", watched=True)
async def a_mistyped_annotation(lab):
    setting = "acme-solver.io/http01-settle-time"
    yield await lab.order(annotations={setting: "5 minutes"})
    await lab.issuer.patch({"metadata": {"annotations": {setting: "0s"}}})


@fault("AccountKeyInvalid", "Challenge", "privateKeySecretRef")
async def a_damaged_account_key(lab):
    order = await lab.order(rfc2136())
    await lab.tenant.secret(lab.issuer.secret_name, {"tls.key": "not a key"})
    yield order
    await lab.tenant.secret(
        lab.issuer.secret_name, {"tls.key": pki.key_pem(lab.issuer.account.key)}
    )


@fault("CaRateLimited", "Challenge", "too many requests")
async def a_429_from_the_ca(lab):
    problem = {"type": "urn:ietf:params:acme:error:rateLimited", "detail": "too many requests"}
    limit = lab.ca_proxy.reply("accept", 429, problem, {"Retry-After": "60"}, times=None)
    yield await lab.order(rfc2136(), ca=lab.ca_proxy.url)
    limit.cancel()


@fault("CaUnavailable", "Challenge", "503")
async def a_ca_that_is_down(lab):
    outage = lab.ca_proxy.reply("*", 503, "<html>Maintenance</html>", times=None)
    yield await lab.order(rfc2136(), ca=lab.ca_proxy.url)
    outage.cancel()


# DNS


@fault("SecretMissing", "Challenge", "/tsig, which does not exist")
async def a_missing_secret(lab):
    order = await lab.order(rfc2136())
    await lab.tenant.delete("secrets", "tsig")
    yield order
    await lab.tenant.secret("tsig", {"secret": lab.zones.secret})


@fault("CredentialsRefused", "Record", "TSIG")
async def a_refused_tsig_key(lab):
    order = await lab.order(rfc2136())
    await lab.tenant.secret("tsig", {"secret": b64("some other key")})
    yield order
    await lab.tenant.secret("tsig", {"secret": lab.zones.secret})


@fault("ZoneNotFound", "Zone", "private")
async def a_zone_that_is_only_private(lab):
    zone = lab.tenant.host("aws")
    await lab.zones.add_zone(zone)
    aws = lab.stack.enter_context(FakeRoute53(lab_bind(lab.zones)))
    aws.add_zone(zone, private=True)
    await lab.tenant.secret("aws", {"key": aws.secret_access_key})
    keys = {
        "accessKeyID": aws.access_key_id,
        "secretAccessKeySecretRef": {"name": "aws", "key": "key"},
    }
    flags = [f"--provider-endpoint={name}={url}" for name, url in aws.endpoints.items()]
    yield await lab.order({"dns01": {"route53": keys}}, *flags, name=f"www.{zone}")
    aws.add_zone(zone)


@fault("DelegationMissing", "Record", "CNAME")
async def a_missing_acme_dns_cname(lab):
    backend = await lab.new_backend("acmedns")
    yield await lab.order(backend.solver, name=backend.domain)
    backend.prepare(backend.domain)


@fault("ProviderConfigInvalid", "Record", "not a JSON object")
async def a_broken_acme_dns_account_file(lab):
    backend = await lab.new_backend("acmedns")
    backend.prepare(backend.domain)
    await lab.tenant.secret("acmedns", {"key": json.dumps(["not", "an", "account"])})
    yield await lab.order(backend.solver, name=backend.domain)
    await lab.tenant.secret("acmedns", {"key": backend.secret})


@fault("CnameLoop", "Record", "loop")
async def a_cname_loop(lab):
    name, other = f"_acme-challenge.{lab.host}", lab.tenant.host("other")
    await lab.zones.set(name, "CNAME", other)
    await lab.zones.set(other, "CNAME", name)
    yield await lab.order({"dns01": rfc2136()["dns01"] | {"cnameStrategy": "Follow"}})
    await lab.zones.set(other, "CNAME")


@fault("RecordNotVisible", "Name server", "is not on")
async def a_secondary_that_gets_no_transfers(lab):
    zone, second = lab.tenant.host("lagging"), spare_address()
    await lab.zones.add_zone(zone, f"@ NS second\nsecond A {second}")
    stale = lab.stack.enter_context(Bind(lab.tmp_path, [zone]))
    front = await lab.stack.enter_async_context(Relay(stale, second, 53))
    yield await lab.order(rfc2136(), name=f"www.{zone}")
    front.upstream = lab_bind(lab.zones)


async def let_the_last_back_off_end(running):
    """No later one ever ends, so a challenge that needs one fails the test at any speed."""
    await running.idle()
    call_later = running.clock.call_later
    running.clock.call_later = lambda delay, callback: call_later(
        delay, callback if delay <= POLL else lambda: None
    )
    await running.pass_time(LONGEST_RETRY, step=LONGEST_RETRY)


@pytest.mark.parametrize(("broken", "code", "link", "says", "watched"), FAULTS)
async def test_a_fault_is_named_and_the_challenge_recovers_once_it_is_mended(
    lab, explain, broken, code, link, says, watched
):
    async def named():
        explanation = await explain(order.name)
        assert explanation.reason == code, explanation
        assert (await order.status())["reason"].startswith(f"{code}: ")
        return explanation

    async def traefik_has_caught_up():
        links = walk((await explain(order.name)).chains)
        return all(each.detail != "fails from here" for each in links)

    async with broken(lab) as order:
        await order.create_challenges()
        await lab.running.reason(order, f"{code}: ", step=5)
        # Long enough for the back-off to reach its cap, and for the challenge to be parked.
        await lab.running.pass_time(3 * LONGEST_RETRY, step=20)
        explanation = await lab.running.until(named, step=5)

        assert first_broken(explanation.chains).kind == link
        assert says in explanation.cause
        assert explanation.fix
        if watched:
            await let_the_last_back_off_end(lab.running)

    if not watched:
        await eventually(traefik_has_caught_up)
        await let_the_last_back_off_end(lab.running)
    await order.valid()
    assert (await explain(order.name)).reason is None
