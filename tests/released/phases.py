"""What a controller leaves if it stops after any one write: noted down, and set up again."""

import hashlib
import json
import time

from aiohttp import web

from tests.integration.dns01_tools import JOURNAL
from tests.integration.http01.tools import website
from tests.lab.tenant import SOLVER_OBJECTS
from tests.lab.zones import Zones
from tests.released.scenarios import translate

SETTINGS = "acme-solver.io/settings"


def settings_digest(manifest):
    """As the release has it. It covers the token, so a recorded one fits no other challenge."""
    metadata = manifest["metadata"]
    annotations = {key: text for key, text in metadata["annotations"].items() if key != SETTINGS}
    asked = [manifest["spec"], annotations, metadata["labels"]]
    text = json.dumps(asked, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


async def note_down(case, accepted):
    lease = await case.install.api.get("leases", case.object_name)
    live, objects = await case.live(), {}
    for resource in SOLVER_OBJECTS:
        if found := await case.tenant.get(resource, case.object_name):
            objects[resource] = found["metadata"]["uid"]
    phase = {
        "lease": lease
        and {
            "kind": "Lease",
            "metadata": {key: lease["metadata"][key] for key in ("name", "labels", "annotations")},
            "spec": lease["spec"],
        },
        "status": live and live.get("status", {}),
        "objects": objects,
        "published": bool(await Zones().lookup(case.record)),
        "accepted": accepted,
    }
    if case.site:
        phase["site"] = (await case.tenant.get("ingresses", case.site))["spec"]
    return phase


async def set_up(case, recording, phase):
    """`case` has been placed, and no controller is running."""
    await case.ask()
    tenant, then, now = case.tenant, dict(recording["facts"]), case.facts()
    if phase["accepted"]:
        await _have_validated(case)
    for resource, sent in recording["created"].items():
        manifest = translate(sent, then, now)
        then[f"{resource} digest"] = sent["metadata"]["annotations"][SETTINGS]
        now[f"{resource} digest"] = settings_digest(manifest)
        manifest["metadata"]["annotations"][SETTINGS] = settings_digest(manifest)
        if resource in phase["objects"]:
            then[resource] = phase["objects"][resource]
            now[resource] = (await tenant.create(manifest, "acme-solver"))["metadata"]["uid"]
    phase = translate(phase, then, now)
    if case.site:
        await tenant.patch("ingresses", case.site, {"spec": phase["site"]}, manager="acme-solver")
    if case.spec["type"] == "DNS-01":
        values = [f'"{case.spec["key"]}"'] if phase["published"] else []
        await Zones().set(case.record, "TXT", *values, ttl=1)
    if lease := phase["lease"]:
        journal = json.loads(lease["metadata"]["annotations"][JOURNAL])
        if "acceptedAt" in journal:
            journal["acceptedAt"] = time.time()
        lease["metadata"]["annotations"][JOURNAL] = json.dumps(journal)
        await case.install.api.create(lease, "acme-solver")
    if phase["status"] is None:
        await tenant.delete(case.resource, case.name)
    elif phase["status"]:
        status = {"status": phase["status"]}
        await tenant.patch(case.resource, case.name, status, None, "status", "acme-solver")


async def _have_validated(case):
    async def answer(request):
        return web.Response(text=case.spec["key"])

    if case.spec["type"] == "DNS-01":
        await Zones().set(case.record, "TXT", f'"{case.spec["key"]}"', ttl=1)
        await case.accept()
        return
    async with website(answer) as address:
        await Zones().point(case.host, address)
        await case.accept()
    await Zones().point(case.host)
