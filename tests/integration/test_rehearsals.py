"""Rehearsals against the real API server, Traefik and BIND."""

import asyncio
import json
import signal
from unittest.mock import Mock

import pytest
from aiohttp import web

from solvers.controller.rehearsals import director
from solvers.diagnosis.explanation import explain
from solvers.diagnosis.reader import Reader
from solvers.diagnosis.scene import Options
from solvers.kube.connection import connect, load_credentials
from solvers.rules.rehearsal import schedule
from tests.integration.diagnosis.issuance import later
from tests.integration.dns01_tools import QUICK, journal_of, new_backend
from tests.integration.http01.tools import website
from tests.lab.api import ApiError, b64, owner_reference
from tests.lab.install import run
from tests.lab.issuer import http01, rfc2136
from tests.lab.layout import INGRESS_CLASS, lab_file, spare_address
from tests.lab.rehearsals import DAY, begin, certificate, rehearse, status_of, verdict
from tests.lab.waiting import eventually

__all__ = ["new_backend"]


async def skip_to_verdict(running, tenant, name):
    async def finished():
        status = await status_of(tenant, name)
        return "verdict" in status and (status["verdict"], status["reason"])

    return await running.until(finished)


async def stuck_certificate(tenant, issuer, zones):
    """Its trial's pod stays up for as long as the rehearsal is patient."""
    await zones.point(tenant.host("moved"), spare_address())
    return await certificate(tenant, issuer.name, tenant.host("moved"))


async def with_own_addresses(tenant, zones, *labels):
    """No TXT value is rehearsed below a name that only a wildcard serves."""
    for label in labels:
        await zones.point(tenant.host(label))


async def test_the_command_tells_which_will_renew_and_orders_and_leaves_nothing(
    tenant, new_install, new_issuer, ca_proxy, zones, audit
):
    named = {"meta": {"caaIdentities": ["ca.example.test"]}}
    ca_proxy.rewrite("directory", lambda directory: directory | named, times=None)
    install = await new_install(tenant, rehearseOnly=True)
    site = await new_issuer(ca=ca_proxy.url)
    dns = await new_issuer(rfc2136(), annotations=QUICK, secrets_in=install.namespace)
    rotated = await new_issuer(rfc2136(tsigKeyName="unknown"))
    await zones.set(
        tenant.host("bound"), "CAA", '0 issue "ca.example.test; validationmethods=dns-01"'
    )
    await with_own_addresses(tenant, zones, "a", "b", "w")
    await certificate(tenant, site.name, *tenant.hosts(2), name="site")
    await certificate(
        tenant, dns.reference, tenant.host("covered"), name="shadow", renews_in=14 * DAY
    )
    rules = {"rules": [{"host": tenant.host("*.apps")}]}
    await tenant.create({"kind": "Ingress", "metadata": {"name": "apps"}, "spec": rules})
    await certificate(tenant, site.name, tenant.host("one.apps"), name="routed", renews_in=13 * DAY)
    await certificate(tenant, dns.reference, tenant.host("w"), tenant.host("*.w"), name="wild")
    await certificate(tenant, rotated.name, tenant.host("a"), name="late", renews_in=20 * DAY)
    await certificate(tenant, rotated.name, tenant.host("b"), name="soon", renews_in=DAY)
    await certificate(tenant, site.name, tenant.host("bound"), name="caa")
    await certificate(tenant, site.name, tenant.host("*"), name="unsolved", renews_in=11 * DAY)
    await certificate(tenant, "gone", tenant.host("c"), name="orphan", renews_in=12 * DAY)
    await certificate(tenant, {"name": "x", "group": "other.test"}, "d.test", name="external")
    controller, asked = await install.start("--rehearse-only"), len(ca_proxy.seen())

    code, report = await rehearse("-n", tenant.namespace)

    assert [(each["name"], each["verdict"], each["reason"]) for each in report["items"]] == [
        ("soon", "WillFail", "CredentialsRefused"),
        ("caa", "WillFail", "CaaForbids"),
        ("unsolved", "WillFail", "NoMatchingSolver"),
        ("orphan", "WillFail", "IssuerNotFound"),
        ("late", "WillFail", "CredentialsRefused"),
        ("external", "NotTested", "NotTestable"),
        ("routed", "NotTested", "NotTestable"),
        ("shadow", "NotTested", "WildcardShadowed"),
        ("site", "WillRenew", None),
        ("wild", "WillRenew", None),
    ]
    updates = lab_file("log/named.log").read_text()
    assert f"adding an RR at '{tenant.host('_acme-challenge.w')}'" in updates
    assert f"adding an RR at '{tenant.host('_acme-challenge.covered')}'" not in updates
    assert (code, report["reason"]) == (1, "CredentialsRefused")
    await install.assert_nothing_left(keep=["apps"])
    assert not await tenant.list("rehearsals")
    assert len(audit.creates("pods", tenant.namespace)) == 2
    assert {request.what for request in ca_proxy.seen()[asked:]} == {"directory"}
    written = {each.resource for each in audit.writes(user=install.user)}
    assert written == {"leases", "pods", "services", "ingresses", "rehearsals/status"}
    assert not controller.complaints()

    shown = await run("acme-solver", "rehearse", "-n", tenant.namespace, tenant.host("w"))
    assert "1 will renew" in shown.stdout
    where = f"--lease-namespace={install.namespace}"
    checked = await run("acme-solver", "check", where, "--offline", check=False)
    assert "it runs with its own solver on" in checked.stdout, checked.stderr
    order = await site.order(tenant.host("real"))
    async with connect(await load_credentials(None)) as transport:
        options, name = Options(install.namespace, offline=True), order.name
        found = await explain(Reader(transport), tenant.namespace, name, options, later(120))
    assert (found.reason, "rehearseOnly=false" in found.fix[-1]) == ("NoController", True)
    absent = await run("acme-solver", "rehearse", "-n", tenant.namespace, "typo", check=False)
    assert (absent.returncode, "typo" in absent.stderr) == (2, True)


