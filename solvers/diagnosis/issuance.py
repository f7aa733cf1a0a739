"""The links that are cert-manager's: Certificate, issuer, CertificateRequest and Order."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from solvers.diagnosis.chain import Link, State
from solvers.diagnosis.reader import ISSUERS, Hidden, Reader
from solvers.diagnosis.remedies import quoted
from solvers.diagnosis.scene import Scene
from solvers.diagnosis.subjects import names_in
from solvers.diagnosis.terminal import age
from solvers.model import limits
from solvers.model.fields import condition_in, dig, list_at, text_at
from solvers.model.reasons import Reason
from solvers.model.resources import Untyped
from solvers.rules.selection import pick_solver

GROUP = "cert-manager.io"
FAILED_STATES = ("invalid", "expired", "errored")
_NO_SOLVER = "no configured challenge solvers"
_SILENT = "cert-manager has not acted on it for {}. Check that its controller is running."


class Issuance(NamedTuple):
    """An issuer as `explain` sees it."""

    link: Link
    object: Untyped | None
    reference: str
    """How kubectl names it."""
    is_external: bool = False


def kubectl_reference(kind: str, namespace: str, name: str) -> str:
    return (namespace and f"-n {namespace} ") + quoted(f"{kind.lower()}/{name}")


def issuer_in(spec: object) -> tuple[str, str, str]:
    """The group, kind and name in its issuerRef."""
    group, kind, name = (text_at(spec, "issuerRef", field) for field in ("group", "kind", "name"))
    return group or GROUP, kind or "Issuer", name


async def issuer_named(reader: Reader, namespace: str, spec: object) -> Issuance:
    group, kind, name = issuer_in(spec)
    scope = "" if kind == "ClusterIssuer" else namespace
    reference = kubectl_reference(kind, scope, name)
    link = Link(kind, name, State.UNSEEN)
    if kind not in ISSUERS or group != GROUP:
        link.detail = "an external issuer"
        return Issuance(link, None, reference, is_external=True)
    try:
        issuer = await reader.get(ISSUERS[kind], scope, name)
    except Hidden:
        return Issuance(link, None, reference)
    if issuer is None:
        where = f" in namespace {scope}" if scope else ""
        link.fail(
            Reason.ISSUER_NOT_FOUND, f"issuerRef names {kind} {name}, which does not exist{where}."
        )
    elif (ready := condition_in(issuer.status, "Ready")).status != "True":
        why = (
            ready.message or "cert-manager has not set it up. Check that its controller is running."
        )
        link.fail(Reason.ISSUER_NOT_READY, f"{kind} {name} is not ready: {why}")
    else:
        link.state, link.detail = State.OK, text_at(issuer.spec, "acme", "server") or "not ACME"
    return Issuance(link, issuer, reference)


def hear_of_issuer(link: Link, request: Untyped) -> None:
    """For a user who may not read the issuer: cert-manager repeats its faults on the request."""
    message = condition_in(request.status, "Ready").message
    if link.state is not State.UNSEEN:
        return
    if re.match(r"Referenced \S+ not found", message):
        link.fail(Reason.ISSUER_NOT_FOUND, f"issuerRef names {link.kind} {link.name}. {message}")
    elif message.startswith("Referenced issuer does not have a Ready status"):
        cause = f"{link.kind} {link.name} is not ready. Its status says why: ask the operator."
        link.fail(Reason.ISSUER_NOT_READY, cause)


def certificate_link(certificate: Untyped, has_request: bool, now: float) -> Link:
    meta, status = certificate.metadata, certificate.status
    link = Link("Certificate", f"{meta.namespace}/{meta.name}", State.WAITING, "being issued")
    issuing = condition_in(status, "Issuing")
    if issuing.status != "True" and status.get("lastFailureTime"):
        link.detail = "issuing failed; cert-manager will try again"
        if not has_request:
            link.fail(ca_reason(issuing.message), issuing.message or "The last attempt failed.")
    elif condition_in(status, "Ready").status == "True":
        if issuing.status == "True":
            link.detail = "being renewed"
        else:
            link.state, link.detail = State.OK, f"valid until {text_at(status, 'notAfter')}"
    elif not (status or has_request) and now - meta.created > limits.STEP_OVERDUE_AFTER:
        link.fail(Reason.NO_CONTROLLER, _SILENT.format(age(now - meta.created)))
    if issuing.status == "True" and not has_request:
        _fail_if_stalled(link, certificate, "made no CertificateRequest", now)
    return link


def request_link(
    request: Untyped, order: Untyped | None, order_hidden: bool, issuer: Untyped | None, now: float
) -> Link:
    link = Link("CertificateRequest", request.metadata.name, State.OK, "approved")
    ready, denied = (condition_in(request.status, type_) for type_ in ("Ready", "Denied"))
    if ready.status == "True":
        link.detail = "issued"
    elif denied.status == "True":
        link.detail = "denied"
        link.fail(Reason.REQUEST_NOT_APPROVED, f"{denied.reason} denied it: {denied.message}")
    elif order and text_at(order.status, "state") in FAILED_STATES:
        pass  # The Order has the cause.
    elif ready.reason == "Failed":
        link.detail = "failed"
        link.fail(ca_reason(ready.message), ready.message)
    elif order or order_hidden:
        pass
    elif condition_in(request.status, "Approved").status == "True":
        link.state, link.detail = State.WAITING, ready.message or "approved"
        if issuer and "acme" in issuer.spec:
            _fail_if_stalled(link, request, "made no Order", now)
    else:
        link.state, link.detail = State.WAITING, "waiting for approval"
        if (waited := now - request.metadata.created) > limits.STEP_OVERDUE_AFTER:
            link.fail(Reason.REQUEST_NOT_APPROVED, f"No approver has ruled on it in {age(waited)}.")
    return link


async def order_link(
    scene: Scene, order: Untyped, issuer: Untyped | None, challenges: int | None
) -> Link:
    """`challenges` is how many it has, or None if they are hidden."""
    state, now = text_at(order.status, "state"), scene.now
    link = Link("Order", order.metadata.name, State.WAITING, state or "not yet placed")
    waited = now - order.metadata.created
    if state == "valid":
        link.state = State.OK
    elif state in FAILED_STATES:
        why = text_at(order.status, "reason") or f"The CA calls the order {state}."
        link.fail(ca_reason(why), why)
    elif state == "ready":
        _fail_if_stalled(link, order, "not finalized it", now)
    elif not challenges and (cause := await _no_solver(scene, order, issuer, challenges == 0)):
        link.fail(Reason.NO_MATCHING_SOLVER, cause)
    elif challenges == 0 and waited > limits.STEP_OVERDUE_AFTER and state in ("", "pending"):
        if order.status.get("url"):
            cause = f"cert-manager has made no Challenge in {age(waited)}. Its log says why."
            link.fail(Reason.NO_CONTROLLER, cause)
        else:
            cause = f"cert-manager has not got an order from the CA in {age(waited)}."
            link.fail(Reason.CA_UNAVAILABLE, cause + " It cannot reach the CA, or is not running.")
    return link


async def _no_solver(scene: Scene, order: Untyped, issuer: Untyped | None, has_none: bool) -> str:
    """Why cert-manager makes no Challenge for it, if its issuer's solvers are why."""
    names = list(_unsolvable(order, issuer)) if issuer else [name for name, _ in _offers(order)]
    advice = " A wildcard needs a dns01 solver." * any(name.startswith("*.") for name in names)
    advice += " Check each solver's selector."
    whose, listed = issuer_in(order.spec)[2], ", ".join(names)
    if issuer and names:
        return f"No solver of {whose} fits {listed}.{advice}"
    complaint = ""
    with suppress(Hidden):
        complaint = (await scene.reader.warnings_on(order)).get("Solver", "")
    if complaint and _NO_SOLVER not in complaint:
        return f"cert-manager says: {complaint}"
    # An issuer that is in sight has been mended since.
    if issuer or not names:
        return ""
    which = listed if len(names) == 1 else f"one of {listed}"
    if complaint:
        return f"No solver of {whose} fits {which}.{advice}"
    # Events last an hour. With the CA's offers in hand, choosing solvers is all that is left.
    has_offers = any(
        list_at(each, "challenges") for each in list_at(order.status, "authorizations")
    )
    if has_none and has_offers and scene.now - order.metadata.created > limits.STEP_OVERDUE_AFTER:
        return (
            f"cert-manager has made no Challenge, most likely since no solver of {whose} fits "
            f"{which}. You may not read that issuer.{advice}"
        )
    return ""


