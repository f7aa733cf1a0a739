"""Beside a real cert-manager whose own `challenges` controller is off."""

from tests.lab.cert_manager import WITHOUT_CHALLENGES
from tests.lab.issuer import certificate_names


async def test_a_certificate_becomes_ready_through_us(cert_manager, tenant, install, audit):
    await cert_manager.start(WITHOUT_CHALLENGES)
    await cert_manager.issuer()
    controller = await install.start()

    certificate = await cert_manager.issued(await cert_manager.certificate(*tenant.hosts(3)))

    assert certificate_names(certificate) == tenant.hosts(3)
    await install.assert_nothing_left()
    assert [each.user for each in audit.creates("pods", tenant.namespace)] == [install.user] * 3
    assert not controller.complaints()
