"""All that the rules may look at: the caches, and what this round's actions have found."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from solvers.kube.errors import ApiError
from solvers.model.actions import Action, Place, WriteJournal
from solvers.model.challenge import Challenge
from solvers.model.issuer import Issuer
from solvers.model.journal import Journal
from solvers.model.outcomes import Failing, Instant, Outcome, Waiting
from solvers.model.reasons import Fault
from solvers.model.resources import Endpoint, Object, Pod
from solvers.model.settings import Settings
from solvers.model.txt_memory import Around
from solvers.rules.refusals import explain_refusal

Next = Action | Outcome
"""What a rule says: do this, or wait, or fail; `Done` leaves it to the next rule."""


class Result(Struct, frozen=True):
    action: Action
    value: Any = None
    error: Exception | None = None
    began: float = 0.0
    ended: float = 0.0


class SolverObjects(Struct, frozen=True):
    by_kind: Mapping[str, tuple[Object, ...]] = {}
    """Those that one of the key's challenges owns, or that have one of its names."""
    selected: tuple[Pod, ...] = ()
    """The pods that its Service selects, whoever owns them."""
    departed: Pod | None = None
    """The last state of the journalled pod, if that has gone."""
    unserved: frozenset[str] = frozenset()
    """Kinds that the cluster lacks, or that no installed way makes."""


class Hosting(Struct, frozen=True):
    """How far the responder has come with what the journal asks of it."""

    replicas: tuple[Endpoint, ...]
    token: Outcome
    bridge: Outcome
    service: Object | None = None


class Observed(Struct, frozen=True):
    key: str
    settings: Settings
    challenges: tuple[Challenge, ...] = ()
    """Oldest first. All are in one namespace."""
    issuers: Mapping[str, Issuer] = {}
    """By the challenge's UID."""
    journal: Journal | None = None
    lease_fault: Fault | None = None
    """Why a Lease that exists is not ours to read or to change."""
    holder_departed: bool = False
    """Whether the deletion of the Lease's holder was seen."""
    objects: SolverObjects = SolverObjects()
    forbidden: Mapping[str, ApiError] = {}
    """The kinds that we may not list for this namespace, and whose caches are therefore stale."""
    namespace_is_gone: bool = False
    rival: bool = False
    """Whether cert-manager's own solver is at work in this namespace."""
    place: Place = Place.NONE
    hosting: Hosting | None = None
    around: Around | None = None
    woken: bool = False
    """Whether something that it depends on has changed since the last round."""
    results: tuple[Result, ...] = ()
    """Of this round, in order."""

    def last(self, *types: type[Action], target: str | None = None) -> Result | None:
        for result in reversed(self.results):
            if isinstance(result.action, types) and target in (None, result.action.target):
                return result
        return None

    def error_of(self, action: Action) -> Exception | None:
        result = self.last(type(action), target=action.target)
        return result.error if result else None

    def unless_failed(self, step: Next) -> Next:
        """A failed action is not repeated within the round: its failure is the outcome."""
        error = self.error_of(step) if isinstance(step, Action) else None
        return outcome_of(error) if isinstance(error, Fault | ApiError) else step


class Work(Struct, frozen=True):
    """One pass over the challenge that is being solved."""

    seen: Observed
    now: Instant
    challenge: Challenge
    issuer: Issuer
    journal: Journal
    """A blank one until the Lease is made."""

    def write(self, **changes: Any) -> WriteJournal:
        return WriteJournal(replace(self.journal, **changes))


def outcome_of(error: Fault | ApiError) -> Waiting | Failing:
    fault = explain_refusal(error) if isinstance(error, ApiError) else error
    ending = Failing if fault.reason.is_fault else Waiting
    return ending(fault.reason, fault.message, fault.retry_after)