def _fail_if_stalled(link: Link, obj: Untyped, omission: str, now: float) -> None:
    """For a step that cert-manager takes at once when nothing is wrong."""
    writes = [entry.time.timestamp() for entry in obj.metadata.managed_fields if entry.time]
    if (waited := now - max(writes, default=obj.metadata.created)) > limits.STEP_OVERDUE_AFTER:
        link.fail(
            Reason.NO_CONTROLLER,
            f"cert-manager has {omission} in {age(waited)}. It is not running, or is refused: "
            f"see the {link.kind}'s Events and its log.",
        )


def ca_reason(message: str, otherwise: Reason = Reason.ORDER_FAILED) -> Reason:
    """From the CA's problem document, as cert-manager or the controller quotes it."""
    if re.search(r"error:rateLimited|: 429 ", message):
        return Reason.CA_RATE_LIMITED
    return Reason.CAA_FORBIDS if re.search(r"error:caa\b|CAA record", message) else otherwise


def _unsolvable(order: Untyped, issuer: Untyped) -> Iterator[str]:
    solvers = list_at(issuer.spec, "acme", "solvers")
    for name, types in _offers(order):
        if pick_solver(solvers, name, order.metadata.labels, types) is None:
            yield name


def _offers(order: Untyped) -> Iterator[tuple[str, list[str]]]:
    """Each name that is still to be proved, with the challenge types that the CA has offered."""
    authorizations = list_at(order.status, "authorizations")
    if not authorizations:
        yield from ((name, []) for name in dict.fromkeys(names_in(order.spec)))
    for each in authorizations:
        if text_at(each, "identifier") and text_at(each, "initialState") != "valid":
            name = ("*." if dig(each, "wildcard") else "") + text_at(each, "identifier")
            yield name, [text_at(offer, "type") for offer in list_at(each, "challenges")]