async def test_rehearse_only_leaves_a_real_challenge_alone_and_gives_way_to_it(
    tenant, new_install, issuer, embed, zones, audit
):
    install = await new_install(tenant, rehearseOnly=True)
    running = await embed("--rehearse-only", of=install)
    name = await begin(tenant, await stuck_certificate(tenant, issuer, zones), patience="30m")
    await eventually(tenant.ready_pods)

    order = await issuer.order(tenant.host("moved"))

    await install.assert_nothing_left()
    assert await skip_to_verdict(running, tenant, name) == ("NotTested", "GaveWay")
    assert len(audit.creates("pods", tenant.namespace)) == 1
    assert await order.status() == {}
    for resource in ("challenges.acme.cert-manager.io", "solverchallenges.acme-solver.io"):
        for part in ("", "status"):
            question = ("patch", resource, f"--subresource={part}", "-n", tenant.namespace)
            reply = await run(
                "kubectl", "auth", "can-i", *question, "--as", install.user, check=False
            )
            assert reply.stdout.strip() == "no"


async def test_a_rehearsal_hands_the_last_of_a_quota_to_a_real_challenge(
    tenant, install, issuer, embed, zones
):
    await set_quota(tenant, 1)
    running = await embed("--max-concurrent-http01=1")
    await begin(tenant, await stuck_certificate(tenant, issuer, zones), patience="30m")
    await eventually(tenant.ready_pods)

    await running.valid(await issuer.order(), step=0.5)


async def set_quota(tenant, pods):
    spec = {"hard": {"pods": str(pods)}}
    await tenant.apply({"kind": "ResourceQuota", "metadata": {"name": "small"}, "spec": spec})

    async def counted():
        return (await tenant.get("resourcequotas", "small"))["status"].get("hard") == spec["hard"]

    await eventually(counted)


async def test_trials_take_turns_under_a_small_quota_and_only_a_full_one_fails(
    tenant, install, issuer, embed
):
    await set_quota(tenant, 1)
    running = await embed()
    name = await certificate(tenant, issuer.name, *tenant.hosts(2))

    assert (await verdict(tenant, await begin(tenant, name)))["verdict"] == "WillRenew"

    await install.assert_nothing_left()
    await set_quota(tenant, 0)
    failed = await skip_to_verdict(running, tenant, await begin(tenant, name))
    assert failed == ("WillFail", "QuotaExceeded")


async def test_no_value_is_written_to_an_acme_dns_server_that_a_real_challenge_uses(
    tenant, new_install, new_issuer, new_backend, embed
):
    backend = await new_backend("acmedns")
    backend.prepare(backend.domain)
    issuer = await new_issuer(backend.solver, annotations=QUICK)
    running = await embed("--rehearse-only", of=await new_install(tenant, rehearseOnly=True))
    name = await certificate(tenant, issuer.name, backend.domain)
    order = await issuer.order(tenant.host("another"))

    contested = await skip_to_verdict(running, tenant, await begin(tenant, name))

    assert (contested, backend.fake.writes) == (("NotTested", "GaveWay"), [])
    await order.delete_challenges()
    assert (await skip_to_verdict(running, tenant, await begin(tenant, name)))[0] == "WillRenew"


