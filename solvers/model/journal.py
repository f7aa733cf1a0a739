"""The stored form of a challenge's journal, which is an annotation on its Lease.

Every later release must read what this one writes. Add only optional fields; any other change
needs a new FORMAT_VERSION and a migration.
"""

import re
import sys
from collections.abc import Mapping
from enum import StrEnum
from functools import lru_cache
from typing import Annotated, Any

import msgspec

from providers.api import TxtRecord
from solvers.model import limits
from solvers.model.challenge import Challenge, Source, Type
from solvers.model.dns01_options import Dns01Settings, settings_of
from solvers.model.dns_names import PATH_SEGMENT, PREFIX, require_askable
from solvers.model.reasons import Fault, Reason
from solvers.model.resources import Lease
from solvers.model.text import printable
from solvers.model.ways import Way

FORMAT_VERSION = 1
ANNOTATION = "acme-solver.io/journal"
# What no release has written is refused when a journal is read, so that no rule meets it.
_Name = Annotated[str, msgspec.Meta(pattern=r"\A[a-z0-9][a-z0-9.-]{0,252}\Z")]
_NameOrNone = Annotated[str, msgspec.Meta(pattern=r"\A([a-z0-9][a-z0-9.-]{0,252})?\Z")]
_Time = Annotated[float, msgspec.Meta(ge=0, le=1e11)]
_Count = Annotated[int, msgspec.Meta(ge=0, le=10**9)]
_TXT_VALUE = re.compile(r"[ -~]{1,512}")


class Phase(StrEnum):
    PRESENTING = "presenting"
    ACCEPTING = "accepting"
    """The CA may have been sent to look: by us, or by the issuer of a SolverChallenge."""
    CLEANING = "cleaning"


class _Stored(msgspec.Struct, rename="camel", frozen=True, omit_defaults=True):
    pass


class Slot(_Stored, frozen=True):
    """The one object that is kept of a kind, and how often it had to be put back."""

    name: _NameOrNone = ""
    uid: str = ""
    settings: str = ""
    """A digest of what it was made from; empty for an adopted object."""
    losses: _Count = 0
    cause: str = ""
    not_before: _Time = 0.0


class IngressEdit(_Stored, frozen=True):
    """A path that may have been added to a user's Ingress."""

    name: str
    host: str
    path: str


class Bridge(_Stored, frozen=True):
    """The Service that leads to the responder. The namespace's challenges share it."""

    name: Annotated[str, msgspec.Meta(pattern=r"^[a-z0-9-]{1,63}\Z")]
    service_type: str = ""
    annotations: dict[str, str] = {}


class ResponderEntry(_Stored, frozen=True):
    """A token for the responder. One that no ConfigMap could hold would stop all the others."""

    way: Way
    key: Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{32}\Z")]
    answer: Annotated[str, msgspec.Meta(max_length=512)]
    bridge: Bridge | None = None


class Http01Entry(_Stored, frozen=True):
    pod: Slot = Slot()
    service: Slot = Slot()
    route: Slot = Slot()
    edit: IngressEdit | None = None
    exact_path_refused: bool = False
    node_port_refused: bool = False
    cpu_rationed: bool = False
    """The pod takes no higher a CPU limit than cert-manager's would."""
    for_f5: bool = False
    """The Service is named as cert-manager's are."""
    responder: ResponderEntry | None = None
    moved_at: float | None = None
    """When it began again in another way."""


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

    def validate(self) -> None:
        """Raises ValueError for what no release has written."""
        for name in (self.origin, self.name, self.zone or self.name, self.slot or self.name):
            require_askable(name)
        if not _TXT_VALUE.fullmatch(self.value):
            raise ValueError("the value is not 1 to 512 printable ASCII characters")
        if not 0 <= self.ttl <= limits.LONGEST_DNS_SETTING:
            raise ValueError(f"the TTL is not from 0 to {limits.LONGEST_DNS_SETTING} seconds")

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

    def __post_init__(self) -> None:
        self.record.validate()
        choice = self.choice
        # Each may become part of a path that is called with our token.
        for segment in (choice.provider, choice.namespace, choice.webhook_group or "none"):
            if not PATH_SEGMENT.fullmatch(segment):
                raise ValueError(f"{printable(segment, 80)!r} is not a DNS name")
        if not 0 <= (self.cached_for or 0) <= 2 * limits.LONGEST_DNS_SETTING:
            raise ValueError("cachedFor is longer than any TTL, or negative")
        _ = self.settings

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
        return settings_of(
            self.nameservers, self.recursive_only, self.follow_cnames, not self.unchecked
        )


class Journal(msgspec.Struct, rename="camel", frozen=True, omit_defaults=True):
    """Times are seconds since the epoch."""

    version: int
    install: str
    source: Source
    namespace: _Name
    name: _Name
    uid: str
    type: Type
    dns_name: str
    phase: Phase
    accepted_at: _Time | None = None
    accept_confirmed: bool = False
    ca_retry_at: _Time | None = None
    rests: _Count = 0
    """How often it has given up its objects to stay within --max-parked."""
    rest_until: _Time | None = None
    rest_cause: str = ""
    """Its status reason when it did."""
    http01: Http01Entry | None = None
    dns01: Dns01Entry | None = None
    rehearsal: bool = False
    """A release that lacks this field finds no such SolverChallenge, and so cleans up."""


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


def blank(challenge: Challenge, install: str) -> Journal:
    return Journal(
        version=FORMAT_VERSION,
        install=install,
        source=challenge.source,
        namespace=challenge.namespace,
        name=challenge.name,
        uid=challenge.uid,
        type=challenge.type,
        dns_name=challenge.dns_name,
        phase=Phase.PRESENTING,
        rehearsal=challenge.rehearsal,
    )


def other_install(install: str) -> Fault:
    return Fault(
        Reason.OTHER_INSTALL,
        f"The install {install!r} is working on this challenge. Give each install its own "
        "namespaces with --namespace.",
    )
