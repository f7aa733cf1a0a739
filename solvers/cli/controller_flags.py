"""The controller's flags, which `check` takes too. Light to import, so that `--help` is quick."""

import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import click

from solvers.cli.options import F, option
from solvers.model.text import parse_duration

if TYPE_CHECKING:
    from solvers.model.http01_options import PodDefaults
    from solvers.model.settings import Settings
    from solvers.model.ways import Ways

_DNS_LABEL = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
_QUANTITY = re.compile(r"[0-9]+(\.[0-9]+)?([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]+)?")
_COUNT = click.IntRange(min=1)
_SOLVER = "--acme-http01-solver"


def _items(values: Iterable[str]) -> tuple[str, ...]:
    """A list may be given by repeating the flag, by commas, or both."""
    items = (item.strip() for value in values for item in value.split(","))
    return tuple(dict.fromkeys(filter(None, items)))


def _checked(parse: Callable[[Any], Any]) -> Callable[[click.Context, click.Parameter, Any], Any]:
    def callback(_context: click.Context, _parameter: click.Parameter, value: Any) -> Any:
        try:
            return value if value is None else parse(value)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return callback


def _name(text: str) -> str:
    if not _DNS_LABEL.fullmatch(text):
        raise ValueError(f"{text!r} must be at most 63 lower-case letters, digits and hyphens")
    return text


def _quantity(text: str) -> str:
    if text and not _QUANTITY.fullmatch(text):
        raise ValueError(f"{text!r} is not a quantity such as 100m or 64Mi")
    return text


def _pairs(values: Iterable[str]) -> dict[str, str]:
    pairs = [item.partition("=") for item in _items(values)]
    for name, equals, _ in pairs:
        if not name or not equals:
            raise ValueError(f"{name!r} is not of the form NAME=VALUE")
    return {name: value for name, _, value in pairs}


def _sources(values: Iterable[str]) -> tuple[str, ...]:
    known = ("cert-manager", "native")
    chosen = known if _items(values) == ("both",) else _items(values)
    if not chosen or not set(chosen) <= set(known):
        raise ValueError("it must be cert-manager, native or both")
    return chosen


def _types(values: Iterable[str]) -> tuple[str, ...]:
    chosen = _items(value.upper() for value in values)
    if not chosen or not set(chosen) <= {"HTTP-01", "DNS-01"}:
        raise ValueError("it must be HTTP-01, DNS-01 or HTTP-01,DNS-01")
    return chosen


def _lead_time(text: str) -> float:
    days, unit, rest = text.strip().lower().rpartition("d")
    if unit and not (days.isascii() and days.isdigit() and len(days) <= 4):
        raise ValueError(f"{text!r} is not a duration such as 14d or 36h")
    if not (seconds := int(days or 0) * 86_400 + parse_duration(rest or "0")):
        raise ValueError("it must be more than zero. Leave it out for no scheduled rehearsals")
    return seconds


def _list(name: str, text: str, parse: Callable[[Any], Any] = _items, **more: Any) -> Any:
    more.setdefault("metavar", "LIST")
    return option(name, multiple=True, callback=_checked(parse), help=text, **more)


def _switch(name: str, default: bool, text: str) -> Any:
    """As in cert-manager: `--flag` alone, or `--flag=false`."""
    return option(name, type=bool, is_flag=False, flag_value=True, default=default, help=text)


def _value(name: str, default: str | None, parse: Callable[[str], Any], text: str) -> Any:
    return option(name, default=default, callback=_checked(parse), help=text)


