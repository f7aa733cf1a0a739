"""Presenting HTTP-01: what answers, then the Service and the route that lead to it."""

from msgspec import Struct
from msgspec.structs import replace

from solvers.http01 import pod_status
from solvers.http01.objects import Blueprint
from solvers.model import limits
from solvers.model.actions import Action, Create, Delete, Relabel, WriteJournal
from solvers.model.http01_options import GatewayRouting, Http01Settings, IngressRouting, Routing
from solvers.model.journal import Http01Entry, Slot
from solvers.model.outcomes import DONE, Failing, Waiting
from solvers.model.reasons import Reason
from solvers.model.resources import Object, Pod, Untyped
from solvers.model.ways import Way
from solvers.rules import pods, responder, route, way
from solvers.rules.observed import Hosting, Next, Work

_ROLES = {"Pod": "pod", "Service": "service", "Ingress": "route", "HTTPRoute": "route"}


class Chain(Struct, frozen=True):
    """What a request passes through, all in place. With an external responder there is none."""

    route: Untyped | None = None
    service: Object | None = None
    pod: Pod | None = None
    responder: Way | None = None


def present(
    work: Work, settings: Http01Settings, *, ca_has_started: bool, in_burst: bool
) -> Chain | Next:
    if (routing := settings.routing) is None:
        return Chain()
    if not isinstance(chosen := way.settle(work, settings, ca_has_started), Way):
        return chosen
    needs_gateway_api = chosen.makes_route and isinstance(routing, GatewayRouting)
    if needs_gateway_api and "HTTPRoute" in work.seen.objects.unserved:
        return Failing(
            Reason.GATEWAY_API_MISSING,
            "The solver uses gatewayHTTPRoute, and the cluster has no HTTPRoute resource. "
            "Install the Gateway API CRDs; no restart is needed.",
            limits.GATEWAY_API_POLL,
        )
    stored, entry = work.journal.http01, _with_new_objects(work)
    step = _keep_all(work, entry, chosen, settings, routing, in_burst)
    if isinstance(step, Http01Entry):
        return work.write(http01=step)
    if isinstance(step, Action):
        step = work.seen.unless_failed(step)
    if stored is None and isinstance(step, Create | Delete):
        return work.write(http01=entry)
    # New UIDs gather while objects are being made, so that one write journals all three.
    can_wait = isinstance(step, Action) and not isinstance(step, Delete)
    return step if can_wait or entry == (stored or Http01Entry()) else work.write(http01=entry)


def require_ready(work: Work, chain: Chain) -> Next:
    if (pod := chain.pod) is None or pod_status.is_ready(pod):
        return DONE
    if trouble := pod_status.trouble(pod, work.now.wall):
        return trouble
    if (entry := work.journal.http01) and entry.pod.losses > 1:
        return pods.keeps_losing("Pod", entry.pod, None)
    message = f"Waiting for pod {pod.metadata.name} to start."
    return Waiting(Reason.POD_STARTING, message, limits.POD_START_POLL)


def _keep_all(
    work: Work,
    entry: Http01Entry,
    chosen: Way,
    settings: Http01Settings,
    routing: IngressRouting | GatewayRouting,
    in_burst: bool,
) -> Chain | Http01Entry | Next:
    install = work.seen.settings
    blueprint = Blueprint(work.challenge, settings, install.pods, install.install_id)
    if chosen is Way.POD:
        back = _keep_pod(work, entry, blueprint, routing, in_burst)
    else:
        back = _keep_token(work, entry, chosen, settings)
    if not isinstance(back, Chain) or not chosen.makes_route:
        return back
    assert back.service
    front = route.keep_route(work, entry, blueprint, routing, back.service.metadata.name)
    return replace(back, route=front) if isinstance(front, Object) else front


def _keep_pod(
    work: Work, entry: Http01Entry, blueprint: Blueprint, routing: Routing, in_burst: bool
) -> Chain | Http01Entry | Next:
    pod = route.keep_pod(work, entry, blueprint, routing)
    if not isinstance(pod, Object):
        return pod
    assert isinstance(pod, Pod)
    if in_burst and entry.service == Slot():
        # Each Service adds to the ingress controller's work at every change, and so slows the node.
        start = require_ready(work, Chain(pod=pod))
        if isinstance(start, Waiting):
            return start
    service = route.keep_service(work, entry, blueprint, routing)
    return Chain(service=service, pod=pod) if isinstance(service, Object) else service


def _keep_token(
    work: Work, entry: Http01Entry, chosen: Way, settings: Http01Settings
) -> Chain | Http01Entry | Next:
    kept = responder.keep(work, entry, chosen, settings)
    return Chain(service=kept.service, responder=chosen) if isinstance(kept, Hosting) else kept


def _with_new_objects(work: Work) -> Http01Entry:
    """The journal's entry, and what this round has made or repaired since it was last written."""
    entry = stored = work.journal.http01 or Http01Entry()
    for result in work.seen.results:
        if result.error:
            continue
        match result.action:
            case WriteJournal():
                entry = stored
            case Create(kind):
                slot = pods.slot_for(result.value.created, getattr(entry, _ROLES[kind]))
                entry = replace(entry, **{_ROLES[kind]: slot})
            case Relabel(kind, slot=slot):
                entry = replace(entry, **{_ROLES[kind]: slot})
    return entry
