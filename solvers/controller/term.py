"""What one unbroken spell of leadership works with."""

from collections.abc import Callable
from dataclasses import dataclass

from solvers.clock import Clock
from solvers.controller.cluster import Cluster
from solvers.controller.leases import Leases
from solvers.controller.metrics import Metrics
from solvers.kube.api import Api
from solvers.kube.secrets import Secrets
from solvers.model.settings import Settings


@dataclass(frozen=True)
class Term:
    settings: Settings
    clock: Clock
    api: Api
    cluster: Cluster
    leases: Leases
    secrets: Secrets
    metrics: Metrics
    require_leadership: Callable[[], None]
    """Raises `NotLeader`. Call it right before a side effect outside Kubernetes."""
    wake: Callable[[str], None]
    """Start a round for this key now, ending its back-off."""
    unclean_takeover: bool
    """Whether the last leader may still have calls under way."""
