"""Which way answers a challenge, and the links of the responder."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from solvers.diagnosis.chain import Link, Links, State
from solvers.diagnosis.progress import ChallengeProgress
from solvers.diagnosis.reader import Hidden, Reader
from solvers.http01.bridge_objects import SERVICE_NAME_LABEL, is_bridge, replicas_in
from solvers.http01.objects import SOLVER_LABEL
from solvers.kube import kinds
from solvers.kube.kinds import Kind
from solvers.model import journal
from solvers.model.challenge import INSTALL_LABEL, KEY_LABEL, Challenge, Type, object_name
from solvers.model.fields import text_at
from solvers.model.http01_options import Http01Settings
from solvers.model.reasons import Fault, Reason
from solvers.model.resources import Object
from solvers.model.ways import RESPONDER, Way
from solvers.rules.responder import no_replica

SERVICE_AND_ROUTES: tuple[Kind[Any], ...] = (kinds.SERVICE, kinds.INGRESS, kinds.HTTP_ROUTE)
_SOLVERS = f"{SOLVER_LABEL}=true"
_TELLING = {
    Reason.STANDING_NOT_ALLOWED: Way.STANDING,
    Reason.STANDING_ROUTE_SHADOWED: Way.STANDING,
}


class Traces:
    """What challenges have made. A kind that the user may not list is left out of `found`."""

    def __init__(self, found: Mapping[Kind[Any], Iterable[Any]]) -> None:
        self._leases = {lease.metadata.name: lease for lease in found.get(kinds.LEASE, ())}
        self._sees_services = kinds.SERVICE in found
        self._backed = _owners(*found.get(kinds.POD, ()), *found.get(kinds.SERVICE, ()))
        self._routed = _owners(*found.get(kinds.INGRESS, ()), *found.get(kinds.HTTP_ROUTE, ()))
        self._bridged = {
            each.metadata.namespace for each in found.get(kinds.SERVICE, ()) if _is_bridge(each)
        }

    def way_of(
        self, challenge: Challenge, progress: ChallengeProgress, asked: Way | None = None
    ) -> Way | None:
        """From its journal. A tenant cannot read that, and goes by what it can see."""
        if challenge.type is not Type.HTTP01 or challenge.finished:
            return None
        lease = self._leases.get(object_name(challenge.key))
        with suppress(Fault):
            if lease and (entry := journal.decode(lease).http01):
                return entry.responder.way if entry.responder else Way.POD
        if known := asked or (progress.reason and _TELLING.get(progress.reason)):
            return known
        if challenge.uid in self._backed:
            return Way.POD
        answered = progress.presented or progress.reason is Reason.RESPONDER_UNAVAILABLE
        if lease or not (answered and self._sees_services):
            return None
        edits = text_at(challenge.solver, "http01", "ingress", "name")
        has_route = edits or challenge.uid in self._routed or not progress.presented
        return Way.SHARED if has_route and challenge.namespace in self._bridged else Way.STANDING


def _owners(*objects: Object) -> set[str]:
    return {owner.uid for obj in objects if (owner := obj.metadata.controller)}


def _is_bridge(service: Object) -> bool:
    return is_bridge(service.metadata, service.metadata.labels.get(INSTALL_LABEL, ""))


async def way_of(
    reader: Reader,
    install: str,
    challenge: Challenge,
    progress: ChallengeProgress,
    settings: Http01Settings,
) -> Way:
    found: dict[Kind[Any], Iterable[Any]] = {}
    with suppress(Hidden):
        found[kinds.LEASE] = await reader.list(kinds.LEASE, install, KEY_LABEL) if install else ()
    kind: Kind[Any]
    for kind in (kinds.POD, *SERVICE_AND_ROUTES):
        with suppress(Hidden):
            found[kind] = await reader.list(kind, challenge.namespace, _SOLVERS, note=False)
    return Traces(found).way_of(challenge, progress, settings.way) or Way.POD


async def responder_link(reader: Reader, install: str, way: Way) -> Link:
    link = Link("Responder", f"{install}/{RESPONDER}" if install else RESPONDER, State.UNSEEN, way)
    with suppress(Hidden):
        if install:
            selector = f"{SERVICE_NAME_LABEL}={RESPONDER}"
            replicas = replicas_in(await reader.list(kinds.ENDPOINT_SLICE, install, selector))
            ready = sum(replica.ready for replica in replicas)
            link.state, link.detail = State.OK, f"{way}, {ready} of {len(replicas)} replicas ready"
            if not ready:
                fault = no_replica(install)
                link.fail(fault.reason, fault.message)
    return link


async def bridge_links(reader: Reader, namespace: str) -> Links:
    """Raises `Hidden`."""
    return [
        Link("Service", each.metadata.name, State.OK, "leads to the responder")
        for each in await reader.list(kinds.SERVICE, namespace, _SOLVERS)
        if _is_bridge(each)
    ]