async def test_the_certificates_own_ingress_is_edited_and_put_back(tenant, issuer, embed, audit):
    path = {"path": "/", "pathType": "Prefix"}
    path["backend"] = {"service": {"name": "site", "port": {"number": 80}}}
    rule = {"host": tenant.host("www"), "http": {"paths": [path]}}
    spec = {"ingressClassName": INGRESS_CLASS, "rules": [rule]}
    await tenant.create({"kind": "Ingress", "metadata": {"name": "site"}, "spec": spec})
    override = {"acme.cert-manager.io/http01-override-ingress-name": "site"}
    name = await certificate(tenant, issuer.name, tenant.host("www"), annotations=override)
    await embed()

    assert (await verdict(tenant, await begin(tenant, name)))["verdict"] == "WillRenew"

    async def restored():
        return (await tenant.get("ingresses", "site"))["spec"] == spec

    await eventually(restored)
    assert len(audit.creates("ingresses", tenant.namespace)) == 1


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
async def test_an_interrupted_command_leaves_nothing(tenant, install, issuer, embed, zones, stop):
    await embed()
    await stuck_certificate(tenant, issuer, zones)
    arguments = ("rehearse", "-n", tenant.namespace, "--patience=10m")
    command = await asyncio.create_subprocess_exec("acme-solver", *arguments)
    await eventually(tenant.ready_pods)

    command.send_signal(stop)

    assert await command.wait() == 130
    assert not await tenant.list("rehearsals")
    await install.assert_nothing_left()


async def test_after_a_crash_a_record_is_removed_by_its_journal_and_a_late_create_goes_too(
    tenant, install, new_issuer, embed, zones
):
    slow = await new_issuer(rfc2136(), annotations={"acme-solver.io/dns01-settle-time": "5m"})
    await with_own_addresses(tenant, zones, "a", "b")
    running = await embed()
    doomed = await begin(tenant, await certificate(tenant, slow.name, tenant.host("a")))
    kept = await begin(tenant, await certificate(tenant, slow.name, tenant.host("b")))
    for label in "ab":
        await eventually(lambda label=label: zones.lookup(tenant.host(f"_acme-challenge.{label}")))
    assert [journal_of(lease)["rehearsal"] for lease in await install.leases()] == [True, True]
    await running.crash()
    await tenant.delete("rehearsals", doomed)

    running = await embed()

    await running.pass_time(600, step=30)
    assert (await skip_to_verdict(running, tenant, kept))[0] == "WillRenew"
    labels = {"acme.cert-manager.io/http01-solver": "true", "acme-solver.io/challenge": "late"}
    metadata = {
        "name": "late",
        "labels": labels | {"acme-solver.io/install": install.namespace},
        "ownerReferences": [owner_reference(await tenant.get("rehearsals", kept))],
    }
    await tenant.create({"kind": "Service", "metadata": metadata, "spec": {"ports": [{"port": 1}]}})
    await running.pass_time(240, step=30)
    await install.assert_nothing_left()


