"""What a user may choose about DNS-01, apart from the provider."""

import ipaddress
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import urlsplit

from solvers.model import limits
from solvers.model.dns_names import canonical
from solvers.model.text import printable


class Server(NamedTuple):
    host: str
    """An address or a host name; for DNS over HTTPS, the URL."""
    port: int = 53

    @classmethod
    def parse(cls, text: str) -> "Server":
        with suppress(ValueError):
            return cls(str(ipaddress.ip_address(text)))
        with suppress(ValueError):
            is_url = text.startswith("https://")
            parts = urlsplit(text if is_url else "//" + text)
            if parts.hostname and parts.port != 0 and "@" not in parts.netloc:
                if ":" not in parts.hostname:
                    canonical(parts.hostname)
                if is_url:
                    return cls(text, parts.port or 443)
                if parts.netloc == text:
                    return cls(parts.hostname, parts.port or 53)
        shown = printable(text.rpartition("@")[2], 80)
        raise ValueError(f"the name server {shown!r} is not HOST, HOST:PORT or an https:// URL")

    @property
    def is_https(self) -> bool:
        return self.host.startswith("https://")

    def __str__(self) -> str:
        if self.is_https:
            # The path of a private resolver's URL is often its password.
            return "https://" + urlsplit(self.host).netloc
        if self.port == 53:
            return self.host
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True, slots=True)
class Dns01Settings:
    """Raises ValueError, naming the setting, for a value that cannot work."""

    nameservers: tuple[str, ...] = ()
    """The resolvers for every lookup. Without any, those of the system."""
    recursive_only: bool = False
    """Check through the resolvers, and contact nothing else."""
    follow_cnames: bool = False
    zone: str | None = None
    ttl: int | None = None
    settle: float | None = None
    """Seconds to wait after the check passes, in place of the time that the provider declares."""
    first_check_delay: float = 0.0
    check: bool = True
    """False when the caller waits instead of checking, so DNS may not show us the record."""

    def __post_init__(self) -> None:
        if len(self.nameservers) > limits.MAX_NAMESERVERS:
            raise ValueError(f"at most {limits.MAX_NAMESERVERS} name servers can be listed")
        for text in self.nameservers:
            Server.parse(text)
        if self.zone is not None:
            object.__setattr__(self, "zone", canonical(self.zone))
        for setting, seconds in (
            ("TTL", self.ttl),
            ("settle time", self.settle),
            ("first check delay", self.first_check_delay),
        ):
            if seconds is not None and not 0 <= seconds <= limits.LONGEST_DNS_SETTING:
                raise ValueError(
                    f"the {setting} must be from 0 to {limits.LONGEST_DNS_SETTING} seconds"
                )


@lru_cache(256)
def settings_of(
    nameservers: tuple[str, ...], recursive_only: bool, follow_cnames: bool, check: bool
) -> Dns01Settings:
    """Each pass of each challenge asks for the same few."""
    return Dns01Settings(nameservers, recursive_only, follow_cnames, check=check)
