"""What the rules for a TXT value ask for, and what they are told. Any result may be a `Fault`."""

from msgspec import Struct

from solvers.model.actions import Action
from solvers.model.dns01_options import Dns01Settings
from solvers.model.journal import Choice, Entry
from solvers.model.outcomes import Failing, Outcome
from solvers.model.reasons import Fault
from solvers.model.txt_memory import Dns01Memory, Verb, Wanted


class SaveEntry(Action, frozen=True):
    """Journal it, wherever the caller keeps its journal."""

    entry: Entry


class Dns01Action(Action, frozen=True):
    pass


Step = tuple[Dns01Memory, Action | Outcome]


class Connect(Dns01Action, frozen=True):
    """Read the credentials afresh, or else keep those in hand. Gives an `Access`."""

    choice: Choice | None
    to_remove: bool = False


class VetConfig(Dns01Action, frozen=True):
    """Fails for a config that may not go into a journal."""

    choice: Choice


class ReadOrder(Dns01Action, frozen=True):
    """Gives whether the Order has two pending authorizations for this name."""

    namespace: str
    order: str
    dns_name: str


class Locate(Dns01Action, frozen=True):
    """Gives a `Placement`."""

    wanted: Wanted
    through_wildcard: bool = False
    """Follow even a CNAME that only a wildcard supplies."""


class Placement(Struct, frozen=True):
    entry: Entry
    warning: Failing | None = None


class ChangeRecord(Dns01Action, frozen=True):
    """Queue the write unless it is queued.

    Gives a `Receipt`. If that is slow to come, gives the `Failing` that holds it up, or None.
    """

    verb: Verb
    entry: Entry
    batch_limit: int | None = None
    called_off: bool = False
    """Drop it if it is still queued. If it is under way, it must end first."""


class Receipt(Struct, frozen=True):
    """The records of a batch share one jitter, so that they return as one batch."""

    fault: Fault | None = None
    signalled: bool = False
    batch_size: int = 1
    jitter: float = 1.0


class AskInSync(Dns01Action, frozen=True):
    """Gives an `Outcome`: whether the last add is on all the provider's servers."""


class ReadValues(Dns01Action, frozen=True):
    """Gives a `Shown`."""

    name: str
    settings: Dns01Settings


class Look(Dns01Action, frozen=True):
    """Gives a `Survey`."""

    entry: Entry
    settings: Dns01Settings


class Survey(Struct, frozen=True):
    """What every server shows, along every CNAME that any of them gives."""

    showing: int = 0
    lacking: tuple[str, ...] = ()
    lacking_at: str = ""
    ttl: int = 0
    denied_for: int = 0
    """How much longer a resolver will repeat that there is no record."""
