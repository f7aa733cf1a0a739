"""Beside a real cert-manager whose own `challenges` controller is off."""

import json

from tests.lab.cert_manager import WITHOUT_CHALLENGES
from tests.lab.issuer import certificate_names
from tests.lab.layout import spare_address
from tests.lab.waiting import eventually


async def test_a_certificate_becomes_ready_through_us(cert_manager, tenant, install, audit):
    await cert_manager.start(WITHOUT_CHALLENGES)
    await cert_manager.issuer()
    controller = await install.start()

    certificate = await cert_manager.issued(await cert_manager.certificate(*tenant.hosts(3)))

    assert certificate_names(certificate) == tenant.hosts(3)
    await install.assert_nothing_left()
    assert [each.user for each in audit.creates("pods", tenant.namespace)] == [install.user] * 3
    assert not controller.complaints()


async def test_an_expired_authorization_is_followed_by_a_new_order(
    cert_manager, tenant, install, embed, ca_proxy, zones
):
    await cert_manager.start(WITHOUT_CHALLENGES)
    await cert_manager.issuer(ca=ca_proxy.url)
    running = await embed()
    await zones.point(tenant.host("late"), spare_address())
    name = await cert_manager.certificate(tenant.host("late"))
    await eventually(tenant.ready_pods)
    (first,) = await tenant.list("orders")

    # Pebble's authorizations last an hour of real time. This is how a CA looks after that.
    status = first["status"]
    expired = {status["url"]: "invalid", status["authorizations"][0]["url"]: "expired"}

    async def after_expiry(request, forward):
        reply = await forward()
        if reply.status == 200:
            ending = {"status": expired[ca_proxy.url + request.path]}
            reply.body = json.dumps(json.loads(reply.body) | ending).encode()
        return reply

    ca_proxy.on("*", after_expiry, times=None, when=lambda r: ca_proxy.url + r.path in expired)
    await running.until(lambda: tenant.events("AuthorizationExpired"), step=30)
    await zones.point(tenant.host("late"))

    async def valid_after_its_back_off():
        # It lasts an hour, and older versions have no flag to shorten it.
        if "lastFailureTime" in (await tenant.get("certificates", name))["status"]:
            long_ago = {"status": {"lastFailureTime": "2020-01-01T00:00:00Z"}}
            await tenant.patch("certificates", name, long_ago, subresource="status")
        return await tenant.events("Valid")

    await running.until(valid_after_its_back_off)
    await cert_manager.issued(name)
    await install.assert_nothing_left()
