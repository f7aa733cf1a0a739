"""The challenge Leases as the API server holds them, and who holds the leader Lease."""

from msgspec.json import decode

from tests.simulation.guarantees import ONE_LEADER

LEASE_NAMESPACE = "acme-solver"
LEADER_LEASE = "acme-solver-leader"
ANNOTATION = "acme-solver.io/journal"


def journal_in(lease):
    return decode(lease["metadata"]["annotations"][ANNOTATION]) if lease else {}


class Journals:
    def __init__(self, world):
        self.by_name = {}
        self.planted = set()
        """The names of Leases that another hand has written."""
        self.values_ever = set()
        self.leader = None
        self._world = world
        world.api.observers.append(self._on_change)

    def of(self, request):
        journal = self.by_name.get(request.solver_name, {})
        return journal if journal.get("uid") == request.uid else {}

    def values(self):
        return [j["dns01"]["record"]["value"] for j in self.by_name.values() if "dns01" in j]

    def require_leader(self, replica, what):
        if self._world.settings.leader_elect and replica.alive and replica is not self.leader:
            self._world.fail(ONE_LEADER, f"{replica.name} sends {what} while it does not lead")

    def _on_change(self, plural, old, new):
        if plural != "leases" or not self._world.replicas:
            return
        name = (new or old)["metadata"]["name"]
        if name == LEADER_LEASE:
            if self._world.actor:
                self.leader = self._world.actor if new["spec"]["holderIdentity"] else None
        elif not new:
            self.by_name.pop(name, None)
        elif name not in self.planted:
            journal = self.by_name[name] = journal_in(new)
            self._world.note("journal", journal)
            if "dns01" in journal:
                self.values_ever.add(journal["dns01"]["record"]["value"])