_OPTIONS = [
    _value("--lease-namespace", None, _name, "Where Leases are kept.  [default: its own]"),
    _value("--install-id", None, _name, "Marks this install's work.  [default: lease namespace]"),
    _list("--namespace", "Watch only these.", lambda v: tuple(map(_name, _items(v)))),
    _list("--sources", "cert-manager, native or both.", _sources, default=["both"]),
    _list("--challenge-types", "Solve only these.", _types, default=["HTTP-01,DNS-01"]),
    _value("--cluster-resource-namespace", "cert-manager", _name, "Of ClusterIssuers' Secrets."),
    _switch("--drain", False, "Start nothing, and hand all work back."),
    option("--http01-responder", default="pod", help="The default way: pod, shared or standing."),
    _list("--http01-other-responders", "More ways that an issuer may choose."),
    option("--http01-standing", metavar="JSON", help="Who may prove what by the standing route."),
    _switch("--rehearse-only", False, "Solve nothing, so cert-manager's solver can stay on."),
    _value("--rehearse-before", None, _lead_time, "Rehearse each renewal this early, such as 14d."),
    _switch("--metrics-namespace-label", False, "Count challenges by their namespace."),
    option("--solver-image", help="acme-solver's own image, for solver pods."),
    option("--solver-pod-template", metavar="JSON", help="A podTemplate for every solver pod."),
    option(f"{_SOLVER}-image", help="Run cert-manager's solver image in place of ours."),
    _list(f"{_SOLVER}-nameservers", "Resolvers for the self-check, as IP:PORT."),
    _value(f"{_SOLVER}-resource-request-cpu", "10m", _quantity, "Of a solver pod."),
    _value(f"{_SOLVER}-resource-request-memory", "64Mi", _quantity, "Of a solver pod."),
    _value(f"{_SOLVER}-resource-limits-cpu", None, _quantity, "Of one.  [default: 1, or 100m]"),
    _value(f"{_SOLVER}-resource-limits-memory", "64Mi", _quantity, "Of a solver pod."),
    _list(f"{_SOLVER}-extra-labels", "NAME=VALUE for every solver object.", _pairs),
    option(f"{_SOLVER}-runtime-class-name", help="Of a solver pod."),
    _switch(f"{_SOLVER}-run-as-non-root", True, "Set runAsNonRoot on solver pods."),
    option("--max-concurrent-challenges", type=_COUNT, help="The default for the next two."),
    option("--max-concurrent-http01", type=_COUNT, help="In flight at once.  [default: 60]"),
    option("--max-concurrent-dns01", type=_COUNT, help="In flight at once.  [default: 1000]"),
    option("--max-parked", type=_COUNT, default=300, help="Of each type, that keep their objects."),
    _list("--dns01-recursive-nameservers", "Resolvers, as IP:PORT or an https:// URL."),
    _switch("--dns01-recursive-nameservers-only", False, "Ask no authoritative server."),
    _switch("--issuer-ambient-credentials", False, "Let Issuers use our cloud identity."),
    _switch("--cluster-issuer-ambient-credentials", True, "Let ClusterIssuers use it."),
    _list("--issuer-plugins", "The plugins that namespaced Issuers may use."),
    _list("--provider-endpoint", "NAME=URL in place of a cloud API's public address.", _pairs),
    _switch("--leader-elect", True, "Turn off only when exactly one replica can ever run."),
    _value("--leader-election-lease-duration", "15s", parse_duration, "How long standbys wait."),
    _value("--leader-election-renew-deadline", "10s", parse_duration, "When a leader gives up."),
    _value("--leader-election-retry-period", "2s", parse_duration, "Between renewals."),
]


def controller_options(command: F) -> F:
    for add in reversed(_OPTIONS):
        command = add(command)
    return command


