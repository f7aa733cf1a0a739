"""What `explain` says about everything before a Challenge, and about who is solving it."""

import pytest

from solvers.diagnosis.board import Board
from solvers.diagnosis.chain import walk
from solvers.diagnosis.subjects import NotFound
from solvers.model.text import timestamp
from tests.integration.diagnosis.issuance import APPROVED, ISSUING, ORDERED, later, lineage
from tests.integration.pairing.tools import path_to, rule, users_ingress
from tests.lab.api import owner_reference
from tests.lab.cert_manager import WITHOUT_CHALLENGES
from tests.lab.install import run
from tests.lab.issuer import http01, rfc2136
from tests.lab.layout import spare_address
from tests.lab.waiting import eventually


def states(explanation):
    return [f"{link.kind} {link.state}" for link in walk(explanation.chains)]


async def test_any_link_or_the_domain_leads_to_the_whole_chain(tenant, issuer, embed, explain):
    request = await lineage(tenant, issuer.name, ISSUING, {"conditions": [APPROVED]})
    running = await embed(elect=True)
    order = await issuer.order(
        tenant.host("shop"), solver=http01() | {"waitInsteadOfSelfCheck": "1h"}
    )
    metadata = {
        "ownerReferences": [owner_reference(request)],
        "annotations": {"cert-manager.io/certificate-name": "shop"},
    }
    await tenant.patch("orders", order.name, {"metadata": metadata})
    await running.reason(order, "Settling")
    challenge = order.challenge["metadata"]["name"]
    whole = [
        *("Certificate waiting", "Issuer ok", "CertificateRequest ok", "Order waiting"),
        *("Challenge waiting", "Controller ok", "Lease ok", "Pod ok", "Service ok", "Ingress ok"),
        "Probe ok",
    ]

    async def is_whole(name):
        explanation = await explain(name)
        assert states(explanation) == whole
        return explanation.reason is None

    await eventually(lambda: is_whole("shop"))
    for name in ("shop-1", order.name, f"challenges/{challenge}", tenant.host("SHOP") + "."):
        assert await is_whole(name)
    with pytest.raises(NotFound, match=f"'shop' in namespace {tenant.namespace}"):
        await explain("order/shop")


async def test_a_stuck_challenges_cause_is_one_event_on_its_certificate(
    tenant, install, issuer, embed, audit
):
    request = await lineage(tenant, issuer.name, ISSUING, {"conditions": [APPROVED]})
    absent = http01(podTemplate={"spec": {"priorityClassName": "absent"}})
    healthy, stuck = await issuer.order(), await issuer.order(*tenant.hosts(3), solver=absent)
    for order in (healthy, stuck):
        owned = {"metadata": {"ownerReferences": [owner_reference(request)]}}
        await tenant.patch("orders", order.name, owned)
    await embed()
    await healthy.valid()

    async def events():
        found = await tenant.events("AdmissionDenied")
        assert len(found) == 4
        return [each for each in found if each["involvedObject"]["kind"] == "Certificate"]

    (event,) = await eventually(events)
    described = await run("kubectl", "-n", tenant.namespace, "describe", "certificate", "shop")
    assert event["message"] in described.stdout and "PriorityClass" in event["message"]
    assert len(audit.requests("certificaterequests", user=install.user, verb="get")) == 1


async def test_a_dns_challenge_shows_its_zone_record_and_servers(
    tenant, new_issuer, embed, explain
):
    issuer = await new_issuer(rfc2136(), annotations={"acme-solver.io/dns01-settle-time": "1h"})
    running = await embed(elect=True)
    order = await issuer.order(tenant.host("*.apps"))
    await running.reason(order, "Settling")
    await eventually(lambda: tenant.events("WildcardShadowed"))

    explanation = await explain(tenant.host("anything.apps"))

    assert [(link.kind, link.name, link.state) for link in walk(explanation.chains)][-3:] == [
        ("Zone", "example.test", "ok"),
        ("Record", tenant.host("_acme-challenge.apps"), "warning"),
        ("Name server", "10.244.0.1", "ok"),
    ]
    assert [link.reason for link in walk(explanation.chains) if link.reason] == ["WildcardShadowed"]
    assert explanation.reason is None


RATE_LIMIT = (
    "Failed to create Order: 429 urn:ietf:params:acme:error:rateLimited: too many certificates, "
    "retry after 2030-01-01 00:00:00 UTC"
)
REJECTED = "Failed to create Order: 400 urn:ietf:params:acme:error:rejectedIdentifier: no"
DENIED = {"type": "Denied", "status": "True", "reason": "policy", "message": "not this team's name"}
FAILED = {"type": "Ready", "status": "False", "reason": "Failed", "message": "cannot decode it"}
BEFORE_A_CHALLENGE = {
    "a rate limit": (
        (*ORDERED, {"state": "errored", "reason": RATE_LIMIT}),
        "CaRateLimited",
        "2030-01-01",
    ),
    "a refused name": (
        (*ORDERED, {"state": "errored", "reason": REJECTED}),
        "OrderFailed",
        "rejectedIdentifier",
    ),
    "a CA that never answers": ((*ORDERED, None), "CaUnavailable", "has not got an order"),
    "a denied request": (
        (ISSUING, {"conditions": [DENIED]}),
        "RequestNotApproved",
        "not this team's",
    ),
    "no approver": ((ISSUING, None), "RequestNotApproved", "No approver"),
    "no request": ((ISSUING,), "NoController", "made no CertificateRequest"),
    "no order": (ORDERED, "NoController", "made no Order"),
    "no finalizing": ((*ORDERED, {"state": "ready"}), "NoController", "not finalized"),
    "a failure after the order": (
        (ISSUING, {"conditions": [APPROVED, FAILED]}, {"state": "valid"}),
        "OrderFailed",
        "cannot decode",
    ),
    "no cert-manager": ((None,), "NoController", "cert-manager has not acted"),
}


