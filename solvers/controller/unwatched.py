"""Objects that no watch covers: they shape what we create, and often say why a check fails."""

import asyncio
import ipaddress
from contextlib import suppress

from solvers.clock import Clock
from solvers.http01 import routes
from solvers.http01.addresses import Resolver
from solvers.kube import kinds
from solvers.kube.api import Api
from solvers.kube.errors import ApiError
from solvers.model import limits
from solvers.model.reasons import CheckFailed, Fault, Reason
from solvers.model.resources import Untyped
from solvers.model.text import printable
from solvers.net.memo import Memo
from solvers.rules.refusals import unknown_class


class Unwatched:
    def __init__(self, api: Api, clock: Clock, resolver: Resolver) -> None:
        self._api = api
        self._resolver = resolver
        self._controllers: Memo[frozenset[str]] = Memo(clock)
        self._quotas: Memo[bool] = Memo(clock)

    async def ingress_controllers(self) -> frozenset[str]:
        async def look() -> tuple[frozenset[str], float]:
            classes = await self._list_if_allowed(kinds.INGRESS_CLASS)
            found = frozenset(each.spec.get("controller", "") for each in classes)
            return found, limits.INGRESS_CLASSES_REMEMBERED

        return await self._controllers.get(None, look)

    async def has_cpu_quota(self, namespace: str) -> bool:
        async def look() -> tuple[bool, float]:
            quotas = await self._list_if_allowed(kinds.RESOURCE_QUOTA, namespace)
            found = any("limits.cpu" in (each.spec.get("hard") or ()) for each in quotas)
            return found, limits.QUOTAS_REMEMBERED

        return await self._quotas.get(namespace, look)

    async def root_cause(self, failure: CheckFailed, name: str, route: Untyped) -> Fault:
        return await _root_cause(self._api, self._resolver, failure, name, route)

    async def routes_in(self, namespace: str) -> list[tuple[str, Untyped]]:
        found = []
        for kind in (kinds.INGRESS, kinds.HTTP_ROUTE):
            with suppress(ApiError):
                found += [(kind.name, route) for route in await self._api.list(kind, namespace)]
        return found

    async def _list_if_allowed(
        self, kind: kinds.Kind[Untyped], namespace: str = ""
    ) -> list[Untyped]:
        try:
            return await self._api.list(kind, namespace)
        except ApiError as error:
            if error.status != 403:
                raise
            return []


async def _root_cause(
    api: Api, resolver: Resolver, failure: CheckFailed, name: str, route: Untyped
) -> Fault:
    """The failure itself, if the objects say nothing more."""
    if objection := next(routes.gateway_objections(route), None):
        return Fault(
            Reason.ROUTE_NOT_ACCEPTED,
            f"HTTPRoute {route.metadata.name} is not in effect. Its parent {objection}. Point "
            "gatewayHTTPRoute.parentRefs at an HTTP listener that allows this namespace and name.",
        )
    if route.spec.get("parentRefs") is not None and not route.status.get("parents"):
        if failure.reason is Reason.WRONG_ANSWER:
            return Fault(
                Reason.ROUTE_NOT_ACCEPTED,
                f"No Gateway has taken up HTTPRoute {route.metadata.name}. Check that the Gateway "
                "in gatewayHTTPRoute.parentRefs exists, and that its controller runs.",
            )
    elif published := await _served_at(api, route):
        if await _points_elsewhere(resolver, failure, published):
            kind = kinds.HTTP_ROUTE if "parentRefs" in route.spec else kinds.INGRESS
            return Fault(
                Reason.NAME_POINTS_ELSEWHERE,
                f"{name} resolves to {', '.join(failure.addresses)}, but {kind.name} "
                f"{route.metadata.name} is served at {printable(', '.join(published))}. Correct "
                f"the record. If that is your CDN or proxy: {failure.message}",
            )
    elif failure.reason is Reason.WRONG_ANSWER and (wanted := route.spec.get("ingressClassName")):
        with suppress(ApiError):
            if fault := unknown_class(wanted, await api.list(kinds.INGRESS_CLASS)):
                return fault
    return failure


async def _served_at(api: Api, route: Untyped) -> list[str]:
    """Empty unless every address is known, since the name may point at one that is not."""
    if not (parents := route.spec.get("parentRefs")):
        return routes.published_addresses(route)
    gateways = routes.gateways_in(parents, route.metadata.namespace)
    # Only a Gateway that took the route has agreed to show its address to this tenant.
    if len(gateways) != len(parents) or len(route.status["parents"]) < len(parents):
        return []
    published: set[str] = set()
    for namespace, name in gateways:
        try:
            gateway = await api.get(routes.GATEWAY, namespace, name)
        except ApiError:
            return []
        if not gateway or not (addresses := routes.published_addresses(gateway)):
            return []
        published.update(addresses)
    return sorted(published)


async def _points_elsewhere(resolver: Resolver, failure: CheckFailed, published: list[str]) -> bool:
    if (
        failure.reason not in (Reason.WRONG_ANSWER, Reason.PORT_UNREACHABLE)
        or not failure.addresses
    ):
        return False
    resolved = await asyncio.gather(*map(resolver.addresses, published))
    ours = {ipaddress.ip_address(address) for addresses in resolved for address in addresses}
    # A desktop cluster publishes `localhost`, which says nothing of where it is reached.
    if not all(resolved) or any(ip.is_loopback for ip in ours):
        return False
    theirs = {ipaddress.ip_address(address) for address in failure.addresses}
    # A public address in front of a private one is ordinary NAT.
    behind_nat = any(ip.is_global for ip in theirs) and not any(ip.is_global for ip in ours)
    return not ours & theirs and not behind_nat
