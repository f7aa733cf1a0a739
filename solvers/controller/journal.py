"""The stored form of a challenge's journal, which is an annotation on its Lease.

Every later release must read what this one writes. Add only optional fields; any other change
needs a new FORMAT_VERSION and a migration.
"""

from enum import StrEnum
from functools import lru_cache

import msgspec

from solvers.challenge import Source, Type
from solvers.controller.dns01.entry import Dns01Entry
from solvers.http01.entry import Http01Entry
from solvers.kube.objects import Lease
from solvers.reasons import Blocked, Reason

FORMAT_VERSION = 1
ANNOTATION = "acme-solver.io/journal"


class Phase(StrEnum):
    PRESENTING = "presenting"
    ACCEPTING = "accepting"
    """The CA may have been sent to look: by us, or by the issuer of a SolverChallenge."""
    CLEANING = "cleaning"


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
        raise Blocked(
            Reason.JOURNAL_UNREADABLE,
            f"The journal on Lease {name} is damaged ({error}). Remove any record that it names, "
            "then delete the Lease.",
        ) from None
    raise Blocked(
        Reason.JOURNAL_UNREADABLE,
        f"The journal on Lease {name} has format {version}, and this release reads format "
        f"{FORMAT_VERSION}. Run the newer release until that Lease is gone.",
    )
