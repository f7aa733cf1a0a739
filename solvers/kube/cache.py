"""What we last knew of the objects of one kind, from a watch and from our own calls.

Results of our own reads and writes go in at once, so a lagging watch cannot hide them. That
relies on resourceVersions of one kind being ordered numbers. The cache may still be stale: it is
safe to act on only through preconditions and fixed names. It holds objects as `trimming` leaves
them, while the calls here return what the API server sent.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Generic, TypeVar

from solvers.kube.api import Api
from solvers.kube.errors import ApiError
from solvers.kube.kinds import Kind
from solvers.kube.trimming import trimmed
from solvers.model import limits
from solvers.model.resources import Manifest, Meta, Object

T = TypeVar("T", bound=Object)
Ref = tuple[str, str]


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
        """False while the API server does not know the kind, or the install has no use for it."""
        self.gone_namespaces: set[str] = set()
        """The scopes that are deleted, or about to be."""
        self.on_sight_change: Callable[[], None] = lambda: None
        """Called when `served`, `gone_namespaces` or an answer of `refusal_in` has changed."""
        self.on_rewind: dict[str, Callable[[], None]] = {}
        """Tells a scope's watch to list again."""
        self.listeners: list[Callable[[T | None, T | None], None]] = []
        """Called with the old and the new object for each change that is not our own write."""
        self._labels = labels or {}
        self._terms = index
        self._objects: dict[Ref, T] = {}
        self._index: defaultdict[str, dict[Ref, T]] = defaultdict(dict)
        self._watched_to: dict[str, int] = {}
        self._known_gone: dict[str, str] = {}
        self._refusals: dict[str, ApiError] = {}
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

    def refusal_in(self, namespace: str) -> ApiError | None:
        """Set while we may not list the kind there. What is held of it is then the last we saw."""
        return self._refusals.get(self._scope_of(namespace))

    def set_refusal(self, scope: str, refusal: ApiError | None) -> None:
        changed = (scope in self._refusals) != bool(refusal) or scope in self.gone_namespaces
        self.gone_namespaces.discard(scope)
        self._refusals.pop(scope, None)
        if refusal:
            self._refusals[scope] = refusal
        if changed:
            self.on_sight_change()

    def set_absent(self, scope: str, *, namespace_gone: bool) -> None:
        """Nothing can be there: the namespace is gone, or else the kind is not served."""
        changed = self._refusals.pop(scope, None) is not None
        if namespace_gone:
            changed |= scope not in self.gone_namespaces
            self.gone_namespaces.add(scope)
        else:
            changed |= self.served
            self.served = False
        self.replace(scope, (), None)
        if changed:
            self.on_sight_change()

    async def read(self, api: Api, namespace: str, name: str) -> T | None:
        """Read live, and correct the cache."""
        if namespace in self.gone_namespaces:
            return None
        before, passed = self.get(namespace, name), self._passed(namespace)
        found = await api.get(self.kind, namespace, name)
        if found:
            self._rewind_if_impossible(found, before, passed)
        if before and (found is None or found.metadata.uid != before.metadata.uid):
            self._learn_gone(before.metadata)
        return found and self.discover(found)

    async def create(self, api: Api, manifest: Manifest) -> T:
        namespace, name = (manifest["metadata"].get(field, "") for field in ("namespace", "name"))
        before, passed = self.get(namespace, name), self._passed(namespace)
        made = await api.create(self.kind, manifest)
        self._rewind_if_impossible(made, before, passed)
        return self.learn(made)

    async def relist(self, api: Api, scope: str) -> str:
        """List live, and return the version to watch from.

        The list overrules all that we knew before we asked, whatever the versions say.
        """
        known, passed = self._held_in(scope), self._watched_to.get(scope, 0)
        known_gone = [uid for uid, where in self._known_gone.items() if where == scope]
        listed, version = await api.list_with_version(self.kind, scope, self.selector, self._trim)
        for uid in known_gone:
            self._known_gone.pop(uid, None)
        if int(version) < passed:
            self._watched_to[scope] = 0
        fresh = {_ref(obj): obj for obj in listed}
        for old in known:
            if self._objects.get(_ref(old)) is old and (new := fresh.get(_ref(old))) != old:
                self._drop(old)
                self._notify(old, new if new and self._store(new) else None)
        self.replace(scope, listed, version)
        if not self.served:
            self.served = True
            self.on_sight_change()
        return version

    def rewind(self, scope: str) -> None:
        """The cluster's history is no longer the one that the watch has followed."""
        self._watched_to[scope] = 0
        self._known_gone = {uid: at for uid, at in self._known_gone.items() if at != scope}
        if start_over := self.on_rewind.get(scope):
            start_over()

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
        self.learn(obj)
        if (new := self._objects.get(_ref(obj))) and new is not old:
            self._notify(old, new)
        return obj

    def learn(self, obj: T) -> T:
        """Take in the result of one of our own writes."""
        namespace, held = obj.metadata.namespace, self._objects.get(_ref(obj))
        if self._scope_of(namespace) not in self.scopes:
            return obj
        if held and _version(held) < _version(obj):
            self._rewind_if_impossible(obj, held, self._passed(namespace))
        # If the watch is already past this version, it may have brought the deletion too.
        if _version(obj) > self._passed(namespace):
            if self.selects(obj):
                self._store(obj)
            elif held and _version(held) < _version(obj):
                self._drop(held)
        return obj

    def apply(self, scope: str, event: str, obj: T) -> None:
        """Take in a watch event."""
        if event == "DELETED":
            self._known_gone.pop(obj.metadata.uid, None)
        if _version(obj) <= self._watched_to.get(scope, 0):
            return
        self._watched_to[scope] = _version(obj)
        old = self._objects.get(_ref(obj))
        if event == "DELETED":
            if old and _version(old) <= _version(obj):
                self._drop(old)
            self._remember(last := self._trim(obj))
            self._notify(last, None)
        elif event != "BOOKMARK" and (new := self._store(obj)):
            self._notify(old, new)

    def replace(self, scope: str, listed: Sequence[T], version: str | None) -> None:
        """Take in a whole list. One with no version overrules all that is held."""
        if version is not None and int(version) < self._watched_to.get(scope, 0):
            return
        fresh = {_ref(obj) for obj in listed}
        for old in self._held_in(scope):
            if _ref(old) not in fresh and (version is None or _version(old) <= int(version)):
                self._drop(old)
                self._notify(old, None)
        self._watched_to[scope] = int(version or 0)
        for obj in listed:
            previous = self._objects.get(_ref(obj))
            if new := self._store(obj):
                self._notify(previous, new)

    def _scope_of(self, namespace: str) -> str:
        return "" if self.scopes == ("",) else namespace

    def _passed(self, namespace: str) -> int:
        return self._watched_to.get(self._scope_of(namespace), 0)

    def _held_in(self, scope: str) -> list[T]:
        return [obj for obj in self if scope in ("", obj.metadata.namespace)]

    def _trim(self, obj: T) -> T:
        return trimmed(obj, tuple(self._labels))

    def _rewind_if_impossible(self, live: T, before: T | None, passed: int) -> None:
        """In one history, what is live is either what we held or newer than all that we knew."""
        held_version = _version(before) if before else 0
        unchanged = (
            before and before.metadata.uid == live.metadata.uid and held_version == _version(live)
        )
        if not unchanged and self.selects(live) and _version(live) <= max(passed, held_version):
            if before and self._objects.get(_ref(live)) is before:
                self._drop(before)
            self.rewind(self._scope_of(live.metadata.namespace))

    def selects(self, obj: T) -> bool:
        labels = obj.metadata.labels
        return all(k in labels and v in (None, labels[k]) for k, v in self._labels.items())

    def _learn_gone(self, seen: Meta) -> None:
        held = self.get(seen.namespace, seen.name)
        if held and held.metadata.uid == seen.uid:
            # Until the watch brings the deletion, its older events must not bring it back.
            self._known_gone[seen.uid] = self._scope_of(seen.namespace)
            self._drop(held)
            self._remember(held)

    def _store(self, obj: T) -> T | None:
        old = self._objects.get(_ref(obj))
        if obj.metadata.uid in self._known_gone or (old and _version(old) >= _version(obj)):
            return None
        if old:
            self._drop(old)
        obj = self._objects[_ref(obj)] = self._trim(obj)
        for term in self._terms(obj):
            self._index[term][_ref(obj)] = obj
        return obj

    def _drop(self, obj: T) -> None:
        del self._objects[_ref(obj)]
        for term in self._terms(obj):
            self._index[term].pop(_ref(obj), None)
            if not self._index[term]:
                del self._index[term]

    def _remember(self, obj: T) -> None:
        self._departed[obj.metadata.uid] = obj
        if len(self._departed) > limits.DEPARTED_OBJECTS_KEPT:
            self._departed.popitem(last=False)

    def _notify(self, old: T | None, new: T | None) -> None:
        for listener in self.listeners:
            listener(old, new)


@contextmanager
def listening(handlers: Mapping[Cache[Any], Callable[[Any, Any], None]]) -> Iterator[None]:
    with ExitStack() as stack:
        for cache, handler in handlers.items():
            cache.listeners.append(handler)
            stack.callback(cache.listeners.remove, handler)
        yield
