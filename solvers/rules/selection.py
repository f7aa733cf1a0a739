"""Which of an issuer's solvers cert-manager picks for a name, and what it changes in that one."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

from solvers.model.challenge import is_ip_address
from solvers.model.dns_names import is_within
from solvers.model.fields import dig, list_at
from solvers.model.reasons import Fault, Reason
from solvers.model.resources import Meta

_ANNOTATION = "acme.cert-manager.io/http01-"
_INGRESS_OVERRIDES = {
    "name": f"{_ANNOTATION}override-ingress-name",
    "class": f"{_ANNOTATION}override-ingress-class",
    "ingressClassName": f"{_ANNOTATION}override-ingress-ingressclassname",
}


def pick_solver(
    solvers: Sequence[object], name: str, labels: Mapping[str, str], offered: Sequence[str] = ()
) -> int | None:
    """Its index. `name` may start with `*.`; `offered` is the CA's challenge types, if known."""
    fields = [type_.replace("-", "") for type_ in offered or _usual_offer(name)]
    ranks = {
        number: rank
        for number, solver in enumerate(solvers)
        if any(dig(solver, field) is not None for field in fields)
        and (rank := _rank(dig(solver, "selector"), name, labels))
    }
    # Of equals, `max` takes the first, as cert-manager does.
    return max(ranks, key=ranks.__getitem__, default=None)


def with_overrides(solver: Any, certificate: Meta) -> dict[str, Any]:
    """As the Certificate's annotations change it. Raises `Fault` where cert-manager refuses."""
    changed: dict[str, Any] = deepcopy(solver)
    notes = certificate.annotations
    given = {field: notes[name] for field, name in _INGRESS_OVERRIDES.items() if name in notes}
    if given and isinstance(ingress := dig(changed, "http01", "ingress"), dict):
        if len(given) > 1:
            raise _bad_annotations(f"only one of {_ANNOTATION}override-ingress-*")
        kept = {field: value for field, value in ingress.items() if field not in _INGRESS_OVERRIDES}
        changed["http01"]["ingress"] = kept | given
    name, kind = (notes.get(f"{_ANNOTATION}parentref{part}") for part in ("name", "kind"))
    if (name or kind) and isinstance(route := dig(changed, "http01", "gatewayHTTPRoute"), dict):
        if not (name and kind):
            raise _bad_annotations(f"both or neither of {_ANNOTATION}parentrefname and -kind")
        namespace = notes.get(f"{_ANNOTATION}parentrefnamespace") or certificate.namespace
        parent = {"kind": kind, "namespace": namespace, "name": name}
        others = [
            each
            for each in list_at(route, "parentRefs")
            if (dig(each, "kind") or kind, dig(each, "namespace"), dig(each, "name"))
            != (kind, namespace, name)
        ]
        route["parentRefs"] = [*others, parent]
    return changed


def _bad_annotations(rule: str) -> Fault:
    return Fault(Reason.INVALID_SETTING, f"The Certificate may have {rule} as annotations.")


def _usual_offer(name: str) -> list[str]:
    if name.startswith("*."):
        return ["dns-01"]
    return ["http-01"] if is_ip_address(name) else ["dns-01", "http-01"]


def _rank(selector: object, name: str, labels: Mapping[str, str]) -> tuple[bool, int, int] | None:
    """A listed name beats the longest zone, and that the most labels. None if it does not fit."""
    names = list_at(selector, "dnsNames")
    zones = [str(zone).lower().rstrip(".") for zone in list_at(selector, "dnsZones")]
    depth = max((zone.count(".") + 1 for zone in zones if is_within(name, zone)), default=0)
    wanted = dig(selector, "matchLabels") or {}
    fits = (not names or name in names) and (not zones or depth)
    return (bool(names), depth, len(wanted)) if fits and wanted.items() <= labels.items() else None
