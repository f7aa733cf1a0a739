"""Breaks issued Certificates in many ways, and compares each rehearsal with the real renewal.

The real cert-manager issues and renews, on the real node. A renewal agrees with "will fail" when
it is blocked, and still is a minute after every healthy one has been issued.
"""

import asyncio
import json
import sys
import time
from collections import Counter
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass

from aiohttp import web

from tests.benchmarks.harness import TUNED, main
from tests.fakes.backends import backend
from tests.integration.dns01_tools import QUICK, lab_bind
from tests.lab import cert_manager
from tests.lab.api import b64, plural
from tests.lab.install import Install, run
from tests.lab.issuer import gateway, http01, rfc2136
from tests.lab.layout import CA_URL, INGRESS_CLASS, next_number, spare_address
from tests.lab.light_pod import timestamp
from tests.lab.proxies import CaProxy
from tests.lab.rehearsals import rehearse
from tests.lab.waiting import eventually
from tests.lab.zones import Zones

_DEADLINE = 300
# A renewal that is merely slow must not pass for one that fails.
_HELD_FOR = 60
_RENEWED, _BLOCKED = "renewed", "blocked"
CASES = []


@dataclass
class Case:
    story: object
    """It sets up, yields the solver, and then does the damage."""
    verdict: str
    reason: str | None
    doubt: str
    """Why a renewal here cannot confirm the verdict."""


def case(reason, verdict="WillFail", doubt=""):
    def register(story):
        CASES.append(Case(story, verdict if reason else "WillRenew", reason, doubt))
        return story

    return register


@dataclass
class Site:
    tenant: object
    stack: AsyncExitStack
    host: str
    ca: str = CA_URL
    certificate: str = ""
    revision: int = 0

    async def change_solver(self, solver):
        await self.tenant.patch("issuers", "ca", {"spec": {"acme": {"solvers": [solver]}}})

    async def serve(self, address, answer):
        """Start a web server that gives this answer to everything."""

        async def handle(_):
            return answer()

        runner = web.ServerRunner(web.Server(handle))
        await runner.setup()
        self.stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, address, 80).start()

    async def move_to(self, answer):
        await self.serve(address := spare_address(), answer)
        await Zones().point(self.host, address)

    async def ipv6_address(self):
        """A new one in the lab's network namespace, with every port closed."""
        address = f"fd00:245::{next_number():x}"
        await run("ip", "address", "add", f"{address}/128", "dev", "lo", "nodad")
        return address

    async def create(self, kind, name, spec):
        await self.tenant.create({"kind": kind, "metadata": {"name": name}, "spec": spec})
        self.stack.push_async_callback(self.tenant.delete, plural(kind), name)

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
    backend = {"service": {"name": "site", "port": {"number": 80}}}
    paths = [{"path": "/", "pathType": "Prefix", "backend": backend}]
    rules = [{"host": site.host, "http": {"paths": paths}}]
    await site.create("Ingress", "site", {"ingressClassName": INGRESS_CLASS, "rules": rules})
    yield http01(ingressClassName=None, name="site")
    await site.tenant.delete("ingresses", "site")


@case("CredentialsRefused")
async def key_rotated(site):
    yield rfc2136()
    await site.tenant.patch("secrets", "tsig", {"data": {"secret": b64(b64("another key"))}})


# cert-manager looks for the solvers' Secrets itself, and then orders nothing.
@case("IssuerNotReady")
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


@case("NamePointsElsewhere")
async def stray_aaaa(site):
    yield http01()
    address = await site.ipv6_address()
    await site.serve(address, lambda: web.Response(status=404))
    await Zones().set(site.host, "AAAA", address)


@case("CaaForbids", doubt="Pebble ignores CAA")
async def caa_added(site):
    proxy = await site.stack.enter_async_context(CaProxy())
    named = {"caaIdentities": ["ca.example.test"]}
    proxy.rewrite("directory", lambda body: body | {"meta": body["meta"] | named}, times=None)
    site.ca = proxy.url
    yield http01()
    await Zones().set(site.host, "CAA", '0 issue "other.example.test"')


@case("AddressFamilyUnchecked", "NotTested", doubt="only some CAs fall back to IPv4")
async def aaaa_with_a_closed_port(site):
    yield http01()
    await Zones().set(site.host, "AAAA", await site.ipv6_address())


@case("WildcardShadowed", "NotTested", doubt="a TXT record would hide the site")
async def served_only_by_a_wildcard(site):
    yield rfc2136()
    await Zones().set(site.host, "A")


async def _issue(site, solver, peer):
    peer = peer.within(site.tenant)
    await peer.issuer(solver, ca=site.ca, annotations=QUICK)
    site.certificate = await peer.certificate(site.host)
    await peer.issued(site.certificate, _DEADLINE)


async def _renew(site):
    """As `cmctl renew` does."""
    status = (await site.tenant.get("certificates", site.certificate))["status"]
    issuing = {"type": "Issuing", "status": "True", "reason": "ManuallyTriggered"}
    conditions = [*status["conditions"], issuing | {"lastTransitionTime": timestamp()}]
    patch = {"status": {"conditions": conditions}}
    await site.tenant.patch("certificates", site.certificate, patch, subresource="status")
    site.revision = status["revision"]


