"""Which way answers a challenge, and the move to another while it is in flight."""

from dataclasses import replace

from solvers.model import limits
from solvers.model.challenge import Challenge
from solvers.model.http01_options import Http01Settings
from solvers.model.journal import Http01Entry
from solvers.model.outcomes import DONE, Waiting
from solvers.model.reasons import Reason
from solvers.model.ways import Way, Ways
from solvers.rules import cleanup, pods, responder
from solvers.rules.observed import Next, Work


def chosen(challenge: Challenge, settings: Http01Settings, ways: Ways) -> Way:
    """Raises `Fault` for a way that is not installed, or not for this challenge."""
    way = ways.choose(settings.way)
    if refusal := ways.refusal(way, challenge.namespace, challenge.dns_name):
        raise refusal
    return way


def settle(work: Work, settings: Http01Settings, ca_has_started: bool) -> Way | Next:
    """The way to go on with, once nothing is left of another. Raises `Fault`."""
    challenge, journal, install = work.challenge, work.journal, work.seen.settings
    before, ways = _in_use(work), install.ways
    if before and (ca_has_started or journal.accepted_at is not None):
        # The CA may be looking, so what is up stays up.
        if before in ways.installed:
            return chosen(challenge, replace(settings, way=before), ways)
        left = (journal.accepted_at or 0.0) + limits.ACCEPT_IN_DOUBT - work.now.wall
        if 0 < left <= limits.ACCEPT_IN_DOUBT:
            return Waiting(Reason.VALIDATING, "Waiting for the CA's verdict.", left)
    way = chosen(challenge, settings, ways)
    if before in (None, way):
        return way
    step = cleanup.remove_objects(work.seen, journal, frozenset(), work.now.wall)[1]
    if step is not DONE:
        return work.seen.unless_failed(step)
    entry = (
        None if way is Way.POD else responder.entry_for(way, challenge, settings, journal.install)
    )
    return work.write(http01=Http01Entry(responder=entry, moved_at=work.now.wall))


def _in_use(work: Work) -> Way | None:
    entry = work.journal.http01 or Http01Entry()
    if entry.responder:
        return entry.responder.way
    # cert-manager's objects are in no journal, and neither are ours for a moment.
    owned = (
        pods.belongs_to(obj.metadata, work.challenge.uid, entry.pod)
        for obj in (
            *pods.known_objects(work.seen, "Pod"),
            *pods.known_objects(work.seen, "Service"),
        )
    )
    return Way.POD if entry.pod.uid or entry.route.uid or entry.edit or any(owned) else None
