"""Who may have work in flight: a limit for one challenge type, shared fairly by namespaces."""

from collections import Counter
from collections.abc import Callable, Set


class Admission:
    """A key is waiting, active, parked or evicted. `wake` is told when another key's turn comes."""

    def __init__(self, limit: int, parked_limit: int, wake: Callable[[str], None]) -> None:
        self.limit = limit
        self._parked_limit = parked_limit
        self._wake = wake
        self._namespace: dict[str, str] = {}
        self._active: set[str] = set()
        self._load: Counter[str] = Counter()
        # Dictionaries, for their order: the oldest comes first.
        self._waiting: dict[str, dict[str, None]] = {}
        self._parked: dict[str, None] = {}
        self._evicted: set[str] = set()

    @property
    def active(self) -> Set[str]:
        return self._active

    @property
    def has_queue(self) -> bool:
        return bool(self._waiting)

    def request(self, key: str, namespace: str, *, has_objects: bool = False) -> bool:
        """Whether it may go on. If not, it has a place in the queue."""
        if key not in self._namespace:
            self._namespace[key] = namespace
            if has_objects or len(self._active) < self.limit or not self._load[namespace]:
                self._activate(key)
            else:
                self._waiting.setdefault(namespace, {})[key] = None
        return key in self._active or key in self._parked

    def park(self, key: str) -> None:
        """It keeps its objects and frees its slot."""
        if key not in self._active:
            return
        self._deactivate(key)
        self._parked[key] = None
        if len(self._parked) > self._parked_limit:
            oldest = next(iter(self._parked))
            del self._parked[oldest]
            self._evicted.add(oldest)
            self._wake(oldest)

    def is_parked(self, key: str) -> bool:
        return key in self._parked

    def is_evicted(self, key: str) -> bool:
        """It must give up its objects, be released, and ask again."""
        return key in self._evicted

    def release(self, key: str) -> None:
        if key not in self._namespace:
            return
        if key in self._active:
            self._deactivate(key)
        namespace = self._namespace.pop(key)
        self._parked.pop(key, None)
        self._evicted.discard(key)
        if key in self._waiting.get(namespace, ()):
            del self._waiting[namespace][key]
            if not self._waiting[namespace]:
                del self._waiting[namespace]

    def _activate(self, key: str) -> None:
        self._active.add(key)
        self._load[self._namespace[key]] += 1

    def _deactivate(self, key: str) -> None:
        namespace = self._namespace[key]
        self._active.remove(key)
        self._load[namespace] -= 1
        if not self._load[namespace]:
            del self._load[namespace]
            if namespace in self._waiting:
                self._admit_next(namespace)
        while self._waiting and len(self._active) < self.limit:
            self._admit_next(min(self._waiting, key=self._load.__getitem__))

    def _admit_next(self, namespace: str) -> None:
        # Taken out and put back last, so that namespaces with equal loads take turns.
        queue = self._waiting.pop(namespace)
        key = next(iter(queue))
        del queue[key]
        if queue:
            self._waiting[namespace] = queue
        self._activate(key)
        self._wake(key)
