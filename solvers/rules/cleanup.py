"""Guarantee 4 for solver objects: remove what a journal names or a finished challenge owns."""

from collections.abc import Iterable

from solvers.http01.objects import service_name
from solvers.kube.errors import ApiError
from solvers.model.actions import Action, Announce, Delete, ReadHolder, ReadLive, RemovePath
from solvers.model.challenge import Challenge, object_name
from solvers.model.journal import Http01Entry, IngressEdit, Journal, Slot
from solvers.model.outcomes import DONE, Failing, Waiting
from solvers.model.reasons import Reason
from solvers.model.resources import Object
from solvers.rules import pods
from solvers.rules.observed import Next, Observed, outcome_of

TAKING_TURNS = Waiting(
    Reason.WAITING_FOR_TURN, "An earlier Challenge for the same token has not been cleaned up yet."
)
# A route to a missing backend can break its siblings.
REMOVAL_ORDER = ("HTTPRoute", "Ingress", "Service", "Pod")
_PATH = "path"

Removed = frozenset[str]
"""The kinds of which the cache has all that is left, so that no live read is needed again."""


def confirm_finished(seen: Observed, journal: Journal) -> Next:
    """A lagging or refused watch must not tear down live work. An end, once seen, is for good."""
    ended = any(c.uid == journal.uid and c.finished for c in seen.challenges)
    # A trial lives in the leader's memory, so no read could find it.
    if ended or seen.holder_departed or seen.namespace_is_gone or journal.rehearsal:
        return DONE
    read = seen.last(ReadHolder)
    if read is None or read.error:
        return ReadHolder(journal)
    return TAKING_TURNS if read.value else DONE


def remove_objects(
    seen: Observed, journal: Journal, removed: Removed, now: float
) -> tuple[Removed, Next]:
    """Also finds what the cache lacks, or what lost its owner."""
    entry, wait = journal.http01 or Http01Entry(), None
    if seen.namespace_is_gone:
        return removed, DONE
    if _PATH not in removed and (report := _out_of_reach(seen, journal, entry)):
        if not seen.last(Announce, target=report.reason):
            return removed, report
        removed |= {_PATH}
    if entry.edit and _PATH not in removed:
        if (step := _remove_path(seen, journal, entry.edit)) is not DONE:
            return removed, step
        removed |= {_PATH}
    removed |= _known_absent(seen, entry)
    for kind in REMOVAL_ORDER:
        slot = {"Pod": entry.pod, "Service": entry.service}.get(kind, entry.route)
        usual = service_name(seen.key, entry) if kind == "Service" else object_name(seen.key)
        name = slot.name or usual
        own = _own(seen, pods.known_objects(seen, kind), journal.uid, slot)
        looked = pods.latest_on(seen, kind) or any(obj.metadata.name == name for obj in own)
        if not (looked or kind in removed):
            return removed, ReadLive(kind, journal.namespace, (name,))
        found = _remove(kind, own, now)
        if isinstance(found, Action):
            return removed, found
        if found is None or all(obj in seen.objects.by_kind.get(kind, ()) for obj in own):
            removed |= {kind}
        wait = wait or found
    return removed, wait or DONE


def remove_strays(seen: Observed, challenge: Challenge, now: float) -> Next:
    """For a finished challenge with no Lease: late creates, and cert-manager's."""
    wait = None
    for kind in REMOVAL_ORDER:
        own = _own(seen, seen.objects.by_kind.get(kind, ()), challenge.uid, Slot())
        if isinstance(found := _remove(kind, own, now), Action):
            return found
        wait = wait or found
    return wait or DONE


def _known_absent(seen: Observed, entry: Http01Entry) -> Removed:
    """The kinds of which a live read could find nothing that the cache lacks."""
    absent = set(seen.objects.unserved)
    ingresses = (obj.metadata.uid for obj in seen.objects.by_kind.get("Ingress", ()))
    # The right to use the Gateway API is optional.
    if "HTTPRoute" in seen.forbidden or entry.edit or entry.route.uid in ingresses:
        absent.add("HTTPRoute")
    return frozenset(absent)


def _out_of_reach(seen: Observed, journal: Journal, entry: Http01Entry) -> Announce | None:
    """What outlasts the Challenge, or misleads the next way, once its rights have been dropped."""
    if "Ingress" in seen.settings.solver_kinds:
        return None
    left = [f"{entry.edit.path} in Ingress {entry.edit.name}"] if entry.edit else []
    if entry.responder and entry.responder.bridge:
        left += [] if entry.edit else [f"the Ingress or HTTPRoute {object_name(seen.key)}"]
        left.append(f"Service {entry.responder.bridge.name}")
    message = (
        f"No installed way may change routes, so remove by hand from namespace "
        f"{journal.namespace}: {', '.join(left)}."
    )
    return Announce(Reason.ACCESS_DENIED, message, on_lease=True) if left else None


def _remove_path(seen: Observed, journal: Journal, edit: IngressEdit) -> Next:
    if (tried := seen.last(RemovePath)) is None:
        return RemovePath(journal.namespace, edit)
    if not isinstance(error := tried.error, ApiError):
        return tried.action if error else DONE
    # An Ingress must keep one rule, and its owner may have removed all but ours.
    if error.status != 422 or "defaultBackend" not in error.message:
        return outcome_of(error)
    if seen.last(Announce, target=Reason.ADMISSION_DENIED):
        return DONE
    return Announce(
        Reason.ADMISSION_DENIED,
        f"{edit.path} is the only path of Ingress {journal.namespace}/{edit.name}, so it cannot "
        "be removed. Delete that Ingress, or give it a rule of its own.",
        on_lease=True,
    )


def _own(seen: Observed, objects: Iterable[Object], uid: str, slot: Slot) -> list[Object]:
    return [
        obj
        for obj in objects
        if pods.belongs_to(obj.metadata, uid, slot)
        and pods.install_of(seen, obj.metadata) == seen.settings.install_id
    ]


def _remove(kind: str, own: Iterable[Object], now: float) -> Delete | Waiting | Failing | None:
    # What only a finalizer holds has stopped serving, and is no longer ours to remove.
    metas = (obj.metadata for obj in own)
    serving = [m for m in metas if not m.deletion_timestamp or m.deletion_grace_period_seconds]
    return pods.keep_none(kind, serving, now)
