"""`make demo`, inside a lab: a certificate despite faults, a burst, and a rehearsal."""

import asyncio
import sys
import textwrap
import time

from tests.lab.api import Api
from tests.lab.audit import Audit
from tests.lab.install import run
from tests.lab.issuer import Issuer, certificate_names
from tests.lab.layout import spare_address
from tests.lab.progress import working
from tests.lab.rehearsals import certificate
from tests.lab.release import RESTRICTED, Release
from tests.lab.tenant import Tenant
from tests.lab.waiting import consistently, eventually
from tests.lab.zones import Zones

_START = time.monotonic()
_WIDTH = 100
_QUIET_SECONDS = 3


def say(margin, text):
    lines = textwrap.wrap(text, _WIDTH - len(margin), break_on_hyphens=False)
    print(margin + f"\n{' ' * len(margin)}".join(lines))


def step(title, why=""):
    print(f"\n== {title}")
    if why:
        say("   ", why)


def note(text):
    say(f"   {time.monotonic() - _START:5.1f} s  ", text)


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
    """Return how many pods the order took."""
    issued = await order.issued(timeout=180)
    names = certificate_names(issued)
    subject = names[0] if len(names) == 1 else f"{len(names)} names"
    note(f"certificate for {subject}, signed by {issued.issuer.rfc4514_string()}")
    await solver.assert_nothing_left(order.tenant)
    created = len(audit.creates("pods", user=solver.user))
    note(f"by the API server's audit log, acme-solver made {created} pods; nothing is left behind")
    return created


async def duplicate(pod, tenant, solver):
    step(
        "Adding two duplicates of that pod",
        "This is how a pod loop starts: a solver sees several pods, deletes them all, makes a new "
        "one, and with a late cache makes it twice. acme-solver keeps the one that works.",
    )
    kept = {key: pod["metadata"][key] for key in ("labels", "ownerReferences")}
    for number in (1, 2):
        metadata = kept | {"name": f"duplicate-{number}"}
        await tenant.create({"kind": "Pod", "metadata": metadata, "spec": pod["spec"]})

    async def only_the_first():
        return [label(each) for each in await tenant.list("pods")] == [label(pod)]

    await eventually(only_the_first)
    audit = Audit()
    await consistently(lambda: not audit.writes("pods", user=solver.user), _QUIET_SECONDS)
    note(f"no loop: the first pod stays, and none was made or deleted in {_QUIET_SECONDS} s")


async def troubled_order(issuer, solver):
    tenant, audit = issuer.tenant, Audit()
    name = tenant.host("blog")
    step(
        f"Ordering a certificate for {name}",
        "The name points elsewhere for now, so the challenge waits and its pod stays up.",
    )
    await Zones().point(name, spare_address())
    async with asyncio.TaskGroup() as tasks:
        voices = [tasks.create_task(voice(tenant)) for voice in (narrate_pods, narrate_challenges)]
        order = await issuer.order(name)
        (pod,) = await eventually(tenant.ready_pods)
        await duplicate(pod, tenant, solver)

        step("Evicting the pod", "It is replaced once, and only after it has gone.")
        await tenant.evict(pod["metadata"]["name"])
        await eventually(lambda: tenant.ready_pods(other_than=pod))

        step("Pointing the name at the cluster", "The CA is asked only once the self-check passes.")
        await Zones().point(name)
        assert await finish(order, solver, audit) == 2
        for voice in voices:
            voice.cancel()


async def burst(tenant, solver, crowd):
    step(
        f"Ordering {crowd} names at once, through the shared responder",
        "One Deployment answers them all, so no challenge waits for a pod.",
    )
    choice = {"acme-solver.io/http01-responder": "shared"}
    issuer = await Issuer.create(tenant, name="shared", annotations=choice)
    order, audit = await issuer.order(*tenant.hosts(crowd), create=False), Audit()
    started = time.monotonic()
    with working("   Solving"):
        await order.create_challenges()
        await order.valid(timeout=600)
    note(f"all {crowd} challenges became valid within {time.monotonic() - started:.1f} s")
    assert await finish(order, solver, audit) == 0


async def rehearsal(issuer):
    tenant = issuer.tenant
    step(
        "Rehearsing two renewals that are due in ten days",
        "Somebody has deleted the address record of one name. A rehearsal solves a made-up "
        "challenge for each, and orders nothing.",
    )
    await certificate(tenant, issuer.name, tenant.host("www"), name="www")
    await certificate(tenant, issuer.name, tenant.host("blog"), name="blog")
    # Without another record there, the zone's wildcard would answer for the name.
    await Zones().set(tenant.host("blog"), "TXT", '"parked"')
    await Zones().set(tenant.host("blog"), "A")
    command = ("acme-solver", "rehearse", "-n", tenant.namespace, "--patience=3s")
    with working(f"\n   $ {' '.join(command)}"):
        result = await run(*command, check=False)
    # The command wraps its lines only for a terminal.
    for line in result.stdout.splitlines():
        print(
            textwrap.fill(f"   {line}", _WIDTH, subsequent_indent=" " * 12, break_on_hyphens=False)
        )
    assert "Will fail: NameNotResolved" in result.stdout and "1 will renew" in result.stdout


async def show(solver, tenant, crowd=50):
    step("Installing acme-solver from its Helm chart")
    with working("   Waiting for the controller and the responder"):
        await solver.helm(http01={"otherResponders": ["shared"]})
    issuer = await Issuer.create(tenant)
    await troubled_order(issuer, solver)
    await burst(tenant, solver, crowd)
    await rehearsal(issuer)
    step("Done: no pod loop, a burst with no pods, and a broken renewal found before it was due")


async def main():
    async with Api() as api:
        await show(Release(api, "acme-solver"), await Tenant(api).open(RESTRICTED))


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    asyncio.run(main())