async def test_a_fault_before_any_challenge_is_named(tenant, issuer, explain):
    for situation, (statuses, code, says) in BEFORE_A_CHALLENGE.items():
        name = situation.lower().replace(" ", "-")
        await lineage(tenant, issuer.name, *statuses, called=name)

        explanation = await explain(name, later(120))

        assert (explanation.reason, says in explanation.cause) == (code, True), explanation
        if statuses[-1] is None or code == "NoController":
            assert (await explain(name, later(-60))).reason is None, "silence is no fault at first"


async def test_an_issuer_that_cannot_serve_an_order_is_named(tenant, issuer, explain):
    await lineage(tenant, issuer.name, *ORDERED, {"state": "pending"}, name=tenant.host("*"))
    assert "A wildcard needs a dns01 solver" in (await explain("shop")).cause

    elsewhere = rfc2136() | {"selector": {"dnsZones": ["other.test"]}}
    await issuer.patch({"spec": {"acme": {"solvers": [elsewhere]}}})
    assert (await explain("shop")).reason == "NoMatchingSolver"

    await issuer.patch({"spec": {"acme": {"solvers": [rfc2136()]}}})
    assert (await explain("shop")).reason is None

    failed = {"conditions": [{"type": "Ready", "status": "False", "message": "invalid contact"}]}
    await tenant.patch("issuers", issuer.name, {"status": failed}, subresource="status")
    explanation = await explain("shop")
    assert (explanation.reason, explanation.cause.endswith("invalid contact")) == (
        "IssuerNotReady",
        True,
    )

    await tenant.delete("issuers", issuer.name)
    assert (await explain("shop")).reason == "IssuerNotFound"


async def test_an_ingress_or_gateway_leads_to_its_certificates(tenant, issuer, explain):
    for name in ("shop", "blog", "other"):
        await lineage(tenant, issuer.name, ISSUING, called=name)
        await tenant.patch("certificates", name, {"spec": {"secretName": f"{name}-tls"}})
    site = users_ingress(rule(tenant.host("www"), path_to("web")))
    await tenant.create(site)
    with pytest.raises(NotFound, match="Ingress site has no Certificate"):
        await explain("ingress/site")
    secrets = [{"secretName": "shop-tls"}, {"secretName": "blog-tls"}]
    await tenant.patch("ingresses", "site", {"spec": {"tls": secrets}})
    listener = {"name": "a", "port": 443, "protocol": "HTTPS"}
    listener["tls"] = {"certificateRefs": [{"name": "shop-tls"}]}
    spec = {"gatewayClassName": "none", "listeners": [listener]}
    await tenant.create({"kind": "Gateway", "metadata": {"name": "edge"}, "spec": spec})

    async def heads(name):
        return [chain[0].name.partition("/")[2] for chain in (await explain(name)).chains]

    assert await heads("ingress/site") == ["blog", "shop"]
    assert await heads("gateway/edge") == ["shop"]


async def test_status_lists_certificates_that_are_stuck_without_a_challenge(
    tenant, issuer, new_reader
):
    clock = later(120)
    for name, days in (("late", 20.5), ("soon", 3.5)):
        renewing = ISSUING | {"notAfter": timestamp(clock.now() + days * 86400)}
        await lineage(tenant, issuer.name, renewing, {"conditions": [DENIED]}, called=name)
    await lineage(tenant, "absent", ISSUING, {"conditions": [APPROVED]}, called="new")
    ready = {"conditions": [{"type": "Ready", "status": "True"}]}
    await lineage(tenant, "absent", ready, called="issued")
    board = Board(new_reader(), tenant.namespace, clock)

    await board.load()

    assert [(row.name, row.reason, row.days_to_expiry) for row in board.rows()] == [
        ("new", "IssuerNotFound", None),
        ("soon", "RequestNotApproved", 3),
        ("late", "RequestNotApproved", 20),
    ]
    assert "expires in 3 days" in board.rows()[1].message


async def test_an_issued_certificate_is_not_broken_by_its_past(tenant, issuer, explain):
    ready = {
        "conditions": [{"type": "Ready", "status": "True"}],
        "notAfter": "2030-01-01T00:00:00Z",
    }
    await lineage(tenant, issuer.name, ready, {"conditions": [DENIED]})

    assert states(await explain("shop")) == ["Certificate ok", "Issuer ok"]


