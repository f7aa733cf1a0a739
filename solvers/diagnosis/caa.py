"""Whether CAA records let the issuer's CA issue for a name (RFC 8659)."""

import asyncio
import base64
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from dns.rdatatype import CAA

from solvers.acme.wire import HttpsWire, NoReply
from solvers.diagnosis.chain import Link, State
from solvers.diagnosis.fields import dig, list_at, text_at
from solvers.dns01.view import View
from solvers.model.dns_names import parent
from solvers.model.reasons import Fault, Reason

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
# Shorter than the controller's, since a person is waiting.
_TIMEOUT = 10.0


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


def objection(properties: Sequence[Property], request: Request) -> tuple[State, str]:
    """BROKEN when the CA is sure to refuse, and WARNING when that depends on what is unknown."""
    for each in properties:
        if each.flags & _CRITICAL and each.tag not in _KNOWN_TAGS:
            return State.BROKEN, f"has the critical tag {each.tag}, which no CA knows. Remove it."
    wild = request.wildcard and any(each.tag == "issuewild" for each in properties)
    tag = "issuewild" if wild else "issue"
    grants = [_grant(each.value) for each in properties if each.tag == tag]
    if not grants:
        return State.OK, ""
    allowed = ", ".join(sorted({ca for ca, _ in grants if ca}))
    if not request.identities and allowed:
        return State.WARNING, f"allows only {allowed}. Make sure that your CA is one of them."
    ours = [limits for ca, limits in grants if ca in request.identities]
    if not ours:
        identity = next(iter(request.identities), "YOUR-CA")
        who = f"only {allowed}" if allowed else "no CA"
        return State.BROKEN, f'allows {who}. Add the record: CAA 0 {tag} "{identity}"'
    problems = [_unmet(limits, request) for limits in ours]
    return (State.BROKEN, problems[0]) if all(problems) else (State.OK, "")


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


class Caa:
    def __init__(self) -> None:
        self._identities: dict[str, asyncio.Task[list[str]]] = {}

    async def link(
        self, view: View, issuer: Any, domain: str, wildcard: bool, method: str
    ) -> Link | None:
        """None where there are no CAA records, or none can be read from here."""
        name = domain
        with suppress(Fault):
            while name and not (properties := await _properties(view, name)):
                name = parent(name)
            if not name:
                return None
            acme = dig(issuer.spec, "acme")
            server = text_at(acme, "server")
            if server not in self._identities:
                self._identities[server] = asyncio.create_task(_identities_of(acme))
            account = text_at(issuer.status, "acme", "uri")
            request = Request(await self._identities[server], wildcard, method, account)
            state, problem = objection(properties, request)
            if state is State.OK:
                return Link("CAA", name, state, "allows the CA")
            cause = f"The CAA policy at {name} {problem}"
            return Link("CAA", name, state).fail(Reason.CAA_FORBIDS, cause, state)
        return None


async def _properties(view: View, name: str) -> list[Property]:
    reply = await view.resolve(name, CAA)
    return [
        Property(each.flags, each.tag.decode("latin-1").lower(), each.value.decode("latin-1"))
        for rrset in reply.answer
        if rrset.rdtype == CAA
        for each in rrset
    ]


async def _identities_of(acme: object) -> list[str]:
    """From the CA's directory, which needs no account."""
    try:
        bundle = base64.b64decode(text_at(acme, "caBundle"))
        wire = HttpsWire(bundle, dig(acme, "skipTLSVerify") is True)
        try:
            reply = await asyncio.wait_for(wire.send("GET", text_at(acme, "server")), _TIMEOUT)
        finally:
            await wire.close()
        directory = msgspec.json.decode(reply.body)
    except (NoReply, TimeoutError, ValueError, RecursionError, msgspec.DecodeError):
        return []
    return [str(each).lower() for each in list_at(directory, "meta", "caaIdentities")]
