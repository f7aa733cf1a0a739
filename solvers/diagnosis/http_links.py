"""The links of an HTTP-01 challenge: pod, Service, route, and a probe from here."""

from collections.abc import Callable
from typing import TypeVar

from solvers.clock import Clock
from solvers.diagnosis.chain import Link, Links, State
from solvers.diagnosis.progress import ChallengeProgress, pod_state
from solvers.diagnosis.reader import Hidden
from solvers.diagnosis.responder_links import bridge_links, responder_link, way_of
from solvers.diagnosis.scene import Scene
from solvers.http01 import pod_status, routes
from solvers.http01.objects import SOLVER_LABEL, challenge_path, route_host
from solvers.http01.probe import SelfCheck
from solvers.kube import kinds
from solvers.kube.kinds import Kind
from solvers.model import limits
from solvers.model.challenge import Challenge, object_name
from solvers.model.fields import list_at, text_at
from solvers.model.http01_options import (
    Detour,
    GatewayRouting,
    IngressRouting,
    read_http01_settings,
)
from solvers.model.issuer import Issuer
from solvers.model.reasons import CheckFailed, Reason
from solvers.model.resources import Object, Pod, Untyped
from solvers.model.ways import Way

T = TypeVar("T", bound=Object)


async def http_links(
    scene: Scene, challenge: Challenge, progress: ChallengeProgress, issuer: Issuer, install: str
) -> Links:
    """Raises `Fault` for a solver that cannot be understood. `install` is empty if unknown."""
    settings = read_http01_settings(challenge.solver_config, issuer.options)
    routing = settings.routing
    way = routing and await way_of(scene.reader, install, challenge, progress, settings)
    chain: Links = []
    if way is Way.POD:
        chain += await _owned(scene, challenge, kinds.POD, lambda pod: _pod_link(pod, scene.now))
        chain += await _owned(scene, challenge, kinds.SERVICE, _service_link)
    elif way:
        chain.append(await responder_link(scene.reader, install, way))
        if way.makes_route:
            chain += await _bridge(scene, challenge.namespace)
        else:
            routing = None
    if isinstance(routing, GatewayRouting):
        chain += await _owned(scene, challenge, kinds.HTTP_ROUTE, _http_route_link)
    elif isinstance(routing, IngressRouting) and routing.name:
        chain.append(await _edited_link(scene, challenge, routing.name))
    elif routing:
        chain += await _owned(scene, challenge, kinds.INGRESS, _ingress_link)

    probe = Link("Probe", challenge.dns_name, State.WAITING, "not tried")
    if progress.presented and all(link.state in (State.OK, State.UNSEEN) for link in chain):
        if scene.options.offline:
            probe.state = State.UNSEEN
        else:
            await _probe(
                scene,
                challenge,
                probe,
                settled=progress.reason in (Reason.SETTLING, Reason.READY, None),
            )
    return [*chain, probe]


async def _bridge(scene: Scene, namespace: str) -> Links:
    missing = Link("Service", "to the responder", State.WAITING, "not created")
    try:
        return await bridge_links(scene.reader, namespace) or [missing]
    except Hidden:
        return [Link(missing.kind, missing.name, State.UNSEEN)]


async def _owned(
    scene: Scene, challenge: Challenge, kind: Kind[T], describe: Callable[[T], Link]
) -> Links:
    name = object_name(challenge.key)
    try:
        listed = await scene.reader.list(kind, challenge.namespace, f"{SOLVER_LABEL}=true")
    except Hidden:
        return [Link(kind.name, name, State.UNSEEN)]
    links = []
    for obj in listed:
        if (owner := obj.metadata.controller) and owner.uid == challenge.uid:
            leaving = Link(kind.name, obj.metadata.name, State.WAITING, "being deleted")
            links.append(leaving if obj.metadata.deletion_timestamp else describe(obj))
    return links or [Link(kind.name, name, State.WAITING, "not created")]


def _pod_link(pod: Pod, now: float) -> Link:
    link = Link("Pod", pod.metadata.name, State.WAITING, pod_state(pod))
    if death := pod_status.cause_of_death(pod, now):
        link.detail = death
    elif pod_status.is_ready(pod):
        link.state = State.OK
    elif trouble := pod_status.trouble(pod, now):
        link.fail(trouble.reason, trouble.message)
    return link


def _service_link(service: Untyped) -> Link:
    return Link("Service", service.metadata.name, State.OK, text_at(service.spec, "type"))


def _ingress_link(ingress: Untyped) -> Link:
    legacy = ingress.metadata.annotations.get("kubernetes.io/ingress.class")
    name = text_at(ingress.spec, "ingressClassName") or legacy
    detail = ", ".join(
        [f"class {name}" if name else "no class", *routes.published_addresses(ingress)]
    )
    return Link("Ingress", ingress.metadata.name, State.OK, detail)


def _http_route_link(route: Untyped) -> Link:
    parents = ", ".join(text_at(each, "name") for each in list_at(route.spec, "parentRefs"))
    link = Link("HTTPRoute", route.metadata.name, State.OK, f"on {parents}")
    if objection := next(routes.gateway_objections(route), None):
        link.state, link.detail = State.WAITING, objection
    return link


async def _edited_link(scene: Scene, challenge: Challenge, name: str) -> Link:
    try:
        ingress = await scene.reader.get(kinds.INGRESS, challenge.namespace, name)
    except Hidden:
        return Link("Ingress", name, State.UNSEEN)
    if ingress is None:
        return Link("Ingress", name, State.WAITING, "does not exist")
    if routes.ingress_backend(ingress, route_host(challenge), challenge_path(challenge.token)):
        return Link("Ingress", name, State.OK, "edited in place")
    return Link("Ingress", name, State.WAITING, "lacks the challenge path")


async def _probe(scene: Scene, challenge: Challenge, link: Link, settled: bool) -> None:
    """Straight at the name as the CA will go: an issuer's detour works only in the cluster."""
    plain = [server for server in scene.options.nameservers if not server.startswith("https://")]
    try:
        check = SelfCheck(Clock(), plain, timeout=limits.EXPLAIN_PROBE_TIMEOUT)
        await check.run(challenge.dns_name, challenge.token, challenge.answer, Detour())
    except CheckFailed as failure:
        link.detail = "fails from here"
        if settled:
            link.fail(failure.reason, f"From here: {failure.message}", State.WARNING)
    except ValueError as error:
        link.state, link.detail = State.UNSEEN, str(error)
    else:
        link.state, link.detail = State.OK, "passes from here"
