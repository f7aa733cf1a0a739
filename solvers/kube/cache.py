"""What we last knew of the objects of one kind, from a watch and from our own calls.

Results of our own reads and writes go in at once, so a lagging watch cannot hide them. That
relies on resourceVersions of one kind being ordered numbers. The cache may still be stale: it is
safe to act on only through preconditions and fixed names.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Generic, TypeVar

from solvers.kube.api import Api
from solvers.kube.errors import ApiError
from solvers.kube.kinds import Kind
from solvers.model.resources import Manifest, Meta, Object

T = TypeVar("T", bound=Object)
Ref = tuple[str, str]

_DEPARTED_KEPT = 256


def _version(obj: Object) -> int:
    return int(obj.metadata.resource_version)


def _ref(obj: Object) -> Ref:
    return obj.metadata.namespace, obj.metadata.name


class Cache(Generic[T]):
    def __init__(
        self,
        kind: Kind[T],
        namespaces: Sequence[str] = (),
        labels: Mapping[str, str | None] | None = None,
        index: Callable[[T], Iterable[str]] = lambda _: (),
    ) -> None:
        """A label whose value is None only has to be present. `index` gives `find` its terms."""
        self.kind = kind
        self.scopes = tuple(namespaces) or ("",)
        self.served = True
        """False while the API server does not know the kind."""
        self.refusal: ApiError | None = None
        """Set while we may not list the kind anywhere."""
        self.listeners: list[Callable[[T | None, T | None], None]] = []
        """Called with the old and the new object for each change that is not our own write."""
        self._labels = labels or {}
        self._terms = index
        self._objects: dict[Ref, T] = {}
        self._index: defaultdict[str, dict[Ref, T]] = defaultdict(dict)
        self._watched_to: dict[str, int] = {}
        self._known_gone: set[str] = set()
        self._departed: OrderedDict[str, T] = OrderedDict()

    @property
    def selector(self) -> str:
        return ",".join(k if v is None else f"{k}={v}" for k, v in self._labels.items())

    def __iter__(self) -> Iterator[T]:
        return iter(self._objects.values())

    def __len__(self) -> int:
        return len(self._objects)

    def get(self, namespace: str, name: str) -> T | None:
        return self._objects.get((namespace, name))

    def find(self, term: str) -> list[T]:
        return list(self._index[term].values()) if term in self._index else []

    def last_seen(self, uid: str) -> T | None:
        """The final state of an object that went a short while ago."""
        return self._departed.get(uid)

    async def read(self, api: Api, namespace: str, name: str) -> T | None:
        """Read live, and correct the cache."""
        before = self.get(namespace, name)
        found = await api.get(self.kind, namespace, name)
        if before and (found is None or found.metadata.uid != before.metadata.uid):
            self._learn_gone(before.metadata)
        return found and self.discover(found)

    async def create(self, api: Api, manifest: Manifest) -> T:
        return self.learn(await api.create(self.kind, manifest))

    async def delete(
        self, api: Api, seen: Meta, *, unchanged: bool = False, force: bool = False
    ) -> T | None:
        """Returns the object if it lingers."""
        if lingering := await api.delete(self.kind, seen, unchanged=unchanged, force=force):
            return self.learn(lingering)
        self._learn_gone(seen)
        return None

    def discover(self, obj: T) -> T:
        """Take in what a live read found. The watch's event will be no news, so announce it now."""
        old = self._objects.get(_ref(obj))
        if self.learn(obj) is self._objects.get(_ref(obj)) and obj is not old:
            self._notify(old, obj)
        return obj

    def learn(self, obj: T) -> T:
        """Take in the result of one of our own writes."""
        scope = obj.metadata.namespace if self.scopes != ("",) else ""
        # If the watch is already past this version, it may have brought the deletion too.
        if scope in self.scopes and _version(obj) > self._watched_to.get(scope, 0):
            if self._selects(obj):
                self._store(obj)
            elif (held := self._objects.get(_ref(obj))) and _version(held) < _version(obj):
                self._drop(held)
        return obj

    def apply(self, scope: str, event: str, obj: T) -> None:
        """Take in a watch event."""
        if event == "DELETED":
            self._known_gone.discard(obj.metadata.uid)
        if _version(obj) <= self._watched_to.get(scope, 0):
            return
        self._watched_to[scope] = _version(obj)
        old = self._objects.get(_ref(obj))
        if event == "DELETED":
            if old and _version(old) <= _version(obj):
                self._drop(old)
            self._remember(obj)
            self._notify(obj, None)
        elif event != "BOOKMARK" and self._store(obj):
            self._notify(old, obj)

    def replace(self, scope: str, listed: Sequence[T], version: str | None) -> None:
        """Take in a whole list. No version means that the scope holds nothing that we can see."""
        if version is not None and int(version) < self._watched_to.get(scope, 0):
            return
        fresh = {_ref(obj) for obj in listed}
        for old in [o for o in self if scope in ("", o.metadata.namespace)]:
            if _ref(old) not in fresh and (version is None or _version(old) <= int(version)):
                self._drop(old)
                self._notify(old, None)
        self._watched_to[scope] = int(version or 0)
        for obj in listed:
            previous = self._objects.get(_ref(obj))
            if self._store(obj):
                self._notify(previous, obj)
        if self.scopes == ("",):
            self._known_gone &= {obj.metadata.uid for obj in listed}

    def _selects(self, obj: T) -> bool:
        labels = obj.metadata.labels
        return all(k in labels and v in (None, labels[k]) for k, v in self._labels.items())

    def _learn_gone(self, seen: Meta) -> None:
        held = self.get(seen.namespace, seen.name)
        if held and held.metadata.uid == seen.uid:
            # Until the watch brings the deletion, its older events must not bring it back.
            self._known_gone.add(seen.uid)
            self._drop(held)
            self._remember(held)

    def _store(self, obj: T) -> bool:
        old = self._objects.get(_ref(obj))
        if obj.metadata.uid in self._known_gone or (old and _version(old) >= _version(obj)):
            return False
        if old:
            self._drop(old)
        self._objects[_ref(obj)] = obj
        for term in self._terms(obj):
            self._index[term][_ref(obj)] = obj
        return True

    def _drop(self, obj: T) -> None:
        del self._objects[_ref(obj)]
        for term in self._terms(obj):
            self._index[term].pop(_ref(obj), None)
            if not self._index[term]:
                del self._index[term]

    def _remember(self, obj: T) -> None:
        self._departed[obj.metadata.uid] = obj
        if len(self._departed) > _DEPARTED_KEPT:
            self._departed.popitem(last=False)

    def _notify(self, old: T | None, new: T | None) -> None:
        for listener in self.listeners:
            listener(old, new)
