"""Whether an HTTP-01 solver's objects would be admitted, by dry runs of the real manifests."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from solvers.diagnosis.chain import Link, Links, State, walk
from solvers.diagnosis.preflight.pod_prospects import policy_faults, start_faults
from solvers.diagnosis.preflight.stand_in import EXAMPLE_HOST, stand_in
from solvers.diagnosis.reader import Hidden, Reader
from solvers.diagnosis.remedies import Blanks, add_fixes
from solvers.diagnosis.responder_links import responder_link
from solvers.http01 import bridge_objects, routes
from solvers.http01.objects import Blueprint
from solvers.kube import kinds
from solvers.kube.errors import ApiError
from solvers.kube.kinds import Kind
from solvers.model.challenge import Challenge, object_name
from solvers.model.http01_options import GatewayRouting, IngressRouting, read_http01_settings
from solvers.model.issuer import Issuer
from solvers.model.journal import Bridge, Http01Entry
from solvers.model.reasons import Reason
from solvers.model.resources import Manifest
from solvers.model.settings import Settings
from solvers.model.ways import Way
from solvers.rules import refusals

# Only admission sees it.
_STAND_IN_IMAGE = "localhost/acme-solver"
# A policy words its refusal as it likes, and need not say that the image is why.
_MAY_BE_THE_IMAGE = re.compile("admission webhook|AdmissionPolicy|image")
_FALLS_BACK = {
    "Pod": refusals.may_refuse_cpu_limit,
    "Service": refusals.refuses_node_port,
    "Ingress": refusals.refuses_exact_path,
}


class HttpCheck:
    def __init__(self, reader: Reader, settings: Settings) -> None:
        self._reader, self._settings = reader, settings
        self._pods = replace(settings.pods, image=settings.pods.image or _STAND_IN_IMAGE)

    async def links(
        self,
        head: Link,
        challenge: Challenge,
        issuer: Issuer,
        hosts: Mapping[str, str],
        blanks: Blanks,
    ) -> Links:
        """`hosts` has a name for each namespace. Raises `Fault` for a fault of the solver."""
        settings = read_http01_settings(challenge.solver_config, issuer.options)
        if (routing := settings.routing) is None:
            head.detail = "HTTP-01 through an outside responder"
            return []
        way, links = self._settings.ways.choose(settings.way), []
        if way is not Way.POD:
            links.append(await responder_link(self._reader, self._settings.lease_namespace, way))
        if not way.makes_route:
            head.detail = "HTTP-01 through the standing route"
            links += (
                self._grant_link(way, *use) for use in hosts.items() if EXAMPLE_HOST not in use
            )
            return [*links, Link("Route", "", State.UNSEEN, "only a challenge can try it")]
        is_gateway = isinstance(routing, GatewayRouting)
        head.detail = f"HTTP-01 through {'an HTTPRoute' if is_gateway else 'an Ingress'}"
        if isinstance(routing, IngressRouting) and routing.ingress_class_name:
            links.append(await self._class_link(routing.ingress_class_name))
        if not hosts:
            links.append(Link("Dry run", "", State.UNSEEN, "no Certificate shows where it is used"))
        for namespace, host in hosts.items():
            there = stand_in(challenge.type, challenge.solver, namespace, host)
            blueprint = Blueprint(there, settings, self._pods, self._settings.install_id)
            found = await self._dry_runs(way, blueprint, routing)
            add_fixes(found, replace(blanks, namespace=namespace))
            made = "pod, Service and route" if way is Way.POD else "Service and route"
            admitted = Link("Dry run", f"in {namespace}", State.OK, made)
            unwell = [link for link in walk([found]) if link.state is not State.OK]
            links += unwell or [admitted]
        return links

    def _grant_link(self, way: Way, namespace: str, host: str) -> Link:
        link = Link("Grant", f"in {namespace}", State.OK, host)
        if refusal := self._settings.ways.refusal(way, namespace, host):
            link.fail(refusal.reason, refusal.message)
        return link

    async def _class_link(self, wanted: str) -> Link:
        link = Link("IngressClass", wanted, State.OK)
        try:
            if fault := refusals.unknown_class(
                wanted, await self._reader.list(kinds.INGRESS_CLASS, "")
            ):
                # Some ingress controllers serve a class name that has no object.
                link.fail(fault.reason, fault.message, State.WARNING)
        except Hidden:
            link.state = State.UNSEEN
        return link

    async def _dry_runs(
        self, way: Way, blueprint: Blueprint, routing: IngressRouting | GatewayRouting
    ) -> Links:
        name, namespace = object_name(blueprint.challenge.key), blueprint.challenge.namespace
        # The controller's second try, after a refused CPU limit, node port or Exact path.
        modest = Http01Entry(exact_path_refused=True, node_port_refused=True, cpu_rationed=True)
        entries = Http01Entry(), modest
        if way is Way.POD:
            links = [await self._dry_run(kinds.POD, *(blueprint.pod(routing, e) for e in entries))]
            services = [blueprint.service(routing, entry) for entry in entries]
        else:
            # Under the challenge's name, since the real one may exist.
            annotations = dict(blueprint.settings.service_annotations)
            bridge, links = Bridge(name, routing.service_type, annotations), []
            services = [
                bridge_objects.service(bridge, namespace, self._settings, entry.node_port_refused)
                for entry in entries
            ]
        links.append(await self._dry_run(kinds.SERVICE, *services))
        if isinstance(routing, GatewayRouting):
            links.append(await self._dry_run(kinds.HTTP_ROUTE, blueprint.http_route(routing, name)))
            if links[-1].reason is not Reason.GATEWAY_API_MISSING:
                links += await self._missing_gateways(routing, namespace)
        elif routing.name:
            with suppress(Hidden):
                if not await self._reader.get(kinds.INGRESS, namespace, routing.name):
                    link = Link("Ingress", f"{namespace}/{routing.name}", State.BROKEN)
                    links.append(
                        link.fail(Reason.INGRESS_NOT_FOUND, f"Ingress {link.name} does not exist.")
                    )
        else:
            ingresses = (blueprint.ingress(routing, name, entry) for entry in entries)
            links.append(await self._dry_run(kinds.INGRESS, *ingresses))
        return links

    async def _missing_gateways(self, routing: GatewayRouting, namespace: str) -> Links:
        links = []
        for where, name in routes.gateways_in(routing.parent_refs, namespace):
            with suppress(Hidden):
                if not await self._reader.get(routes.GATEWAY, where, name):
                    link = Link("Gateway", f"{where}/{name}", State.BROKEN)
                    links.append(
                        link.fail(Reason.ROUTE_NOT_ACCEPTED, f"Gateway {link.name} does not exist.")
                    )
        return links

    async def _dry_run(
        self, kind: Kind[Any], manifest: Manifest, fallback: Manifest | None = None
    ) -> Link:
        namespace = manifest["metadata"]["namespace"]
        link = Link(kind.name, f"in {namespace}", State.OK)
        try:
            admitted = await self._reader.api.create(kind.untyped(), manifest, dry_run=True)
        except ApiError as error:
            if fallback and _FALLS_BACK[kind.name](error):
                return await self._dry_run(kind, fallback)
            if error.status == 404 and kind is kinds.HTTP_ROUTE:
                return link.fail(
                    Reason.GATEWAY_API_MISSING, "The cluster has no HTTPRoute resource."
                )
            refusal = refusals.explain_refusal(error)
            if refusal.reason is Reason.ACCESS_DENIED:
                self._reader.hidden.add(f"creating {kind.plural} in {namespace}")
                link.state = State.UNSEEN
            elif kind is kinds.POD and self._may_blame_stand_in(refusal.reason, error):
                link.fix = [
                    "# With the flags that you gave",
                    "acme-solver check --solver-image=IMAGE",
                ]
                cause = (
                    f"A pod with the stand-in image {_STAND_IN_IMAGE} was refused. Name the real "
                    f"one with --solver-image. If that is refused too: {refusal.message}"
                )
                link.fail(refusal.reason, cause, State.WARNING)
            elif refusal.reason.is_fault:
                link.fail(refusal.reason, refusal.message)
        else:
            if kind is kinds.POD:
                # As admitted, so with its ServiceAccount's pull Secrets and its namespace's nodes.
                faults = await start_faults(self._reader, namespace, admitted.spec)
                link.branches = [faults + await policy_faults(self._reader, admitted)]
        return link

    def _may_blame_stand_in(self, reason: Reason, error: ApiError) -> bool:
        return (
            not self._settings.pods.image
            and reason is Reason.ADMISSION_DENIED
            and bool(_MAY_BE_THE_IMAGE.search(error.message))
        )
