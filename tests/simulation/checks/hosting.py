"""What the controller may give the responder, and make or take away to reach it."""

from tests.simulation.cluster import is_bridge, owner, uid
from tests.simulation.guarantees import NOTHING_LEFT, NOTHING_TOUCHED


def _entry(journal):
    return journal.get("http01", {}).get("responder", {})


class Hosting:
    def __init__(self, world):
        self.ever_served = set()
        self._world = world
        self._journalled = set()
        world.api.observers.append(self._on_change)

    def leftovers(self, answers):
        """`answers` are those of the challenges that are live."""
        world = self._world
        for answer in world.responder.tokens():
            if answer not in answers:
                yield NOTHING_LEFT, f"the responder still has {answer}"
        for service in filter(is_bridge, world.api.all("services")):
            if not self._users(service):
                yield NOTHING_LEFT, f"the Service {uid(service)} stays"

    def _users(self, service):
        meta = service["metadata"]
        return [
            journal
            for journal in self._world.journals.by_name.values()
            if (journal["namespace"], _entry(journal).get("bridge", {}).get("name"))
            == (meta["namespace"], meta["name"])
        ]

    def _on_change(self, plural, old, new):
        world = self._world
        if plural == "leases" and new:
            entry = _entry(world.journals.by_name.get(new["metadata"]["name"], {}))
            self._journalled.add(entry.get("key"))
        elif not world.actor:
            return
        elif plural == "configmaps":
            self._on_page(old.get("data", {}), new.get("data", {}))
        elif plural == "services" and not new and is_bridge(old) and not world.write_is_late:
            if any(journal["phase"] == "accepting" for journal in self._users(old)):
                world.fail(NOTHING_TOUCHED, f"the Service {uid(old)} goes from under a Challenge")
        elif plural == "endpointslices" and not owner(new or old):
            world.fail(NOTHING_TOUCHED, "the responder's own EndpointSlice was changed")

    def _on_page(self, before, after):
        world = self._world
        self.ever_served.update(after)
        for key in after.keys() - self._journalled:
            world.fail(NOTHING_LEFT, f"{after[key]} is given to the responder unjournalled")
        for request in world.issuers.live():
            journal, to = world.journals.of(request), request.authorization
            key = _entry(journal).get("key")
            relied_on = (journal.get("phase"), to.status) == ("accepting", "pending")
            if relied_on and key in before and key not in after and not world.write_is_late:
                world.fail(NOTHING_TOUCHED, f"{to.answer} is removed from under a Challenge")