async def test_caa_that_forbids_the_ca_is_named_with_the_record_to_add(
    tenant, new_issuer, ca_proxy, zones, explain
):
    # Pebble's directory gives no CAA name.
    named = {"meta": {"caaIdentities": ["ca.example.test"]}}
    ca_proxy.rewrite("directory", lambda directory: directory | named, times=None)
    issuer = await new_issuer(ca=ca_proxy.url)
    await lineage(tenant, issuer.name, *ORDERED, {"state": "pending"})

    await zones.set(tenant.domain, "CAA", '0 issue "other.example.test"')
    explanation = await explain("shop")
    assert explanation.reason == "CaaForbids"
    assert explanation.cause == (
        f"The CAA policy at {tenant.domain} allows only other.example.test. "
        'Add the record: CAA 0 issue "ca.example.test"'
    )

    await zones.set(
        tenant.domain, "CAA", '0 issue "other.example.test"', '0 issue "ca.example.test"'
    )
    assert states(await explain("shop"))[-1] == "CAA ok"


async def test_a_failed_validation_is_explained_in_the_cas_words(
    tenant, new_issuer, zones, embed, explain
):
    issuer = await new_issuer(http01() | {"waitInsteadOfSelfCheck": "0s"})
    await zones.point(tenant.host("shop"), spare_address())
    await embed(elect=True)
    order = await issuer.order(tenant.host("shop"))
    assert await order.final() == ["invalid"]
    await tenant.patch("orders", order.name, {"status": {"state": "invalid"}}, subresource="status")

    explanation = await explain(order.name)

    assert explanation.reason == "ValidationFailed"
    assert "connection refused" in explanation.cause


async def test_a_controller_that_is_absent_stopped_or_dead_is_named(new_issuer, embed, explain):
    issuer = await new_issuer(rfc2136(tsigKeyName="unknown"))
    order = await issuer.order()
    assert (await explain(order.name)).reason == "NoController"

    running = await embed(elect=True)
    await running.reason(order, "CredentialsRefused")
    assert (await explain(order.name)).reason == "CredentialsRefused"
    assert (await explain(order.name, later(120))).reason == "NoController"

    await running.stop()
    assert (await explain(order.name)).reason == "NoController"


async def test_progress_from_a_controller_that_is_gone_is_not_taken_for_work(
    tenant, issuer, explain
):
    order = await issuer.order()
    status = {"status": {"state": "pending", "reason": "Queued: Waiting for a slot."}}
    await tenant.patch(
        "challenges", order.challenge["metadata"]["name"], status, subresource="status"
    )

    assert (await explain(order.name, later(120))).reason == "NoController"


async def test_a_challenge_that_a_drain_leaves_to_nobody_is_named(
    issuer, embed, explain, monkeypatch
):
    await embed("--drain", elect=True)
    order = await issuer.order()
    assert (await explain(order.name)).reason is None

    monkeypatch.setattr("solvers.model.limits.STEP_OVERDUE_AFTER", -5)
    assert (await explain(order.name)).reason == "Draining"


async def test_a_native_only_install_is_not_taken_for_a_challenges_controller(
    issuer, embed, explain
):
    await embed("--sources=native", elect=True)
    assert (await explain((await issuer.order()).name)).reason == "NoController"


async def test_both_controllers_running_is_named_and_then_passes(
    tenant, new_issuer, embed, explain
):
    issuer = await new_issuer(rfc2136(tsigKeyName="unknown"))
    running = await embed(elect=True)
    order = await issuer.order()
    await running.reason(order, "CredentialsRefused")
    theirs = {"status": {"reason": "Waiting for DNS-01 challenge propagation"}}
    name = order.challenge["metadata"]["name"]
    await tenant.patch("challenges", name, theirs, None, "status", "cert-manager-challenges")

    async def says(code):
        return (await explain(order.name)).reason == code

    await eventually(lambda: says("BothControllersRunning"))
    assert "--controllers=*,-challenges" in (await explain(order.name)).fix[-1]
    await running.pass_time(310, step=62)
    await running.until(lambda: says("CredentialsRefused"))


async def test_it_follows_the_objects_of_a_real_cert_manager(
    tenant, cert_manager, zones, embed, explain
):
    await cert_manager.start(WITHOUT_CHALLENGES)
    await cert_manager.issuer(http01())
    running = await embed(elect=True)
    await zones.point(tenant.host("shop"), spare_address())
    wildcard = await cert_manager.certificate(tenant.host("*.apps"))
    name = await cert_manager.certificate(tenant.host("shop"))

    async def says(name, code):
        explanation = await explain(name)
        assert explanation.reason == code, explanation
        return explanation

    await eventually(lambda: says(wildcard, "NoMatchingSolver"))
    await eventually(tenant.ready_pods)
    explanation = await running.until(lambda: says(tenant.host("shop"), "PortUnreachable"))
    assert len(explanation.chains) == 1
    assert states(explanation)[:3] == ["Certificate waiting", "Issuer ok", "CertificateRequest ok"]

    await zones.point(tenant.host("shop"))
    await running.pass_time(60, step=20)
    await cert_manager.issued(name)
    await says(name, None)
