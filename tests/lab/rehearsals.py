"""Certificates to rehearse, with no cert-manager, and the two ways to rehearse them.

name = await certificate(tenant, issuer.name, *tenant.hosts(2))
status = await verdict(tenant, await begin(tenant, name))    # through the resource
code, report = await rehearse("-n", tenant.namespace)        # through the command
"""

import json
import time

from solvers.model.text import timestamp
from tests.lab.install import run
from tests.lab.layout import next_number
from tests.lab.waiting import eventually

DAY = 86_400


async def certificate(tenant, issuer, *names, name=None, renews_in=10 * DAY, **metadata):
    """One that was issued. `issuer` is an Issuer's name, or a whole issuerRef."""
    name, renewal = name or f"certificate-{next_number()}", time.time() + renews_in
    reference = {"name": issuer} if isinstance(issuer, str) else issuer
    await tenant.create(
        {
            "kind": "Certificate",
            "metadata": {"name": name, **metadata},
            "spec": {"dnsNames": names, "secretName": name, "issuerRef": reference},
            "status": {
                "renewalTime": timestamp(renewal),
                "notAfter": timestamp(renewal + 30 * DAY),
            },
        }
    )
    return name


async def begin(tenant, certificate_name, **spec):
    metadata = {"name": f"rehearsal-{next_number()}"}
    spec["certificateName"] = certificate_name
    await tenant.create({"kind": "Rehearsal", "metadata": metadata, "spec": spec})
    return metadata["name"]


async def status_of(tenant, name):
    return (await tenant.get("rehearsals", name)).get("status", {})


async def verdict(tenant, name, timeout=120):
    async def finished():
        status = await status_of(tenant, name)
        assert "verdict" in status, status
        return status

    return await eventually(finished, timeout, what=f"the verdict of {name}")


async def rehearse(*arguments):
    result = await run("acme-solver", "rehearse", "-o", "json", *arguments, check=False)
    assert result.stdout, result.stderr
    return result.returncode, json.loads(result.stdout)
