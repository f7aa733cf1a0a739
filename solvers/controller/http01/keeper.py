"""Carries out the plan for one challenge's Pod, Service and route."""

import hashlib
from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeVar

import msgspec
from msgspec.structs import replace

from solvers.controller.leases import Claim, other_install
from solvers.controller.solver import Term
from solvers.http01 import plan, pods
from solvers.http01.objects import SETTINGS_ANNOTATION, Blueprint, identity_labels
from solvers.kube.cache import Cache
from solvers.kube.errors import ApiError, Conflict
from solvers.model.challenge import INSTALL_LABEL, KEY_LABEL, object_name
from solvers.model.journal import Http01Entry, Slot
from solvers.model.reasons import Fault, Reason
from solvers.model.resources import Manifest, Meta, Object, Pod

T = TypeVar("T", bound=Object)
Role = Literal["pod", "service", "route"]


def belongs_to(meta: Meta, owner_uid: str, slot: Slot) -> bool:
    """Never by labels alone: anyone can set those."""
    return meta.uid == slot.uid or (
        meta.controller is not None and meta.controller.uid == owner_uid
    )


def keeps_losing(kind: str, slot: Slot, retry_after: float | None = None) -> Fault:
    if kind == "Pod":
        return Fault(
            Reason.POD_KEEPS_DYING,
            f"The solver pod keeps being lost ({slot.cause}), so it is put back with growing "
            "pauses. Exempt solver pods from whatever does that.",
            retry_after,
        )
    return Fault(
        Reason.CHANGE_REVERTED,
        f"Our {kind} keeps being undone ({slot.cause}), so it is put back with growing pauses. "
        "Make that client ignore it.",
        retry_after,
    )


def awaiting_exit(kind: str, leaving: plan.Seen, now: float) -> Fault:
    name = f"{kind} {leaving.meta.name}"
    if now < leaving.force_at():
        return Fault(Reason.PRESENTING, f"Waiting for {name} to go.", leaving.force_at() - now)
    return Fault(
        Reason.STUCK_TERMINATING,
        f"{name} is held by the finalizer {', '.join(leaving.meta.finalizers)}. Mend the "
        "controller that owns the finalizer, or remove it.",
    )


