"""The DNS-01 part of a journal: all that cleanup needs once the Challenge and issuer are gone."""

from typing import Any

import msgspec

from solvers.dns01.placement import Entry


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


class Dns01Entry(msgspec.Struct, rename="camel", frozen=True, omit_defaults=True):
    """Times are seconds since the epoch."""

    choice: Choice
    record: Entry
    nameservers: tuple[str, ...] = ()
    recursive_only: bool = False
    follow_cnames: bool = False
    unchecked: bool = False
    cached_until: float | None = None
    """Until when the CA's resolver may hold the name, if that is longer than the record's TTL."""
    clean_again_at: float | None = None
    """When a write that was given up on can no longer land."""
