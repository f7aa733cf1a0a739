"""Breaks issued Certificates in many ways, and compares each rehearsal with the real renewal.

The real cert-manager issues and renews, on the real node. A renewal agrees with "will fail" when
it is still not issued at the end and is blocked for the predicted reason.
"""

import asyncio
import json
import sys
import time
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass

from aiohttp import web

from tests.benchmarks.harness import main
from tests.fakes.backends import backend
from tests.integration.dns01_tools import QUICK, lab_bind
from tests.lab import cert_manager
from tests.lab.api import b64
from tests.lab.install import Install, run
from tests.lab.issuer import gateway, http01, rfc2136
from tests.lab.layout import CA_URL, INGRESS_CLASS, spare_address
from tests.lab.light_pod import timestamp
from tests.lab.proxies import CaProxy
from tests.lab.rehearsals import rehearse
from tests.lab.waiting import eventually
from tests.lab.zones import Zones

_RENEWAL_DEADLINE = 100
CASES = []


def case(reason, confirmable=True):
    """The function sets up, yields the solver, and then does the damage."""
    return lambda story: CASES.append((story, reason, confirmable))


@dataclass
class Site:
    tenant: object
    stack: AsyncExitStack
    host: str
    ca: str = CA_URL
    certificate: str = ""

    async def change_solver(self, solver):
        await self.tenant.patch("issuers", "ca", {"spec": {"acme": {"solvers": [solver]}}})

    async def move_to(self, answer):
        """To a web server that gives this answer to everything."""

        async def handle(_):
            return answer()

        runner, address = web.ServerRunner(web.Server(handle)), spare_address()
        await runner.setup()
        self.stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, address, 80).start()
        await Zones().point(self.host, address)

    async def create(self, kind, name, spec):
        await self.tenant.create({"kind": kind, "metadata": {"name": name}, "spec": spec})

    async def acme_dns(self):
        await Zones().add_zone(self.host)
        served = self.stack.enter_context(backend("acmedns", lab_bind(Zones()), self.host))
        served.prepare(self.host)
        await self.tenant.secret("acmedns", {"key": served.secret})
        return served.solver


@case(None)
async def healthy_ingress(site):
    yield http01()


@case(None)
async def healthy_gateway(site):
    yield gateway()


@case(None)
async def healthy_wildcard(site):
    site.host = f"*.{site.host}"
    yield rfc2136()


@case(None)
async def healthy_acme_dns(site):
    yield await site.acme_dns()


@case("PortUnreachable")
async def name_moved_to_a_dead_address(site):
    yield http01()
    await Zones().point(site.host, spare_address())


@case("WrongAnswer")
async def name_moved_to_another_site(site):
    yield http01()
    await site.move_to(lambda: web.Response(text="Welcome"))


@case("BadRedirect")
async def redirect_to_an_odd_port(site):
    yield http01()
    await site.move_to(
        lambda: web.Response(status=302, headers={"Location": f"http://{site.host}:8080/"})
    )


@case("NameNotResolved")
async def address_record_deleted(site):
    yield http01()
    await Zones().set(site.host, "TXT", '"keeps the wildcard off"')
    await Zones().set(site.host, "A")


@case("QuotaExceeded")
async def full_quota(site):
    yield http01()
    await site.create("ResourceQuota", "full", {"hard": {"pods": "0"}})


@case("PodSecurityDenied")
async def pod_security_tightened(site):
    yield http01(podTemplate={"spec": {"securityContext": {"runAsUser": 0}}})
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    await site.tenant.patch("namespaces", site.tenant.namespace, {"metadata": {"labels": labels}})