async def _has_renewed(site):
    status = (await site.tenant.get("certificates", site.certificate))["status"]
    if status["revision"] == site.revision:
        return False
    # Pebble reuses one authorization in a hundred, and then nothing was put to the test.
    newest = max(await site.tenant.list("orders"), key=lambda o: o["metadata"]["creationTimestamp"])
    if reused := newest["status"]["authorizations"][0]["initialState"] == "valid":
        await _renew(site)
    return not reused


async def _fates(sites, own_solver):
    """What has become of each renewal: `renewed`, its blocker, or `not renewed`."""
    board = json.loads((await run("acme-solver", "status", "-A", "-o", "json")).stdout)
    blockers = {
        row["namespace"]: row["reason"] if own_solver else _BLOCKED
        for row in (*board["certificates"], *board["items"])
        # cert-manager gives no codes, only its words.
        if row["blocked"] or (row["message"] and not own_solver)
    }
    return [
        _RENEWED if await _has_renewed(site) else blockers.get(site.tenant.namespace, "undecided")
        for site in sites
    ]


async def _watch_renewals(sites, promised, own_solver):
    """Until all is as promised and has stayed so, or time is up."""
    await asyncio.gather(*map(_renew, sites))
    began, agreed_at = time.monotonic(), None
    while True:
        await asyncio.sleep(10)
        fates, now = await _fates(sites, own_solver), time.monotonic()
        agreed = all(want in (None, fate) for want, fate in zip(promised, fates, strict=True))
        agreed_at = (agreed_at or now) if agreed else None
        if now >= (agreed_at + _HELD_FOR if agreed_at else began + _DEADLINE):
            return fates


def _promise(case, item, own_solver):
    """The fate that the rehearsal predicts. None where a renewal here can show nothing."""
    if case.doubt:
        return None
    if item["verdict"] == "WillRenew":
        return _RENEWED
    return item["reason"] if own_solver else _BLOCKED


def _judge(cases, items, promised, fates):
    """Prints the table, and returns how many rows are wrong."""
    print(f"  {'':30}{'Rehearsal':35}Renewal")
    counts = Counter()
    for case, item, promise, fate in zip(cases, items, promised, fates, strict=True):
        verdict, reason = item["verdict"], item["reason"]
        right = (verdict, reason) == (case.verdict, case.reason) and promise in (None, fate)
        counts["wrong" if not right else "unconfirmed" if case.doubt else verdict] += 1
        note = "WRONG" if not right else case.doubt and f"({case.doubt})"
        name = case.story.__name__.replace("_", " ")
        print(f"  {name:30}{verdict:11}{reason or '':24}{fate:22}{note}".rstrip())
        if not right:
            print(f"    Expected {case.verdict} {case.reason}. It said: {item['cause']}")
    print(
        f"  Renewals confirmed {counts['WillFail']} failures and {counts['WillRenew']} successes."
        f" Not confirmed: {counts['unconfirmed']}. Wrong: {counts['wrong']}."
    )
    return counts["wrong"]


async def _compare(bench, cases, own_solver):
    if not cert_manager.programs():
        print("  left out, since CERT_MANAGER_BIN is not set")
        return
    began = time.monotonic()

    def note(what):
        print(f"  {time.monotonic() - began:.0f} s: {what}")

    async def settled():
        return not await bench.api.list("challenges")

    async with AsyncExitStack() as stack:
        tenants = [await stack.enter_async_context(bench.tenant()) for _ in cases]
        sites = [Site(tenant, stack, tenant.host("www")) for tenant in tenants]
        for site in sites:
            await Zones().point(site.host)
        peer = stack.enter_context(closing(cert_manager.CertManager(tenants[0], bench.folder)))
        flags = [cert_manager.WITHOUT_CHALLENGES] if own_solver else TUNED
        await peer.start(*flags, "--namespace=", "--enable-gateway-api")
        install = stack.enter_context(closing(Install(bench.api, bench.folder)))
        await install.open(rehearseOnly=not own_solver)
        # On a busy machine a leader would lose its Lease, and begin each trial again.
        await install.start("--leader-elect=false", *["--rehearse-only"] * (not own_solver))
        stories = [case.story(site) for case, site in zip(cases, sites, strict=True)]
        solvers = [await anext(story) for story in stories]
        await asyncio.gather(*map(_issue, sites, solvers, [peer] * len(sites)))
        await eventually(settled, _DEADLINE)
        note(f"{len(sites)} issued")
        for story in stories:
            await anext(story, None)
        # The records' TTL, and time for Kubernetes and cert-manager to notice.
        await asyncio.sleep(10)
        report = {each["namespace"]: each for each in (await rehearse("-A"))[1]["items"]}
        note("broken and rehearsed")
        items = [report[tenant.namespace] for tenant in tenants]
        promised = [_promise(*each, own_solver) for each in zip(cases, items, strict=True)]
        fates = await _watch_renewals(sites, promised, own_solver)
        note("renewals watched")
    if _judge(cases, items, promised, fates):
        sys.exit(1)


async def breakages(bench):
    """acme-solver solves the renewals, and each must be blocked for the predicted reason."""
    await _compare(bench, CASES, own_solver=True)


async def beside(bench):
    """acme-solver only rehearses, and cert-manager's own solver is the independent judge."""
    # Only acme-solver reads its annotations.
    cases = [case for case in CASES if case.story is not annotation_mistyped]
    await _compare(bench, cases, own_solver=False)


if __name__ == "__main__":
    main([breakages, beside], node="real")
