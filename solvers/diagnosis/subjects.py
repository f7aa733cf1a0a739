"""From the name that a user typed to the objects that it may mean."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from solvers.diagnosis.reader import CERTIFICATE, REQUEST, Hidden, Reader
from solvers.kube import kinds
from solvers.kube.kinds import Kind
from solvers.model.dns_names import canonical, parent
from solvers.model.fields import list_at, text_at
from solvers.model.text import printable

LINEAGE: tuple[Kind[Any], ...] = (CERTIFICATE, REQUEST, kinds.ORDER, kinds.CHALLENGE)
_KINDS: tuple[Kind[Any], ...] = (*LINEAGE, kinds.SOLVER_CHALLENGE)
_KIND_WORDS = {"cert": CERTIFICATE, "certs": CERTIFICATE, "cr": REQUEST, "crs": REQUEST} | {
    word: kind for kind in _KINDS for word in (kind.plural, kind.name.lower())
}


class NotFound(Exception):
    pass


class Subject(NamedTuple):
    kind: Kind[Any]
    object: Any


async def find(reader: Reader, namespace: str, wanted: str) -> list[Subject]:
    """Objects with that name; failing that, the topmost ones that involve it as a domain."""
    word, _, name = wanted.rpartition("/")
    chosen = _KIND_WORDS.get(word.lower().partition(".")[0])
    if word and not chosen:
        known = ", ".join(kind.name.lower() for kind in _KINDS)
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
    where = f"in namespace {namespace}. Try -A." if namespace else "in any namespace."
    hidden = f" Your rights do not cover {', '.join(sorted(reader.hidden))}." * bool(reader.hidden)
    raise NotFound(
        f"No Certificate, Order, Challenge or domain is called {printable(name, 253)!r} "
        f"{where}{hidden}"
    )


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
        return owner.kind != REQUEST.name or "cert-manager.io/certificate-name" in annotations
    return False
