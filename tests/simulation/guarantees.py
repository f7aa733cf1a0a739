"""The six guarantees, checked on each request that the controller sends and each change it makes.

Only these limits are allowed for:

- A validation may fail if another party broke the answer after the last check, or deleted the
  Challenge. A write that was sent rightly and lands late counts as another party's.
- Likewise if the check was answered by a Challenge for the same token in another namespace, which
  had just been deleted.
- An accept follows its check within five seconds, not counting a pause or a stalled request.
- An accept may be repeated if the first was still on its way 20 seconds after its check.
- A record may stay if its provider cannot delete, or if credentials or provider were lost and the
  exact record was reported.
- With a cap on parked work, live work may be given up, unless the CA was sent to it.
"""

from collections import Counter, defaultdict
from functools import partial
from typing import NamedTuple

from msgspec.json import decode

from tests.simulation.cluster import (
    CHALLENGES,
    PATH,
    SOLVER_OBJECTS,
    condition,
    is_leaving,
    is_serving,
    owner,
    paths,
    uid,
)
from tests.simulation.issuers import SHARED_INGRESS
from tests.simulation.zone import FOREIGN, SERVERS

ONE_POD = "one pod"
NO_LOOPS = "no loops"
NO_WASTED_VALIDATION = "no wasted validation"
NOTHING_LEFT = "nothing left"
NOTHING_TOUCHED = "nothing of others' touched"
NEVER_BLOCKS = "never blocks a deletion"
TRUE_STATUS = "the status tells the truth"
ONE_LEADER = "one leader"

LEASE_NAMESPACE = "acme-solver"
_LEADER_LEASE = "acme-solver-leader"
_LATE = 1.0
_JUST_BEFORE = 5.0
_LOST = 20.0


class Grounds(NamedTuple):
    """Why the CA was sent: the check that passed, and the requests that it was made for."""

    checked_at: float
    requests: list


def journal_of(lease):
    return decode(lease["metadata"]["annotations"]["acme-solver.io/journal"])


