"""Choosing among a cloud account's zones. It is not part of the plugin API."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from providers.api import TxtRecord
from providers.errors import ZoneNotFound

_CACHE_SECONDS = 300


@dataclass(frozen=True, slots=True)
class HostedZone:
    id: str
    name: str
    private: bool


class ZoneChooser:
    """Finds the closest public zone of each record.

    `fetch(apex)` lists the account's zones at and below a name; it may return others too.
    `field` is the setting that overrides the choice.
    """

    def __init__(
        self, service: str, field: str, fetch: Callable[[str], Iterable[HostedZone]]
    ) -> None:
        self._service, self._field, self._fetch = service, field, fetch
        self._listed: dict[str, tuple[float, list[HostedZone]]] = {}

    def group(self, apex: str, records: Sequence[TxtRecord]) -> dict[str, list[TxtRecord]]:
        """The records by zone ID. `apex` is the zone that DNS shows from here."""
        groups: dict[str, list[TxtRecord]] = {}
        for record in records:
            groups.setdefault(self._choose(apex, record.name), []).append(record)
        return groups

    def forget(self) -> None:
        self._listed = {}

    def _choose(self, apex: str, name: str) -> str:
        holding = [zone for zone in self._list(apex) if within(name, zone.name)]
        public = [zone for zone in holding if not zone.private]
        # From inside a network, a private zone can hide the public parent that the CA sees.
        # With no such zone the name is delegated elsewhere, and the parent would be wrong.
        parent = apex
        while holding and not public and "." in (parent := parent.partition(".")[2]):
            public = [z for z in self._list(parent) if within(name, z.name) and not z.private]
        if not public:
            found = "only a private zone, which no CA can see," if holding else "no public zone"
            raise ZoneNotFound(
                f"{self._service} has {found} for {apex} under these credentials. "
                f"Check the account, or set {self._field}."
            )
        closest = max((zone.name for zone in public), key=len)
        ids = sorted(zone.id for zone in public if zone.name == closest)
        if len(ids) > 1:
            raise ZoneNotFound(
                f"{self._service} has several public zones named {closest} ({', '.join(ids)}). "
                f"Set {self._field} to the one that is delegated."
            )
        return ids[0]

    def _list(self, apex: str) -> list[HostedZone]:
        expires, zones = self._listed.get(apex, (0.0, []))
        if expires <= time.monotonic():
            zones = [zone for zone in self._fetch(apex) if within(zone.name, apex)]
            self._listed[apex] = (time.monotonic() + _CACHE_SECONDS, zones)
        return zones


def within(name: str, zone: str) -> bool:
    return name == zone or name.endswith(f".{zone}")