def build_settings(flags: dict[str, Any], own_namespace: str) -> "Settings":
    """From the values of `controller_options`. Raises `click.UsageError`."""
    from solvers.dns01 import Dns01Settings
    from solvers.http01.addresses import Resolver
    from solvers.model.challenge import Source, Type
    from solvers.model.settings import Settings

    duration, deadline, period = (
        flags[f"leader_election_{name}"]
        for name in ("lease_duration", "renew_deadline", "retry_period")
    )
    if not 0 < period < deadline < duration:
        raise click.UsageError(
            "--leader-election-retry-period must be less than -renew-deadline, "
            "and that less than -lease-duration."
        )
    validators: dict[str, Callable[[Any], object]] = {
        f"{_SOLVER}-nameservers": Resolver,
        "--dns01-recursive-nameservers": lambda servers: Dns01Settings(nameservers=servers),
    }
    for flag, validate in validators.items():
        try:
            validate(flags[flag[2:].replace("-", "_")])
        except ValueError as error:
            raise click.BadParameter(str(error), param_hint=flag) from None

    rehearses = flags["rehearse_only"] or flags["rehearse_before"]
    if rehearses and Source.CERT_MANAGER not in flags["sources"]:
        raise click.UsageError("Rehearsals are of Certificates, so --sources needs cert-manager.")

    lease_namespace = flags["lease_namespace"] or own_namespace
    either_limit = flags["max_concurrent_challenges"]
    return Settings(
        lease_namespace=lease_namespace,
        install_id=flags["install_id"] or lease_namespace,
        pods=_pod_defaults(flags),
        namespaces=flags["namespace"],
        sources=frozenset(map(Source, flags["sources"])),
        types=frozenset(map(Type, flags["challenge_types"])),
        cluster_resource_namespace=flags["cluster_resource_namespace"],
        drain=flags["drain"],
        rehearse_only=flags["rehearse_only"],
        rehearse_before=flags["rehearse_before"],
        metrics_by_namespace=flags["metrics_namespace_label"],
        max_http01=flags["max_concurrent_http01"] or either_limit or Settings.max_http01,
        max_dns01=flags["max_concurrent_dns01"] or either_limit or Settings.max_dns01,
        max_parked=flags["max_parked"],
        leader_elect=flags["leader_elect"],
        lease_duration=duration,
        renew_deadline=deadline,
        retry_period=period,
        ways=_ways(flags),
        http01_nameservers=flags["acme_http01_solver_nameservers"],
        dns01_nameservers=flags["dns01_recursive_nameservers"],
        dns01_recursive_only=flags["dns01_recursive_nameservers_only"],
        issuer_ambient_credentials=flags["issuer_ambient_credentials"],
        cluster_issuer_ambient_credentials=flags["cluster_issuer_ambient_credentials"],
        issuer_plugins=frozenset(flags["issuer_plugins"]),
        provider_endpoints=flags["provider_endpoint"],
    )


def _ways(flags: dict[str, Any]) -> "Ways":
    from solvers.model.ways import Ways, parse_grants, parse_way

    def read(flag: str, parse: Callable[[Any], Any]) -> Any:
        try:
            return parse(flags[flag[2:].replace("-", "_")])
        except ValueError as error:
            raise click.BadParameter(str(error), param_hint=flag) from None

    return Ways(
        read("--http01-responder", parse_way),
        read("--http01-other-responders", lambda names: frozenset(map(parse_way, names))),
        read("--http01-standing", lambda text: parse_grants(text or "[]")),
    )


def _pod_defaults(flags: dict[str, Any]) -> "PodDefaults":
    import msgspec

    from solvers.model.http01_options import PodDefaults, PodTemplate, unknown_fields

    def solver(name: str) -> Any:
        return flags[f"acme_http01_solver_{name}"]

    def resources(side: str) -> dict[str, str]:
        amounts = {name: solver(f"resource_{side}_{name}") for name in ("cpu", "memory")}
        if side == "limits" and amounts["cpu"] is None:
            amounts["cpu"] = PodDefaults().limits["cpu"]
        return {name: amount for name, amount in amounts.items() if amount}

    try:
        given = msgspec.json.decode(flags["solver_pod_template"] or "{}")
        template = msgspec.convert(given, PodTemplate)
    except msgspec.DecodeError as error:
        raise click.BadParameter(str(error), param_hint="--solver-pod-template") from None
    for path in unknown_fields(given, PodTemplate):
        raise click.BadParameter(f"there is no field {path}", param_hint="--solver-pod-template")
    return PodDefaults(
        image=solver("image") or flags["solver_image"] or "",
        cert_manager_image=bool(solver("image")),
        template=template,
        requests=resources("request"),
        limits=resources("limits"),
        cpu_limit_is_chosen=solver("resource_limits_cpu") is not None,
        extra_labels=solver("extra_labels"),
        runtime_class_name=solver("runtime_class_name") or "",
        run_as_non_root=solver("run_as_non_root"),
    )
