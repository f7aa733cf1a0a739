"""Which way answers a challenge, and the links of the responder."""

from contextlib import suppress

from solvers.diagnosis.chain import Chain, Link, State
from solvers.diagnosis.progress import Progress
from solvers.diagnosis.reader import Hidden, Reader
from solvers.http01.bridge_objects import SERVICE_NAME_LABEL, is_bridge, replicas_in
from solvers.http01.objects import SOLVER_LABEL
from solvers.kube import kinds
from solvers.model import journal
from solvers.model.challenge import INSTALL_LABEL, KEY_LABEL, Challenge, object_name
from solvers.model.http01_options import Http01Settings
from solvers.model.reasons import Fault, Reason
from solvers.model.ways import RESPONDER, Way
from solvers.rules.responder import no_replica

_SOLVERS = f"{SOLVER_LABEL}=true"
_TELLING = {
    Reason.STANDING_NOT_ALLOWED: Way.STANDING,
    Reason.STANDING_ROUTE_SHADOWED: Way.STANDING,
}


async def way_of(
    reader: Reader, install: str, challenge: Challenge, progress: Progress, settings: Http01Settings
) -> Way:
    """From its journal. A tenant cannot read that, and goes by what it can see."""
    with suppress(Hidden, Fault):
        for lease in await reader.list(kinds.LEASE, install, KEY_LABEL) if install else ():
            if lease.metadata.name == object_name(challenge.key):
                entry = journal.decode(lease).http01
                return entry.responder.way if entry and entry.responder else Way.POD
    if known := settings.way or (progress.reason and _TELLING.get(progress.reason)):
        return known
    with suppress(Hidden):
        pods = await reader.list(kinds.POD, challenge.namespace, _SOLVERS)
        owners = (pod.metadata.controller for pod in pods)
        if any(owner and owner.uid == challenge.uid for owner in owners):
            return Way.POD
        if await bridge_links(reader, challenge.namespace):
            return Way.SHARED
        # A pod that was lost for a moment leaves its Service behind.
        answered = progress.presented or progress.reason is Reason.RESPONDER_UNAVAILABLE
        if answered and not await reader.list(kinds.SERVICE, challenge.namespace, _SOLVERS):
            return Way.STANDING
    return Way.POD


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


async def bridge_links(reader: Reader, namespace: str) -> Chain:
    """Raises `Hidden`."""
    return [
        Link("Service", meta.name, State.OK, "leads to the responder")
        for meta in (
            each.metadata for each in await reader.list(kinds.SERVICE, namespace, _SOLVERS)
        )
        if is_bridge(meta, meta.labels.get(INSTALL_LABEL, ""))
    ]
