"""What the values at one name must know of each other, across all accounts and namespaces."""

from collections import defaultdict
from typing import TYPE_CHECKING, NamedTuple

from solvers.clock import Clock
from solvers.dns01.slots import SPACING, Slots

if TYPE_CHECKING:
    from solvers.dns01.publication import Publication

# Resolvers count in whole seconds, and still serve a record in the second in which it expires.
CACHE_SLACK = 1.5


class Visit(NamedTuple):
    """The CA was sent to a name for `value`. Its resolver may keep what it saw for `ttl`."""

    value: str
    began: float
    ended: float
    ttl: float


class Ledger:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._open: defaultdict[str, set[Publication]] = defaultdict(set)
        self._visits: dict[str, list[Visit]] = {}
        self._slots: dict[str, Slots] = {}

    def enter(self, name: str, publication: "Publication") -> None:
        self._open[name].add(publication)

    def leave(self, name: str, publication: "Publication") -> None:
        self._open[name].discard(publication)
        if not self._open[name]:
            del self._open[name]

    def others(self, name: str, publication: "Publication") -> list["Publication"]:
        return [other for other in self._open.get(name, ()) if other is not publication]

    def slots(self, name: str) -> Slots:
        if name not in self._slots:
            self._slots[name] = Slots(name)
        return self._slots[name]

    def drop_slots_if_idle(self, name: str) -> None:
        def drop() -> None:
            slots = self._slots.get(name)
            if slots and slots.is_empty and slots.next_write <= self._clock.monotonic():
                del self._slots[name]

        self._clock.call_later(2 * SPACING, drop)

    def visits(self, name: str) -> list[Visit]:
        now = self._clock.monotonic()
        return [visit for visit in self._visits.get(name, ()) if now < visit.ended + visit.ttl]

    def note_visit(self, name: str, visit: Visit) -> None:
        visits = [*self.visits(name), visit]
        self._visits.pop(name, None)
        while self._visits and not self.visits(oldest := next(iter(self._visits))):
            del self._visits[oldest]
        self._visits[name] = visits
