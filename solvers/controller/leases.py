"""A challenge's Lease: its lock, and the journal that is written before each side effect."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from solvers.kube.api import Api
from solvers.kube.cache import Cache
from solvers.kube.errors import ApiError
from solvers.model import journal
from solvers.model.challenge import INSTALL_LABEL, KEY_LABEL, Challenge, object_name
from solvers.model.journal import Journal, Phase
from solvers.model.reasons import Fault, Reason
from solvers.model.resources import Lease, Manifest
from solvers.model.settings import Settings


class Claim:
    """One pass's hold on a Lease. The Lease is created by the first `save`.

    A write raises `Conflict` if the Lease changed meanwhile; let that end the pass.
    """

    def __init__(self, leases: "Leases", key: str, entry: Journal, lease: Lease | None) -> None:
        self.key = key
        self.journal = entry
        self._leases = leases
        self._lease = lease

    @property
    def stored(self) -> bool:
        return self._lease is not None

    async def save(self, **changes: Any) -> None:
        """Store these fields of the journal. It writes nothing if they are stored already."""
        entry = replace(self.journal, **changes)
        if entry != self.journal or not self._lease:
            self._lease = await self._leases.write(self.key, self._lease, entry)
            self.journal = entry

    async def release(self) -> None:
        if self._lease:
            await self._leases.write(self.key, self._lease, None)
            self._lease = None


class Leases:
    def __init__(self, api: Api, cache: Cache[Lease], settings: Settings) -> None:
        self._api = api
        self._cache = cache
        self._namespace = settings.lease_namespace
        self._install = settings.install_id

    def stored(self, key: str) -> Claim | None:
        """Raises `Fault` for a Lease that is not ours to read or to change."""
        lease = self._cache.get(self._namespace, object_name(key))
        if lease is None:
            return None
        entry = journal.decode(lease)
        if entry.install != self._install:
            raise other_install(entry.install)
        return Claim(self, key, entry, lease)

    def blank(self, challenge: Challenge) -> Claim:
        entry = Journal(
            version=journal.FORMAT_VERSION,
            install=self._install,
            source=challenge.source,
            namespace=challenge.namespace,
            name=challenge.name,
            uid=challenge.uid,
            type=challenge.type,
            dns_name=challenge.dns_name,
            phase=Phase.PRESENTING,
        )
        return Claim(self, challenge.key, entry, None)

    def all(self) -> Iterator[Claim]:
        """Every readable Lease of this install. It decodes them all, so call it rarely."""
        for lease in list(self._cache):
            with suppress(Fault):
                if claim := self.stored(lease.metadata.labels[KEY_LABEL]):
                    yield claim

    async def write(self, key: str, seen: Lease | None, entry: Journal | None) -> Lease | None:
        """Create the Lease, swap it, or (with no entry) delete it."""
        try:
            if entry is None:
                if seen:
                    await self._cache.delete(self._api, seen.metadata, unchanged=True)
                return None
            manifest = self._manifest(key, entry)
            if seen is None:
                return await self._cache.create(self._api, manifest)
            return self._cache.learn(
                await self._api.replace(self._cache.kind, seen.metadata, manifest)
            )
        except ApiError:
            await self._refresh(key)
            raise

    async def _refresh(self, key: str) -> None:
        lease = await self._cache.read(self._api, self._namespace, object_name(key))
        if lease and lease.metadata.labels.get(KEY_LABEL) != key:
            # Without its label the watch cannot see it, and each create would meet it again.
            manifest = self._manifest(key, journal.decode(lease))
            self._cache.learn(await self._api.replace(self._cache.kind, lease.metadata, manifest))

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


def other_install(install: str) -> Fault:
    return Fault(
        Reason.OTHER_INSTALL,
        f"The install {install!r} is working on this challenge. Give each install its own "
        "namespaces with --namespace.",
    )
