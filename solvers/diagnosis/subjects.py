"""From the name that a user typed to the objects that it may mean."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from solvers.diagnosis.reader import CERTIFICATE, Hidden, Reader
from solvers.http01.routes import GATEWAY
from solvers.kube import kinds
from solvers.kube.kinds import Kind
from solvers.model.dns_names import canonical, parent
from solvers.model.fields import list_at, text_at
from solvers.model.resources import Untyped
from solvers.model.text import printable

LINEAGE: tuple[Kind[Any], ...] = (CERTIFICATE, kinds.REQUEST, kinds.ORDER, kinds.CHALLENGE)
_KINDS: tuple[Kind[Any], ...] = (*LINEAGE, kinds.SOLVER_CHALLENGE)
_KIND_WORDS = {
    "cert": CERTIFICATE,
    "certs": CERTIFICATE,
    "cr": kinds.REQUEST,
    "crs": kinds.REQUEST,
} | {word: kind for kind in _KINDS for word in (kind.plural, kind.name.lower())}
_FRONTS = (kinds.INGRESS, GATEWAY)
_FRONT_WORDS = {"ing": kinds.INGRESS, "gtw": GATEWAY} | {
    word: kind for kind in _FRONTS for word in (kind.plural, kind.name.lower())
}


class NotFound(Exception):
    pass


class Subject(NamedTuple):
    kind: Kind[Any]
    object: Any


async def find(reader: Reader, namespace: str, wanted: str) -> list[Subject]:
    """Objects with that name; failing that, the topmost ones that involve it as a domain."""
    word, _, name = wanted.rpartition("/")
    kind_word = word.lower().partition(".")[0]
    if front := _FRONT_WORDS.get(kind_word):
        return await _certificates_of(reader, front, namespace, name)
    chosen = _KIND_WORDS.get(kind_word)
    if word and not chosen:
        known = ", ".join(kind.name.lower() for kind in (*_KINDS, *_FRONTS))
        raise NotFound(f"{printable(word, 80)!r} is not one of {known}. Give a namespace with -n.")
    candidates: list[Subject] = []
    for kind in [chosen] if chosen else _KINDS:
        with suppress(Hidden):
            if namespace and (obj := await reader.get(kind, namespace, name)):
                return [Subject(kind, obj)]
            listed = [Subject(kind, obj) for obj in await reader.list(kind, namespace)]
            if named := [each for each in listed if each.object.metadata.name == name]:
                return named
            candidates += listed
    if found := _by_domain(candidates, name):
        return found
    raise _none_called("Certificate, Order, Challenge or domain", name, namespace, reader)


async def _certificates_of(
    reader: Reader, kind: Kind[Untyped], namespace: str, name: str
) -> list[Subject]:
    """Those that cert-manager made for an Ingress or Gateway, and those that fill its Secrets."""
    fronts, found = [], []
    with suppress(Hidden):
        fronts = [each for each in await reader.list(kind, namespace) if each.metadata.name == name]
    secrets = {secret for front in fronts for secret in _tls_secrets(front)}
    for scope in sorted({namespace, *(where for where, _ in secrets if namespace)}):
        with suppress(Hidden):
            for certificate in await reader.list(CERTIFICATE, scope):
                meta, secret = certificate.metadata, text_at(certificate.spec, "secretName")
                owners = {(each.kind, each.name) for each in meta.owner_references}
                is_owned = scope == namespace and (kind.name, name) in owners
                if is_owned or (meta.namespace, secret) in secrets:
                    found.append(Subject(CERTIFICATE, certificate))
    if found:
        return found
    if not fronts:
        raise _none_called(kind.name, name, namespace, reader)
    raise NotFound(
        f"{kind.name} {name} has no Certificate. cert-manager makes one for each TLS Secret that "
        "it names, given the annotation cert-manager.io/issuer or cert-manager.io/cluster-issuer."
        + _hidden_note(reader)
    )


def _tls_secrets(front: Untyped) -> Iterator[tuple[str, str]]:
    namespace = front.metadata.namespace
    yield from ((namespace, text_at(each, "secretName")) for each in list_at(front.spec, "tls"))
    for listener in list_at(front.spec, "listeners"):
        for each in list_at(listener, "tls", "certificateRefs"):
            yield text_at(each, "namespace") or namespace, text_at(each, "name")


def _none_called(what: str, name: str, namespace: str, reader: Reader) -> NotFound:
    where = f"in namespace {namespace}. Try -A." if namespace else "in any namespace."
    return NotFound(f"No {what} is called {printable(name, 253)!r} {where}{_hidden_note(reader)}")


def _hidden_note(reader: Reader) -> str:
    return f" Your rights do not cover {', '.join(sorted(reader.hidden))}." * bool(reader.hidden)


async def known_names(reader: Reader, namespace: str) -> set[str]:
    """What to offer a shell. A domain is a tenant's text, so an odd one is left out."""
    names: set[str] = set()
    for kind in _KINDS:
        with suppress(Hidden):
            for obj in await reader.list(kind, namespace):
                names |= {obj.metadata.name, *(n.removeprefix("*.") for n in names_in(obj.spec))}
    return {name for name in names if re.fullmatch(r"[a-z0-9_.-]+", name)}


def names_in(spec: object) -> Iterator[str]:
    listed = list_at(spec, "dnsNames") + list_at(spec, "ipAddresses")
    for name in (*listed, text_at(spec, "commonName"), text_at(spec, "dnsName")):
        if name and isinstance(name, str):
            yield name.lower().removesuffix(".")


def _by_domain(candidates: list[Subject], typed: str) -> list[Subject]:
    domain = typed.lower().removeprefix("*.")
    with suppress(ValueError):
        domain = canonical(domain)
    spellings = {domain, f"*.{domain}", f"*.{parent(domain)}"}
    visible = {each.object.metadata.uid for each in candidates}
    return [
        each
        for each in candidates
        if spellings.intersection(names_in(each.object.spec))
        and not _is_reached_from_above(each, visible)
    ]


def _is_reached_from_above(subject: Subject, visible: set[str]) -> bool:
    owner = subject.object.metadata.controller
    if owner and owner.uid in visible:
        # A CertificateRequest lists no names, so one that no Certificate made leads nowhere.
        annotations = subject.object.metadata.annotations
        return owner.kind != kinds.REQUEST.name or "cert-manager.io/certificate-name" in annotations
    return False
