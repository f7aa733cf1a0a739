"""What the rules ask for, as data. An action's result is the next pass's observation."""

from enum import Enum, auto

from msgspec import Struct

from solvers.model.challenge import Challenge, Type, Verdict
from solvers.model.http01_options import Detour
from solvers.model.issuer import Issuer
from solvers.model.journal import IngressEdit, Journal, Slot
from solvers.model.reasons import CheckFailed, Reason
from solvers.model.resources import Endpoint, Manifest, Meta, Object, Untyped
from solvers.model.stage import Report


class Action(Struct, frozen=True):
    @property
    def target(self) -> str:
        """Tells apart the actions of one class that one round can take."""
        return ""


class Withdrawn(Exception):
    """The result of an action that was not sent, as the rules no longer asked for it by then."""


# The Lease


class WriteJournal(Action, frozen=True):
    """Create or swap the Lease."""

    journal: Journal
    key: str = ""
    """To write another key's Lease."""


class JournalAccept(WriteJournal, frozen=True):
    """The write that comes right before an accept."""


class JournalRetry(WriteJournal, frozen=True):
    """The write that allows another accept."""


class DeleteLease(Action, frozen=True):
    pass


# What all keys share


class Place(Enum):
    """Where a key stands among those of its type."""

    NONE = auto()
    QUEUED = auto()
    ACTIVE = auto()
    """It holds a slot."""
    ASIDE = auto()
    """It waits on another party, and holds no slot."""
    PARKED = auto()
    """It fails, keeps its objects, and counts against --max-parked."""
    EVICTED = auto()
    """It must give up its objects and rest."""
    RETURNING = auto()
    """It rests, and is parked again once there is room."""


class Move(Action, frozen=True):
    """Ask for a place. One that asks to be queued gets a slot if there is one."""

    type: Type
    namespace: str
    place: Place


class LetGo(Action, frozen=True):
    """Drop the key's place and what is in memory for its work."""

    keep_record: bool = False


# Solver objects


class Met(Struct, frozen=True):
    uncached: tuple[Object, ...] = ()
    """What the call showed to exist, and the cache does not hold."""
    created: Object | None = None


class OnObjects(Action, frozen=True):
    """Its result is a `Met`."""

    kind: str

    @property
    def target(self) -> str:
        return self.kind


class ReadLive(OnObjects, frozen=True):
    namespace: str
    names: tuple[str, ...]
    selector: str = ""


class Create(OnObjects, frozen=True):
    manifest: Manifest

    @property
    def target(self) -> str:
        return f"{self.kind} {self.manifest['metadata']['annotations']}"


class Relabel(OnObjects, frozen=True):
    meta: Meta
    labels: dict[str, str]
    slot: Slot
    """To be journalled afterwards."""


class Patch(OnObjects, frozen=True):
    meta: Meta
    changes: Manifest


class Delete(OnObjects, frozen=True):
    doomed: tuple[Meta, ...]
    force: bool = False
    duplicates: bool = False


class ReadIngress(Action, frozen=True):
    namespace: str
    name: str


class AddPath(Action, frozen=True):
    namespace: str
    edit: IngressEdit
    path: Manifest

    @property
    def target(self) -> str:
        return str(self.path["pathType"])


class RemovePath(Action, frozen=True):
    namespace: str
    edit: IngressEdit


class ListIngressControllers(Action, frozen=True):
    """Gives the `spec.controller` of each IngressClass."""


class AskForCpuQuota(Action, frozen=True):
    """Whether a ResourceQuota there counts CPU limits."""

    namespace: str


class Probe(Action, frozen=True):
    challenge: Challenge
    detour: Detour
    grounds: object
    """What lay behind the route as the check began."""


class RollCall(Action, frozen=True):
    """Whether each of the responder's replicas has the token."""

    challenge: Challenge
    replicas: tuple[Endpoint, ...]
    port: int


class ListRoutes(Action, frozen=True):
    """All that can be seen of a namespace's Ingresses and HTTPRoutes, each with its kind."""

    namespace: str


class Diagnose(Action, frozen=True):
    failure: CheckFailed
    name: str
    route: Untyped


# The CA


class ReadAuthorization(Action, frozen=True):
    challenge: Challenge
    issuer: Issuer


class Accept(Action, frozen=True):
    """Withdrawn unless the rules still ask for it as the request leaves."""

    challenge: Challenge
    issuer: Issuer
    again: bool = False


# The Challenge


class OnChallenge(Action, frozen=True):
    challenge: Challenge

    @property
    def target(self) -> str:
        return self.challenge.uid


class RemoveFinalizers(OnChallenge, frozen=True):
    pass


class WriteStatus(OnChallenge, frozen=True):
    report: Report


class SayReady(OnChallenge, frozen=True):
    """A SolverChallenge's accept, and withdrawn in the same way."""

    report: Report
    first: bool


class Conclude(OnChallenge, frozen=True):
    verdict: Verdict
    report: Report
    with_event: bool = True


class ClearFlags(OnChallenge, frozen=True):
    """Say that nothing of it is presented or in hand."""


class ReadHolder(Action, frozen=True):
    """Whether the Lease's holder is still a live challenge."""

    journal: Journal


class Announce(Action, frozen=True):
    """An Event and a log line. RecordLeftBehind is also counted."""

    reason: Reason
    message: str
    on_lease: bool = False
    """In our own namespace, for when the challenge may be gone."""
    challenge: Challenge | None = None
    """`decide` fills in the one being solved."""
    blocks: bool = False
    """Whether it holds the challenge up, and so goes on its Certificate too."""

    @property
    def target(self) -> str:
        return self.reason