class Keeper:
    """Lives for one pass. New UIDs gather in `entry`, so that one write journals all three."""

    def __init__(self, term: Term, claim: Claim, blueprint: Blueprint) -> None:
        self.entry = claim.journal.http01 or Http01Entry()
        self.has_deleted = False
        self._term = term
        self._claim = claim
        self._blueprint = blueprint
        self._challenge = blueprint.challenge

    async def save(self, **changes: Any) -> None:
        self.entry = replace(self.entry, **changes)
        await self._claim.save(http01=self.entry)

    async def flush(self) -> None:
        if self.entry != (self._claim.journal.http01 or Http01Entry()):
            await self.save()

    async def keep_one(
        self, cache: Cache[T], role: Role, wanted: Manifest, defect: Callable[[T, float], str]
    ) -> T:
        """Returns the survivor, or raises `Fault`.

        `defect` says why an object, as it was at the given time, must go.
        """
        kind = cache.kind.name
        settings = _digest(wanted)
        objects = self._own(cache.find(self._challenge.uid), role)
        name_holder: T | None = None
        confirmed = False
        # Judged by a later clock, after a pause, a pod that was starting would look stuck.
        seen_at = self._term.clock.now()
        while True:
            now = self._term.clock.now()
            slot: Slot = getattr(self.entry, role)
            seen = [self._describe(obj, defect(obj, seen_at), seen_at) for obj in objects.values()]
            last = objects.get(slot.uid) or cache.last_seen(slot.uid)
            farewell = pods.disruption(last) if isinstance(last, Pod) else ""
            match plan.plan_one(seen, slot, settings, now, farewell):
                case plan.Settled(survivor):
                    return objects[survivor.meta.uid]
                case plan.AwaitExit(leaving):
                    raise awaiting_exit(kind, leaving, now)
                case plan.BackOff(until):
                    raise keeps_losing(kind, slot, until - now)
                case _ if not confirmed:
                    # The cache may hide the one that we have, or show one that is gone.
                    found, name_holder = await self._read_live(cache, role, objects.values())
                    objects, confirmed = self._own(found, role), True
                case plan.Record(new_slot):
                    await self.save(**{role: new_slot})
                case plan.Relabel(target, new_slot):
                    await self.save(**{role: new_slot})
                    objects[target.meta.uid] = await self._relabel(cache, target.meta)
                case plan.Delete(doomed, force):
                    await self.save()
                    self.has_deleted = True
                    for one in doomed:
                        await cache.delete(self._term.api, one.meta, force=force)
                        del objects[one.meta.uid]
                        if slot.uid not in ("", one.meta.uid) and not force:
                            self._term.metrics.duplicates_removed.labels(kind).inc()
                    if slot.uid not in objects:
                        raise Fault(Reason.PRESENTING, f"Replacing the {kind}.", 0.0)
                case plan.Create():
                    if name_holder and name_holder.metadata.uid not in objects:
                        raise _name_taken(kind, name_holder.metadata)
                    return await self._create(cache, role, wanted, settings)

    def _own(self, found: Iterable[T], role: Role) -> dict[str, T]:
        slot = getattr(self.entry, role)
        own = {
            o.metadata.uid: o for o in found if belongs_to(o.metadata, self._challenge.uid, slot)
        }
        ours = self._term.settings.install_id
        for obj in own.values():
            if (install := obj.metadata.labels.get(INSTALL_LABEL, ours)) != ours:
                raise other_install(install)
        return own

    def _describe(self, obj: Object, defect: str, now: float) -> plan.Seen:
        meta = obj.metadata
        canonical = meta.name == object_name(self._challenge.key)
        needed = identity_labels(self._challenge)
        if canonical:
            needed[KEY_LABEL] = self._challenge.key
        ready = not isinstance(obj, Pod) or pods.is_ready(obj)
        return plan.Seen(
            meta,
            canonical=canonical,
            ready=ready,
            defect=defect,
            labelled=needed.items() <= meta.labels.items(),
            # An adopted pod that cannot start is replaced once, as one with old settings is.
            settings=meta.annotations.get(SETTINGS_ANNOTATION, "adopted" * isinstance(obj, Pod)),
            replaceable=(
                not ready and pods.trouble(obj, now) is not None
                if isinstance(obj, Pod)
                else self._claim.journal.accepted_at is None
            ),
        )

    async def _read_live(
        self, cache: Cache[T], role: Role, cached: Iterable[T]
    ) -> tuple[list[T], T | None]:
        """Candidates, and whichever object has the canonical name."""
        api, namespace = self._term.api, self._challenge.namespace
        canonical = object_name(self._challenge.key)
        found: dict[str, T | None] = {}
        if role == "pod":
            # Only a list finds a pod of another name that the watch has yet to bring.
            selector = ",".join(f"{k}={v}" for k, v in identity_labels(self._challenge).items())
            for obj in await api.list(cache.kind, namespace, selector):
                found[obj.metadata.name] = cache.discover(obj)
        names = {canonical, getattr(self.entry, role).name, *(o.metadata.name for o in cached)}
        for name in sorted(names - {"", *found}):
            found[name] = await cache.read(api, namespace, name)
        return [obj for obj in found.values() if obj], found[canonical]

    async def _relabel(self, cache: Cache[T], meta: Meta) -> T:
        changes = {"metadata": {"labels": self._blueprint.labels}}
        return cache.learn(await self._term.api.patch(cache.kind, meta, changes))

    async def _create(self, cache: Cache[T], role: Role, wanted: Manifest, settings: str) -> T:
        if not self._claim.stored:
            await self.save()
        wanted["metadata"]["annotations"][SETTINGS_ANNOTATION] = settings
        try:
            created = await cache.create(self._term.api, wanted)
        except Conflict:
            raise
        except ApiError:
            # A quota is checked before the name is, and a reply can be lost: it may exist.
            meta = wanted["metadata"]
            found = await cache.read(self._term.api, meta["namespace"], meta["name"])
            if not found or not self._own([found], role):
                raise
            created = found
        if role == "pod":
            self._term.metrics.pods_created.inc()
        meta = created.metadata
        slot = replace(getattr(self.entry, role), name=meta.name, uid=meta.uid, settings=settings)
        self.entry = replace(self.entry, **{role: slot})
        return created


def _digest(manifest: Manifest) -> str:
    """Of what we ask for, never of what is stored: admission may have changed that."""
    asked = (manifest["spec"], manifest["metadata"]["annotations"], manifest["metadata"]["labels"])
    return hashlib.sha256(msgspec.json.encode(asked, order="sorted")).hexdigest()[:16]


def _name_taken(kind: str, meta: Meta) -> Fault:
    return Fault(
        Reason.NAME_TAKEN,
        f"{kind} {meta.name} exists and does not belong to this challenge. Delete it.",
    )
