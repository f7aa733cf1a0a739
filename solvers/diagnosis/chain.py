"""What `explain` finds, as data. `-o json` prints it as it is, so add only optional fields."""

from collections.abc import Iterator, Sequence
from enum import StrEnum

import msgspec

from solvers.model.reasons import Reason


class State(StrEnum):
    OK = "ok"
    WAITING = "waiting"
    WARNING = "warning"
    BROKEN = "broken"
    UNSEEN = "unseen"


class Link(msgspec.Struct, omit_defaults=True):
    kind: str
    name: str
    state: State
    detail: str = ""
    domain: str = ""
    stage: str = ""
    """Like `domain`, only for a challenge."""
    reason: Reason | None = None
    cause: str = ""
    """Why it is broken; for a challenge that is under way, what it waits for."""
    fix: list[str] = []
    """Commands, and `#` comments that go with them."""
    branches: list[list["Link"]] = []
    """For an Order, the chain of each of its names."""

    def fail(self, reason: Reason, cause: str, state: State = State.BROKEN) -> "Link":
        self.state, self.reason, self.cause = state, reason, cause
        return self


Links = list[Link]
REHEARSED = "Rehearsal"
"""The kind of a link that says what will stop the next renewal."""
UNTESTED = "Not tested"
"""The kind of a link that says what `check` did not try, and why."""


def untested(what: str, why: str) -> Link:
    return Link(UNTESTED, what, State.UNSEEN, why)


def walk(chains: Sequence[Links]) -> Iterator[Link]:
    """Every link, in the order in which they are drawn."""
    for chain in chains:
        for link in chain:
            yield link
            yield from walk(link.branches)


def first_broken(chains: Sequence[Links]) -> Link | None:
    return next((link for link in walk(chains) if link.state is State.BROKEN), None)


class Explanation(msgspec.Struct, rename="camel"):
    reason: Reason | None
    """That of the first broken link, like `cause` and `fix`. None if nothing is broken."""
    cause: str
    fix: list[str]
    chains: list[Links]
    not_seen: list[str]

    @classmethod
    def of(cls, chains: list[Links], not_seen: list[str]) -> "Explanation":
        if broken := first_broken(chains):
            return cls(broken.reason, broken.cause, broken.fix, chains, not_seen)
        return cls(None, "", [], chains, not_seen)
