"""When the self-check fails, the cluster's objects often say why better than the probe can."""

import ipaddress

from solvers.http01 import routes
from solvers.http01.probe import CheckFailed
from solvers.kube import kinds
from solvers.kube.api import Api
from solvers.kube.errors import ApiError
from solvers.kube.objects import Untyped
from solvers.reasons import Blocked, Reason
from solvers.text import printable


async def root_cause(api: Api, failure: CheckFailed, name: str, route: Untyped) -> Blocked:
    """For a challenge whose pod is ready."""
    if objection := next(routes.gateway_objections(route), None):
        return Blocked(
            Reason.ROUTE_NOT_ACCEPTED,
            f"HTTPRoute {route.metadata.name} is not in effect. Its parent {objection}. Point "
            "gatewayHTTPRoute.parentRefs at an HTTP listener that allows this namespace and name.",
        )
    if route.spec.get("parentRefs") is not None and not route.status.get("parents"):
        if failure.reason is Reason.WRONG_ANSWER:
            return Blocked(
                Reason.ROUTE_NOT_ACCEPTED,
                f"No Gateway has taken up HTTPRoute {route.metadata.name}. Check that the Gateway "
                "in gatewayHTTPRoute.parentRefs exists, and that its controller runs.",
            )
    elif published := routes.published_addresses(route):
        if _points_elsewhere(failure, published):
            return Blocked(
                Reason.NAME_POINTS_ELSEWHERE,
                f"{name} resolves to {', '.join(failure.addresses)}, but Ingress "
                f"{route.metadata.name} is served at {', '.join(published)}. Correct the record. "
                f"If that is your CDN or proxy: {failure.message}",
            )
    elif failure.reason is Reason.WRONG_ANSWER and (wanted := route.spec.get("ingressClassName")):
        known = await _ingress_classes(api)
        if known is not None and wanted not in known:
            return Blocked(
                Reason.INGRESS_CLASS_UNKNOWN,
                f"No IngressClass is named {printable(wanted)}; the cluster has "
                f"{', '.join(known) or 'none'}. Correct ingressClassName in the issuer's solver.",
            )
    return Blocked(failure.reason, f"The pod is ready, but the route fails: {failure.message}")


def _points_elsewhere(failure: CheckFailed, published: list[str]) -> bool:
    if (
        failure.reason not in (Reason.WRONG_ANSWER, Reason.PORT_UNREACHABLE)
        or not failure.addresses
    ):
        return False
    ours = {ipaddress.ip_address(address) for address in published}
    theirs = {ipaddress.ip_address(address) for address in failure.addresses}
    # A public address in front of a private one is ordinary NAT.
    behind_nat = any(ip.is_global for ip in theirs) and not any(ip.is_global for ip in ours)
    return not ours & theirs and not behind_nat


async def _ingress_classes(api: Api) -> list[str] | None:
    try:
        return sorted(found.metadata.name for found in await api.list(kinds.INGRESS_CLASS))
    except ApiError:
        return None