async def test_a_scheduled_rehearsal_warns_repeats_ever_more_rarely_and_ends_with_the_renewal(
    tenant, install, new_issuer, embed, zones
):
    issuer = await new_issuer(rfc2136(), annotations=QUICK)
    await tenant.patch("secrets", "tsig", {"data": {"secret": b64(b64("rotated"))}})
    await with_own_addresses(tenant, zones, "a")
    await certificate(tenant, issuer.name, tenant.host("a"), name="due", renews_in=9.5 * DAY)
    await certificate(tenant, issuer.name, tenant.host("b"), name="far", renews_in=20 * DAY)
    await install.grant(rehearseBefore="14d")
    running = await embed("--rehearse-before=14d")

    (event,) = await running.until(lambda: tenant.events("CredentialsRefused"))

    assert (event["type"], event["involvedObject"]["name"]) == ("Warning", "due")
    (made,) = await tenant.list("rehearsals")
    name = made["metadata"]["name"]
    due = running.metric("acme_solver_failing_renewal_timestamp_seconds", reason=event["reason"])
    assert round((due - running.clock.now()) / DAY, 1) == 9.5
    assert running.metric("acme_solver_challenges") == 0
    shown = await run("acme-solver", "status", "-n", tenant.namespace)
    assert "/due will fail to renew in 9d" in shown.stdout
    explained = await run("acme-solver", "explain", "-n", tenant.namespace, "due")
    assert "CredentialsRefused at Rehearsal due" in explained.stdout
    assert "the next renewal will fail" in explained.stdout
    as_json = await run("acme-solver", "status", "-n", tenant.namespace, "-o", "json")
    assert [each["name"] for each in json.loads(as_json.stdout)["failingRenewals"]] == ["due"]

    for misses, seconds in ((2, 700), (2, 900), (3, 500)):
        await running.pass_time(seconds, step=50)

        async def counted(misses=misses):
            return (await status_of(tenant, name))["misses"] == misses

        await running.until(counted)

    await tenant.patch("secrets", "tsig", {"data": {"secret": b64(zones.secret)}})
    await running.pass_time(90, step=30)
    await skip_to_verdict(running, tenant, await begin(tenant, "due"))
    await running.until(
        lambda: running.metric("acme_solver_rehearsed_certificates", verdict="WillRenew"),
        timeout=20,
    )
    assert not running.metric("acme_solver_failing_renewal_timestamp_seconds")

    renewed = {"status": {"renewalTime": "2999-01-01T00:00:00Z"}}
    await tenant.patch("certificates", "due", renewed, subresource="status")

    async def gone():
        return not await tenant.get("rehearsals", name)

    await running.until(gone)


async def test_a_bug_ends_neither_the_schedule_nor_the_controller(
    tenant, install, issuer, embed, zones, monkeypatch
):
    def fail_once(module, name):
        def bug(*_, **__):
            monkeypatch.setattr(module, name, sound)
            raise RuntimeError("a bug")

        sound = getattr(module, name)
        monkeypatch.setattr(module, name, bug)

    await stuck_certificate(tenant, issuer, zones)
    await install.grant(rehearseBefore="14d")
    fail_once(schedule, "agenda")
    running = await embed("--rehearse-before=14d")
    await running.until(tenant.ready_pods)

    (made,) = await tenant.list("rehearsals")
    monkeypatch.setattr(director, "advance", Mock(side_effect=RuntimeError("a bug")))
    await tenant.patch("rehearsals", made["metadata"]["name"], {"spec": {"patience": "1s"}})
    await tenant.delete("certificates", made["spec"]["certificateName"])

    async def withdrawn():
        return not await tenant.list("rehearsals") and not await install.leases()

    await running.until(withdrawn)
    await running.idle()


async def test_a_responder_that_knows_only_the_accounts_thumbprint_passes(
    tenant, new_issuer, embed, zones
):
    issuer = await new_issuer(annotations={"acme-solver.io/http01-external-responder": "true"})

    async def answer(request):
        return web.Response(text=f"{request.url.name}.{issuer.account.thumbprint}")

    async with website(answer) as address:
        await zones.point(tenant.host("far"), address)
        await embed()
        name = await begin(tenant, await certificate(tenant, issuer.name, tenant.host("far")))
        assert (await verdict(tenant, name))["verdict"] == "WillRenew"


async def test_the_shared_responder_is_rehearsed_with_no_pod(tenant, new_install, issuer, audit):
    install = await new_install(tenant, http01={"responder": "shared"})
    await install.start()
    await install.responder.ready()
    name = await begin(tenant, await certificate(tenant, issuer.name, *tenant.hosts(2)))

    assert (await verdict(tenant, name))["verdict"] == "WillRenew"

    await install.assert_nothing_left()
    assert not audit.creates("pods", tenant.namespace)
    assert not await install.responder.tokens()


async def test_a_rehearsal_reaches_no_other_namespaces_certificate(
    tenant, new_tenant, install, new_issuer, embed
):
    other = await new_tenant()
    await install.grant(other)
    issuer = await new_issuer(http01())
    theirs = await certificate(tenant, issuer.name, tenant.host("www"))
    borrowed = await certificate(other, issuer.name, tenant.host("www"))
    await embed()

    assert (await verdict(other, await begin(other, theirs)))["reason"] == "CertificateNotFound"
    assert (await verdict(other, await begin(other, borrowed)))["reason"] == "IssuerNotFound"
    for spec in ({"patience": "31m"}, {"patience": "soon"}):
        with pytest.raises(ApiError, match=r"spec\.patience"):
            await begin(other, borrowed, **spec)
    with pytest.raises(ApiError, match=r"spec\.certificateName"):
        await begin(other, f"../{tenant.namespace}/{theirs}")