@case("AdmissionDenied")
async def policy_forbids_ingresses(site):
    yield http01()
    rule = {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE"]}
    here = {"matchLabels": {"kubernetes.io/metadata.name": site.tenant.namespace}}
    match = {"resourceRules": [rule | {"resources": ["ingresses"]}], "namespaceSelector": here}
    policy = {"matchConstraints": match, "validations": [{"expression": "false"}]}
    await site.create("ValidatingAdmissionPolicy", "no-ingress", policy)
    binding = {"policyName": "no-ingress", "validationActions": ["Deny"]}
    await site.create("ValidatingAdmissionPolicyBinding", "no-ingress", binding)


@case("PodUnschedulable")
async def node_pool_removed(site):
    async def label(pool):
        for node in await site.tenant.list("nodes"):
            labels = {"metadata": {"labels": {"pool": pool}}}
            await site.tenant.patch("nodes", node["metadata"]["name"], labels)

    await label("edge")
    yield http01(podTemplate={"spec": {"nodeSelector": {"pool": "edge"}}})
    await label(None)


@case("IngressClassUnknown")
async def ingress_class_deleted(site):
    await site.create("IngressClass", "second", {"controller": "traefik.io/ingress-controller"})
    yield http01(ingressClassName="second")
    await site.tenant.delete("ingressclasses", "second")


@case("IngressNotFound")
async def edited_ingress_deleted(site):
    await site.create(
        "Ingress", "site", {"ingressClassName": INGRESS_CLASS, "rules": [{"host": site.host}]}
    )
    yield http01(ingressClassName=None, name="site")
    await site.tenant.delete("ingresses", "site")


@case("CredentialsRefused")
async def key_rotated(site):
    yield rfc2136()
    await site.tenant.patch("secrets", "tsig", {"data": {"secret": b64(b64("another key"))}})


@case("SecretMissing")
async def secret_deleted(site):
    yield rfc2136()
    await site.tenant.delete("secrets", "tsig")


@case("DelegationMissing")
async def delegation_removed(site):
    yield await site.acme_dns()
    await Zones().set(f"_acme-challenge.{site.host}", "CNAME")


@case("CnameLoop")
async def cname_loop(site):
    yield {"dns01": rfc2136()["dns01"] | {"cnameStrategy": "Follow"}}
    name, other = f"_acme-challenge.{site.host}", site.tenant.host("loop")
    await Zones().set(name, "CNAME", other)
    await Zones().set(other, "CNAME", name)


@case("InvalidSetting")
async def annotation_mistyped(site):
    yield http01()
    notes = {"acme-solver.io/http01-settle-time": "a while"}
    await site.tenant.patch("issuers", "ca", {"metadata": {"annotations": notes}})


@case("NoMatchingSolver")
async def selector_narrowed(site):
    yield http01()
    await site.change_solver(http01() | {"selector": {"dnsZones": ["elsewhere.test"]}})


@case("IssuerNotFound")
async def issuer_deleted(site):
    yield http01()
    await site.tenant.delete("issuers", "ca")


@case("IssuerNotReady")
async def account_key_damaged(site):
    yield http01()
    await site.tenant.patch("secrets", "ca-account", {"data": {"tls.key": b64("not a key")}})


# The lab's CA ignores CAA, and renews whatever is predicted.
@case("CaaForbids", confirmable=False)
async def caa_added(site):
    proxy = await site.stack.enter_async_context(CaProxy())
    named = {"caaIdentities": ["ca.example.test"]}
    proxy.rewrite("directory", lambda body: body | {"meta": body["meta"] | named}, times=None)
    site.ca = proxy.url
    yield http01()
    await Zones().set(site.host, "CAA", '0 issue "other.example.test"')


# The lab has no IPv6, so the rehearsal can only say that it could not test.
@case("AddressFamilyUnchecked", confirmable=False)
async def stray_aaaa(site):
    yield http01()
    await Zones().set(site.host, "AAAA", "2001:db8::1")


async def _issue(site, story, peer):
    solver, peer = await anext(story), peer.within(site.tenant)
    await peer.issuer(solver, ca=site.ca, annotations=QUICK)
    site.certificate = await peer.certificate(site.host)
    await peer.issued(site.certificate)


async def _renew(site):
    """As `cmctl renew` does. Returns the revision that must be passed."""
    status = (await site.tenant.get("certificates", site.certificate))["status"]
    issuing = {"type": "Issuing", "status": "True", "reason": "ManuallyTriggered"}
    conditions = [*status["conditions"], issuing | {"lastTransitionTime": timestamp()}]
    patch = {"status": {"conditions": conditions}}
    await site.tenant.patch("certificates", site.certificate, patch, subresource="status")
    return status["revision"]


async def _fate(site, revision):
    """None once it is renewed. Else the Challenge's blocker, or "" if it has none."""
    if (await site.tenant.get("certificates", site.certificate))["status"]["revision"] > revision:
        return None
    reasons = (c.get("status", {}).get("reason", "") for c in await site.tenant.list("challenges"))
    return next(reasons, "").partition(":")[0]


async def _skipped_validation(site):
    """Pebble reuses one authorization in a hundred, and then nothing was put to the test."""
    newest = max(await site.tenant.list("orders"), key=lambda o: o["metadata"]["creationTimestamp"])
    return newest["status"]["authorizations"][0]["initialState"] == "valid"


async def _observe(site, predicted, started):
    """What the real renewal does. It is watched until it matches the prediction, or time is up."""
    revision, fate = await _renew(site), ""
    while time.monotonic() - started < _RENEWAL_DEADLINE:
        await asyncio.sleep(2)
        fate = await _fate(site, revision)
        if fate is None and await _skipped_validation(site):
            revision = await _renew(site)
        elif fate in (None, predicted, "ValidationFailed") or (
            not fate and time.monotonic() - started > 40
        ):
            break
    if fate == "":
        arguments = ("-n", site.tenant.namespace, site.certificate, "-o", "json", "--offline")
        explained = await run("acme-solver", "explain", *arguments, check=False)
        fate = json.loads(explained.stdout)["reason"] or "undecided"
    return revision, fate


async def breakages(bench):
    """Each is made after issuance."""
    if not cert_manager.programs():
        print("  left out, since CERT_MANAGER_BIN is not set")
        return
    began = time.monotonic()
    async with AsyncExitStack() as stack:
        tenants = [await stack.enter_async_context(bench.tenant()) for _ in CASES]
        sites = [Site(tenant, stack, tenant.host("www")) for tenant in tenants]
        for site in sites:
            await Zones().point(site.host)
        peer = stack.enter_context(closing(cert_manager.CertManager(tenants[0], bench.folder)))
        await peer.start(cert_manager.WITHOUT_CHALLENGES, "--namespace=", "--enable-gateway-api")
        install = stack.enter_context(closing(await Install(bench.api, bench.folder).open()))
        await install.start()
        stories = [story(site) for (story, *_), site in zip(CASES, sites, strict=True)]
        await asyncio.gather(*map(_issue, sites, stories, [peer] * len(sites)))

        async def settled():
            return not await bench.api.list("challenges")

        await eventually(settled)
        print(f"  {time.monotonic() - began:.0f} s: {len(sites)} issued")
        for story in stories:
            await anext(story, None)
        # The records' TTL, and time for Kubernetes and cert-manager to notice.
        await asyncio.sleep(6)
        report = {each["namespace"]: each for each in (await rehearse("-A"))[1]["items"]}
        print(f"  {time.monotonic() - began:.0f} s: broken and rehearsed")
        items, started = [report[tenant.namespace] for tenant in tenants], time.monotonic()
        said = [item["reason"] if item["verdict"] != "WillRenew" else None for item in items]
        seen = await asyncio.gather(*map(_observe, sites, said, [started] * len(sites)))
        wrong = 0
        for (story, reason, confirmable), site, item, predicted, (revision, fate) in zip(
            CASES, sites, items, said, seen, strict=True
        ):
            fate = fate if await _fate(site, revision) is not None else None
            agrees = predicted == reason and (fate == predicted or not confirmable)
            wrong += not agrees
            note = "DISAGREES" if not agrees else "" if confirmable else "(not comparable here)"
            name = story.__name__.replace("_", " ")
            print(
                f"  {name:30}{item['verdict']:10}{predicted or '':24}{fate or 'renewed':22}{note}"
            )
            if not agrees:
                print(f"    {item['cause']}")
    print(
        f"  {len(CASES) - wrong} of {len(CASES)} as expected, in {time.monotonic() - began:.0f} s"
    )
    if wrong:
        sys.exit(1)


if __name__ == "__main__":
    main([breakages], node="real")
