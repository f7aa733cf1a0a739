"""Who is solving a challenge, going by the leader Leases and by who wrote its status."""

from contextlib import suppress
from typing import NamedTuple

from solvers.diagnosis.chain import Link, State
from solvers.diagnosis.progress import ChallengeProgress
from solvers.diagnosis.reader import Hidden, Reader
from solvers.diagnosis.remedies import helm_upgrade
from solvers.diagnosis.scene import Scene
from solvers.diagnosis.terminal import age
from solvers.kube import kinds
from solvers.model import leader_notices, limits
from solvers.model.challenge import INSTALL_LABEL, KEY_LABEL, Challenge, Source
from solvers.model.reasons import Reason
from solvers.model.resources import Lease

USUAL_NAMESPACE = "acme-solver"
_LEADERS = f"{INSTALL_LABEL},!{KEY_LABEL}"


class Install(NamedTuple):
    namespace: str
    link: Link


async def install_for(scene: Scene, challenge: Challenge, progress: ChallengeProgress) -> Install:
    asked = scene.options.lease_namespace
    leaders = await _leaders(scene.reader, asked)
    covering = [lease for lease in leaders or () if _covers(lease, challenge)]
    if covering:
        lease = max(covering, key=lambda each: (_is_held(each, scene.now), _renewed(each)))
        link = _leader_link(lease, challenge, scene.now)
        if is_draining(lease) and _is_held(lease, scene.now) and not progress.reason:
            link = _passive_link(link.name, challenge, progress, scene.now)
        return Install(lease.metadata.namespace, link)

    link = Link("Controller", "acme-solver", State.UNSEEN)
    rehearser = next((each for each in leaders or () if _only_rehearses(each, challenge)), None)
    nobody = f"No acme-solver works on {challenge.source} challenges in {challenge.namespace}."
    if progress.reason and leaders is None:
        link.detail = "its leader Lease is not visible"
    elif progress.reason:
        link.detail = "it wrote the status, but has no leader Lease"
        stalled = (
            not progress.reason.is_fault
            and scene.now - challenge.created > limits.STEP_OVERDUE_AFTER
        )
        cause = f"{nobody} The status is its last word, unless it runs with --leader-elect=false."
        link.fail(Reason.NO_CONTROLLER, cause, State.BROKEN if stalled else State.WARNING)
    elif progress.message or progress.presented:
        link.name, link.detail = "cert-manager", "its own challenges controller wrote the status"
        cause = f"{nobody} If cert-manager's challenges controller is off, nothing does."
        link.fail(Reason.NO_CONTROLLER, cause, State.WARNING)
    elif rehearser:
        link.state, link.detail = State.WAITING, "only rehearses, and leaves this to cert-manager"
        if scene.now - challenge.created > limits.STEP_OVERDUE_AFTER:
            cause = "acme-solver only rehearses, and cert-manager's solver has not taken this up."
            solve = helm_upgrade(rehearser.metadata.namespace, "rehearseOnly=false")
            link.fix = ["# Turn that on, or let acme-solver solve", solve]
            link.fail(Reason.NO_CONTROLLER, cause)
    elif leaders is not None:
        link.fail(Reason.NO_CONTROLLER, f"{nobody} Install one, or add to its watchNamespaces.")
    elif (waited := scene.now - challenge.created) > limits.STEP_OVERDUE_AFTER:
        cause = f"No controller has touched this challenge in {age(waited)}. Ask the operator."
        link.fail(Reason.NO_CONTROLLER, cause)
    return Install(asked or USUAL_NAMESPACE, link)


def is_draining(lease: Lease) -> bool:
    return lease.metadata.annotations.get(leader_notices.DRAINING_ANNOTATION) == "true"


def _passive_link(name: str, challenge: Challenge, progress: ChallengeProgress, now: float) -> Link:
    link = Link("Controller", name, State.WAITING, "draining")
    if challenge.held_by_cert_manager or progress.message or progress.presented:
        cause = "acme-solver is draining, and leaves this challenge to cert-manager's own solver."
        link.fail(Reason.DRAINING, cause, State.WARNING)
    elif now - challenge.created > limits.STEP_OVERDUE_AFTER:
        cause = "acme-solver is draining, and cert-manager's own solver has not taken this up."
        link.fail(Reason.DRAINING, cause)
    return link


async def leading_leases(reader: Reader, namespace: str, now: float) -> list[Lease]:
    return [lease for lease in await _leaders(reader, namespace) or () if _is_held(lease, now)]


async def _leaders(reader: Reader, namespace: str | None) -> list[Lease] | None:
    """None if there may be some that the user cannot see."""
    if not namespace:
        with suppress(Hidden):
            return await reader.list(kinds.LEASE, "", _LEADERS, note=False)
    with suppress(Hidden):
        found = await reader.list(kinds.LEASE, namespace or USUAL_NAMESPACE, _LEADERS)
        return found if found or namespace else None
    return None


def _covers(lease: Lease, challenge: Challenge) -> bool:
    return _lists(lease, leader_notices.NAMESPACES_ANNOTATION, challenge.namespace) and _lists(
        lease, leader_notices.SOURCES_ANNOTATION, challenge.source
    )


def _only_rehearses(lease: Lease, challenge: Challenge) -> bool:
    sources = lease.metadata.annotations.get(leader_notices.SOURCES_ANNOTATION)
    watches = _lists(lease, leader_notices.NAMESPACES_ANNOTATION, challenge.namespace)
    is_cert_managers = challenge.source is Source.CERT_MANAGER
    return sources == leader_notices.ONLY_REHEARSALS and watches and is_cert_managers


def _lists(lease: Lease, annotation: str, value: str) -> bool:
    text = lease.metadata.annotations.get(annotation)
    return not text or value in text.split(",")


def _renewed(lease: Lease) -> float:
    return lease.spec.renew_time.timestamp() if lease.spec.renew_time else 0.0


def _is_held(lease: Lease, now: float) -> bool:
    lasts = (lease.spec.lease_duration_seconds or 0) + limits.USERS_CLOCK_SKEW
    return bool(lease.spec.holder_identity) and now - _renewed(lease) < lasts


def _leader_link(lease: Lease, challenge: Challenge, now: float) -> Link:
    namespace = lease.metadata.namespace
    pod = (lease.spec.holder_identity or "").rpartition("_")[0] or "acme-solver"
    link = Link("Controller", f"{namespace}/{pod}", State.OK, "leading")
    if not _is_held(lease, now):
        link.detail = f"last seen {age(now - _renewed(lease))} ago"
        cause = f"The controller in namespace {namespace} has stopped, and no replica took over."
        return link.fail(Reason.NO_CONTROLLER, cause)
    somewhere = lease.metadata.annotations.get(leader_notices.STANDING_DOWN_ANNOTATION) == "true"
    if somewhere and _lists(lease, leader_notices.STANDING_DOWN_IN_ANNOTATION, challenge.namespace):
        link.detail = "standing down"
        return link.fail(
            Reason.BOTH_CONTROLLERS_RUNNING,
            "cert-manager's own challenges controller is on. Two solvers would undo each other's "
            "work, so acme-solver waits until it has been off for some minutes.",
        )
    return link
