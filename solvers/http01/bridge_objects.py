"""A bridge: the Service and EndpointSlice that lead from a tenant's namespace to the responder.

A route can name only a Service of its own namespace, and a selector finds only pods there. All
of a namespace's challenges with the same Service settings use one bridge.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence

import msgspec

from solvers.http01.objects import PORT, SOLVER_LABEL
from solvers.model.challenge import INSTALL_LABEL
from solvers.model.journal import Bridge
from solvers.model.resources import Endpoint, EndpointSlice, Manifest, Meta
from solvers.model.settings import Settings
from solvers.model.ways import RESPONDER_PORTS, Way

SERVICE_NAME_LABEL = "kubernetes.io/service-name"
PORTS = [{"name": "http", "port": RESPONDER_PORTS[Way.SHARED], "protocol": "TCP"}]


def bridge_for(
    install: str, namespace: str, service_type: str, annotations: Mapping[str, str]
) -> Bridge:
    name = _prefix(install, namespace) + _digest(service_type, annotations)
    return Bridge(name, service_type, dict(annotations))


def is_bridge(service: Meta, install: str) -> bool:
    """By name too, so that a copy with our labels is left alone."""
    named = service.name.startswith(_prefix(install, service.namespace))
    return named and _labels(install).items() <= service.labels.items()


def service(
    bridge: Bridge, namespace: str, settings: Settings, node_port_refused: bool = False
) -> Manifest:
    return {
        "metadata": {
            "name": bridge.name,
            "namespace": namespace,
            "labels": {**settings.pods.extra_labels, **_labels(settings.install_id)},
            "annotations": bridge.annotations,
        },
        "spec": {
            "type": bridge.service_type or ("ClusterIP" if node_port_refused else "NodePort"),
            "ports": [{"name": "http", "port": PORT, "targetPort": RESPONDER_PORTS[Way.SHARED]}],
        },
    }


def slice_name(service: Meta) -> str:
    """A new Service need not wait until the garbage collector has taken the last one's slice."""
    return f"{service.name}-{service.uid[-5:]}"


def endpoint_slice(service: Meta, replicas: Sequence[Endpoint], settings: Settings) -> Manifest:
    owner = {"apiVersion": "v1", "kind": "Service", "name": service.name, "uid": service.uid}
    return {
        "metadata": {
            "name": slice_name(service),
            "namespace": service.namespace,
            "labels": {**settings.pods.extra_labels, **slice_labels(service, settings.install_id)},
            "ownerReferences": [owner | {"controller": True, "blockOwnerDeletion": False}],
        },
        "addressType": "IPv6" if ":" in replicas[0].address else "IPv4",
        "ports": PORTS,
        # With each pod's name and node, without which cloud load balancers skip an endpoint.
        "endpoints": msgspec.json.decode(msgspec.json.encode(replicas)),
    }


def slice_labels(service: Meta, install: str) -> dict[str, str]:
    return {
        INSTALL_LABEL: install,
        SERVICE_NAME_LABEL: service.name,
        "endpointslice.kubernetes.io/managed-by": "acme-solver.io",
    }


def replicas_in(slices: Iterable[EndpointSlice]) -> tuple[Endpoint, ...]:
    """The responder's pods, from the slices of its own Service. A pod may be in two for a time."""
    endpoints = (each for found in slices for each in found.endpoints or () if each.addresses)
    by_address = {each.address: each for each in sorted(endpoints, key=lambda each: each.ready)}
    return tuple(by_address[address] for address in sorted(by_address))


def _labels(install: str) -> dict[str, str]:
    return {SOLVER_LABEL: "true", INSTALL_LABEL: install}


def _prefix(install: str, namespace: str) -> str:
    # F5's NGINX Ingress Controller knows a challenge's backend by cert-manager's prefix.
    return f"cm-acme-http-solver-shared-{_digest(install, namespace)}"


def _digest(*parts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()[:8]
