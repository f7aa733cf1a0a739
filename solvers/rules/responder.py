"""`shared` and `standing`: the journal names a token for the responder, and the CA waits for it.

The leader's keeper gives the responder what the journals name, and takes away all else.
"""

from typing import NamedTuple

from msgspec.structs import replace

from solvers.http01 import bridge_objects, routes
from solvers.model import name_patterns
from solvers.model.actions import ListRoutes, RollCall
from solvers.model.challenge import Challenge
from solvers.model.http01_options import Http01Settings
from solvers.model.journal import Bridge, Http01Entry, Journal, Phase, ResponderEntry
from solvers.model.outcomes import DONE, Done, Failing, Waiting
from solvers.model.reasons import Fault, Reason
from solvers.model.ways import RESPONDER, RESPONDER_PORTS, Way, Ways, token_key
from solvers.rules.observed import Hosting, Next, Work

# What a check meets when something other than the responder takes the request.
_MISROUTED = (Reason.WRONG_ANSWER, Reason.BAD_REDIRECT, Reason.BACKEND_UNREACHABLE)


class Claims(NamedTuple):
    """What one journal has of the responder."""

    token: ResponderEntry | None = None
    bridge: tuple[str, Bridge] | None = None
    """With its namespace."""


def claims_of(journal: Journal | None, ways: Ways) -> Claims:
    if not (journal and journal.http01 and (entry := journal.http01.responder)):
        return Claims()
    # A grant that is taken back ends the token, however the challenge itself is held up.
    served = (
        journal.phase is not Phase.CLEANING
        and entry.way in ways.installed
        and not ways.refusal(entry.way, journal.namespace, journal.dns_name)
    )
    # The bridge outlasts the route: one to a missing Service can break its siblings.
    bridge = (journal.namespace, entry.bridge) if entry.bridge else None
    return Claims(entry if served else None, bridge)


def is_only_a_token(journal: Journal) -> bool:
    """Deleting such a Lease is the whole cleanup, and is fenced as the swap to `cleaning` is."""
    entry = journal.http01.responder if journal.http01 else None
    return entry is not None and not entry.way.makes_route


def entry_for(
    way: Way, challenge: Challenge, settings: Http01Settings, install: str
) -> ResponderEntry:
    bridge = None
    if way.makes_route and settings.routing:
        service = settings.routing.service_type, settings.service_annotations
        bridge = bridge_objects.bridge_for(install, challenge.namespace, *service)
    key = token_key(way, name_patterns.identifier(challenge.dns_name), challenge.token)
    return ResponderEntry(way, key, challenge.answer, bridge)


def keep(
    work: Work, entry: Http01Entry, way: Way, settings: Http01Settings
) -> Hosting | Http01Entry | Waiting | Failing:
    """What is observed, once the token and the bridge are in place; else an entry, or a wait."""
    install, hosting = work.seen.settings, work.seen.hosting
    wanted = entry_for(way, work.challenge, settings, install.install_id)
    # A changed setting must not move the route under the CA's feet.
    if entry.responder != wanted and not (entry.responder and work.journal.accepted_at):
        return replace(entry, responder=wanted)
    if hosting is None:
        return Waiting(Reason.PRESENTING, "The token is on its way to the responder.")
    if not any(replica.ready for replica in hosting.replicas):
        return no_replica(install.lease_namespace)
    waits = [step for step in (hosting.token, hosting.bridge) if not isinstance(step, Done)]
    if not waits and way.makes_route and not hosting.service:
        return Waiting(Reason.PRESENTING, "The Service for the responder has just gone.")
    return max(waits, key=lambda step: isinstance(step, Failing), default=hosting)


def no_replica(namespace: str) -> Failing:
    return Failing(
        Reason.RESPONDER_UNAVAILABLE,
        f"No replica of Deployment {namespace}/{RESPONDER} is ready. Its Events and log say why.",
    )


def require_every_replica(work: Work) -> Next:
    """Guarantee 3: the CA may reach any replica that is ready, or that is just coming or going."""
    entry, hosting = work.journal.http01 and work.journal.http01.responder, work.seen.hosting
    if not entry or not hosting:
        return DONE
    call = RollCall(work.challenge, hosting.replicas, RESPONDER_PORTS[entry.way])
    heard = work.seen.last(RollCall)
    if heard is None or heard.error or heard.action != call:
        return call
    for replica, has_it in zip(call.replicas, heard.value, strict=True):
        pod = f"The responder's pod {work.seen.settings.lease_namespace}/{replica.name}"
        if has_it is False:
            message = f"{pod} lacks the token. Let it reach the API server, or delete it."
            return Failing(Reason.RESPONDER_UNAVAILABLE, message)
        if has_it is None and replica.ready:
            message = f"{pod} does not answer. Let the controller reach its TCP port {call.port}."
            return Failing(Reason.RESPONDER_UNAVAILABLE, message)
    return DONE


def explain(work: Work, way: Way, fault: Fault) -> Next:
    """A check that keeps failing though every replica has the token."""
    challenge, namespace = work.challenge, work.seen.settings.lease_namespace
    if fault.reason not in _MISROUTED:
        return Failing.of(fault)
    remedy = f"Route /.well-known/acme-challenge/ of that name to Service {namespace}/{RESPONDER}"
    if not way.makes_route:
        if (listed := work.seen.last(ListRoutes)) is None:
            return ListRoutes(challenge.namespace)
        for kind, route in listed.value or ():
            if routes.serves_host(route, challenge.dns_name):
                return Failing(
                    Reason.STANDING_ROUTE_SHADOWED,
                    f"Requests for {challenge.dns_name} do not reach the responder. {kind} "
                    f"{route.metadata.name} has that host, and a host's own route often wins over "
                    f"the standing one. {remedy}, or use the shared responder.",
                )
    if fault.reason is Reason.BACKEND_UNREACHABLE:
        return Failing(
            fault.reason,
            "The responder has the token, but the ingress controller gets no answer from it. If a "
            f"NetworkPolicy or mesh applies, let it reach TCP port {RESPONDER_PORTS[way]} of the "
            f"pods of {namespace}/{RESPONDER}.",
        )
    if way.makes_route:
        return Failing.of(fault)
    message = f"The responder has the token, but requests for {challenge.dns_name} do not reach it."
    return Failing(fault.reason, f"{message} {remedy}. The check says: {fault.message}")
