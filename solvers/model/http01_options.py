"""What shapes an HTTP-01 challenge: the install's defaults, the solver block and annotations."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

import msgspec

from solvers.model.reasons import Fault, Reason
from solvers.model.text import parse_boolean, parse_seconds, printable

V = TypeVar("V")
ServiceType = Literal["", "NodePort", "ClusterIP"]


class _Block(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    """A field that we do not know is refused by name, never silently ignored."""


class Metadata(_Block):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class Resources(_Block):
    requests: dict[str, str | int] = {}
    limits: dict[str, str | int] = {}


class PodSpec(_Block):
    node_selector: dict[str, str] = {}
    tolerations: list[dict[str, Any]] = []
    image_pull_secrets: list[dict[str, str]] = []
    affinity: dict[str, Any] | None = None
    priority_class_name: str = ""
    service_account_name: str = ""
    security_context: dict[str, Any] | None = None
    resources: Resources = msgspec.field(default_factory=Resources)


class PodTemplate(_Block):
    metadata: Metadata = msgspec.field(default_factory=Metadata)
    spec: PodSpec = msgspec.field(default_factory=PodSpec)


class IngressTemplate(_Block):
    metadata: Metadata = msgspec.field(default_factory=Metadata)


class Routing(_Block):
    service_type: ServiceType = ""
    pod_template: PodTemplate = msgspec.field(default_factory=PodTemplate)


class IngressRouting(Routing):
    ingress_class: str | None = msgspec.field(default=None, name="class")
    ingress_class_name: str | None = None
    name: str = ""
    ingress_template: IngressTemplate = msgspec.field(default_factory=IngressTemplate)


class GatewayRouting(Routing):
    labels: dict[str, str] = {}
    parent_refs: list[dict[str, str | int]] = []


class _Http01(_Block):
    ingress: IngressRouting | None = None
    gateway: GatewayRouting | None = msgspec.field(default=None, name="gatewayHTTPRoute")


@dataclass(frozen=True)
class PodDefaults:
    """The operator's settings for every solver pod."""

    image: str = ""
    cert_manager_image: bool = False
    """Whether the image is cert-manager's solver, which takes the flags with no command."""
    template: PodTemplate = field(default_factory=PodTemplate)
    requests: Mapping[str, str] = field(default_factory=lambda: {"cpu": "10m", "memory": "64Mi"})
    limits: Mapping[str, str] = field(default_factory=lambda: {"cpu": "1", "memory": "64Mi"})
    extra_labels: Mapping[str, str] = field(default_factory=dict)
    runtime_class_name: str = ""
    run_as_non_root: bool = True


@dataclass(frozen=True, slots=True)
class Detour:
    """How the self-check reaches a name, when it cannot go the way that the CA does."""

    host: str = ""
    port: int | None = None
    proxy_protocol: bool = False
    paced: bool = False
    """One request a second, for an ingress with a rate limit."""


@dataclass(frozen=True, slots=True)
class Http01Settings:
    routing: IngressRouting | GatewayRouting | None
    """None when a responder outside the cluster answers."""
    detour: Detour = Detour()
    settle_time: float = 0.0
    path_type: str = ""
    service_annotations: Mapping[str, str] = field(default_factory=dict)


def read_settings(block: Mapping[str, Any], options: Mapping[str, str]) -> Http01Settings:
    """From `solver.http01`, and the issuer's annotations without their prefix."""
    for name in options:
        if not name.startswith("dns01-") and name not in _OPTIONS:
            raise _bad_option(name, f"there is no such setting; there are {', '.join(_OPTIONS)}")

    def option(name: str, parse: Callable[[str], V], default: V) -> V:
        try:
            return parse(options[name]) if name in options else default
        except (ValueError, RecursionError) as error:
            raise _bad_option(name, str(error)) from None

    detour = option("http01-self-check-address", _address, Detour())
    proxy_protocol = option("http01-proxy-protocol", parse_boolean, False)
    is_external = option("http01-external-responder", parse_boolean, False)
    return Http01Settings(
        routing=None if is_external else _routing(block),
        detour=replace(detour, proxy_protocol=proxy_protocol),
        settle_time=option("http01-settle-time", parse_seconds, 0.0),
        path_type=option("http01-path-type", _path_type, ""),
        service_annotations=option("http01-service-annotations", _string_map, {}),
    )


_OPTIONS = (
    "http01-external-responder",
    "http01-path-type",
    "http01-proxy-protocol",
    "http01-self-check-address",
    "http01-service-annotations",
    "http01-settle-time",
)


def _routing(block: Mapping[str, Any]) -> IngressRouting | GatewayRouting:
    try:
        parsed = msgspec.convert(block, _Http01)
    except msgspec.ValidationError as error:
        problem = printable(str(error)).replace("`$", "`spec.solver.http01")
        unknown = "unknown field" in problem and " - at " not in problem
        raise Fault(
            Reason.UNKNOWN_SOLVER if unknown else Reason.INVALID_CHALLENGE,
            f"spec.solver.http01 cannot be used: {problem}. Correct the issuer's solver.",
        ) from None
    ingress, routing = parsed.ingress, parsed.ingress or parsed.gateway
    if routing is None or (ingress and parsed.gateway):
        raise Fault(
            Reason.UNKNOWN_SOLVER,
            "spec.solver.http01 needs exactly one of ingress and gatewayHTTPRoute. "
            "Correct the issuer's solver.",
        )
    if (
        ingress
        and sum(map(bool, (ingress.name, ingress.ingress_class, ingress.ingress_class_name))) > 1
    ):
        raise Fault(
            Reason.INVALID_CHALLENGE,
            "spec.solver.http01.ingress may have only one of class, ingressClassName and name. "
            "Correct the issuer's solver.",
        )
    return routing


def _bad_option(name: str, problem: str) -> Fault:
    return Fault(
        Reason.INVALID_SETTING,
        f"Annotation acme-solver.io/{printable(name, 63)}: {printable(problem)}. "
        "Correct it on the issuer.",
    )


def _path_type(text: str) -> str:
    for known in ("Exact", "Prefix", "ImplementationSpecific"):
        if text.lower() == known.lower():
            return known
    raise ValueError("it must be Exact, Prefix or ImplementationSpecific")


def _string_map(text: str) -> dict[str, str]:
    try:
        return msgspec.json.decode(text, type=dict[str, str])
    except msgspec.DecodeError:
        raise ValueError('it must be a JSON object of strings, such as {"name": "value"}') from None


def _address(text: str) -> Detour:
    match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]{1,253}))(?::([0-9]{1,5}))?", text, re.A)
    if not match or not 0 < int(match[3] or 80) < 65536:
        raise ValueError("it must be HOST or HOST:PORT, with an IPv6 address in brackets")
    return Detour(match[1] or match[2], int(match[3]) if match[3] else None)
