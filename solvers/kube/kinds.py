"""The kinds that we use: where each lives in the API, and what it decodes into."""

from dataclasses import dataclass, replace
from typing import Generic, TypeVar
from urllib.parse import quote

from solvers.kube.errors import ApiError
from solvers.model.rehearsal import Certificate, Rehearsal
from solvers.model.resources import (
    ChallengeObject,
    ConfigMap,
    EndpointSlice,
    IssuerObject,
    Lease,
    Object,
    Pod,
    Secret,
    Untyped,
)

T_co = TypeVar("T_co", bound=Object, covariant=True)


@dataclass(frozen=True, slots=True)
class Kind(Generic[T_co]):
    api_version: str
    name: str
    plural: str
    shape: type[T_co]
    only_name: str = ""

    def only(self, name: str) -> "Kind[T_co]":
        """Lists and watches show just this object, as a right to it alone requires."""
        return replace(self, only_name=name)

    def untyped(self) -> "Kind[Untyped]":
        """For reading the fields that its shape leaves out."""
        return Kind(self.api_version, self.name, self.plural, Untyped)

    def path(self, namespace: str = "", name: str | None = None) -> str:
        """An empty namespace means the whole cluster."""
        root = "/apis" if "/" in self.api_version else "/api"
        scope = f"/namespaces/{_segment(namespace)}" if namespace else ""
        item = "" if name is None else f"/{_segment(name)}"
        return f"{root}/{self.api_version}{scope}/{self.plural}{item}"


def _segment(name: str) -> str:
    # Names come from tenants, and the path is called with our token.
    if name in ("", ".", "..") or "/" in name or "%" in name or len(name) > 253:
        raise ApiError(400, f"{name[:80]!r} is not a valid object name")
    return quote(name, safe="")


POD = Kind("v1", "Pod", "pods", Pod)
NAMESPACE = Kind("v1", "Namespace", "namespaces", Object)
SERVICE = Kind("v1", "Service", "services", Untyped)
CONFIG_MAP = Kind("v1", "ConfigMap", "configmaps", ConfigMap)
ENDPOINT_SLICE = Kind("discovery.k8s.io/v1", "EndpointSlice", "endpointslices", EndpointSlice)
SECRET = Kind("v1", "Secret", "secrets", Secret)
SERVICE_ACCOUNT = Kind("v1", "ServiceAccount", "serviceaccounts", Object)
RESOURCE_QUOTA = Kind("v1", "ResourceQuota", "resourcequotas", Untyped)
EVENT = Kind("v1", "Event", "events", Object)
LEASE = Kind("coordination.k8s.io/v1", "Lease", "leases", Lease)
INGRESS = Kind("networking.k8s.io/v1", "Ingress", "ingresses", Untyped)
INGRESS_CLASS = Kind("networking.k8s.io/v1", "IngressClass", "ingressclasses", Untyped)
HTTP_ROUTE = Kind("gateway.networking.k8s.io/v1", "HTTPRoute", "httproutes", Untyped)
CHALLENGE = Kind("acme.cert-manager.io/v1", "Challenge", "challenges", ChallengeObject)
ORDER = Kind("acme.cert-manager.io/v1", "Order", "orders", Untyped)
REQUEST = Kind("cert-manager.io/v1", "CertificateRequest", "certificaterequests", Untyped)
ISSUER = Kind("cert-manager.io/v1", "Issuer", "issuers", IssuerObject)
CLUSTER_ISSUER = Kind("cert-manager.io/v1", "ClusterIssuer", "clusterissuers", IssuerObject)
SOLVER_CHALLENGE = Kind(
    "acme-solver.io/v1alpha1", "SolverChallenge", "solverchallenges", ChallengeObject
)
CERTIFICATE = Kind("cert-manager.io/v1", "Certificate", "certificates", Certificate)
REHEARSAL = Kind("acme-solver.io/v1alpha1", "Rehearsal", "rehearsals", Rehearsal)
