"""What the reconciler asks of the solver for one challenge type, and what it lends to it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from solvers.clock import Clock
from solvers.controller.cluster import Cluster
from solvers.controller.events import Events
from solvers.controller.leases import Claim, Leases
from solvers.controller.metrics import Metrics
from solvers.kube.api import Api
from solvers.kube.secrets import Secrets
from solvers.model.challenge import Challenge
from solvers.model.issuer import Issuer
from solvers.model.settings import Settings


@dataclass(frozen=True)
class Term:
    """What one unbroken spell of leadership works with."""

    settings: Settings
    clock: Clock
    api: Api
    cluster: Cluster
    leases: Leases
    secrets: Secrets
    events: Events
    metrics: Metrics
    require_leadership: Callable[[], None]
    """Raises `NotLeader`. Call it right before a side effect outside Kubernetes."""
    wake: Callable[[str], None]
    """Reconcile this key now, ending its back-off."""
    unclean_takeover: bool
    """Whether the last leader may still have calls under way."""


@dataclass(slots=True)
class Work:
    """One pass over one challenge."""

    challenge: Challenge
    issuer: Issuer
    claim: Claim
    presented: bool = False
    """Set by a `present` that has made its objects or record, even if it then raises."""


class Solver(Protocol):
    """Calls for one key never overlap. Each may follow a crash at any point of an earlier one.

    A call may await bounded I/O. Any other wait is a `Fault`, and the call comes again.
    `ApiError` and `Conflict` are left to the reconciler.
    """

    def vet(self, work: Work) -> None:
        """Refuse settings that can never work, with no I/O, before the challenge takes a slot."""

    async def present(self, work: Work) -> None:
        """Journal the answer, then make it available. It runs on every pass, to repair."""

    async def check(self, work: Work) -> None:
        """Return only if the CA would find the answer now. The accept follows at once."""

    async def inherit(self, work: Work) -> None:
        """Journal what cert-manager may have presented. Its finalizer is removed next."""

    async def clean_up(self, claim: Claim) -> None:
        """Undo what the journal names. The Lease is deleted when this returns."""

    def forget(self, key: str) -> None:
        """Drop what is held in memory: the key has no Lease and no work in hand."""

    async def close(self) -> bool:
        """True if a call was cut short, and may still take effect."""
