"""A challenge's pod, Service and route, or path in a user's Ingress, shaped to fit the cluster."""

from functools import partial

from msgspec.structs import replace

from solvers.http01 import pod_status, routes
from solvers.http01.field_owners import OwnedIngress, blame
from solvers.http01.objects import Blueprint, identity_labels, route_host
from solvers.kube.errors import ApiError
from solvers.model.actions import (
    Action,
    AddPath,
    AskForCpuQuota,
    Create,
    ListIngressControllers,
    Probe,
    ReadIngress,
)
from solvers.model.http01_options import GatewayRouting, IngressRouting, Routing
from solvers.model.journal import Http01Entry, IngressEdit, Slot
from solvers.model.outcomes import Failing, Waiting
from solvers.model.reasons import Reason
from solvers.model.resources import Object, Untyped
from solvers.model.text import printable
from solvers.rules import pods, refusals
from solvers.rules.observed import Work

_OPENSHIFT = "openshift.io/ingress-to-route"
_F5 = "nginx.org/ingress-controller"

Kept = Object | Http01Entry | Action | Waiting | Failing
"""The object once it is in place; else an entry to journal, an action, or a wait."""


def keep(work: Work, entry: Http01Entry, role: str, wanted: pods.WantedObject) -> Kept:
    if refusal := work.seen.forbidden.get(wanted.kind):
        return Failing.of(refusals.explain_refusal(refusal))
    step = pods.keep_one(work, wanted, getattr(entry, role))
    return replace(entry, **{role: step}) if isinstance(step, Slot) else step


def keep_pod(work: Work, entry: Http01Entry, blueprint: Blueprint, routing: Routing) -> Kept:
    defect = partial(pod_status.cause_of_death, now=work.now.wall)
    step = keep(work, entry, "pod", pods.WantedObject("Pod", blueprint.pod(routing, entry), defect))
    if not isinstance(step, Create) or entry.cpu_rationed or not blueprint.may_ration_cpu(routing):
        return step
    # Waiting for a refusal is not enough: a few stuck pods would take up a whole quota.
    asked = work.seen.last(AskForCpuQuota)
    if not asked or asked.error:
        return AskForCpuQuota(work.challenge.namespace)
    error = _refusal_of(work, step)
    is_rationed = asked.value or (error and refusals.may_refuse_cpu_limit(error))
    return replace(entry, cpu_rationed=True) if is_rationed else step


def keep_service(work: Work, entry: Http01Entry, blueprint: Blueprint, routing: Routing) -> Kept:
    selector = identity_labels(work.challenge)

    def defect(service: Untyped) -> str:
        selects_pod = selector.items() <= (service.spec.get("selector") or {}).items()
        return "" if selects_pod else "its selector was changed"

    wanted = pods.WantedObject("Service", blueprint.service(routing, entry), defect)
    step = keep(work, entry, "service", wanted)
    if isinstance(step, Create) and isinstance(routing, IngressRouting) and not entry.for_f5:
        if (controllers := _ingress_controllers(work)) is None:
            return ListIngressControllers()
        if _F5 in controllers:
            return replace(entry, for_f5=True)
    chosen = routing.service_type or entry.node_port_refused
    if not chosen and (error := _refusal_of(work, step)) and refusals.refuses_node_port(error):
        return replace(entry, node_port_refused=True)
    return step


def keep_route(
    work: Work,
    entry: Http01Entry,
    blueprint: Blueprint,
    routing: IngressRouting | GatewayRouting,
    service: str,
) -> Kept:
    def defect(route: Untyped) -> str:
        return "" if service in routes.backends(route) else "it led to another Service"

    if isinstance(routing, GatewayRouting):
        manifest = blueprint.http_route(routing, service)
        return keep(work, entry, "route", pods.WantedObject("HTTPRoute", manifest, defect))
    if not entry.route.uid and not entry.exact_path_refused:
        # OpenShift admits an Ingress with `pathType: Exact`, and then makes no Route for it.
        if (controllers := _ingress_controllers(work)) is None:
            return ListIngressControllers()
        if _OPENSHIFT in controllers:
            return replace(entry, exact_path_refused=True)
    if routing.name:
        step = _keep_path(work, entry, routing.name, blueprint, service)
    else:
        manifest = blueprint.ingress(routing, service, entry)
        step = keep(work, entry, "route", pods.WantedObject("Ingress", manifest, defect))
    chosen = blueprint.settings.path_type or entry.exact_path_refused
    if not chosen and (error := _refusal_of(work, step)) and refusals.refuses_exact_path(error):
        return replace(entry, exact_path_refused=True)
    return step


def _keep_path(
    work: Work, entry: Http01Entry, name: str, blueprint: Blueprint, service: str
) -> Kept:
    """The Ingress is not ours, so it is not watched: it is read each round, and after a check."""
    namespace, now = work.challenge.namespace, work.now.wall
    path = blueprint.ingress_path(service, entry)
    edit = IngressEdit(name, route_host(work.challenge), path["path"])
    reads = (r for r in reversed(work.seen.results) if not r.error)
    latest = next((r for r in reads if isinstance(r.action, ReadIngress | AddPath | Probe)), None)
    if latest is None or isinstance(latest.action, Probe):
        return ReadIngress(namespace, name)
    ingress: OwnedIngress | None = latest.value
    if ingress is None:
        return Failing(
            Reason.INGRESS_NOT_FOUND,
            f"spec.solver.http01.ingress.name is {printable(name)}, and namespace {namespace} "
            "has no such Ingress. Create it, or use ingressClassName instead.",
        )
    if isinstance(latest.action, AddPath) or (
        routes.ingress_backend(ingress, edit.host, edit.path) == service
    ):
        placed = replace(entry, edit=edit, route=replace(entry.route, uid=ingress.metadata.uid))
        return ingress if placed == entry else placed
    if entry.route.uid or entry.edit != edit:
        lost = entry.route.uid and pods.record_loss(entry.route, blame(ingress), now)
        return replace(entry, edit=edit, route=lost or entry.route)
    held = pods.held_back(f"path in Ingress {name}", entry.route, now)
    return held or AddPath(namespace, edit, path)


def _ingress_controllers(work: Work) -> frozenset[str] | None:
    listed = work.seen.last(ListIngressControllers)
    return listed.value if listed else None


def _refusal_of(work: Work, step: Kept) -> ApiError | None:
    error = work.seen.error_of(step) if isinstance(step, Action) else None
    return error if isinstance(error, ApiError) else None
