"""cert-manager's objects above a Challenge, in a chosen state."""

from tests.clocks import SkippingClock
from tests.lab.api import owner_reference

APPROVED = {"type": "Approved", "status": "True"}
ISSUING = {"conditions": [{"type": "Issuing", "status": "True"}]}
ORDERED = (ISSUING, {"conditions": [APPROVED]})


def later(seconds):
    clock = SkippingClock()
    clock.skip(seconds)
    return clock


async def lineage(tenant, issuer_name, *statuses, name=None, called="shop"):
    """A Certificate, its CertificateRequest and its Order, as far as there are statuses."""
    owners, kinds = [], ("Certificate", "CertificateRequest", "Order")
    for number, (kind, status) in enumerate(zip(kinds, statuses, strict=False)):
        spec = {"issuerRef": {"name": issuer_name}}
        if kind != "CertificateRequest":
            spec["dnsNames"] = [name or tenant.host("shop")]
        metadata = {
            "name": called + "-1" * number,
            "ownerReferences": owners,
            "annotations": {"cert-manager.io/certificate-name": called},
        }
        made = await tenant.create(
            {"kind": kind, "metadata": metadata, "spec": spec, "status": status}
        )
        owners = [owner_reference(made)]
    return made
