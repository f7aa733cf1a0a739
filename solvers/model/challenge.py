"""The Challenge, its key and its outcomes: plain data, no I/O."""

import hashlib
import ipaddress
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import lru_cache
from typing import Any

from solvers.model.reasons import Fault, Reason
from solvers.model.resources import ChallengeStatus
from solvers.model.text import parse_duration, printable

KEY_LABEL = "acme-solver.io/challenge"
INSTALL_LABEL = "acme-solver.io/install"
SETTING_PREFIX = "acme-solver.io/"
CERT_MANAGER_FINALIZERS = frozenset(
    {"acme.cert-manager.io/finalizer", "finalizer.acme.cert-manager.io"}
)

_DNS_NAME = re.compile(r"(?=.{1,253}\Z)[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")
_TOKEN = re.compile(r"[A-Za-z0-9_=-]{1,255}")
_KEY = re.compile(r"[A-Za-z0-9_=.-]{1,512}")


class Type(StrEnum):
    HTTP01 = "HTTP-01"
    DNS01 = "DNS-01"

    @property
    def solver_field(self) -> str:
        return self.name.lower()


class Source(StrEnum):
    CERT_MANAGER = "cert-manager"
    NATIVE = "native"


class Verdict(StrEnum):
    """The states from which a Challenge never moves."""

    VALID = "valid"
    INVALID = "invalid"
    EXPIRED = "expired"
    ERRORED = "errored"


FINAL_STATES = frozenset(Verdict)


@lru_cache(maxsize=2048)
def challenge_key(namespace: str, type_: str, dns_name: str, token: str) -> str:
    """Names the ACME challenge, not the object: a recreated Challenge has the same key."""
    parts = "\n".join((namespace, type_, dns_name, token))
    return hashlib.sha256(parts.encode()).hexdigest()[:20]


def object_name(key: str) -> str:
    """The name of a challenge's Lease, Pod, Service and route."""
    return f"acme-solver-{key}"


def is_ip_address(identifier: str) -> bool:
    if ":" not in identifier and not identifier[-1:].isdigit():
        return False
    try:
        ipaddress.ip_address(identifier)
    except ValueError:
        return False
    return "%" not in identifier


@dataclass(frozen=True, slots=True)
class IssuerRef:
    kind: str
    name: str


@dataclass(frozen=True, slots=True)
class Challenge:
    """One Challenge or SolverChallenge object, as read and not yet validated."""

    source: Source
    namespace: str
    name: str
    uid: str
    created: float
    key: str
    type: Type
    dns_name: str
    token: str
    answer: str
    """`spec.key`: the HTTP body, or the TXT value."""
    solver: Mapping[str, Any]
    wildcard: bool = False
    url: str = ""
    authorization_url: str = ""
    issuer_ref: IssuerRef | None = None
    order: str = ""
    """The name of the Order that owns it, if one does."""
    deleting: bool = False
    held_by_cert_manager: bool = False
    """Whether it has one of the finalizers of cert-manager's solver."""
    status: ChallengeStatus = field(default_factory=ChallengeStatus)
    rehearsal: bool = False
    """Whether it is a trial. Its name and UID are then those of the Rehearsal."""

    @property
    def finished(self) -> bool:
        return self.deleting or self.status.state in FINAL_STATES

    @property
    def solver_config(self) -> Mapping[str, Any]:
        """The `http01` or `dns01` block."""
        config = self.solver.get(self.type.solver_field)
        if not isinstance(config, Mapping):
            raise Fault(
                Reason.UNKNOWN_SOLVER,
                f"spec.solver.{self.type.solver_field} is missing, and the type is {self.type}. "
                "Add that block to the issuer's solver.",
            )
        return config

    @property
    def wait_instead_of_check(self) -> float | None:
        text = self.solver.get("waitInsteadOfSelfCheck")
        try:
            return None if text is None else parse_duration(str(text))
        except ValueError as error:
            raise _malformed("solver.waitInsteadOfSelfCheck", str(error)) from None

    def validate(self) -> None:
        """Refuse fields that cannot go safely into an argument, a URL or a DNS record."""
        if is_ip_address(self.dns_name):
            if self.type is not Type.HTTP01:
                raise _malformed("type", "an IP address can be proved only through HTTP-01")
        elif not _DNS_NAME.fullmatch(self.dns_name):
            shown = printable(self.dns_name, 80)
            raise _malformed("dnsName", f"{shown!r} is not an ASCII DNS name or an IP address")
        if not _TOKEN.fullmatch(self.token):
            raise _malformed("token", "it must be 1 to 255 base64url characters")
        if not _KEY.fullmatch(self.answer):
            raise _malformed("key", "it must be 1 to 512 base64url characters and dots")
        if self.source is Source.CERT_MANAGER:
            for name, url in (("url", self.url), ("authorizationURL", self.authorization_url)):
                if not url.startswith(("https://", "http://")) or not url.isprintable():
                    raise _malformed(name, "it must be an https:// or http:// URL")
        _ = self.solver_config, self.wait_instead_of_check


def _malformed(name: str, problem: str) -> Fault:
    return Fault(
        Reason.INVALID_CHALLENGE,
        f"spec.{name}: {problem}. Correct it in the issuer or request that made this challenge.",
    )
