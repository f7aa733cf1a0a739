"""Finding a challenge's issuer."""

from solvers.controller.cluster import Cluster
from solvers.model.challenge import Challenge
from solvers.model.issuer import Issuer, options_of
from solvers.model.settings import Settings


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
