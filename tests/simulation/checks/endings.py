"""What must hold once faults have stopped: all work ends, and nothing is left."""

import asyncio
from collections import Counter

from tests.simulation.checks.journals import LEADER_LEASE
from tests.simulation.cluster import PATH, SOLVER_OBJECTS, condition, owner, paths, uid
from tests.simulation.guarantees import CONVERGES, NEVER_BLOCKS, NOTHING_LEFT, ONE_POD
from tests.simulation.zone import FOREIGN

_LONGEST_RETRY = 90


class Endings:
    def __init__(self, world):
        self._world = world
        self._credentials_fail_until = -_LONGEST_RETRY
        self._reports = []

    def credentials_fail_for(self, seconds):
        until = self._world.loop.now + seconds
        self._credentials_fail_until = max(self._credentials_fail_until, until)

    def on_report(self, text):
        lacked_credentials = self._world.loop.now < self._credentials_fail_until + _LONGEST_RETRY
        self._reports.append((text, lacked_credentials))

    async def require_within(self, seconds):
        """It returns once all has stayed finished for longer than any retry takes."""
        loop, began, calm = self._world.loop, self._world.loop.now, False
        while (unfinished := next(self._unfinished(), None)) or not calm:
            if unfinished and loop.now > began + seconds:
                self._world.fail(*unfinished)
            calm = not unfinished
            await asyncio.sleep(_LONGEST_RETRY if calm else max(15, (loop.now - began) / 10))

    def _unfinished(self):
        world = self._world
        live = world.issuers.live()
        for request in live:
            obj = world.issuers.object_of(request)
            ready = condition(obj, "Ready").get("status") == "True"
            if not (request.kept and ready and world.ca.would_find(request.authorization)):
                yield CONVERGES, f"{uid(obj)} stays at {obj.get('status')}"
        for obj in world.api.all("challenges"):
            if obj["metadata"].get("finalizers"):
                yield NEVER_BLOCKS, f"{uid(obj)} keeps cert-manager's finalizer"
        wanted = {request.uid for request in live}
        for lease in world.api.all("leases"):
            name = lease["metadata"]["name"]
            others = name == LEADER_LEASE or name in world.journals.planted
            if not others and lease["spec"]["holderIdentity"] not in wanted:
                yield NOTHING_LEFT, f"the Lease {name} stays"
        yield from self._leftover_objects(wanted, {r.authorization.token for r in live})
        yield from world.hosting.leftovers({request.authorization.answer for request in live})
        # Such a provider cannot delete.
        if world.provider != "two-slots":
            yield from self._leftover_records({request.authorization.answer for request in live})

    def _leftover_objects(self, wanted, tokens):
        api = self._world.api
        for plural in SOLVER_OBJECTS:
            owned = [obj for obj in api.all(plural) if owner(obj)]
            copies = Counter(map(owner, owned))
            for obj in owned:
                if owner(obj) not in wanted:
                    yield NOTHING_LEFT, f"{plural} {uid(obj)} stays"
                elif copies[owner(obj)] > 1:
                    yield ONE_POD, f"{owner(obj)} keeps duplicate {plural}"
                elif "labels" not in obj["metadata"]:
                    yield CONVERGES, f"{plural} {uid(obj)} stays without labels"
        for ingress in api.all("ingresses"):
            for _, path, _ in paths(ingress):
                if path.startswith(PATH) and path.removeprefix(PATH) not in tokens:
                    yield NOTHING_LEFT, f"{path} stays in {ingress['metadata']['name']}"

    def _leftover_records(self, answers):
        zone = self._world.zone
        for name in list(zone.history):
            for value in zone.values(name):
                if value == FOREIGN or value in answers:
                    continue
                excuses = [
                    lacked for text, lacked in self._reports if name in text and value in text
                ]
                # With no Lease for cert-manager's value, its Challenge must go all the same.
                unjournalled = value not in self._world.journals.values_ever
                if not any(excuses) and not (excuses and unjournalled):
                    yield NOTHING_LEFT, f"{value} stays at {name}{' (reported)' * bool(excuses)}"
