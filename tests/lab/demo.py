"""`make demo`: certificates in a throwaway cluster: plainly, despite faults, and in a burst."""

import asyncio
import os
import sys
import textwrap
import time
from contextlib import closing

from tests.lab import sandbox
from tests.lab.api import Api
from tests.lab.audit import Audit
from tests.lab.install import Install, run
from tests.lab.issuer import Issuer, certificate_names
from tests.lab.layout import lab_file, spare_address
from tests.lab.rehearsals import certificate
from tests.lab.release import RESTRICTED, Release
from tests.lab.tenant import Tenant
from tests.lab.waiting import eventually
from tests.lab.zones import Zones

_START = time.monotonic()
_WAYS = {"otherResponders": ["shared"]}


def step(text):
    print(f"\n== {text}")


def note(text):
    print(f"   {time.monotonic() - _START:5.1f} s  {text}")


def label(pod):
    return f"{pod['metadata']['name']} (uid {pod['metadata']['uid'][:8]})"


async def narrate_pods(tenant):
    async for event, pod in tenant.watch("pods"):
        if event != "MODIFIED":
            note(f"pod {label(pod)} {'created' if event == 'ADDED' else 'gone'}")


async def narrate_challenges(tenant):
    said = {}
    async for _, challenge in tenant.watch("challenges"):
        status, name = challenge.get("status", {}), challenge["spec"]["dnsName"]
        words = f"{status.get('state', 'new')}  {status.get('reason', '')}".strip()
        if said.get(name) != words:
            said[name] = words
            note(f"{name}: {words}")


async def finish(order, solver, audit):
    certificate = await order.issued(timeout=180)
    names = certificate_names(certificate)
    note(f"certificate for {', '.join(names) if len(names) < 5 else f'{len(names)} names'}")
    note(f"signed by {certificate.issuer.rfc4514_string()}")
    await solver.assert_nothing_left(order.tenant)
    created = len(audit.creates("pods", user=solver.user))
    note(f"the audit log shows {created} pods made by acme-solver; nothing is left")
    return created


async def plain_order(issuer, solver):
    step("Ordering a certificate for three names")
    audit = Audit()
    order = await issuer.order(*map(issuer.tenant.host, ("www", "shop", "api")))
    assert await finish(order, solver, audit) == 3


async def troubled_order(issuer, solver):
    tenant, audit = issuer.tenant, Audit()
    name = tenant.host("blog")
    step("Ordering another, for a name that points elsewhere for now, so that its pod stays up")
    await Zones().point(name, spare_address())
    order = await issuer.order(name)
    (pod,) = await eventually(tenant.ready_pods)

    step("Adding two duplicates of that pod")
    kept = {key: pod["metadata"][key] for key in ("labels", "ownerReferences")}
    for number in (1, 2):
        metadata = kept | {"name": f"duplicate-{number}"}
        await tenant.create({"kind": "Pod", "metadata": metadata, "spec": pod["spec"]})

    async def only_pod():
        pods = await tenant.list("pods")
        return pods[0] if len(pods) == 1 else None

    survivor = await eventually(only_pod)
    assert label(survivor) == label(pod)
    note(f"the first pod survives: {label(survivor)}")

    step("Evicting the survivor")
    await tenant.evict(pod["metadata"]["name"])
    await eventually(lambda: tenant.ready_pods(other_than=pod))

    step("Pointing the name at the cluster")
    await Zones().point(name)
    assert await finish(order, solver, audit) == 2


async def burst(tenant, solver):
    step("Ordering 50 names at once through the shared responder, which needs no solver pod")
    await solver.responder.ready()
    choice = {"acme-solver.io/http01-responder": "shared"}
    issuer = await Issuer.create(tenant, name="shared", annotations=choice)
    order, audit = await issuer.order(*tenant.hosts(50), create=False), Audit()
    started = time.monotonic()
    await order.create_challenges()
    await order.valid()
    note(f"all 50 are valid after {time.monotonic() - started:.1f} s")
    assert await finish(order, solver, audit) == 0


async def rehearsal(issuer):
    tenant = issuer.tenant
    step("Rehearsing two renewals, after the address record of one name was deleted")
    await certificate(tenant, issuer.name, tenant.host("www"), name="www")
    await certificate(tenant, issuer.name, tenant.host("blog"), name="blog")
    # Without another record there, the zone's wildcard would answer for the name.
    await Zones().set(tenant.host("blog"), "TXT", '"parked"')
    await Zones().set(tenant.host("blog"), "A")
    command = ("acme-solver", "rehearse", "-n", tenant.namespace, "--patience=3s")
    result = await run(*command, check=False)
    print(textwrap.indent(f"$ {' '.join(command)}\n{result.stdout}", "   "))
    assert "Will fail: NameNotResolved" in result.stdout and "1 will renew" in result.stdout


async def show():
    async with Api() as api:
        tenant = await Tenant(api).open(RESTRICTED)
        with closing(Install(api, lab_file("log"))) as solver:
            if lab_file("node").read_text() == "real":
                step("Installing acme-solver from its Helm chart and image")
                solver = Release(api)
                await solver.helm(http01=_WAYS)
            else:
                step("Starting acme-solver as a process, with the chart's RBAC")
                await (await solver.open(tenant, http01=_WAYS)).start()
            issuer = await Issuer.create(tenant)
            async with asyncio.TaskGroup() as tasks:
                voices = [tasks.create_task(f(tenant)) for f in (narrate_pods, narrate_challenges)]
                await plain_order(issuer, solver)
                await troubled_order(issuer, solver)
                for voice in voices:
                    voice.cancel()
            await burst(tenant, solver)
            await rehearsal(issuer)
    step("Done: three certificates, and never more than one solver pod for a name")


def main():
    command = [sys.executable, "-m", "tests.lab.demo"]
    step("Starting Kubernetes, Traefik, BIND and the Pebble CA in namespaces of their own")
    try:
        return sandbox.run_privately("real", command)
    except sandbox.LabError as error:
        step("Containers cannot run here, so solver pods will be processes on the light node")
        print(f"   {str(error).strip().splitlines()[-1]}")
    try:
        return sandbox.run_privately("light", command)
    except sandbox.LabError as error:
        return str(error)


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    sys.exit(asyncio.run(show()) if "LAB_DIR" in os.environ else main())
