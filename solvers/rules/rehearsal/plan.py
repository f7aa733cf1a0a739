"""From a Certificate and its issuer to one trial for each name, or the reason why there is none.

A trial is a challenge of our own making. The rules solve it as they do a SolverChallenge, but with
the issuer's authority, and it ends where that would turn Ready.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from solvers.model import limits
from solvers.model.challenge import Challenge, IssuerRef, Source, Type, challenge_key, is_ip_address
from solvers.model.fields import condition_in, dig, list_at, text_at
from solvers.model.issuer import Issuer, registration
from solvers.model.reasons import Fault, Reason
from solvers.model.rehearsal import CertificateTimes, Finding, Prospect, Rehearsal
from solvers.model.resources import Untyped
from solvers.model.settings import Settings
from solvers.model.text import digest_of, printable
from solvers.rules import caa
from solvers.rules.provider_choice import read_dns01_settings
from solvers.rules.rehearsal.precedence import makes_objects
from solvers.rules.selection import pick_solver, with_overrides

Policy = tuple[str, Sequence[caa.Property]]
"""CAA records, and the name that they are at."""

WOULD_HARM = frozenset({Reason.WILDCARD_SHADOWED, Reason.DNS_INTERCEPTED})
"""Mere warnings for a real challenge. A trial that meets one writes no TXT value."""
# These say that we could not look, and nothing about the renewal.
_OUR_OWN = WOULD_HARM | frozenset(
    {
        Reason.CERTIFICATE_NOT_FOUND,
        Reason.NOT_TESTABLE,
        Reason.DRAINING,
        Reason.OTHER_INSTALL,
        Reason.JOURNAL_UNREADABLE,
        Reason.KUBERNETES_UNAVAILABLE,
        Reason.INTERNAL_ERROR,
    }
)


class Facts(Struct, frozen=True):
    """What is read once, before the trials."""

    certificate: Untyped | None = None
    issuer: Issuer | None = None
    solvers: Sequence[object] = ()
    obstacle: Finding | None = None
    """What ends the rehearsal before any name is tried."""
    thumbprint: str = ""
    identities: Sequence[str] = ()
    policies: Mapping[str, Policy | Fault] = {}
    """By name, without `*.`."""
    ingress_hosts: frozenset[str] = frozenset()
    """Those that the namespace's own Ingresses have rules for. A rule for any host has ""."""


class Part(Struct, frozen=True):
    """One name."""

    name: str
    type: str
    ending: Finding
    """With a trial, what its passing means. Without one, why there is none."""
    trial: Challenge | None = None


def finding_of(reason: Reason, message: str) -> Finding:
    tells = reason.is_fault and reason not in _OUR_OWN
    return Finding(Prospect.WILL_FAIL if tells else Prospect.NOT_TESTED, reason, message)


def issuer_ref(certificate: Untyped) -> IssuerRef:
    """Raises `Fault` for an issuer that is not cert-manager's own."""
    group, kind, name = (
        text_at(certificate.spec, "issuerRef", field) for field in ("group", "kind", "name")
    )
    if group not in ("", "cert-manager.io") or kind not in ("", "Issuer", "ClusterIssuer"):
        raise Fault(Reason.NOT_TESTABLE, "Its issuer is an external one, so it has no challenges.")
    return IssuerRef(kind or "Issuer", name)


def require_orderable(certificate: Untyped, issuer: Issuer, spec: object) -> None:
    """Raises `Fault` for what stops a renewal before it has a challenge. `spec` is the issuer's."""
    if issuer.object is None:
        where = f" in namespace {issuer.resource_namespace}" * issuer.namespaced
        raise Fault(
            Reason.ISSUER_NOT_FOUND, f"issuerRef names {issuer}, which does not exist{where}."
        )
    if dig(spec, "acme") is None:
        raise Fault(Reason.NOT_TESTABLE, "Its issuer is not an ACME one, so it has no challenges.")
    ready = next((c for c in issuer.object.status.conditions if c.type == "Ready"), None)
    if not ready or ready.status != "True":
        why = (ready and ready.message) or "cert-manager has not set it up."
        raise Fault(Reason.ISSUER_NOT_READY, f"{issuer} is not ready: {why}")
    registration(issuer)
    if (issuing := condition_in(certificate.status, "Issuing")).reason == "Denied":
        raise Fault(Reason.REQUEST_NOT_APPROVED, f"Its last request was denied: {issuing.message}")
    if not 0 < len(names_of(certificate)) <= limits.MOST_REHEARSED_NAMES:
        raise Fault(
            Reason.NOT_TESTABLE,
            f"It must have from 1 to {limits.MOST_REHEARSED_NAMES} DNS names and IP addresses.",
        )


def names_of(certificate: Untyped) -> list[str]:
    spec = certificate.spec
    listed = (spec.get("commonName"), *list_at(spec, "dnsNames"), *list_at(spec, "ipAddresses"))
    names = (printable(name, 256).lower() for name in listed if name and isinstance(name, str))
    return list(dict.fromkeys(names))


