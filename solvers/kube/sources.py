"""The two kinds of object that bring us work, read as one `Challenge`."""

from collections.abc import Mapping
from typing import Any

from solvers.kube import kinds
from solvers.model.challenge import (
    CERT_MANAGER_FINALIZERS,
    Challenge,
    IssuerRef,
    Source,
    Type,
    challenge_key,
)
from solvers.model.resources import ChallengeObject

KINDS = {Source.CERT_MANAGER: kinds.CHALLENGE, Source.NATIVE: kinds.SOLVER_CHALLENGE}
_TYPES = frozenset(Type)


def key_of(obj: ChallengeObject) -> str | None:
    """None for a type that we do not know: it may be another solver's to answer."""
    if _text(obj.spec, "type") not in _TYPES:
        return None
    # Challenges that lack a token must not wait for each other's turn.
    token = _text(obj.spec, "token") or obj.metadata.uid
    return challenge_key(obj.metadata.namespace, obj.spec["type"], dns_name_of(obj), token)


def issuer_ref(obj: ChallengeObject) -> IssuerRef:
    issuer = _block(obj.spec, "issuerRef")
    return IssuerRef(_text(issuer, "kind") or "Issuer", _text(issuer, "name"))


def read_challenge(source: Source, obj: ChallengeObject) -> Challenge | None:
    if not (key := key_of(obj)):
        return None
    meta, spec = obj.metadata, obj.spec
    owner = meta.controller
    return Challenge(
        source=source,
        namespace=meta.namespace,
        name=meta.name,
        uid=meta.uid,
        created=meta.created,
        key=key,
        type=Type(spec["type"]),
        dns_name=dns_name_of(obj),
        token=_text(spec, "token"),
        answer=_text(spec, "key"),
        solver=_block(spec, "solver"),
        wildcard=spec.get("wildcard") is True,
        url=_text(spec, "url"),
        authorization_url=_text(spec, "authorizationURL"),
        issuer_ref=issuer_ref(obj) if source is Source.CERT_MANAGER else None,
        order=owner.name if owner and owner.kind == "Order" else "",
        deleting=meta.deletion_timestamp is not None,
        held_by_cert_manager=source is Source.CERT_MANAGER
        and not CERT_MANAGER_FINALIZERS.isdisjoint(meta.finalizers),
        status=obj.status,
    )


def dns_name_of(obj: ChallengeObject) -> str:
    return _text(obj.spec, "dnsName").lower().removesuffix(".")


def _text(block: Mapping[str, Any], field: str) -> str:
    value = block.get(field)
    return value if isinstance(value, str) else ""


def _block(block: Mapping[str, Any], field: str) -> Mapping[str, Any]:
    value = block.get(field)
    return value if isinstance(value, dict) else {}
