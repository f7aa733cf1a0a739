"""A model ingress controller. Each of its replicas acts on what the API held a moment ago."""

from collections import defaultdict

from tests.simulation.cluster import PATH, SOLVER_OBJECTS, is_serving, paths, uid

# The controller allows an ingress three seconds.
_LAGS = ((0,), (0,), (0.2,), (2,), (0, 0.2), (0.05, 2.5), (0, 0.3, 1))
_STANDING = ("acme-solver", "acme-solver-responder")
_OF_SERVICE = "kubernetes.io/service-name"


class _View:
    """One replica's routes and endpoints."""

    def __init__(self):
        self._routes = defaultdict(dict)
        self._selectors = {}
        self._pods = {}
        self.slices = {}
        self._endpoints = {}

    def apply(self, plural, old, new):
        meta = (new or old)["metadata"]
        namespace = meta["namespace"]
        self._endpoints.clear()
        if plural == "services":
            self._selectors[namespace, meta["name"]] = new and new["spec"].get("selector", {})
        elif plural == "endpointslices":
            self.slices[meta["uid"]] = new
        elif plural == "pods" and new and is_serving(new):
            self._pods[meta["uid"]] = new
        elif plural == "pods":
            self._pods.pop(meta["uid"], None)
        else:
            kept = {(host, path): service for host, path, service in paths(new)} if new else {}
            for host, path, _ in paths(old) if old else ():
                if (host, path) not in kept:
                    self._routes[host, path].pop(meta["uid"], None)
            for target, service in kept.items():
                self._routes[target][meta["uid"]] = (namespace, service)

    def service(self, host, token):
        """None without a route. Of several routes for one path, the oldest counts."""
        return next(iter(self._routes[host, PATH + token].values()), None)

    def replicas(self, service):
        """The address and port of each of the responder's pods that it leads to."""
        if service != _STANDING and self._selectors.get(service) is None:
            return []
        return [
            (each["addresses"][0], found["ports"][0]["port"])
            for found in filter(None, self.slices.values())
            if service == (found["metadata"]["namespace"], found["metadata"]["labels"][_OF_SERVICE])
            for each in found.get("endpoints") or ()
            if each["conditions"]["ready"]
        ]

    def endpoints(self, service):
        if service not in self._endpoints:
            selector = self._selectors.get(service)
            self._endpoints[service] = [
                pod
                for pod in self._pods.values()
                if selector
                and pod["metadata"]["namespace"] == service[0]
                and selector.items() <= pod["metadata"].get("labels", {}).items()
            ]
        return self._endpoints[service]


class Ingress:
    def __init__(self, world):
        self.lags = world.random.choice(_LAGS)
        self.ever_routed = set()
        self._world = world
        self._views = [_View() for _ in max(_LAGS, key=len)]
        world.api.observers.append(self._on_change)

    def leads_to(self, address):
        slices = (found for view in self._views for found in view.slices.values() if found)
        endpoints = (each for found in slices for each in found.get("endpoints") or ())
        return any(
            each["addresses"] == [address] and each["conditions"]["ready"] for each in endpoints
        )

    def answers(self, host, token, pinned=False):
        """The status and body from each replica and endpoint, which a client meets in turn.

        A `pinned` client meets only one of the responder's living pods, as under session affinity.
        """
        found = []
        for view in self._views[: len(self.lags)]:
            service = view.service(host, token)
            replicas = view.replicas(service or _STANDING)
            heard = [self._world.responder.answer(*each, host, token) for each in replicas]
            found += heard[:1] + [each for each in heard if not pinned or each[0] == 502]
            if not (endpoints := view.endpoints(service)) and not replicas:
                found.append((503 if service else 404, ""))
            for pod in endpoints:
                arguments = pod["spec"]["containers"][0]["args"]
                key = next(each for each in arguments if each.startswith("--key="))
                listens = uid(pod) in self._world.cluster.listening
                found.append((200, key.removeprefix("--key=")) if listens else (502, ""))
        return list(dict.fromkeys(found))

    def _on_change(self, plural, old, new):
        if plural not in (*SOLVER_OBJECTS, "endpointslices") or not self._world.cluster.tends_pods:
            return
        if new and plural in ("ingresses", "httproutes"):
            self.ever_routed.update(path for _, path, _ in paths(new))
        for view, lag in zip(self._views, self.lags, strict=False):
            self._world.loop.after(lag, view.apply, plural, old, new)
