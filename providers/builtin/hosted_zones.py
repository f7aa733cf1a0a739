"""Choosing among a cloud account's zones. It is not part of the plugin API."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from providers.api import Context, TxtRecord
from providers.errors import CredentialsRefused, ZoneNotFound

_CACHE_SECONDS = 300


@dataclass(frozen=True, slots=True)
class HostedZone:
    id: str
    name: str
    private: bool


class ZoneChooser:
    """Finds the public zone that each record's name is delegated to.

    `fetch(apex)` lists the account's zones at and below a name; it may return others too.
    `name_servers(zone_id, name)` gives the NS values that a zone holds at a name.
    `field` is the setting that overrides the choice.
    """

    def __init__(
        self,
        service: str,
        field: str,
        fetch: Callable[[str], Iterable[HostedZone]],
        name_servers: Callable[[str, str], Iterable[str]],
        context: Context,
    ) -> None:
        self._in_dns = context.name_servers
        self._service, self._field, self._fetch = service, field, fetch
        self._name_servers = name_servers
        self._chosen: dict[tuple[HostedZone, ...], str] = {}
        self._listed: dict[str, tuple[float, list[HostedZone]]] = {}

    def group(self, apex: str, records: Sequence[TxtRecord]) -> dict[str, list[TxtRecord]]:
        """The records by zone ID. `apex` is the zone that DNS shows from here."""
        groups: dict[str, list[TxtRecord]] = {}
        for record in records:
            groups.setdefault(self._choose(apex, record.name), []).append(record)
        return groups

    def forget(self) -> None:
        self._listed, self._chosen = {}, {}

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
        candidates, chosen = tuple(public), self._chosen
        if candidates not in chosen:
            chosen[candidates] = self._delegated(public).id
        return chosen[candidates]

    def _delegated(self, zones: list[HostedZone]) -> HostedZone:
        """From the top down, as a resolver goes: a child counts only if its parent names it."""
        top, *below = sorted({zone.name for zone in zones}, key=len)
        zone = self._one_of([each for each in zones if each.name == top], None)
        for name in below:
            servers = self._servers(zone, name)
            # Credentials that may not read the parent are meant for the child.
            if servers is None or servers:
                zone = self._one_of([each for each in zones if each.name == name], servers)
        return zone

    def _one_of(self, twins: list[HostedZone], servers: set[str] | None) -> HostedZone:
        if len(twins) == 1:
            return twins[0]
        name = twins[0].name
        if not servers and self._in_dns:
            servers = set(self._in_dns(name))
        named = [
            zone for zone in twins if servers and servers & (self._servers(zone, name) or set())
        ]
        if len(named) != 1:
            raise ZoneNotFound(
                f"{self._service} has several public zones named {name} "
                f"({', '.join(sorted(zone.id for zone in twins))}), and their NS records do not "
                f"tell which is delegated. Set {self._field} to that one."
            )
        return named[0]

    def _servers(self, zone: HostedZone, name: str) -> set[str] | None:
        try:
            return {host.lower().rstrip(".") for host in self._name_servers(zone.id, name)}
        except CredentialsRefused:
            return None

    def _list(self, apex: str) -> list[HostedZone]:
        expires, zones = self._listed.get(apex, (0.0, []))
        if expires <= time.monotonic():
            zones = [zone for zone in self._fetch(apex) if within(zone.name, apex)]
            self._listed[apex] = (time.monotonic() + _CACHE_SECONDS, zones)
            self._chosen = {}
        return zones


def within(name: str, zone: str) -> bool:
    return name == zone or name.endswith(f".{zone}")
