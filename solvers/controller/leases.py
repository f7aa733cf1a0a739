"""A challenge's Lease: its lock, and the journal that is written before each side effect."""

from collections.abc import Iterator
from contextlib import suppress

from solvers.kube.api import Api
from solvers.kube.cache import Cache
from solvers.kube.errors import ApiError
from solvers.model import journal
from solvers.model.challenge import INSTALL_LABEL, KEY_LABEL, object_name
from solvers.model.journal import Journal, other_install
from solvers.model.reasons import Fault
from solvers.model.resources import Lease, Manifest
from solvers.model.settings import Settings


class Leases:
    def __init__(self, api: Api, cache: Cache[Lease], settings: Settings) -> None:
        self._api = api
        self._cache = cache
        self._namespace = settings.lease_namespace
        self._install = settings.install_id

    def get(self, key: str) -> Lease | None:
        return self._cache.get(self._namespace, object_name(key))

    def journal_on(self, lease: Lease) -> Journal:
        """Raises `Fault` for a Lease that is not ours to read or to change."""
        entry = journal.decode(lease)
        if entry.install != self._install:
            raise other_install(entry.install)
        return entry

    def all(self) -> Iterator[tuple[str, Journal]]:
        """This install's readable journals, by key. It decodes them all, so call it rarely."""
        for lease in list(self._cache):
            with suppress(Fault):
                yield lease.metadata.labels[KEY_LABEL], self.journal_on(lease)

    async def write(self, key: str, entry: Journal | None) -> None:
        """Create, swap or (with no entry) delete it. Raises `Conflict` if it is not as cached."""
        seen = self.get(key)
        try:
            if entry and seen:
                await self._swap(key, seen, entry)
            elif entry:
                await self._cache.create(self._api, self._manifest(key, entry))
            elif seen:
                await self._cache.delete(self._api, seen.metadata, unchanged=True)
        except ApiError:
            lease = await self._cache.read(self._api, self._namespace, object_name(key))
            if lease and lease.metadata.labels.get(KEY_LABEL) != key:
                # Without its label the watch cannot see it, and each create would meet it again.
                await self._swap(key, lease, journal.decode(lease))
            raise

    async def _swap(self, key: str, seen: Lease, entry: Journal) -> None:
        manifest = self._manifest(key, entry)
        self._cache.learn(await self._api.replace(self._cache.kind, seen.metadata, manifest))

    def _manifest(self, key: str, entry: Journal) -> Manifest:
        return {
            "metadata": {
                "name": object_name(key),
                "namespace": self._namespace,
                "labels": {KEY_LABEL: key, INSTALL_LABEL: entry.install},
                "annotations": {journal.ANNOTATION: journal.encode(entry)},
            },
            "spec": {"holderIdentity": entry.uid},
        }
