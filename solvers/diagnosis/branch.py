"""The chain of one challenge.

Only the controller sees the challenge from where it matters, so its reason decides which link is
broken. What `explain` sees for itself fills in the rest.
"""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from solvers.diagnosis.chain import Link, Links, State
from solvers.diagnosis.controllers import install_for
from solvers.diagnosis.dns_links import dns_links
from solvers.diagnosis.http_links import http_links
from solvers.diagnosis.issuance import ca_reason
from solvers.diagnosis.progress import ChallengeProgress, progress_of
from solvers.diagnosis.reader import Hidden
from solvers.diagnosis.remedies import REMEDIES, Blanks, add_fixes, quoted
from solvers.diagnosis.scene import Scene
from solvers.diagnosis.terminal import age
from solvers.dns01 import Dns01Settings
from solvers.http01.objects import challenge_url
from solvers.kube import kinds
from solvers.kube.sources import KINDS, read_challenge
from solvers.model import journal
from solvers.model.challenge import (
    FINAL_STATES,
    KEY_LABEL,
    Challenge,
    Source,
    Type,
    is_ip_address,
    object_name,
)
from solvers.model.dns_names import canonical
from solvers.model.fields import text_at
from solvers.model.issuer import Issuer, options_of
from solvers.model.reasons import Fault, Reason
from solvers.model.resources import ChallengeObject, Untyped


async def challenge_chain(
    scene: Scene, source: Source, obj: ChallengeObject, issuer: Untyped | None, blanks: Blanks
) -> Links:
    head = Link(KINDS[source].name, obj.metadata.name, State.WAITING)
    challenge = read_challenge(source, obj)
    if challenge is None:
        head.domain = text_at(obj.spec, "dnsName")
        head.detail = f"{text_at(obj.spec, 'type')} is left to another solver"
        return [head]
    progress = progress_of(challenge, scene.now)
    head.domain, head.stage = "*." * challenge.wildcard + challenge.dns_name, progress.stage
    head.detail = f"{challenge.type}, {progress.stage}, {age(scene.now - challenge.created)} old"
    if progress.reason in (Reason.VALID, Reason.READY):
        head.state = State.OK
    if progress.reason is Reason.VALID:
        return [head]

    chain = [head]
    if progress.stage in FINAL_STATES and progress.reason:
        head.fail(ca_reason(progress.message, progress.reason), progress.message or head.detail)
    else:
        install = await install_for(scene, challenge, progress)
        blanks = replace(blanks, install=install.namespace)
        chain.append(install.link)
        home = "" if install.link.state is State.WARNING else install.namespace
        if home:
            chain.append(await _lease_link(scene, install.namespace, challenge))
        try:
            challenge.validate()
            links_of = (
                partial(http_links, install=home) if challenge.type is Type.HTTP01 else dns_links
            )
            async with scene.lookups:
                chain += await links_of(
                    scene, challenge, progress, _authority(challenge, obj, issuer)
                )
        except Fault as fault:
            head.fail(fault.reason, fault.message)
        with suppress(Hidden):
            _place_warnings(await scene.reader.warnings_on(obj), progress, chain)
        # A controller that has stopped or stood down left its last word some time ago.
        if install.link.state is not State.BROKEN:
            _place(progress, chain)
    chain += await caa_links(scene, issuer, [head.domain], challenge.type.lower())
    url = challenge_url(challenge.dns_name, challenge.token)
    own = {"domain": quoted(challenge.dns_name), "url": quoted(url)}
    add_fixes(chain, replace(blanks, object=object_name(challenge.key), **own))
    return chain


def _authority(challenge: Challenge, obj: ChallengeObject, issuer: Untyped | None) -> Issuer:
    """As the controller has it, apart from where its Secrets are, which `explain` never reads."""
    if ref := challenge.issuer_ref:
        return Issuer(ref.kind, ref.name, "", options_of(issuer.metadata) if issuer else {})
    return Issuer(kinds.SOLVER_CHALLENGE.name, challenge.name, "", options_of(obj.metadata))


async def caa_links(
    scene: Scene, issuer: Untyped | None, names: Iterable[str], method: str
) -> list[Link]:
    """One link for each CAA policy that governs some of the names."""
    if issuer is None or scene.options.offline:
        return []
    view = scene.dns.view(Dns01Settings(nameservers=scene.options.nameservers))

    async def link_for(name: str) -> Link | None:
        try:
            domain = canonical(name.removeprefix("*."))
        except ValueError:
            return None
        async with scene.lookups:
            return await scene.caa.link(view, issuer, domain, name.startswith("*."), method)

    found = await asyncio.gather(*(link_for(name) for name in names if not is_ip_address(name)))
    return list({(link.name, link.cause): link for link in found if link}.values())


async def _lease_link(scene: Scene, namespace: str, challenge: Challenge) -> Link:
    link = Link("Lease", object_name(challenge.key), State.WAITING, "not taken yet")
    try:
        leases = await scene.reader.list(kinds.LEASE, namespace, KEY_LABEL)
        if lease := next((each for each in leases if each.metadata.name == link.name), None):
            entry = journal.decode(lease)
            if entry.uid == challenge.uid:
                link.state, link.detail = State.OK, entry.phase
            else:
                link.detail = f"held for {entry.name}, which is {entry.phase}"
    except Hidden:
        link.state, link.detail = State.UNSEEN, ""
    except Fault as fault:
        link.detail = ""
        link.fail(fault.reason, fault.message)
    return link


def _place_warnings(warnings: dict[str, str], progress: ChallengeProgress, chain: Links) -> None:
    """For what the controller says only in Events."""
    for link in chain:
        for reason in (
            Reason.WILDCARD_SHADOWED,
            Reason.DNS_INTERCEPTED,
            Reason.ADDRESS_FAMILY_UNCHECKED,
        ):
            if reason in warnings and link.kind in REMEDIES[reason].links and not link.reason:
                link.fail(reason, warnings[reason], State.WARNING)
        # Without sight of the leader Lease, this is all that shows a stand-down.
        both = Reason.BOTH_CONTROLLERS_RUNNING
        unsure = link.kind == "Controller" and link.state in (State.UNSEEN, State.WARNING)
        if unsure and both in warnings and not progress.reason:
            link.fail(both, warnings[both])


def _place(progress: ChallengeProgress, chain: Links) -> None:
    """Put the controller's word on the link that it is about."""
    if not progress.fault:
        chain[0].cause = chain[0].cause or progress.message
        return
    about = [link for kind in REMEDIES[progress.fault].links for link in chain if link.kind == kind]
    unwell = [link for link in about if link.state is not State.OK]
    target = next(iter(unwell or about[-1:]), chain[0])
    target.fail(progress.fault, progress.message)
    # It outranks what `explain` saw further up the chain.
    for link in chain[: chain.index(target)]:
        if link.state is State.BROKEN:
            link.state = State.WARNING
