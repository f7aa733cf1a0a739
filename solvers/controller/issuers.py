"""Whose authority a challenge is solved with: an Issuer, a ClusterIssuer or the object itself."""

from collections.abc import Mapping
from dataclasses import dataclass

from solvers.challenge import SETTING_PREFIX, Challenge
from solvers.controller.cluster import Cluster
from solvers.controller.settings import Settings
from solvers.kube.objects import IssuerObject, Meta
from solvers.reasons import Blocked, Reason
from solvers.text import printable


@dataclass(frozen=True, slots=True)
class Issuer:
    kind: str
    name: str
    resource_namespace: str
    """Where its Secrets and ServiceAccounts are."""
    options: Mapping[str, str]
    """Its `acme-solver.io/` annotations, without that prefix."""
    object: IssuerObject | None = None
    """None for a SolverChallenge, and for an issuer that is gone."""

    @property
    def namespaced(self) -> bool:
        """Whether a tenant may have written it."""
        return self.kind != "ClusterIssuer"

    def __str__(self) -> str:
        return f"{self.kind} {printable(self.name, 253)}"


def options_of(meta: Meta) -> dict[str, str]:
    return {
        name.removeprefix(SETTING_PREFIX): value.strip()
        for name, value in meta.annotations.items()
        if name.startswith(SETTING_PREFIX)
    }


def issuer_of(challenge: Challenge, cluster: Cluster, settings: Settings) -> Issuer:
    """It needs no issuer object to exist, since cleanup must work without one."""
    ref = challenge.issuer_ref
    if ref is None:
        own = cluster.object_of(challenge)
        options = options_of(own.metadata) if own else {}
        return Issuer("SolverChallenge", challenge.name, challenge.namespace, options)
    if ref.kind == "ClusterIssuer":
        namespace = settings.cluster_resource_namespace
        obj = cluster.cluster_issuers.get("", ref.name)
    else:
        namespace = challenge.namespace
        obj = cluster.issuers.get(namespace, ref.name) if ref.kind == "Issuer" else None
    return Issuer(ref.kind, ref.name, namespace, options_of(obj.metadata) if obj else {}, obj)


def require_object(issuer: Issuer) -> IssuerObject:
    if issuer.kind not in ("Issuer", "ClusterIssuer"):
        raise Blocked(
            Reason.INVALID_CHALLENGE,
            f"spec.issuerRef.kind is {printable(issuer.kind, 80)!r}. It must be Issuer or "
            "ClusterIssuer; other issuer controllers create a SolverChallenge instead.",
        )
    if issuer.object is None:
        where = f" in namespace {issuer.resource_namespace}" if issuer.namespaced else ""
        raise Blocked(
            Reason.ISSUER_NOT_FOUND,
            f"spec.issuerRef names {issuer}, which does not exist{where}. Create it.",
        )
    return issuer.object
