"""What acts on the model API server's objects: the garbage collector, a scheduler and a node."""

from tests.simulation.api_server import stamp

SOLVER_OBJECTS = ("pods", "services", "ingresses", "httproutes")
CHALLENGES = ("challenges", "solverchallenges")
PATH = "/.well-known/acme-challenge/"
_SLOWEST_LISTEN = 2.6


def uid(obj):
    return obj["metadata"]["uid"]


def owner(obj):
    return next((ref["uid"] for ref in obj["metadata"].get("ownerReferences", ())), None)


def is_bridge(obj):
    """A namespace's Service for the shared responder, which no one challenge owns."""
    return obj["metadata"]["name"].startswith("cm-acme-http-solver-shared-")


def is_leaving(obj):
    return "deletionTimestamp" in obj["metadata"]


def condition(obj, type_):
    conditions = obj.get("status", {}).get("conditions", ())
    return next((found for found in conditions if found["type"] == type_), {})


def is_serving(pod):
    return not is_leaving(pod) and condition(pod, "Ready").get("status") == "True"


def paths(route):
    """The host, path and Service of each entry of an Ingress or HTTPRoute."""
    spec = route["spec"]
    for rule in spec.get("rules", ()):
        for match in rule.get("matches", ()):
            yield spec["hostnames"][0], match["path"]["value"], rule["backendRefs"][0]["name"]
        for entry in rule.get("http", {}).get("paths", ()):
            yield rule.get("host"), entry["path"], entry["backend"]["service"]["name"]


class Cluster:
    def __init__(self, world):
        self.tends_pods = True
        self.listening = set()
        """The UIDs of the pods that would answer a request now."""
        self._world, self._api, self._random = world, world.api, world.random
        self._collector_lag = self._random.choice((0.01, 1, 30))
        self._owners = set()
        self._on_lost_node = set()
        self._api.observers.append(self._on_change)

    def evict(self, pod):
        status = {"phase": "Failed", "reason": "Evicted", "conditions": self._ready("False")}
        self._api.change("pods", pod, {"status": status | {"containerStatuses": None}})

    def lose_node(self, pod):
        """Only the Ready condition changes, and no kubelet confirms a deletion."""
        self._on_lost_node.add(uid(pod))
        self._api.change("pods", pod, {"status": {"conditions": self._ready("False")}})

    def start_pod(self, pod):
        if not (pod := self._api.current("pods", pod)) or is_leaving(pod):
            return
        if pod.get("status", {}).get("phase", "Pending") != "Pending":
            return
        world, request = self._world, self._world.issuers.requests.get(owner(pod))
        host = request and request.authorization.host
        if world.obstructs("no_node", host):
            unschedulable = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
            status = {"phase": "Pending", "conditions": [unschedulable]}
            self._api.change("pods", pod, {"status": status})
            return
        state = {}
        if world.obstructs("missing_image", host):
            state = {"waiting": {"reason": "ImagePullBackOff"}}
        elif world.obstructs("stuck_node", host):
            state = {"waiting": {"reason": "ContainerCreating"}}
        status = {
            "phase": "Pending" if state else "Running",
            "conditions": self._ready(str(not state)),
            "containerStatuses": [{"name": "acmesolver", "ready": not state, "state": state}],
        }
        self._api.change("pods", pod, {"spec": {"nodeName": "node"}, "status": status})

    def _ready(self, status):
        since = stamp(int(self._world.wall_time()))
        return [{"type": "Ready", "status": status, "lastTransitionTime": since}]

    def _listen(self, pod):
        if (pod := self._api.current("pods", pod)) and is_serving(pod):
            self.listening.add(uid(pod))

    def _on_change(self, plural, old, new):
        after, random = self._world.loop.after, self._random
        if plural in CHALLENGES and not old:
            self._owners.add(uid(new))
        elif plural in CHALLENGES and not new:
            self._owners.remove(uid(old))
            after(random.uniform(0, self._collector_lag), self._collect)
        elif plural in SOLVER_OBJECTS and not old and self._is_orphan(new):
            after(random.uniform(0, self._collector_lag), self._collect)
        if plural == "pods" and self.tends_pods:
            self._tend(old, new)

    def _tend(self, old, new):
        world = self._world
        if not (new and is_serving(new)):
            self.listening.discard(uid(new or old))
        elif uid(new) in world.ownership.made:
            self.listening.add(uid(new))
        else:
            # Others' pods have no readiness probe, so they may be Ready before they listen.
            world.loop.after(world.delay(0, _SLOWEST_LISTEN), self._listen, new)
        if not old:
            world.loop.after(world.delay(2, 0.05, 0.05, 0.2), self.start_pod, new)
        elif new and is_leaving(new) and uid(new) not in self._on_lost_node:
            world.loop.after(world.delay(0.05, 0.05, 2), self._api.delete, "pods", new, 0)

    def _is_orphan(self, obj):
        return owner(obj) is not None and owner(obj) not in self._owners

    def _collect(self):
        for plural in SOLVER_OBJECTS:
            for obj in filter(self._is_orphan, self._api.all(plural)):
                self._api.delete(plural, obj)
