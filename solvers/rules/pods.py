"""Guarantee 1: the next step towards exactly one Pod, and likewise one Service and one route.

A step either deletes or creates, never both. Each rests on a live read, and what is kept is
journalled before the rest go. What is lost is put back after pauses that double (guarantee 2).
"""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from solvers.http01 import pod_status
from solvers.http01.objects import SETTINGS_ANNOTATION, identity_labels
from solvers.model import limits
from solvers.model.actions import Create, Delete, OnObjects, ReadLive, Relabel
from solvers.model.challenge import INSTALL_LABEL, KEY_LABEL, object_name
from solvers.model.journal import Slot, other_install
from solvers.model.outcomes import Failing, Waiting
from solvers.model.reasons import Reason
from solvers.model.resources import Manifest, Meta, Object, Pod
from solvers.model.text import timestamp
from solvers.rules import backoff
from solvers.rules.observed import Observed, Result, Work

DELETED = "another client deleted it"


class WantedObject(Struct, frozen=True):
    kind: str
    manifest: Manifest
    defect: Callable[[Any], str]
    """Why an object must be replaced, if it must."""


def keep_one(
    work: Work, wanted: WantedObject, slot: Slot
) -> Object | Slot | OnObjects | Waiting | Failing:
    """The survivor once it is alone; else a slot to journal, an action, or a wait."""
    seen, challenge, kind = work.seen, work.challenge, wanted.kind
    known = known_objects(seen, kind)
    own = [obj for obj in known if belongs_to(obj.metadata, challenge.uid, slot)]
    for obj in own:
        if (install := install_of(seen, obj.metadata)) != seen.settings.install_id:
            return Failing.of(other_install(install))
    step = _plan(work, wanted, own, slot)
    if isinstance(step, Object | Waiting | Failing):
        return step
    latest, name = latest_on(seen, kind), wanted.manifest["metadata"]["name"]
    if not (latest and isinstance(latest.action, ReadLive)):
        # The cache may hide the one that we have, or show one that is gone.
        names = {name, slot.name, *(obj.metadata.name for obj in own)} - {""}
        # Only a list finds a pod of another name that the watch has yet to bring.
        labels = identity_labels(challenge) if kind == "Pod" else {}
        selector = ",".join(f"{name}={value}" for name, value in labels.items())
        return ReadLive(kind, challenge.namespace, tuple(sorted(names)), selector)
    if isinstance(step, Create) and any(obj.metadata.name == name for obj in known):
        message = f"{kind} {name} exists and does not belong to this challenge. Delete it."
        return Failing(Reason.NAME_TAKEN, message)
    return step


def _plan(
    work: Work, wanted: WantedObject, own: Sequence[Object], slot: Slot
) -> Object | Slot | OnObjects | Waiting | Failing:
    kind, now = wanted.kind, work.now.wall
    living = [o for o in own if not o.metadata.deletion_timestamp and not wanted.defect(o)]
    kept = next((obj for obj in own if obj.metadata.uid == slot.uid), None)
    is_alive = any(obj is kept for obj in living)
    replaceable = slot.settings and (not is_alive or _may_replace(work, kept))
    if replaceable and slot.settings != _digest(wanted.manifest):
        # The replacement is wanted, so it is no loss and meets no back-off.
        return Delete(kind, (kept.metadata,)) if kept and is_alive else Slot()
    if slot.uid and not is_alive:
        last = kept or work.seen.objects.departed
        farewell = pod_status.disruption(last) if kind == "Pod" and isinstance(last, Pod) else ""
        return record_loss(slot, (kept and wanted.defect(kept)) or farewell or DELETED, now)
    if not living:
        if step := keep_none(kind, [obj.metadata for obj in own], now):
            return step
        return held_back(kind, slot, now) or _create(wanted)
    if kept is None or _only_another_serves(work, kept, living):
        return _adopt(work, living, slot)
    surplus = keep_none(kind, [obj.metadata for obj in own if obj is not kept], now)
    if isinstance(surplus, Delete):
        return replace(surplus, duplicates=not surplus.force)
    return kept if _is_labelled(work, kept.metadata) else _relabel(work, kind, kept.metadata, slot)


def keep_none(kind: str, metas: Sequence[Meta], now: float) -> Delete | Waiting | Failing | None:
    """The next step towards none of these; None when they are gone."""
    if present := tuple(meta for meta in metas if not meta.deletion_timestamp):
        return Delete(kind, present)
    graceful = [meta for meta in metas if meta.deletion_grace_period_seconds]
    if overdue := tuple(meta for meta in graceful if now >= _force_at(meta)):
        return Delete(kind, overdue, force=True)
    if not metas:
        return None
    first = min(metas, key=_force_at)
    if now < _force_at(first):
        message = f"Waiting for {kind} {first.name} to go."
        return Waiting(Reason.PRESENTING, message, _force_at(first) - now)
    return Failing(
        Reason.STUCK_TERMINATING,
        f"{kind} {first.name} is held by the finalizer {', '.join(first.finalizers)}. Mend the "
        "controller that owns the finalizer, or remove it.",
    )


def latest_on(seen: Observed, kind: str) -> Result | None:
    """This round's last successful action on objects of that kind."""
    for result in reversed(seen.results):
        if isinstance(result.action, OnObjects) and result.action.kind == kind and not result.error:
            return result
    return None


