"""The next step towards a bridge that leads to the ready replicas, or towards none.

Following the replicas never waits. Doing again what was undone or refused meets a back-off.
"""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from solvers.http01 import bridge_objects
from solvers.http01.objects import PORT
from solvers.kube.errors import ApiError, Conflict
from solvers.model import limits
from solvers.model.actions import Create, Delete, Patch
from solvers.model.journal import Bridge
from solvers.model.outcomes import DONE, Failing, Instant, Outcome, Waiting
from solvers.model.reasons import Reason
from solvers.model.resources import Endpoint, EndpointSlice, Untyped
from solvers.model.settings import Settings
from solvers.rules import backoff, refusals
from solvers.rules.observed import outcome_of
from solvers.rules.pods import keep_none

Write = Create | Delete | Patch
UNDER_WAY = Waiting(Reason.PRESENTING, "The Service for the responder is being made.")


class Site(Struct, frozen=True):
    """What is seen of one bridge."""

    settings: Settings
    namespace: str
    wanted: Bridge | None
    service: Untyped | None = None
    endpoint_slice: EndpointSlice | None = None
    replicas: tuple[Endpoint, ...] = ()
    """The ready ones."""


class Upkeep(Struct, frozen=True):
    """What was tried for one bridge. Losing it costs one early try."""

    aims: Mapping[str, object] = {}
    """What the last write of each kind was for."""
    losses: int = 0
    refusals: int = 0
    refusal: Waiting | Failing | None = None
    not_before: float = 0.0
    settled_at: float = 0.0
    node_port_refused: bool = False


def next_step(site: Site, upkeep: Upkeep, now: Instant) -> Write | Outcome:
    step = _plan(site, upkeep, now)
    if isinstance(step, Write):
        left = upkeep.not_before - now.steady
        if left > 0 and _is_repeat(site, upkeep, step):
            return replace(upkeep.refusal or _keeps_losing(step.kind), retry_after=left)
    elif step is DONE and site.wanted and (left := upkeep.settled_at - now.steady) > 0:
        # A check would pass on what the ingress controller had before the loss.
        return Waiting(Reason.PRESENTING, "The way to the responder was just restored.", left)
    return step


def after(site: Site, upkeep: Upkeep, step: Write, error: ApiError | None, now: Instant) -> Upkeep:
    may_fall_back = site.wanted and not site.wanted.service_type and not upkeep.node_port_refused
    if error and may_fall_back and refusals.refuses_node_port(error):
        return replace(upkeep, node_port_refused=True)
    was_lost = _is_repeat(site, upkeep, step) and not upkeep.refusal
    upkeep = replace(upkeep, aims={**upkeep.aims, _line(step): _aim(site, step)})
    if error:
        count = upkeep.refusals + 1
        routine = isinstance(error, Conflict)
        pause = backoff.after_conflicts(count) if routine else backoff.after_failures(count)
        refusal = UNDER_WAY if routine else outcome_of(error)
        return replace(upkeep, refusals=count, refusal=refusal, not_before=now.steady + pause)
    upkeep = replace(upkeep, refusals=0, refusal=None)
    if not was_lost:
        return upkeep
    return replace(
        upkeep,
        losses=upkeep.losses + 1,
        not_before=now.steady + backoff.after_losses(upkeep.losses + 2),
        settled_at=now.steady + limits.INGRESS_LAG,
    )


def _plan(site: Site, upkeep: Upkeep, now: Instant) -> Write | Outcome:
    service, install = site.service, site.settings.install_id
    if service and not bridge_objects.is_bridge(service.metadata, install):
        message = f"Service {service.metadata.name} exists and is not acme-solver's. Delete it."
        return Failing(Reason.NAME_TAKEN, message) if site.wanted else DONE
    if service and (not site.wanted or _is_spoilt(service)):
        # The garbage collector takes the slice, as it does that of any Service.
        return keep_none("Service", [service.metadata], now.wall) or DONE
    if not site.wanted:
        return DONE
    if not site.replicas:
        # The slice stays as it is, since replicas that are leaving still answer.
        return Waiting(Reason.PRESENTING, "Waiting for the responder.")
    if not service:
        fallback = upkeep.node_port_refused
        manifest = bridge_objects.service(site.wanted, site.namespace, site.settings, fallback)
        return Create("Service", manifest)
    manifest = bridge_objects.endpoint_slice(service.metadata, site.replicas, site.settings)
    if (found := site.endpoint_slice) is None:
        return Create("EndpointSlice", manifest)
    labelled = found.metadata.labels.get(bridge_objects.SERVICE_NAME_LABEL) == service.metadata.name
    if labelled and (found.endpoints, found.ports) == (site.replicas, bridge_objects.PORTS):
        return DONE
    changes = {name: manifest[name] for name in ("ports", "endpoints")}
    labels = manifest["metadata"]["labels"]
    return Patch("EndpointSlice", found.metadata, changes | {"metadata": {"labels": labels}})


def _is_spoilt(service: Untyped) -> bool:
    spec = service.spec
    leads_elsewhere = spec.get("selector") or spec.get("type") == "ExternalName"
    ports = [(port.get("name"), port.get("port")) for port in spec.get("ports") or ()]
    return bool(
        leads_elsewhere or ("http", PORT) not in ports or service.metadata.deletion_timestamp
    )


def _line(step: Write) -> str:
    return "Delete" if isinstance(step, Delete) else step.kind


def _aim(site: Site, step: Write) -> object:
    uid = site.service and site.service.metadata.uid
    return uid if step.kind == "Service" else (uid, site.replicas)


def _is_repeat(site: Site, upkeep: Upkeep, step: Write) -> bool:
    return _line(step) in upkeep.aims and upkeep.aims[_line(step)] == _aim(site, step)


def _keeps_losing(kind: str) -> Failing:
    return Failing(
        Reason.CHANGE_REVERTED,
        f"Our {kind} for the responder keeps being changed or deleted, so it is put back with "
        "growing pauses. Make the client that does so ignore it.",
    )
