"""The responder from the chart and the image, on a real kubelet."""

import pytest

from tests.lab.issuer import Issuer
from tests.lab.release import RESTRICTED
from tests.lab.responder import standing

pytestmark = pytest.mark.exclusive


async def test_both_ways_issue_with_no_solver_pod_while_the_responder_is_replaced(
    new_release, new_tenant, audit
):
    near, far = await new_tenant(RESTRICTED), await new_tenant(RESTRICTED)
    release = new_release()
    await release.helm(http01=standing(near, otherResponders=["shared"]))
    choice = {"acme-solver.io/http01-responder": "shared"}
    issuers = [await Issuer.create(near), await Issuer.create(far, annotations=choice)]

    await release.responder.restart()
    orders = [await issuer.order(*issuer.tenant.hosts(10)) for issuer in issuers]

    for order in orders:
        await order.issued()
    await release.assert_nothing_left(near, far)
    assert not audit.writes("pods", user=release.user)
    assert not audit.writes(namespace=near.namespace, user=release.user, verb="delete")
    assert not audit.requests(user=release.user, code=403)
    assert not audit.requests(user=release.responder.user, code=403)
