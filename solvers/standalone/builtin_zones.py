"""Which names the server answers itself, and where a domain's challenges go among them."""

import uuid
from collections.abc import Iterable

from solvers.model import limits
from solvers.standalone import identifiers
from solvers.standalone.errors import SetupError
from solvers.standalone.server_config import BUILTIN, ZoneEntry


def subdomain_of(domain: str) -> str:
    """The same for every client of the domain, so that one CNAME serves them all for good."""
    return str(uuid.uuid5(uuid.NAMESPACE_DNS, domain))


def ttl_of(zone: ZoneEntry) -> int:
    return limits.BUILTIN_TTL if zone.ttl is None else int(zone.ttl)


class BuiltinZones:
    def __init__(self, zones: Iterable[ZoneEntry]) -> None:
        self._all = {zone.name: zone for zone in zones}
        self.names = [name for name, zone in self._all.items() if zone.builtin]

    def holding(self, name: str) -> ZoneEntry | None:
        """None also where a provider's zone is the closer one."""
        zone = identifiers.closest_zone(name, self._all)
        return zone if zone and zone.builtin else None

    def first(self) -> str:
        if not self.names:
            raise SetupError(f'This needs --config with a zone whose provider is "{BUILTIN}".')
        return self.names[0]

    def homes_of(self, domain: str) -> list[str]:
        """Whoever may answer for the domain may write at these."""
        return [f"{subdomain_of(domain)}.{zone}" for zone in self.names]

    def delegation_of(self, domain: str) -> str:
        """The record for the domain's owner to make."""
        return f"{identifiers.CHALLENGE_LABEL}.{domain}. CNAME {self.homes_of(domain)[0]}."
