"""The switch in both directions, with a real cert-manager. These need CERT_MANAGER_BIN."""

from tests.integration.pairing.tools import (
    FINALIZER,
    QUICK_DNS,
    ask,
    exactly,
    held,
    path_to,
    rule,
    users_ingress,
    wait_accept_delete,
)
from tests.lab.cert_manager import USER, WITHOUT_CHALLENGES
from tests.lab.issuer import certificate_names, gateway, http01, rfc2136
from tests.lab.layout import spare_address
from tests.lab.waiting import consistently, eventually

GATEWAY_API = "--enable-gateway-api"


async def assert_issued_at_the_first_try(tenant, cert_manager, certificates):
    for certificate, names in certificates.items():
        assert certificate_names(await cert_manager.issued(certificate)) == sorted(names)
    states = [order["status"]["state"] for order in await tenant.list("orders")]
    assert states == ["valid"] * len(certificates)
    await exactly(0, tenant.list, "challenges")


async def test_challenges_caught_in_its_duplicate_pod_loop_become_valid_after_the_switch(
    cert_manager, tenant, install, api_proxy, audit
):
    peer = await cert_manager.start(via=api_proxy)
    await cert_manager.issuer()
    # Not sooner, since its first list of pods comes over the watch too.
    # A busy machine can take longer than a short lag between two of its passes.
    api_proxy.delay_watch("pods", 120)
    certificate = await cert_manager.certificate(*tenant.hosts(3))

    def pods_made():
        return len(audit.creates("pods", tenant.namespace, user=USER))

    async def looping():
        reasons = [c.get("status", {}).get("reason", "") for c in await tenant.list("challenges")]
        assert any("multiple existing challenge solver pods" in each for each in reasons), reasons
        return True

    await eventually(lambda: pods_made() >= 6)
    api_proxy.delay_watch("pods", 2)
    await eventually(looping)
    await eventually(lambda: pods_made() >= 9)
    peer.kill()
    await cert_manager.start(WITHOUT_CHALLENGES, via=api_proxy)
    # The watch is as late for us as it was for it.
    controller = await install.start(via=api_proxy)

    await assert_issued_at_the_first_try(tenant, cert_manager, {certificate: tenant.hosts(3)})
    await install.assert_nothing_left()
    assert len(audit.creates("pods", tenant.namespace, user=install.user)) <= 3
    assert not controller.complaints()


async def every_kind_of_solver(tenant, cert_manager, zones, annotations):
    """Returns the user's Ingress, and the names of each Certificate."""
    site = users_ingress(rule(tenant.host("edited"), path_to("web")))
    await tenant.create(site)
    solvers = {
        "ingress": http01(),
        "gateway": gateway(),
        "edited": http01(name="site", ingressClassName=None),
        "dns": rfc2136(),
    }
    certificates = {}
    for name, solver in solvers.items():
        await cert_manager.issuer(solver, name, annotations=annotations)
        certificate = await cert_manager.certificate(tenant.host(name), issuer=name)
        certificates[certificate] = [tenant.host(name)]

    async def presented():
        statuses = [each.get("status", {}) for each in await tenant.list("challenges")]
        # cert-manager says so of a record only after the minute that it sleeps.
        assert sum(status.get("presented", False) for status in statuses) >= 3, statuses
        return await zones.lookup(f"_acme-challenge.{tenant.host('dns')}")

    await eventually(presented)
    return site, certificates


async def test_the_switch_finishes_and_removes_what_it_presented_with_each_solver(
    cert_manager, tenant, install, zones
):
    await zones.point(tenant.host("*"), spare_address())
    peer = await cert_manager.start(GATEWAY_API)
    site, certificates = await every_kind_of_solver(tenant, cert_manager, zones, QUICK_DNS)
    peer.kill()
    await zones.point(tenant.host("*"))
    assert all(c["metadata"]["finalizers"] == [FINALIZER] for c in await tenant.list("challenges"))

    await cert_manager.start(WITHOUT_CHALLENGES)
    controller = await install.start()

    await assert_issued_at_the_first_try(tenant, cert_manager, certificates)
    await install.assert_nothing_left(keep=["site"])
    assert (await tenant.get("ingresses", "site"))["spec"] == site["spec"]
    assert not controller.complaints()


async def test_a_switch_back_during_issuance_loses_no_certificate(
    cert_manager, tenant, install, embed, zones
):
    peer = await cert_manager.start(WITHOUT_CHALLENGES)
    running = await embed(elect=True)
    site, certificates = await every_kind_of_solver(tenant, cert_manager, zones, held())

    await running.stop()
    draining = await embed("--drain", elect=True)
    await eventually(draining.controller.drained.is_set)
    await draining.stop()
    await install.assert_nothing_left(keep=["site"])
    assert len(await tenant.list("challenges")) == len(certificates)
    peer.kill()
    await cert_manager.start(GATEWAY_API)

    await assert_issued_at_the_first_try(tenant, cert_manager, certificates)
    await install.assert_nothing_left(keep=["site"])
    assert (await tenant.get("ingresses", "site"))["spec"] == site["spec"]


async def test_with_both_on_it_stands_down_and_cert_manager_finishes(
    cert_manager, tenant, install, zones, audit
):
    await cert_manager.start()
    await cert_manager.issuer()
    names = tenant.hosts(2)
    for name in names:
        await zones.point(name, spare_address())
    controller = await install.start()
    certificate = await cert_manager.certificate(*names)

    await eventually(lambda: controller.metric("acme_solver_standing_down"))
    await exactly(2, tenant.events, "BothControllersRunning")
    mark = audit.mark()
    await consistently(lambda: not audit.writes("challenges/status", user=install.user, since=mark))
    for name in names:
        await zones.point(name)

    await assert_issued_at_the_first_try(tenant, cert_manager, {certificate: names})
    await install.assert_nothing_left()
    assert not audit.creates("pods", user=install.user, since=mark)
    assert WITHOUT_CHALLENGES in controller.log


async def test_an_install_that_drains_or_takes_only_native_work_does_not_disturb_it(
    cert_manager, tenant, install, new_install, embed, issuer, audit
):
    await cert_manager.start()
    await cert_manager.issuer()
    staged = await new_install(tenant)
    await embed("--drain", "--sources=cert-manager", of=staged)
    await embed("--sources=native")
    certificate = await cert_manager.certificate(tenant.host("theirs"))
    ours = await issuer.order(create=False)
    await ask(tenant, ours)

    await wait_accept_delete(tenant, ours)

    assert certificate_names(await cert_manager.issued(certificate)) == [tenant.host("theirs")]
    await install.assert_nothing_left()
    assert not audit.requests("challenges", user=install.user)
    assert len(audit.writes("challenges/status", user=staged.user)) <= 2
