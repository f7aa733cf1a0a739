"""The controller's clients: cert-manager, and an issuer controller that uses SolverChallenges."""

from dataclasses import dataclass

from solvers.model.challenge import challenge_key, object_name
from tests.simulation.ca import URL, Authorization
from tests.simulation.cluster import CHALLENGES, condition, is_leaving, uid

TENANTS = ("red", "blue")
SHARED_INGRESS = "site"
FINALIZER = "acme.cert-manager.io/finalizer"
HTTP_SOLVERS = {
    "ingress": {"http01": {"ingress": {"ingressClassName": "model"}}},
    "edit": {"http01": {"ingress": {"name": SHARED_INGRESS}}},
    "gateway": {"http01": {"gatewayHTTPRoute": {"parentRefs": [{"name": "model"}]}}},
}
_SECRET = {"tls.key": "a2V5", "key": "Y3JlZGVudGlhbA=="}


def dns_solver(provider):
    config = {"apiKeySecretRef": {"name": "dns", "key": "key"}}
    webhook = {"groupName": "acme-solver.io", "solverName": provider, "config": config}
    return {"dns01": {"webhook": webhook}}


def site_path(path):
    backend = {"service": {"name": "site", "port": {"number": 80}}}
    return {"path": path, "pathType": "Prefix", "backend": backend}


@dataclass(eq=False)
class Request:
    """One Challenge or SolverChallenge object."""

    authorization: Authorization
    solver: dict
    namespace: str
    name: str
    native: bool = False
    kept: bool = False
    """Its issuer never deletes it. If it is native, it is never accepted either."""
    created: dict | None = None

    @property
    def plural(self):
        return CHALLENGES[self.native]

    @property
    def solver_name(self):
        """That of its Lease, Pod, Service and route."""
        to = self.authorization
        return object_name(challenge_key(self.namespace, to.type, to.host, to.token))


class Issuers:
    def __init__(self, world):
        self.requests = {}
        """All that were ever made, by UID."""
        self.deleted_at = {}
        self._world, self._api = world, world.api
        acme = {"server": f"{URL}/directory", "privateKeySecretRef": {"name": "account"}}
        issuer = {"spec": {"acme": acme}, "status": {"acme": {"uri": f"{URL}/account"}}}
        self._api.create("clusterissuers", {"metadata": {"name": "ca"}, **issuer})
        self.create_secrets()
        for namespace in TENANTS:
            rules = [{"host": "a.example.test", "http": {"paths": [site_path("/")]}}]
            metadata = {"namespace": namespace, "name": SHARED_INGRESS}
            self._api.create("ingresses", {"metadata": metadata, "spec": {"rules": rules}})
        self._api.observers.append(self.on_change)

    def create_secrets(self):
        for place in (
            ("cert-manager", "account"),
            *((n, "dns") for n in ("cert-manager", *TENANTS)),
        ):
            if not self._api.get("secrets", *place):
                metadata = {"namespace": place[0], "name": place[1]}
                self._api.create("secrets", {"metadata": metadata, "data": _SECRET})

    def create(self, request, finalizers=()):
        if self._api.get(request.plural, request.namespace, request.name):
            self._world.faults.later(20, self.create, request)
            return request
        to = request.authorization
        spec = {"type": to.type, "dnsName": to.host, "token": to.token, "key": to.answer}
        spec["solver"] = request.solver
        if not request.native:
            spec["url"] = f"{URL}/challenge/{to.token}"
            spec["authorizationURL"] = f"{URL}/authorization/{to.token}"
            spec["issuerRef"] = {"kind": "ClusterIssuer", "name": "ca"}
        metadata = {"namespace": request.namespace, "name": request.name}
        metadata["finalizers"] = list(finalizers)
        request.created = self._api.create(request.plural, {"metadata": metadata, "spec": spec})
        self.requests[uid(request.created)] = request
        self._world.note("issuer creates", uid(request.created), request.solver_name, spec)
        return request

    def delete(self, request):
        if self.object_of(request):
            self._world.note("issuer deletes", uid(request.created))
            self.deleted_at[request] = self._world.loop.now
            self._api.delete(request.plural, request.created)

    def object_of(self, request):
        return self._api.current(request.plural, request.created)

    def is_live(self, request):
        obj = self.object_of(request)
        state = obj and obj.get("status", {}).get("state", "pending")
        return state == "pending" and not is_leaving(obj)

    def live(self):
        return [request for request in self.requests.values() if self.is_live(request)]

    def on_verdict(self, authorization):
        for request in self.requests.values():
            if request.authorization is authorization and request.native:
                self._delete_soon(request)

    def on_change(self, plural, old, new):
        if plural not in CHALLENGES or not (old and new):
            return
        request = self.requests[uid(new)]
        if not self.is_live(request):
            self._delete_soon(request)
        elif condition(new, "Ready").get("status") == "True" and not request.kept:
            self._world.ca.accept(request.authorization, self._world.guarantees.grounds_of_write)
            if request.authorization.status != "pending":
                self._delete_soon(request)

    def _delete_soon(self, request):
        if not request.kept:
            delay = self._world.random.choice((0.005, 0.1, 5))
            self._world.loop.after(delay, self.delete, request)
