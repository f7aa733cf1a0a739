"""Which of an issuer's solvers cert-manager picks for a name."""

from collections.abc import Mapping, Sequence

from solvers.model.challenge import is_ip_address
from solvers.model.dns_names import is_within
from solvers.model.fields import dig, list_at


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
