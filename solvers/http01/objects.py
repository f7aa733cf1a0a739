"""The Pod, Service and route that answer one challenge, as manifests."""

import re
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

from solvers.kube import kinds
from solvers.model import limits
from solvers.model.challenge import (
    INSTALL_LABEL,
    KEY_LABEL,
    Challenge,
    Source,
    is_ip_address,
    object_name,
)
from solvers.model.http01_options import (
    GatewayRouting,
    Http01Settings,
    IngressRouting,
    PodDefaults,
    PodSpec,
    Routing,
)
from solvers.model.journal import Http01Entry
from solvers.model.reasons import Fault, Reason
from solvers.model.resources import Manifest

# cert-manager's labels and port, which NetworkPolicies rely on.
SOLVER_LABEL = "acme.cert-manager.io/http01-solver"
DOMAIN_LABEL = "acme.cert-manager.io/http-domain"
TOKEN_LABEL = "acme.cert-manager.io/http-token"
PORT = 8089
SETTINGS_ANNOTATION = "acme-solver.io/settings"

_ALLOW_LIST = "whitelist-source-range"


def service_name(key: str, entry: Http01Entry) -> str:
    """F5's NGINX Ingress Controller knows a challenge's path by this prefix of its backend."""
    return f"cm-acme-http-solver-{key}" if entry.for_f5 else object_name(key)


def challenge_path(token: str) -> str:
    return f"/.well-known/acme-challenge/{token}"


def challenge_url(name: str, token: str) -> str:
    host = f"[{name}]" if ":" in name else name
    return f"http://{host}{challenge_path(token)}"


def identity_labels(challenge: Challenge) -> dict[str, str]:
    return {
        DOMAIN_LABEL: str(zlib.adler32(challenge.dns_name.encode())),
        TOKEN_LABEL: str(zlib.adler32(challenge.token.encode())),
        SOLVER_LABEL: "true",
    }


def route_host(challenge: Challenge) -> str:
    """Empty for an IP address, which no route can name."""
    return "" if is_ip_address(challenge.dns_name) else challenge.dns_name


