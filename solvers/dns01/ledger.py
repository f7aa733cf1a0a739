"""What the values at one name must know of each other, across all accounts and namespaces."""

import math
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

    realm: str
    value: str
    began: float
    ended: float
    ttl: float


class Ledger:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._open: defaultdict[str, set[Publication]] = defaultdict(set)
        self._visits: dict[str, list[Visit]] = {}
        self._slots: dict[tuple[str, str], Slots] = {}

    def enter(self, name: str, publication: "Publication") -> None:
        self._open[name].add(publication)

    def leave(self, name: str, publication: "Publication") -> None:
        self._open[name].discard(publication)
        if not self._open[name]:
            del self._open[name]

    def others(self, name: str, publication: "Publication") -> list["Publication"]:
        return [other for other in self._open.get(name, ()) if other is not publication]

    def slots(self, realm: str, name: str) -> Slots:
        return self._slots.setdefault((realm, name), Slots(name))

    def drop_slots_if_idle(self, realm: str, name: str) -> None:
        def drop() -> None:
            slots = self._slots.get((realm, name))
            if slots and slots.is_empty and slots.next_write <= self._clock.monotonic():
                del self._slots[realm, name]

        self._clock.call_later(2 * SPACING, drop)

    def visits(self, name: str) -> list[Visit]:
        now = self._clock.monotonic()
        return [visit for visit in self._visits.get(name, ()) if now < visit.ended + visit.ttl]

    def stale_until(self, name: str, waiter: Visit, under_way: list[Visit]) -> float:
        """When no resolver can still hold a set that lacks `waiter.value`, there since `began`."""
        return max(
            (
                min(visit.ended, waiter.began)
                # Anyone can name any record, so a stranger's word on the TTL counts for nothing.
                + max(waiter.ttl, visit.ttl if visit.realm == waiter.realm else 0)
                for visit in self.visits(name) + under_way
                if visit.began < waiter.began and visit.value != waiter.value
            ),
            default=-math.inf,
        )

    def note_visit(self, name: str, visit: Visit) -> None:
        visits = [*self.visits(name), visit]
        self._visits.pop(name, None)
        while self._visits and not self.visits(oldest := next(iter(self._visits))):
            del self._visits[oldest]
        self._visits[name] = visits
