"""Whether CAA records let a CA issue for a name (RFC 8659)."""

from collections.abc import Sequence
from typing import NamedTuple

_CRITICAL = 128
_KNOWN_TAGS = (
    "issue",
    "issuewild",
    "iodef",
    "issuemail",
    "issuevmc",
    "contactemail",
    "contactphone",
)


class Property(NamedTuple):
    flags: int
    tag: str
    value: str


class Request(NamedTuple):
    identities: Sequence[str]
    """The names that the CA answers to in CAA. Empty if it does not say."""
    wildcard: bool
    method: str
    account: str


class Objection(NamedTuple):
    problem: str
    """Goes on from "The CAA policy at NAME"."""
    certain: bool = True
    """False when it depends on which CA this is, and the CA does not say."""


def objection(properties: Sequence[Property], request: Request) -> Objection | None:
    for each in properties:
        if each.flags & _CRITICAL and each.tag not in _KNOWN_TAGS:
            return Objection(f"has the critical tag {each.tag}, which no CA knows. Remove it.")
    wild = request.wildcard and any(each.tag == "issuewild" for each in properties)
    tag = "issuewild" if wild else "issue"
    grants = [_grant(each.value) for each in properties if each.tag == tag]
    if not grants:
        return None
    allowed = ", ".join(sorted({ca for ca, _ in grants if ca}))
    if not request.identities and allowed:
        return Objection(f"allows only {allowed}. Make sure that your CA is one of them.", False)
    ours = [limits for ca, limits in grants if ca in request.identities]
    if not ours:
        identity = next(iter(request.identities), "YOUR-CA")
        who = f"only {allowed}" if allowed else "no CA"
        return Objection(f'allows {who}. Add the record: CAA 0 {tag} "{identity}"')
    problems = [_unmet(limits, request) for limits in ours]
    return Objection(problems[0]) if all(problems) else None


def _grant(value: str) -> tuple[str, dict[str, str]]:
    ca, *parameters = value.split(";")
    pairs = (parameter.partition("=") for parameter in parameters)
    return ca.strip().lower(), {name.strip().lower(): text.strip() for name, _, text in pairs}


def _unmet(limits: dict[str, str], request: Request) -> str:
    """The limits of RFC 8657."""
    methods = limits.get("validationmethods")
    if request.method and methods is not None and request.method not in methods.split(","):
        return f"allows only {methods}. Add {request.method} to its validationmethods."
    if request.account and limits.get("accounturi", request.account) != request.account:
        return f"allows another ACME account. Add one with accounturi={request.account}"
    return ""
