"""Removing a challenge's solver objects: the route, then the Service, then the pod."""

from collections.abc import Iterable
from typing import Any

from solvers.controller.http01.keeper import awaiting_exit, belongs_to
from solvers.controller.leases import Claim
from solvers.controller.solver import Term
from solvers.http01 import plan
from solvers.kube.cache import Cache
from solvers.model.challenge import INSTALL_LABEL, object_name
from solvers.model.journal import Http01Entry
from solvers.model.reasons import Fault
from solvers.model.resources import Object


async def remove_journalled(term: Term, claim: Claim, gone: set[str]) -> None:
    """Also finds what the cache lacks, or what lost its owner. Raises until all is gone.

    `gone` gathers the kinds of which nothing is left, so that the wait for a pod reads no others.
    """
    journal, cluster = claim.journal, term.cluster
    entry = journal.http01 or Http01Entry()
    slots: dict[Cache[Any], Any] = {cluster.pods: entry.pod, cluster.services: entry.service}
    waits = []
    for cache in cluster.solver_objects:
        slot = slots.get(cache, entry.route)
        objects = {obj.metadata.name: obj for obj in cache.find(journal.uid)}
        visible = cache.served and not cache.refusal_in(journal.namespace)
        if visible and cache.kind.name not in gone:
            for name in sorted({slot.name or object_name(claim.key)} - objects.keys()):
                obj = await cache.read(term.api, journal.namespace, name)
                if obj and belongs_to(obj.metadata, journal.uid, slot):
                    objects[name] = obj
        waits.append(await _remove(term, cache, objects.values()))
        if not waits[-1] and visible:
            gone.add(cache.kind.name)
    if wait := next(filter(None, waits), None):
        raise wait


async def remove_strays(term: Term, owner_uid: str) -> bool:
    """For a finished challenge with no Lease: late creates, and cert-manager's. True if done."""
    waits = [await _remove(term, c, c.find(owner_uid)) for c in term.cluster.solver_objects]
    return not any(waits)


async def _remove(term: Term, cache: Cache[Any], objects: Iterable[Object]) -> Fault | None:
    """Returns what there is to wait for."""
    install, now = term.settings.install_id, term.clock.now()
    metas = [obj.metadata for obj in objects]
    seen = [plan.Seen(meta) for meta in metas if meta.labels.get(INSTALL_LABEL, install) == install]
    while isinstance(step := plan.plan_none(seen, now), plan.Delete):
        for one in step.doomed:
            seen.remove(one)
            if lingering := await cache.delete(term.api, one.meta, force=step.force):
                seen.append(plan.Seen(lingering.metadata))
    # What only a finalizer holds has stopped serving, and is no longer ours to remove.
    leaving = [one for one in seen if one.meta.deletion_grace_period_seconds]
    return awaiting_exit(cache.kind.name, leaving[0], now) if leaving else None
