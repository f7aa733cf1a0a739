"""What acts on the model API server's objects: the garbage collector, a node and an ingress."""

from tests.simulation.api_server import stamp

SOLVER_OBJECTS = ("pods", "services", "ingresses", "httproutes")
CHALLENGES = ("challenges", "solverchallenges")
PATH = "/.well-known/acme-challenge/"


def uid(obj):
    return obj["metadata"]["uid"]


def owner(obj):
    return next((ref["uid"] for ref in obj["metadata"].get("ownerReferences", ())), None)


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
        self.image_is_missing = False
        self.tends_pods = True
        self.ever_routed = set()
        self._world, self._api, self._random = world, world.api, world.random
        self._ingress_lag = self._random.choice((0, 0, 0.2, 2))
        self._collector_lag = self._random.choice((0.01, 1, 30))
        self._owners = set()
        self._on_lost_node = set()
        self._routed_since = {}
        self._api.observers.append(self._on_change)

    def serves(self, host, token, answer):
        """Whether every replica of the ingress gives this answer."""
        loaded = self._world.loop.now - self._ingress_lag
        return any(
            self._backend_answers(namespace, service, answer)
            for routes in self._routed_since.values()
            for (namespace, *target, service), since in routes.items()
            if target == [host, PATH + token] and since <= loaded
        )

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
        runs = not self.image_is_missing
        state = {} if runs else {"waiting": {"reason": "ImagePullBackOff"}}
        status = {
            "phase": "Running" if runs else "Pending",
            "conditions": self._ready(str(runs)),
            "containerStatuses": [{"name": "acmesolver", "ready": runs, "state": state}],
        }
        self._api.change("pods", pod, {"spec": {"nodeName": "node"}, "status": status})

    def _ready(self, status):
        since = stamp(int(self._world.wall_time()))
        return [{"type": "Ready", "status": status, "lastTransitionTime": since}]

    def _backend_answers(self, namespace, name, answer):
        service = self._api.get("services", namespace, name)
        return service is not None and any(
            pod["metadata"]["namespace"] == namespace
            and service["spec"]["selector"].items() <= pod["metadata"].get("labels", {}).items()
            and f"--key={answer}" in pod["spec"]["containers"][0]["args"]
            and is_serving(pod)
            for pod in self._api.all("pods")
        )

    def _on_change(self, plural, old, new):
        after, random = self._world.loop.after, self._random
        if plural in CHALLENGES and not old:
            self._owners.add(uid(new))
        elif plural in CHALLENGES and not new:
            self._owners.remove(uid(old))
            after(random.uniform(0, self._collector_lag), self._collect)
        elif plural in SOLVER_OBJECTS and not old and self._is_orphan(new):
            after(random.uniform(0, self._collector_lag), self._collect)
        if plural == "pods" and not self.tends_pods:
            return
        if plural == "pods" and not old:
            after(random.choice((0.05, 0.05, 0.2, 2)), self.start_pod, new)
        elif plural == "pods" and new and is_leaving(new) and uid(new) not in self._on_lost_node:
            after(random.choice((0.05, 0.05, 2)), self._api.delete, "pods", new, 0)
        elif plural in ("ingresses", "httproutes"):
            before, now = self._routed_since.pop(uid(old or new), {}), self._world.loop.now
            if new:
                routes = [(new["metadata"]["namespace"], *entry) for entry in paths(new)]
                self.ever_routed.update(path for _, _, path, _ in routes)
                self._routed_since[uid(new)] = {route: before.get(route, now) for route in routes}

    def _is_orphan(self, obj):
        return owner(obj) is not None and owner(obj) not in self._owners

    def _collect(self):
        for plural in SOLVER_OBJECTS:
            for obj in filter(self._is_orphan, self._api.all(plural)):
                self._api.delete(plural, obj)
