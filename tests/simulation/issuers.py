"""The controller's clients: cert-manager, and an issuer controller that uses SolverChallenges."""

import itertools
from dataclasses import dataclass
from functools import cached_property

from solvers.model.challenge import challenge_key, object_name
from tests.simulation.ca import URL, Authorization
from tests.simulation.cluster import CHALLENGES, condition, is_leaving, uid

TENANTS = ("red", "blue", "green", "grey")
WEBHOOK_GROUP = "webhook.test"
SHARED_INGRESS = "site"
FINALIZER = "acme.cert-manager.io/finalizer"
HTTP_SOLVERS = {
    "ingress": {"http01": {"ingress": {"ingressClassName": "model"}}},
    "edit": {"http01": {"ingress": {"name": SHARED_INGRESS}}},
    "gateway": {"http01": {"gatewayHTTPRoute": {"parentRefs": [{"name": "model"}]}}},
}
_SECRET = {"tls.key": "a2V5", "key": "Y3JlZGVudGlhbA=="}


def dns_solver(provider, account=None):
    config = {"apiKeySecretRef": {"name": "dns", "key": "key"}}
    config |= {"account": account} if account else {}
    group = WEBHOOK_GROUP if provider == "webhook" else "acme-solver.io"
    webhook = {"groupName": group, "solverName": provider, "config": config}
    return {"dns01": {"webhook": webhook}}


def site_path(path):
    backend = {"service": {"name": "site", "port": {"number": 80}}}
    return {"path": path, "pathType": "Prefix", "backend": backend}


def _issuer(metadata):
    acme = {"server": f"{URL}/directory", "privateKeySecretRef": {"name": "account"}}
    account = {"uri": f"{URL}/account/{metadata.get('namespace', 'shared')}"}
    return {"metadata": metadata, "spec": {"acme": acme}, "status": {"acme": account}}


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
    own_issuer: bool = False
    """It names an Issuer of its namespace, with an account and credentials of its own."""
    created: dict | None = None

    @property
    def plural(self):
        return CHALLENGES[self.native]

    @property
    def uid(self):
        return uid(self.created)

    @cached_property
    def solver_name(self):
        """That of its Lease, Pod, Service and route."""
        to = self.authorization
        return object_name(challenge_key(self.namespace, to.type, to.host, to.token))


class Issuers:
    def __init__(self, world):
        self.requests = {}
        """All that were ever made, by UID."""
        self._world, self._api = world, world.api
        self._api.create("clusterissuers", _issuer({"name": "ca"}))
        self.create_secrets()
        for namespace in TENANTS:
            self._api.create("namespaces", {"metadata": {"name": namespace}})
            rules = [{"host": "a.example.test", "http": {"paths": [site_path("/")]}}]
            metadata = {"namespace": namespace, "name": SHARED_INGRESS}
            self._api.create("ingresses", {"metadata": metadata, "spec": {"rules": rules}})
        self._api.observers.append(self.on_change)

    def create_secrets(self):
        for place in itertools.product(("cert-manager", *TENANTS), ("account", "dns")):
            if not self._api.get("secrets", *place):
                metadata = {"namespace": place[0], "name": place[1]}
                self._api.create("secrets", {"metadata": metadata, "data": _SECRET})

    def own_issuer(self, namespace):
        metadata = {"namespace": namespace, "name": "ca"}
        found = self._api.get("issuers", namespace, "ca")
        return found or self._api.create("issuers", _issuer(metadata))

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
            kind = "Issuer" if request.own_issuer else "ClusterIssuer"
            spec["issuerRef"] = {"kind": kind, "name": "ca"}
        if request.own_issuer:
            self.own_issuer(request.namespace)
        metadata = {"namespace": request.namespace, "name": request.name}
        metadata["finalizers"] = list(finalizers)
        request.created = self._api.create(request.plural, {"metadata": metadata, "spec": spec})
        self.requests[uid(request.created)] = request
        self._world.note("issuer creates", uid(request.created), request.solver_name, spec)
        return request

    def delete(self, request):
        if self.object_of(request):
            self._world.note("issuer deletes", uid(request.created))
            self._api.delete(request.plural, request.created)

    def object_of(self, request):
        return self._api.current(request.plural, request.created)

    def is_live(self, request):
        obj = self.object_of(request)
        state = obj and obj.get("status", {}).get("state", "pending")
        return state == "pending" and not is_leaving(obj)

    def live(self):
        return [request for request in self.requests.values() if self.is_live(request)]

    def shown(self, request):
        """The reason code in its status."""
        obj = self.object_of(request)
        text = condition(obj, "Ready").get("reason") or obj.get("status", {}).get("reason", "")
        return text.partition(":")[0]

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
            self._world.ca.accept(request.authorization, self._world.accepts.grounds_of_write)
            if request.authorization.status != "pending":
                self._delete_soon(request)

    def _delete_soon(self, request):
        if not request.kept:
            delay = self._world.delay(0.1, 0.005, 5)
            self._world.loop.after(delay, self.delete, request)
