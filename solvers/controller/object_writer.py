"""Reads, creates, relabels and deletes solver objects, keeping their caches in step."""

from collections.abc import Sequence
from typing import Any

from solvers.controller.term import Term
from solvers.kube.cache import Cache
from solvers.kube.errors import ApiError, Conflict
from solvers.model import actions as do
from solvers.model.resources import Manifest, Object


class ObjectWriter:
    def __init__(self, term: Term) -> None:
        self._api, self._metrics = term.api, term.metrics
        self._caches = {cache.kind.name: cache for cache in term.cluster.solver_objects}

    async def act(self, action: do.OnObjects) -> do.Met:
        cache, created = self._caches[action.kind], None
        met: Sequence[Object | None] = ()
        match action:
            case do.ReadLive():
                met = await self._read(cache, action)
            case do.Create(_, manifest):
                met = [created := await self._create(cache, manifest)]
            case do.Relabel(_, meta, labels):
                changes = {"metadata": {"labels": labels}}
                met = [cache.learn(await self._api.patch(cache.kind, meta, changes))]
            case do.Delete(kind, doomed, force, duplicates):
                met = [await cache.delete(self._api, meta, force=force) for meta in doomed]
                if duplicates:
                    self._metrics.duplicates_removed.labels(kind).inc(len(doomed))
        return do.Met(tuple(obj for obj in met if obj and _is_unknown(cache, obj)), created)

    async def _read(self, cache: Cache[Any], read: do.ReadLive) -> list[Object | None]:
        found: dict[str, Object | None] = {}
        if read.selector:
            for obj in await self._api.list(cache.kind, read.namespace, read.selector):
                found[obj.metadata.name] = cache.discover(obj)
        for name in read.names:
            if name not in found:
                found[name] = await cache.read(self._api, read.namespace, name)
        return list(found.values())

    async def _create(self, cache: Cache[Object], manifest: Manifest) -> Object:
        wanted = manifest["metadata"]
        try:
            created = await cache.create(self._api, manifest)
        except Conflict:
            raise
        except ApiError:
            # A quota is checked before the name is, and a reply can be lost: it may exist.
            found = await cache.read(self._api, wanted["namespace"], wanted["name"])
            owner = found.metadata.controller if found else None
            if not (found and owner and owner.uid == wanted["ownerReferences"][0]["uid"]):
                raise
            created = found
        if cache.kind.name == "Pod":
            self._metrics.pods_created.inc()
        return created


def _is_unknown(cache: Cache[Any], obj: Object) -> bool:
    """Neither held, nor seen to go since the call."""
    meta = obj.metadata
    went = cache.selects(obj) and cache.last_seen(meta.uid)
    return not went and cache.get(meta.namespace, meta.name) is None
