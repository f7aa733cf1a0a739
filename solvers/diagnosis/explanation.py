"""Follows a certificate from its Certificate down to each challenge, link by link."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Any

from prometheus_client import CollectorRegistry

from solvers.clock import Clock
from solvers.diagnosis import issuance
from solvers.diagnosis.branch import caa_links, challenge_chain
from solvers.diagnosis.chain import Explanation, Link, Links, State, first_broken
from solvers.diagnosis.controllers import USUAL_NAMESPACE
from solvers.diagnosis.forecast import rehearsal_links
from solvers.diagnosis.reader import CERTIFICATE, Hidden, Reader
from solvers.diagnosis.remedies import Blanks, add_fixes
from solvers.diagnosis.scene import Options, Scene
from solvers.diagnosis.subjects import LINEAGE, Subject, find, names_in
from solvers.dns01 import Engine
from solvers.kube import kinds
from solvers.model.challenge import Source
from solvers.model.fields import dig
from solvers.model.resources import Untyped


async def explain(
    reader: Reader, namespace: str, name: str, options: Options, clock: Clock
) -> Explanation:
    """An empty namespace means all of them. Raises `NotFound` and `ApiError`."""
    async with _scene(reader, options, clock) as scene:
        subjects = await find(scene.reader, namespace, name)
        chains = await asyncio.gather(*(_chain(scene, subject) for subject in subjects))
    for subject, chain in zip(subjects, chains, strict=True):
        if subject.kind is CERTIFICATE and not first_broken([chain]):
            chain += await rehearsal_links(reader, subject.object.metadata, scene.now)
    return Explanation.of(chains, sorted(reader.hidden))


async def stuck_without_challenges(
    reader: Reader, namespace: str, clock: Clock
) -> list[tuple[Untyped, Link]]:
    """Each such Certificate of an ACME issuer, with its broken link. Raises `Hidden`."""

    async def fault_of(certificate: Untyped) -> Link | None:
        if issuance.certificate_link(certificate, True, scene.now).state is State.OK:
            return None
        issuer = await issuance.issuer_named(
            reader, certificate.metadata.namespace, certificate.spec
        )
        if issuer.is_external or (issuer.object and dig(issuer.object.spec, "acme") is None):
            return None
        family = _Lineage(subject := Subject(CERTIFICATE, certificate))
        await family.gather(reader)
        return None if family.challenges else first_broken([await _chain(scene, subject)])

    async with _scene(reader, Options(offline=True), clock) as scene:
        certificates = await reader.list(CERTIFICATE, namespace)
        faults = await asyncio.gather(*map(fault_of, certificates))
    return [(each, fault) for each, fault in zip(certificates, faults, strict=True) if fault]


@asynccontextmanager
async def _scene(reader: Reader, options: Options, clock: Clock) -> AsyncIterator[Scene]:
    scene = Scene(reader, options, clock.now(), Engine(clock, CollectorRegistry()))
    try:
        yield scene
    finally:
        await scene.dns.close()


class _Lineage:
    """A subject, its owners, and the newest of what it owns."""

    def __init__(self, subject: Subject) -> None:
        self.members: dict[str, Any] = {subject.kind.name: subject.object}
        self.challenges: list[Any] | None = []
        self.hidden: list[str] = []
        self._subject = subject

    async def gather(self, reader: Reader) -> None:
        level = LINEAGE.index(self._subject.kind)
        namespace = self._subject.object.metadata.namespace
        obj = self._subject.object
        with suppress(Hidden):
            for kind in reversed(LINEAGE[:level]):
                owner = obj.metadata.controller
                if not owner or not (obj := await reader.get(kind, namespace, owner.name)):
                    break
                self.members[kind.name] = obj
        obj = self._subject.object
        if self._subject.kind is kinds.CHALLENGE:
            self.challenges = [obj]
        for kind in LINEAGE[level + 1 :]:
            try:
                owned = list(await reader.owned_by(obj, kind))
            except Hidden:
                self.hidden.append(kind.name)
                self.challenges = None
                break
            if kind is kinds.CHALLENGE:
                self.challenges = owned
            elif owned:
                obj = self.members[kind.name] = max(owned, key=_recency)
            else:
                break


def _recency(obj: Any) -> tuple[float, int]:
    revision = obj.metadata.annotations.get("cert-manager.io/certificate-revision", "")
    return obj.metadata.created, int(revision) if revision.isdecimal() and len(revision) < 10 else 0


async def _chain(scene: Scene, subject: Subject) -> Links:
    meta = subject.object.metadata
    blanks = Blanks(meta.namespace, scene.options.lease_namespace or USUAL_NAMESPACE)
    if subject.kind is kinds.SOLVER_CHALLENGE:
        blanks = replace(blanks, issuer=f"-n {meta.namespace} solverchallenge/{meta.name}")
        return await challenge_chain(scene, Source.NATIVE, subject.object, None, blanks)

    family = _Lineage(subject)
    await family.gather(scene.reader)
    certificate, request, order = (family.members.get(kind.name) for kind in LINEAGE[:3])
    issuer = await issuance.issuer_named(scene.reader, meta.namespace, subject.object.spec)
    blanks = replace(blanks, issuer=issuer.reference)

    chain = [issuer.link]
    if certificate:
        blanks = replace(blanks, certificate=f"-n {meta.namespace} {certificate.metadata.name}")
        has_request = bool(request) or kinds.REQUEST.name in family.hidden
        chain.insert(0, issuance.certificate_link(certificate, has_request, scene.now))
        if chain[0].state is State.OK and subject.kind is CERTIFICATE:
            _demote(issuer.link)
            add_fixes(chain, blanks)
            return chain
    if request:
        order_hidden = kinds.ORDER.name in family.hidden
        issuance.hear_of_issuer(issuer.link, request)
        chain.append(issuance.request_link(request, order, order_hidden, issuer.object, scene.now))
    if order:
        count = None if family.challenges is None else len(family.challenges)
        chain.append(await issuance.order_link(scene, order, issuer.object, count))
    chain += (Link(kind, "", State.UNSEEN) for kind in family.hidden)

    if family.challenges:
        branches = await asyncio.gather(
            *(
                challenge_chain(scene, Source.CERT_MANAGER, each, issuer.object, blanks)
                for each in family.challenges
            )
        )
        # What failed the Order comes before its siblings, which merely hang.
        failed = [branch for branch in branches if branch[0].stage in issuance.FAILED_STATES]
        if failed and order:
            chain[-1].state, chain[-1].reason, chain[-1].cause = State.WARNING, None, ""
        if first_broken(branches):
            _demote(issuer.link)
        chain[-1].branches = sorted(
            branches, key=lambda b: (b not in failed, not first_broken([b]), b[0].domain)
        )
    elif order and chain[-1].state is not State.OK:
        chain += await caa_links(scene, issuer.object, names_in(order.spec), method="")
    add_fixes(chain, blanks)
    return chain


def _demote(link: Link) -> None:
    """For a fault that is not what holds this certificate up."""
    if link.state is State.BROKEN:
        link.state = State.WARNING