def times_of(certificate: Untyped | None) -> CertificateTimes:
    with suppress(msgspec.ValidationError):
        return msgspec.convert(certificate.status if certificate else {}, CertificateTimes)
    return CertificateTimes()


def plan(rehearsal: Rehearsal, facts: Facts, settings: Settings) -> tuple[Part, ...]:
    if facts.obstacle or not facts.certificate:
        return ()
    return tuple(_part(rehearsal, facts, settings, name) for name in names_of(facts.certificate))


def _part(rehearsal: Rehearsal, facts: Facts, settings: Settings, name: str) -> Part:
    assert facts.certificate and facts.issuer
    meta, issuer, type_ = facts.certificate.metadata, facts.issuer, ""
    try:
        if (number := pick_solver(facts.solvers, name, meta.labels)) is None:
            hint = " A wildcard needs a dns01 solver." * name.startswith("*.")
            message = f"No solver of {issuer} fits {name}.{hint} Check each solver's selector."
            raise Fault(Reason.NO_MATCHING_SOLVER, message)
        solver = with_overrides(facts.solvers[number], meta)
        is_http = solver.get("http01") is not None and not name.startswith("*.")
        type_ = Type.HTTP01 if is_http else Type.DNS01
        ending = _caa_doubt(facts, name, type_) or Finding(Prospect.WILL_RENEW)
        if is_http and _would_take_over(facts, settings, name, solver):
            raise Fault(
                Reason.NOT_TESTABLE,
                f"Only a wildcard Ingress rule serves {name}. With nginx and others, the solver's "
                "rule for that very host takes the site offline, so none was made. Give the host "
                "a rule of its own.",
            )
        if not is_http and read_dns01_settings(solver["dns01"], issuer, settings).recursive_only:
            raise Fault(
                Reason.NOT_TESTABLE,
                "DNS-01 is checked through resolvers only. They would cache a rehearsal's answers "
                "and hide a real challenge's record, so nothing was written.",
            )
    except Fault as fault:
        return Part(name, type_, finding_of(fault.reason, fault.message))
    if solver.get("waitInsteadOfSelfCheck") is not None:
        solver["waitInsteadOfSelfCheck"] = "0s"
        ending = finding_of(
            Reason.NOT_TESTABLE,
            "The answer could be put in place, but waitInsteadOfSelfCheck rules out checking it.",
        )
    return Part(name, type_, ending, _trial(rehearsal, facts, name, type_, solver))


def _would_take_over(facts: Facts, settings: Settings, name: str, solver: object) -> bool:
    assert facts.issuer
    hosts, covering = facts.ingress_hosts, {"", f"*.{name.partition('.')[2]}"}
    if name in hosts or is_ip_address(name) or not hosts & covering:
        return False
    uses_ingress = dig(solver, "http01", "ingress") is not None
    return uses_ingress and makes_objects(facts.issuer.options, settings.ways)


def _caa_doubt(facts: Facts, name: str, type_: Type) -> Finding | None:
    """Raises `Fault` if the CA is sure to refuse."""
    assert facts.issuer
    policy = facts.policies.get(name.removeprefix("*."), ("", ()))
    if isinstance(policy, Fault):
        message = f"Its CAA records cannot be read, and a CA must read them. {policy.message}"
        return Finding(Prospect.NOT_TESTED, policy.reason, message)
    account = registration(facts.issuer)[1].uri
    request = caa.Request(facts.identities, name.startswith("*."), type_.lower(), account)
    if not (found := caa.objection(policy[1], request)):
        return None
    message = f"The CAA policy at {policy[0]} {found.problem}"
    if found.certain:
        raise Fault(Reason.CAA_FORBIDS, message)
    return Finding(Prospect.NOT_TESTED, Reason.CAA_FORBIDS, message)


def _trial(
    rehearsal: Rehearsal, facts: Facts, name: str, type_: Type, solver: Mapping[str, Any]
) -> Challenge:
    assert facts.issuer
    meta, dns_name = rehearsal.metadata, name.removeprefix("*.").removesuffix(".")
    # The same after a restart, and a digest, so that no tenant can make it a token of the CA's.
    token = digest_of(f"rehearsal\n{meta.uid}\n{rehearsal.spec.run}\n{name}")
    # A responder outside the cluster knows only the account's thumbprint.
    answer = f"{token}.{facts.thumbprint}"
    return Challenge(
        source=Source.NATIVE,
        namespace=meta.namespace,
        name=meta.name,
        uid=meta.uid,
        created=meta.created,
        key=challenge_key(meta.namespace, type_, dns_name, token),
        type=type_,
        dns_name=dns_name,
        token=token,
        answer=answer if type_ is Type.HTTP01 else digest_of(answer),
        solver=solver,
        wildcard=name.startswith("*."),
        issuer_ref=IssuerRef(facts.issuer.kind, facts.issuer.name),
        rehearsal=True,
    )
