"""The stored form of a challenge's journal, which is an annotation on its Lease.

Every later release must read what this one writes. Add only optional fields; any other change
needs a new FORMAT_VERSION and a migration.
"""

import sys
from collections.abc import Mapping
from enum import StrEnum
from functools import lru_cache
from typing import Any

import msgspec

from providers.api import TxtRecord
from solvers.model.challenge import Source, Type
from solvers.model.dns01_options import Dns01Settings
from solvers.model.dns_names import PREFIX
from solvers.model.reasons import Fault, Reason
from solvers.model.resources import Lease

FORMAT_VERSION = 1
ANNOTATION = "acme-solver.io/journal"


class Phase(StrEnum):
    PRESENTING = "presenting"
    ACCEPTING = "accepting"
    """The CA may have been sent to look: by us, or by the issuer of a SolverChallenge."""
    CLEANING = "cleaning"


class _Stored(msgspec.Struct, rename="camel", frozen=True, omit_defaults=True):
    pass


class Slot(_Stored, frozen=True):
    """The one object that is kept of a kind, and how often it had to be put back."""

    name: str = ""
    uid: str = ""
    settings: str = ""
    """A digest of what it was made from; empty for an adopted object."""
    losses: int = 0
    cause: str = ""
    not_before: float = 0.0


class IngressEdit(_Stored, frozen=True):
    """A path that may have been added to a user's Ingress."""

    name: str
    host: str
    path: str


class Http01Entry(_Stored, frozen=True):
    pod: Slot = Slot()
    service: Slot = Slot()
    route: Slot = Slot()
    edit: IngressEdit | None = None
    exact_path_refused: bool = False
    node_port_refused: bool = False


class Entry(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    """A value that may have been written, and where. This is stored data."""

    origin: str
    """The name that the CA asks for."""
    name: str
    zone: str
    """Empty for a value that someone else wrote, until its place has been looked up."""
    value: str
    ttl: int
    slot: str | None = None
    """For a provider that holds few values: the name whose slots this one uses."""
    older: tuple[str, ...] = ()
    """The values that were in those slots first, and so are evicted before this one."""

    @property
    def record(self) -> TxtRecord:
        return TxtRecord(self.name, self.value, self.ttl, self.origin.removeprefix(PREFIX))

    def __str__(self) -> str:
        return f'{self.name}. TXT "{self.value}"' + (f" in zone {self.zone}" if self.zone else "")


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
    def of(cls, choice: Choice, record: Entry, settings: Dns01Settings) -> "Dns01Entry":
        return cls(
            choice,
            record,
            settings.nameservers,
            settings.recursive_only,
            settings.follow_cnames,
            unchecked=not settings.check,
        )

    @property
    def settings(self) -> Dns01Settings:
        """Those that cleanup needs."""
        return Dns01Settings(
            self.nameservers, self.recursive_only, self.follow_cnames, check=not self.unchecked
        )


class Journal(msgspec.Struct, rename="camel", frozen=True, omit_defaults=True):
    """Times are seconds since the epoch."""

    version: int
    install: str
    source: Source
    namespace: str
    name: str
    uid: str
    type: Type
    dns_name: str
    phase: Phase
    accepted_at: float | None = None
    accept_confirmed: bool = False
    ca_retry_at: float | None = None
    http01: Http01Entry | None = None
    dns01: Dns01Entry | None = None


class _Versioned(msgspec.Struct):
    version: int


def encode(journal: Journal) -> str:
    return msgspec.json.encode(journal).decode()


@lru_cache(maxsize=256)
def _read(text: str) -> tuple[int, Journal | None]:
    """One pass asks for the same journal several times."""
    version = msgspec.json.decode(text, type=_Versioned).version
    return version, msgspec.json.decode(text, type=Journal) if version == FORMAT_VERSION else None


def decode(lease: Lease) -> Journal:
    text = lease.metadata.annotations.get(ANNOTATION, "")
    name = f"{lease.metadata.namespace}/{lease.metadata.name}"
    try:
        version, entry = _read(text)
        if entry:
            return entry
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise Fault(
            Reason.JOURNAL_UNREADABLE,
            f"The journal on Lease {name} is damaged ({error}). Remove any record that it names, "
            "then delete the Lease.",
        ) from None
    raise Fault(
        Reason.JOURNAL_UNREADABLE,
        f"The journal on Lease {name} has format {version}, and this release reads format "
        f"{FORMAT_VERSION}. Run the newer release until that Lease is gone.",
    )
