"""The DNS-01 part of a journal: all that cleanup needs once the Challenge and issuer are gone."""

import sys
from collections.abc import Mapping
from typing import Any

import msgspec

from solvers.dns01 import Entry, Settings


class Choice(msgspec.Struct, rename="camel", frozen=True, omit_defaults=True):
    """A provider, and on whose authority it is used."""

    provider: str
    """Its name; for a webhook solver, the solver's."""
    config: Any
    """As the issuer has it, so with references in place of secrets."""
    namespace: str
    """Where those references lead."""
    namespaced: bool
    """Whether a tenant may have written the config."""
    webhook_group: str = ""
    one_at_a_time: bool = False

    @property
    def realm(self) -> str:
        """The same for issuers that write to one service, whichever Secret each of them names."""
        if self.webhook_group:
            # A webhook finds its credentials by namespace, in ways that we cannot see.
            return f"{self.provider}.{self.webhook_group} {self.namespace}"
        config = self.config if isinstance(self.config, Mapping) else {}
        plain = {name: value for name, value in config.items() if not name.endswith("SecretRef")}
        return sys.intern(f"{self.provider} {msgspec.json.encode(plain, order='sorted').decode()}")


class Dns01Entry(msgspec.Struct, rename="camel", frozen=True, omit_defaults=True):
    choice: Choice
    record: Entry
    nameservers: tuple[str, ...] = ()
    recursive_only: bool = False
    follow_cnames: bool = False
    unchecked: bool = False
    in_doubt: bool = False
    """A write was given up on and may still land, so the cleanup must run twice."""
    cached_for: float | None = None
    """Seconds that the CA's resolver may hold the name, unless the accept and TTL say as much."""

    @classmethod
    def of(cls, choice: Choice, record: Entry, settings: Settings) -> "Dns01Entry":
        return cls(
            choice,
            record,
            settings.nameservers,
            settings.recursive_only,
            settings.follow_cnames,
            unchecked=not settings.check,
        )

    @property
    def settings(self) -> Settings:
        """Those that cleanup needs."""
        return Settings(
            self.nameservers, self.recursive_only, self.follow_cnames, check=not self.unchecked
        )
