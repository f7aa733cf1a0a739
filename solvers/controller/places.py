"""The places of one challenge type, shared fairly by namespaces. The rules ask for each move."""

from collections import defaultdict
from collections.abc import Callable, Mapping

from solvers.clock import Clock, Timer
from solvers.model import limits
from solvers.model.actions import Place

_ByNamespace = Mapping[str, Mapping[str, float]]


class Places:
    """`wake` is told of each key that another key's move has moved."""

    def __init__(
        self, limit: int, parked_limit: int, clock: Clock, wake: Callable[[str], None]
    ) -> None:
        self._limit, self._parked_limit = limit, parked_limit
        self._clock, self._wake = clock, wake
        self._places: dict[str, tuple[Place, str]] = {}
        # For each place and namespace, since when each key is there. The oldest comes first.
        self._keys: dict[Place, dict[str, dict[str, float]]] = defaultdict(dict)
        self._counts = dict.fromkeys(Place, 0)
        self._timer: Timer | None = None

    def place_of(self, key: str) -> Place:
        return self._places[key][0] if key in self._places else Place.NONE

    def move(self, key: str, namespace: str, place: Place) -> int:
        """Returns about how many are ahead of it: in flight, or to be admitted before it."""
        self._put(key, namespace, place)
        self._settle(namespace, mover=key)
        queues = self._keys[Place.QUEUED]
        queued = min(len(queues.get(namespace, ())) * len(queues), self._counts[Place.QUEUED])
        return self._counts[Place.ACTIVE] + queued - 1

    def release(self, key: str) -> None:
        if key in self._places:
            self.move(key, self._places[key][1], Place.NONE)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _settle(self, changed: str, mover: str = "") -> None:
        def shift(namespace: str, origin: Place, place: Place) -> None:
            # Taken out and put back last, so that namespaces with equal loads take turns.
            self._keys[origin][namespace] = keys = self._keys[origin].pop(namespace)
            self._put(key := next(iter(keys)), namespace, place)
            if key != mover:
                self._wake(key)

        parked, returning = self._keys[Place.PARKED], self._keys[Place.RETURNING]
        while self._counts[Place.PARKED] > self._parked_limit:
            shift(_heaviest(parked), Place.PARKED, Place.EVICTED)
        while returning and self._counts[Place.PARKED] < self._parked_limit:
            lightest = min(returning, key=lambda namespace: len(parked.get(namespace, ())))
            shift(lightest, Place.RETURNING, Place.PARKED)

        if self._may_start(changed) and not self._load(changed):
            shift(changed, Place.QUEUED, Place.ACTIVE)
        while waiting := [name for name in self._keys[Place.QUEUED] if self._may_start(name)]:
            lightest = min(waiting, key=self._load)
            if self._counts[Place.ACTIVE] >= self._limit:
                if not (holder := self._must_yield_to(lightest)):
                    break
                shift(holder, Place.ACTIVE, Place.ASIDE)
            shift(lightest, Place.QUEUED, Place.ACTIVE)

    def _must_yield_to(self, waiting: str) -> str | None:
        """A namespace with more than its share, and a slot that it has had time to use."""
        active = self._keys[Place.ACTIVE]
        if not active or self._load(heaviest := _heaviest(active)) <= self._load(waiting) + 1:
            return None
        since = next(iter(active[heaviest].values()))
        if (left := since + limits.SLOT_CONTESTED_AFTER - self._clock.monotonic()) <= 0:
            return heaviest
        if self._timer is None:
            self._timer = self._clock.call_later(left, self._look_again)
        return None

    def _look_again(self) -> None:
        self._timer = None
        self._settle("")

    def _may_start(self, namespace: str) -> bool:
        """Work that waits costs others nothing, but one namespace cannot pile it up for ever."""
        aside = len(self._keys[Place.ASIDE].get(namespace, ()))
        return namespace in self._keys[Place.QUEUED] and aside < self._limit + self._parked_limit

    def _load(self, namespace: str) -> int:
        return len(self._keys[Place.ACTIVE].get(namespace, ()))

    def _put(self, key: str, namespace: str, place: Place) -> None:
        if before := self._places.pop(key, None):
            keys = self._keys[before[0]]
            self._counts[before[0]] -= 1
            del keys[before[1]][key]
            if not keys[before[1]]:
                del keys[before[1]]
        if place is not Place.NONE:
            self._places[key] = (place, namespace)
            self._counts[place] += 1
            self._keys[place].setdefault(namespace, {})[key] = self._clock.monotonic()


def _heaviest(keys: _ByNamespace) -> str:
    """The namespace with most keys; of equals, the one whose oldest is oldest."""
    return max(keys, key=lambda name: (len(keys[name]), -next(iter(keys[name].values()))))
