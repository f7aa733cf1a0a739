"""What shapes an HTTP-01 challenge: the install's defaults, the solver block and annotations."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Literal, TypeVar, get_args

import msgspec

from solvers.model.challenge import Challenge
from solvers.model.outcomes import Failing
from solvers.model.reasons import Fault, Reason
from solvers.model.text import parse_boolean, parse_seconds, printable
from solvers.model.ways import Way, parse_way

V = TypeVar("V")
ServiceType = Literal["", "NodePort", "ClusterIP"]


class _Block(msgspec.Struct, rename="camel"):
    """A later cert-manager may add fields. `unknown_fields` names them."""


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


class _Solver(_Block):
    selector: Any = None
    wait_instead_of_self_check: Any = None
    dns01: Any = None
    http01: _Http01 | None = None


@dataclass(frozen=True)
class PodDefaults:
    """The operator's settings for every solver pod."""

    image: str = ""
    cert_manager_image: bool = False
    """Whether the image is cert-manager's solver, which takes the flags with no command."""
    template: PodTemplate = field(default_factory=PodTemplate)
    requests: Mapping[str, str] = field(default_factory=lambda: {"cpu": "10m", "memory": "64Mi"})
    limits: Mapping[str, str] = field(default_factory=lambda: {"cpu": "1", "memory": "64Mi"})
    cpu_limit_is_chosen: bool = False
    """Whether the operator set it. If not, it gives way to quotas and policies."""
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
    way: Way | None = None
    """None leaves it to the install."""


def read_http01_settings(block: Mapping[str, Any], options: Mapping[str, str]) -> Http01Settings:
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
    if is_external and "http01-responder" in options:
        raise _bad_option("http01-responder", "it cannot go with http01-external-responder")
    return Http01Settings(
        routing=None if is_external else _routing(block),
        detour=replace(detour, proxy_protocol=proxy_protocol),
        settle_time=option("http01-settle-time", parse_seconds, 0.0),
        path_type=option("http01-path-type", _path_type, ""),
        service_annotations=option("http01-service-annotations", _string_map, {}),
        way=option("http01-responder", parse_way, None),
    )


_OPTIONS = (
    "http01-external-responder",
    "http01-path-type",
    "http01-proxy-protocol",
    "http01-responder",
    "http01-self-check-address",
    "http01-service-annotations",
    "http01-settle-time",
)


def ignored_fields(challenge: Challenge) -> Failing | None:
    """A warning, not a refusal: whatever they mean, the self-check still guards the accept."""
    if not (paths := sorted(unknown_fields(challenge.solver, _Solver, "spec.solver."))):
        return None
    return Failing(
        Reason.FIELD_IGNORED,
        f"This release does not know {printable(', '.join(paths))}, and goes on without. "
        "Upgrade acme-solver, or remove that from the solver.",
    )


def unknown_fields(data: object, block: type[_Block], prefix: str = "") -> Iterator[str]:
    known = _inner_blocks(block)
    for name, value in data.items() if isinstance(data, Mapping) else ():
        if name not in known:
            yield prefix + name
        elif inner := known[name]:
            yield from unknown_fields(value, inner, f"{prefix}{name}.")


@cache
def _inner_blocks(block: type[_Block]) -> dict[str, type[_Block] | None]:
    def block_in(hint: object) -> type[_Block] | None:
        types = (each for each in (hint, *get_args(hint)) if isinstance(each, type))
        return next((each for each in types if issubclass(each, _Block)), None)

    return {each.encode_name: block_in(each.type) for each in msgspec.structs.fields(block)}


def _routing(block: Mapping[str, Any]) -> IngressRouting | GatewayRouting:
    try:
        parsed = msgspec.convert(block, _Http01)
    except msgspec.ValidationError as error:
        problem = printable(str(error)).replace("`$", "`spec.solver.http01")
        raise Fault(
            Reason.INVALID_CHALLENGE,
            f"spec.solver.http01 cannot be used: {problem}. Correct the issuer's solver.",
        ) from None
    if (ingress := parsed.ingress) is None:
        if parsed.gateway:
            return parsed.gateway
        raise Fault(
            Reason.UNKNOWN_SOLVER,
            "spec.solver.http01 needs ingress or gatewayHTTPRoute, and has "
            f"{printable(', '.join(block)) or 'neither'}. Correct the issuer's solver.",
        )
    # As in cert-manager, ingress beats gatewayHTTPRoute and a name beats a class. Up to 1.19 it
    # leaves the issuer's ingressClassName in the Challenge of an Ingress that is edited in place.
    if ingress.name:
        return msgspec.structs.replace(ingress, ingress_class=None, ingress_class_name=None)
    if ingress.ingress_class and ingress.ingress_class_name:
        raise Fault(
            Reason.INVALID_CHALLENGE,
            "spec.solver.http01.ingress may have only one of class and ingressClassName. Correct "
            "the issuer's solver, or the annotation acme.cert-manager.io/http01-ingress-class.",
        )
    return ingress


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