class Blueprint:
    def __init__(
        self, challenge: Challenge, settings: Http01Settings, defaults: PodDefaults, install: str
    ) -> None:
        self.challenge = challenge
        self.settings = settings
        self._defaults = defaults
        self.labels = identity_labels(challenge) | {
            KEY_LABEL: challenge.key,
            INSTALL_LABEL: install,
        }
        """Those that no template can override."""

    def pod(self, routing: Routing, entry: Http01Entry) -> Manifest:
        defaults = self._defaults
        if not defaults.image:
            raise Fault(
                Reason.INVALID_SETTING,
                "The controller has no image for solver pods. Start it with --solver-image.",
            )
        labels: dict[str, str] = {}
        annotations = {
            "sidecar.istio.io/inject": "false",
            # Or a stuck challenge would keep its node alive for days. An evicted pod is replaced.
            "cluster-autoscaler.kubernetes.io/safe-to-evict": "true",
        }
        spec: Manifest = {
            "restartPolicy": "OnFailure",
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "terminationGracePeriodSeconds": 2,
            "nodeSelector": {"kubernetes.io/os": "linux"},
            "securityContext": {
                "runAsNonRoot": defaults.run_as_non_root,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "topologySpreadConstraints": [
                {
                    "maxSkew": 1,
                    "topologyKey": "kubernetes.io/hostname",
                    "whenUnsatisfiable": "ScheduleAnyway",
                    "labelSelector": {"matchLabels": {SOLVER_LABEL: "true"}},
                }
            ],
            "containers": [self._container()],
        }
        if defaults.runtime_class_name:
            spec["runtimeClassName"] = defaults.runtime_class_name
        for template in (defaults.template, routing.pod_template):
            labels |= template.metadata.labels
            annotations |= template.metadata.annotations
            _apply_template(spec, template.spec)
        if entry.cpu_rationed and self.may_ration_cpu(routing):
            resources = spec["containers"][0]["resources"]
            request = resources["requests"].get("cpu", 0)
            is_low = _millicores(request) <= limits.RATIONED_MILLICPU
            resources["limits"]["cpu"] = f"{limits.RATIONED_MILLICPU}m" if is_low else request
        return {"metadata": self._metadata(labels, annotations), "spec": spec}

    def may_ration_cpu(self, routing: Routing) -> bool:
        templates = (self._defaults.template, routing.pod_template)
        in_template = any("cpu" in each.spec.resources.limits for each in templates)
        return not (self._defaults.cpu_limit_is_chosen or in_template)

    def service(self, routing: Routing, entry: Http01Entry) -> Manifest:
        fallback = "ClusterIP" if entry.node_port_refused else "NodePort"
        annotations = {f"auth.istio.io/{PORT}": "NONE", **self.settings.service_annotations}
        name = service_name(self.challenge.key, entry)
        return {
            "metadata": self._metadata({}, annotations) | {"name": name},
            "spec": {
                "type": routing.service_type or fallback,
                "selector": identity_labels(self.challenge),
                "ports": [{"name": "http", "port": PORT, "targetPort": PORT}],
            },
        }

    def ingress_path(self, service: str, entry: Http01Entry) -> Manifest:
        fallback = "ImplementationSpecific" if entry.exact_path_refused else "Exact"
        return {
            "path": challenge_path(self.challenge.token),
            "pathType": self.settings.path_type or fallback,
            "backend": {"service": {"name": service, "port": {"number": PORT}}},
        }

    def ingress(self, routing: IngressRouting, service: str, entry: Http01Entry) -> Manifest:
        template = routing.ingress_template.metadata
        annotations = {}
        if not any(name.rpartition("/")[2] == _ALLOW_LIST for name in template.annotations):
            annotations[f"nginx.ingress.kubernetes.io/{_ALLOW_LIST}"] = "0.0.0.0/0,::/0"
        if routing.ingress_class is not None:
            annotations["kubernetes.io/ingress.class"] = routing.ingress_class
        rule: Manifest = {"http": {"paths": [self.ingress_path(service, entry)]}}
        if host := route_host(self.challenge):
            rule["host"] = host
        spec: Manifest = {"rules": [rule]}
        if routing.ingress_class_name:
            spec["ingressClassName"] = routing.ingress_class_name
        metadata = self._metadata(template.labels, annotations | template.annotations)
        return {"metadata": metadata, "spec": spec}

    def http_route(self, routing: GatewayRouting, service: str) -> Manifest:
        match = {"path": {"type": "Exact", "value": challenge_path(self.challenge.token)}}
        backend = {"group": "", "kind": "Service", "name": service, "port": PORT, "weight": 1}
        spec: Manifest = {
            "parentRefs": _distinct_parents(routing.parent_refs),
            "rules": [{"matches": [match], "backendRefs": [backend]}],
        }
        if host := route_host(self.challenge):
            spec["hostnames"] = [host]
        return {"metadata": self._metadata(routing.labels, {}), "spec": spec}

    def _container(self) -> Manifest:
        challenge, defaults = self.challenge, self._defaults
        container: Manifest = {
            "name": "acmesolver",
            "image": defaults.image,
            "imagePullPolicy": "IfNotPresent",
            "args": [
                f"--listen-port={PORT}",
                f"--domain={challenge.dns_name}",
                f"--token={challenge.token}",
                f"--key={challenge.answer}",
            ],
            "ports": [{"name": "http", "containerPort": PORT}],
            "resources": {"requests": dict(defaults.requests), "limits": dict(defaults.limits)},
            "securityContext": {
                "readOnlyRootFilesystem": True,
                "allowPrivilegeEscalation": False,
                "capabilities": {"drop": ["ALL"]},
            },
        }
        if not defaults.cert_manager_image:
            container["args"].insert(0, "respond")
        if challenge.wait_instead_of_check is not None:
            # Otherwise the self-check tells, up to a second sooner than a probe could.
            container["readinessProbe"] = {"tcpSocket": {"port": PORT}, "periodSeconds": 1}
        return container

    def _metadata(self, labels: Mapping[str, str], annotations: Mapping[str, str]) -> Manifest:
        challenge = self.challenge
        kind: kinds.Kind[Any]
        kind = kinds.SOLVER_CHALLENGE if challenge.source is Source.NATIVE else kinds.CHALLENGE
        kind = kinds.REHEARSAL if challenge.rehearsal else kind
        owner = {
            "apiVersion": kind.api_version,
            "kind": kind.name,
            "name": challenge.name,
            "uid": challenge.uid,
            "controller": True,
            "blockOwnerDeletion": False,
        }
        return {
            "name": object_name(challenge.key),
            "namespace": challenge.namespace,
            "labels": {**self._defaults.extra_labels, **labels, **self.labels},
            "annotations": dict(annotations),
            "ownerReferences": [owner],
        }


def _millicores(quantity: str | int) -> float:
    """Infinite for a spelling that nobody uses for CPU, so that it is taken as it is."""
    match = re.fullmatch(r"([0-9]*\.?[0-9]+)(m?)", str(quantity)[:32])
    return float(match[1]) * (1 if match[2] else 1000) if match else float("inf")


def _apply_template(spec: Manifest, template: PodSpec) -> None:
    spec["nodeSelector"] |= template.node_selector
    for name, items in (
        ("tolerations", template.tolerations),
        ("imagePullSecrets", template.image_pull_secrets),
    ):
        for item in items:
            if item not in spec.setdefault(name, []):
                spec[name].append(item)
    for name, value in (
        ("affinity", template.affinity),
        ("priorityClassName", template.priority_class_name),
        ("serviceAccountName", template.service_account_name),
    ):
        if value:
            spec[name] = value
    # Merged where cert-manager replaces it, so that setting fsGroup does not drop seccomp.
    spec["securityContext"] |= template.security_context or {}
    if (template.security_context or {}).get("runAsUser") == 0:
        spec["securityContext"]["runAsNonRoot"] = False
    resources = spec["containers"][0]["resources"]
    resources["requests"] |= template.resources.requests
    resources["limits"] |= template.resources.limits


def _distinct_parents(parents: Sequence[Mapping[str, Any]]) -> list[Manifest]:
    """The API server refuses a parent named twice, unless each time with another section."""

    def target(parent: Mapping[str, Any]) -> tuple[object, ...]:
        group = parent.get("group", "gateway.networking.k8s.io")
        return (
            group,
            parent.get("kind") or "Gateway",
            parent.get("namespace") or "",
            parent.get("name"),
        )

    with_section = {target(parent) for parent in parents if parent.get("sectionName")}
    kept: dict[tuple[object, ...], Manifest] = {}
    for parent in parents:
        section = parent.get("sectionName") or None
        if section or target(parent) not in with_section:
            # An empty group is the core group; any other empty field fails validation.
            fields = {name: value for name, value in parent.items() if value or name == "group"}
            if (place := (*target(parent), section)) not in kept or fields.get("port") == 80:
                kept[place] = fields
    return list(kept.values())