class Guarantees:
    def __init__(self, world):
        self.made = set()
        """The UIDs of the solver objects that the controller created."""
        self.reports = []
        self.leader = None
        self.grounds_of_write = None
        self._world, self._api, self._fail = world, world.api, world.fail
        self._journals = {}
        self._broken_at = {}
        self._abandoned = set()
        self._accepts = Counter()
        # Challenges in two namespaces can share an authorization, and each may accept it once.
        self._may_accept = defaultdict(set)
        self._write_is_late = False
        self._api.observers.append(self._on_change)

    def on_api_write(self, replica, method, target, body, effect):
        """Called as it is sent. Returns what to do when it lands."""
        plural, _, name, subresource = target
        self._require_leader(replica, f"{method} {plural} {name}")
        grounds = None
        if method == "POST" and plural in SOLVER_OBJECTS:
            sent = decode(body)
            if not self._journal_for(self._world.issuers.requests[owner(sent)]):
                self._fail(NOTHING_LEFT, f"one of the {plural} is created before its Lease")
        elif subresource and plural == "solverchallenges":
            obj = self._api.get(*target[:3])
            if obj and condition(decode(body), "Ready").get("status") == "True":
                request = self._world.issuers.requests[uid(obj)]
                grounds = Grounds(self._fresh_check(replica, request.authorization), [request])
        return partial(self._land, effect, self._world.loop.now, grounds)

    def on_accept(self, replica, authorization):
        self._require_leader(replica, "an accept")
        if (checked_at := self._fresh_check(replica, authorization)) is None:
            self._fail(NO_WASTED_VALIDATION, f"{authorization.token} is accepted with no check")
        requests = [
            request
            for request in self._world.issuers.requests.values()
            if request.authorization is authorization
            and self._journal_for(request).get("phase") == "accepting"
        ]
        if not requests:
            self._fail(NO_WASTED_VALIDATION, f"{authorization.token} is accepted unjournalled")
        self._may_accept[authorization].update(requests)
        if self._accepts[authorization] >= len(self._may_accept[authorization]):
            self._fail(NO_WASTED_VALIDATION, f"{authorization.token} is accepted twice")
        return Grounds(checked_at, requests)

    def on_accept_arrived(self, authorization, grounds):
        if self._world.loop.now - grounds.checked_at <= _LOST:
            self._accepts[authorization] += 1

    def on_verdict(self, authorization, grounds, lookup):
        world = self._world
        if not all(map(world.issuers.is_live, grounds.requests)):
            self._abandoned.add(authorization)
        if authorization.status == "valid" or authorization in self._abandoned:
            return
        since = grounds.checked_at
        if authorization.type == "HTTP-01" and self._had_a_dying_twin(grounds):
            return
        if lookup and lookup.made_for is not authorization:
            if lookup.made_for in self._abandoned:
                return
            # The resolver holds what an earlier validation found, so earlier damage counts too.
            since = 0.0
        elif lookup:
            since -= max(world.zone.lags)
        if self._broken_at.get(authorization, -1) < since:
            self._fail(NO_WASTED_VALIDATION, f"{authorization.token} failed by our own doing")

    def note_damage(self, authorization):
        self._broken_at[authorization] = self._world.loop.now

    def on_provider_call(self, replica, action, records):
        self._require_leader(replica, f"a provider's {action}")
        journalled = [
            j["dns01"]["record"]["value"] for j in self._journals.values() if "dns01" in j
        ]
        for record in records:
            if record.value == FOREIGN:
                self._fail(NOTHING_TOUCHED, f"a foreign TXT value meets a provider's {action}")
            if action == "add" and record.value not in journalled:
                self._fail(NOTHING_LEFT, f"{record.value} is written before it is journalled")
            if action == "remove" and self._is_relied_on(record.value):
                self._fail(NOTHING_TOUCHED, f"{record.value} is removed from under a Challenge")

    def on_provider_write(self, action, record, sent_at):
        if self._world.loop.now - sent_at > _LATE:
            evicts = action == "add" and self._world.provider == "two-slots"
            for other in self._world.ca.authorizations.values():
                removed = action == "remove" and other.answer == record.value
                if removed or (evicts and other.record == record.name):
                    self.note_damage(other)

    def on_log(self, replica, message, fields):
        self._world.note(replica.name, "logs", message, fields)
        self._require_no_conflict(f"{message} {fields}")
        if fields.get("reason") == "RecordLeftBehind":
            self.reports.append(message)

    def _land(self, effect, sent_at, grounds):
        self.grounds_of_write = grounds
        self._write_is_late = self._world.loop.now - sent_at > _LATE
        return effect()

    def _require_leader(self, replica, what):
        if self._world.settings.leader_elect and replica.alive and replica is not self.leader:
            self._fail(ONE_LEADER, f"{replica.name} sends {what} while it does not lead")

    def _require_no_conflict(self, text):
        if "cannot be fulfilled" in text or "already exists" in text:
            self._fail(TRUE_STATUS, f"a write conflict is reported: {text}")

    def _fresh_check(self, replica, authorization):
        """When this replica last found the answer wherever it can look; None unless just now."""
        if authorization.type == "HTTP-01":
            times = [replica.passed_checks.get(authorization.token)]
        else:
            times = [replica.sightings.get((authorization.answer, server)) for server in SERVERS]
        if None in times:
            return None
        since = max(min(times), self._world.faults.delayed_until.get(replica, 0))
        return min(times) if self._world.loop.now - since <= _JUST_BEFORE else None

    def _had_a_dying_twin(self, grounds):
        return any(
            twin.authorization is request.authorization
            and twin.namespace != request.namespace
            and deleted_at > grounds.checked_at - _JUST_BEFORE
            for request in grounds.requests
            for twin, deleted_at in self._world.issuers.deleted_at.items()
        )

    def _is_relied_on(self, value):
        return any(
            (request.authorization.answer, request.authorization.status) == (value, "pending")
            and self._journal_for(request).get("phase") == "accepting"
            for request in self._world.issuers.live()
        )

    def _was_presented(self, to):
        if to.type == "HTTP-01":
            return PATH + to.token in self._world.cluster.ever_routed
        return to.answer in self._world.zone.ever_added

    def _journal_for(self, request):
        journal = self._journals.get(request.solver_name, {})
        return journal if journal.get("uid") == uid(request.created) else {}

    def _on_change(self, plural, old, new):
        if not self._world.actor:
            return
        meta = (new or old)["metadata"]
        had = old["metadata"].get("finalizers", ()) if old else ()
        blocks = any(ref.get("blockOwnerDeletion") for ref in meta.get("ownerReferences", ()))
        if set(meta.get("finalizers", ())) - set(had) or (blocks and not old):
            self._fail(NEVER_BLOCKS, f"{plural} {meta['name']} can hold up a deletion")
        if plural == "leases":
            self._on_lease(meta["name"], new)
        elif plural in CHALLENGES:
            self._on_status(old, new)
        elif plural == "events":
            self._require_no_conflict(new["message"])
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
        key = requests[owner(obj)].solver_name
        ours = [pod for pod in self._api.all("pods") if uid(pod) in self.made]
        if sum(requests[owner(pod)].solver_name == key for pod in ours) > 1:
            self._fail(ONE_POD, f"two pods of our making exist for {key}")
        if requests[owner(obj)].authorization.type == "DNS-01":
            self._fail(ONE_POD, f"one of the {plural} was made for DNS-01")

    def _on_serving_pod_deleted(self, pod):
        request = self._world.issuers.requests[owner(pod)]
        journal = self._journal_for(request)
        if not self._world.issuers.is_live(request) or journal.get("phase") == "cleaning":
            return
        if self._write_is_late:
            self.note_damage(request.authorization)
        elif journal.get("http01", {}).get("pod", {}).get("uid") in (None, uid(pod)):
            self._fail(ONE_POD, f"{uid(pod)} is deleted, with no other journalled as the survivor")

    def _on_lease(self, name, lease):
        world = self._world
        if name == _LEADER_LEASE:
            self.leader = world.actor if lease["spec"]["holderIdentity"] else None
            return
        before = self._journals.pop(name, {})
        if lease:
            self._journals[name] = journal_of(lease)
            world.note("journal", self._journals[name])
        if before.get("phase") in ("presenting", "accepting"):
            goes_on = self._journals.get(name, {}).get("phase") in ("presenting", "accepting")
            may_be_evicted = before["phase"] == "presenting" and world.settings.max_parked <= 1
            request = world.issuers.requests[before["uid"]]
            if not goes_on and world.issuers.is_live(request) and not may_be_evicted:
                self._fail(NOTHING_TOUCHED, f"the work of the live {before['uid']} is torn down")

    def _on_status(self, old, new):
        if not new and is_leaving(old):
            return
        if not new or old["spec"] != new["spec"]:
            self._fail(NOTHING_TOUCHED, "a Challenge was deleted or rewritten")
            return
        authorization = self._world.issuers.requests[uid(new)].authorization
        status, was = new.get("status", {}), old.get("status", {}).get("state", "pending")
        self._world.note("status", uid(new), status)
        self._require_no_conflict(str(status))
        state = status.get("state", "pending")
        if state not in (was, authorization.status) or was not in (state, "pending"):
            self._fail(TRUE_STATUS, f"{was} became {state}; the CA says {authorization.status}")
        presented = status.get("presented") or condition(new, "Presented").get("status") == "True"
        if presented and not self._was_presented(authorization):
            self._fail(TRUE_STATUS, f"{uid(new)} is called presented, and never was")
        if [condition(obj, "Ready").get("status") == "True" for obj in (old, new)] == [False, True]:
            grounds = self.grounds_of_write
            if grounds is None or grounds.checked_at is None:
                self._fail(NO_WASTED_VALIDATION, f"{uid(new)} is called Ready with no check")


def _foreign_paths(ingress):
    return [entry for entry in paths(ingress) if not entry[1].startswith(PATH)]
