"""What the operator sets for the whole install."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from solvers.model.challenge import Source, Type
from solvers.model.http01_options import PodDefaults
from solvers.model.reasons import Fault, Reason
from solvers.model.ways import Way, Ways


@dataclass(frozen=True)
class Settings:
    lease_namespace: str
    install_id: str
    pods: PodDefaults = field(default_factory=PodDefaults)
    namespaces: tuple[str, ...] = ()
    """Where to watch; empty for the whole cluster."""
    sources: frozenset[Source] = frozenset(Source)
    types: frozenset[Type] = frozenset(Type)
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

    @property
    def ways_offered(self) -> frozenset[Way]:
        return self.ways.installed if Type.HTTP01 in self.types else frozenset()

    @property
    def solver_kinds(self) -> frozenset[str]:
        """The chart gives no right to make, watch or remove solver objects of any other kind."""
        return frozenset(kind for way in self.ways_offered for kind in way.kinds)

    def require_type(self, type_: Type) -> None:
        if type_ not in self.types:
            raise Fault(
                Reason.CHALLENGE_TYPE_DISABLED,
                f"This install does not solve {type_}. Give the issuer a "
                f"{' or '.join(sorted(self.types))} solver for this name, or have the operator add "
                f"{type_} to challengeTypes.",
            )

    def lends_identity(self, namespaced: bool) -> bool:
        """Whether an issuer of that scope may use the controller's cloud identity."""
        if namespaced:
            return self.issuer_ambient_credentials
        return self.cluster_issuer_ambient_credentials
