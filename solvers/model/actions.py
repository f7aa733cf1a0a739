"""What the rules ask for, as data. An action's result is the next pass's observation."""

from msgspec import Struct

from solvers.model.journal import Journal
from solvers.model.reasons import Reason


class Action(Struct, frozen=True):
    pass


class WriteJournal(Action, frozen=True):
    """Create or swap the Lease."""

    journal: Journal
    key: str = ""
    """To write another key's Lease."""


class Announce(Action, frozen=True):
    """An Event and a log line. RecordLeftBehind is also counted."""

    reason: Reason
    message: str
    on_lease: bool = False
    """In our own namespace, for when the challenge may be gone."""
