"""What the controller may make, change and delete: guarantees 1, 4 and 5, on each write."""

from msgspec.json import decode

from tests.simulation.checks.journals import LEADER_LEASE, journal_in
from tests.simulation.cluster import (
    CHALLENGES,
    PATH,
    SOLVER_OBJECTS,
    is_bridge,
    is_leaving,
    is_serving,
    owner,
    paths,
    uid,
)
from tests.simulation.guarantees import NEVER_BLOCKS, NOTHING_LEFT, NOTHING_TOUCHED, ONE_POD
from tests.simulation.issuers import SHARED_INGRESS
from tests.simulation.zone import FOREIGN

_IN_HAND = ("presenting", "accepting")


class Ownership:
    def __init__(self, world):
        self.made = set()
        """The UIDs of the solver objects that the controller created."""
        self._world, self._fail, self._journals = world, world.fail, world.journals
        world.api.observers.append(self._on_change)

    def on_api_write(self, method, plural, body):
        if method == "POST" and plural in SOLVER_OBJECTS and not is_bridge(decode(body)):
            request = self._world.issuers.requests[owner(decode(body))]
            if not self._journals.of(request):
                self._fail(NOTHING_LEFT, f"one of the {plural} is created before its Lease")

    def on_provider_call(self, replica, action, records):
        if not replica.alive:
            return
        self._journals.require_leader(replica, f"a provider's {action}")
        for record in records:
            if record.value == FOREIGN:
                self._fail(NOTHING_TOUCHED, f"a foreign TXT value meets a provider's {action}")
            if action == "add" and record.value not in self._journals.values():
                self._fail(NOTHING_LEFT, f"{record.value} is written before it is journalled")
            if action == "remove" and self._is_relied_on(record.value):
                self._fail(NOTHING_TOUCHED, f"{record.value} is removed from under a Challenge")

    def _is_relied_on(self, value):
        return any(
            (request.authorization.answer, request.authorization.status) == (value, "pending")
            and self._journals.of(request).get("phase") == "accepting"
            for request in self._world.issuers.live()
        )

    def _on_change(self, plural, old, new):
        if not self._world.actor or plural == "events":
            return
        meta = (new or old)["metadata"]
        had = old["metadata"].get("finalizers", ()) if old else ()
        blocks = any(ref.get("blockOwnerDeletion") for ref in meta.get("ownerReferences", ()))
        if set(meta.get("finalizers", ())) - set(had) or (blocks and not old):
            self._fail(NEVER_BLOCKS, f"{plural} {meta['name']} can hold up a deletion")
        if plural == "leases":
            self._on_lease(meta["name"], old, new)
        elif plural in CHALLENGES:
            if not is_leaving(old) if not new else old["spec"] != new["spec"]:
                self._fail(NOTHING_TOUCHED, "a Challenge was deleted or rewritten")
        elif plural == "configmaps" or is_bridge(new or old):
            # `Hosting` judges these.
            return
        elif not old:
            self._on_create(plural, new)
        elif meta["name"] == SHARED_INGRESS:
            if not new or _foreign_paths(old) != _foreign_paths(new):
                self._fail(NOTHING_TOUCHED, "the user's own Ingress rules were changed")
        elif owner(old) not in self._world.issuers.requests:
            self._fail(NOTHING_TOUCHED, f"foreign {plural} {meta['name']} was changed or deleted")
        elif plural == "pods" and is_serving(old) and not (new and is_serving(new)):
            self._on_serving_pod_deleted(old)

    def _on_create(self, plural, obj):
        self.made.add(uid(obj))
        requests = self._world.issuers.requests
        request = requests[owner(obj)]
        if request.authorization.type == "DNS-01":
            self._fail(ONE_POD, f"one of the {plural} was made for DNS-01")
        if plural == "pods":
            ours = (pod for pod in self._world.api.all("pods") if uid(pod) in self.made)
            if sum(requests[owner(pod)].solver_name == request.solver_name for pod in ours) > 1:
                self._fail(ONE_POD, f"two pods of our making exist for {request.solver_name}")

    def _on_serving_pod_deleted(self, pod):
        world = self._world
        request = world.issuers.requests[owner(pod)]
        journal = self._journals.of(request)
        given_up = journal.get("phase") == "cleaning" or "restUntil" in journal
        # `Accepts` still blames us if the CA was looking.
        given_up |= world.settings.ways.default != "pod" or world.way_has_changed
        if given_up or world.write_is_late or not world.issuers.is_live(request):
            return
        if journal.get("http01", {}).get("pod", {}).get("uid") in (None, uid(pod)):
            self._fail(ONE_POD, f"{uid(pod)} is deleted, with no other journalled to survive")

    def _on_lease(self, name, old, new):
        world = self._world
        if name == LEADER_LEASE or name in self._journals.planted:
            return
        if (before := journal_in(old)).get("phase") in _IN_HAND:
            is_live = world.issuers.is_live(world.issuers.requests[before["uid"]])
            if is_live and journal_in(new).get("phase") not in _IN_HAND:
                self._fail(NOTHING_TOUCHED, f"the work of the live {before['uid']} is torn down")


def _foreign_paths(ingress):
    return [entry for entry in paths(ingress) if not entry[1].startswith(PATH)]