def known_objects(seen: Observed, kind: str) -> Sequence[Object]:
    """The cache's, and those that this round has met outside it."""
    cached, latest = seen.objects.by_kind.get(kind, ()), latest_on(seen, kind)
    if not (latest and latest.value.uncached):
        return cached
    names = {obj.metadata.name for obj in cached}
    return [*cached, *(obj for obj in latest.value.uncached if obj.metadata.name not in names)]


def belongs_to(meta: Meta, owner_uid: str, slot: Slot) -> bool:
    """Never by labels alone: anyone can set those."""
    owner = meta.controller
    return meta.uid == slot.uid or (owner is not None and owner.uid == owner_uid)


def install_of(seen: Observed, meta: Meta) -> str:
    """cert-manager's objects name none, and are taken over."""
    return meta.labels.get(INSTALL_LABEL, seen.settings.install_id)


def record_loss(slot: Slot, cause: str, now: float) -> Slot:
    losses = slot.losses + 1
    return Slot(losses=losses, cause=cause, not_before=now + backoff.after_losses(losses))


def held_back(what: str, slot: Slot, now: float) -> Failing | None:
    # A time further off than its back-off was written before the clock jumped.
    if not now < slot.not_before <= now + backoff.after_losses(slot.losses + 1):
        return None
    is_long = backoff.after_losses(slot.losses) > limits.AUTHORIZATION_POLL
    when = f", next at {timestamp(slot.not_before)} unless you delete the Challenge" * is_long
    return keeps_losing(what, slot, slot.not_before - now, when)


def keeps_losing(what: str, slot: Slot, retry_after: float | None, when: str = "") -> Failing:
    pauses = f"so it is put back with growing pauses{when}"
    if what == "Pod":
        return Failing(
            Reason.POD_KEEPS_DYING,
            f"The solver pod keeps being lost ({slot.cause}), {pauses}. Exempt solver pods from "
            "whatever does that.",
            retry_after,
        )
    return Failing(
        Reason.CHANGE_REVERTED,
        f"Our {what} keeps being undone ({slot.cause}), {pauses}. Make that client ignore it.",
        retry_after,
    )


def slot_for(obj: Object, slot: Slot) -> Slot:
    meta = obj.metadata
    # An adopted pod that cannot start is replaced once, as one with old settings is.
    settings = meta.annotations.get(SETTINGS_ANNOTATION, "adopted" * isinstance(obj, Pod))
    return replace(slot, name=meta.name, uid=meta.uid, settings=settings)


def _only_another_serves(work: Work, kept: Object, living: Iterable[Object]) -> bool:
    """The CA may be on its way, and then the pod that it would reach must stay."""
    if work.journal.accepted_at is None or not isinstance(kept, Pod) or pod_status.is_ready(kept):
        return False
    return any(isinstance(obj, Pod) and pod_status.is_ready(obj) for obj in living)


def _adopt(work: Work, living: Iterable[Object], slot: Slot) -> Slot:
    def rank(obj: Object) -> tuple[bool, bool, float, str]:
        meta, unready = obj.metadata, isinstance(obj, Pod) and not pod_status.is_ready(obj)
        return unready, meta.name != object_name(work.seen.key), meta.created, meta.name

    return slot_for(min(living, key=rank), slot)


def _create(wanted: WantedObject) -> Create:
    metadata = wanted.manifest["metadata"]
    annotations = metadata["annotations"] | {SETTINGS_ANNOTATION: _digest(wanted.manifest)}
    return Create(
        wanted.kind, wanted.manifest | {"metadata": metadata | {"annotations": annotations}}
    )


def _relabel(work: Work, kind: str, meta: Meta, slot: Slot) -> Relabel | Failing:
    labels = identity_labels(work.challenge)
    labels |= {KEY_LABEL: work.seen.key, INSTALL_LABEL: work.journal.install}
    # This is the repair, not the loss, so the pause that it starts is for the next one.
    losses = slot.losses + 1
    not_before = work.now.wall + backoff.after_losses(losses + 1)
    lost = replace(slot, losses=losses, cause="its labels were removed", not_before=not_before)
    return held_back(kind, slot, work.now.wall) or Relabel(kind, meta, labels, lost)


def _is_labelled(work: Work, meta: Meta) -> bool:
    needed = identity_labels(work.challenge)
    if meta.name == object_name(work.seen.key):
        needed[KEY_LABEL] = work.seen.key
    return needed.items() <= meta.labels.items()


def _may_replace(work: Work, obj: Object | None) -> bool:
    """Whether a changed setting is reason enough."""
    if isinstance(obj, Pod):
        return not pod_status.is_ready(obj) and pod_status.trouble(obj, work.now.wall) is not None
    return work.journal.accepted_at is None


def _force_at(meta: Meta) -> float:
    deadline = meta.deletion_timestamp
    return deadline.timestamp() + limits.TERMINATION_PATIENCE if deadline else 0.0


def _digest(manifest: Manifest) -> str:
    """Of what we ask for, never of what is stored: admission may have changed that."""
    asked = (manifest["spec"], manifest["metadata"]["annotations"], manifest["metadata"]["labels"])
    return hashlib.sha256(msgspec.json.encode(asked, order="sorted")).hexdigest()[:16]
