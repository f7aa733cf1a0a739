"""What the operator sets for the whole install."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from solvers.model.challenge import Source
from solvers.model.http01_options import PodDefaults
from solvers.model.ways import Ways


@dataclass(frozen=True)
class Settings:
    lease_namespace: str
    install_id: str
    pods: PodDefaults = field(default_factory=PodDefaults)
    namespaces: tuple[str, ...] = ()
    """Where to watch; empty for the whole cluster."""
    sources: frozenset[Source] = frozenset(Source)
    cluster_resource_namespace: str = "cert-manager"
    drain: bool = False
    rehearse_only: bool = False
    rehearse_before: float | None = None
    metrics_by_namespace: bool = False

    max_http01: int = 60
    max_dns01: int = 1000
    max_parked: int = 300

    leader_elect: bool = True
    lease_duration: float = 15.0
    renew_deadline: float = 10.0
    retry_period: float = 2.0

    ways: Ways = field(default_factory=Ways)
    http01_nameservers: tuple[str, ...] = ()

    dns01_nameservers: tuple[str, ...] = ()
    dns01_recursive_only: bool = False
    issuer_ambient_credentials: bool = False
    cluster_issuer_ambient_credentials: bool = True
    issuer_plugins: frozenset[str] = frozenset()
    provider_endpoints: Mapping[str, str] = field(default_factory=dict)

    def lends_identity(self, namespaced: bool) -> bool:
        """Whether an issuer of that scope may use the controller's cloud identity."""
        if namespaced:
            return self.issuer_ambient_credentials
        return self.cluster_issuer_ambient_credentials
