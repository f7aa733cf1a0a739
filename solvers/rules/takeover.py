"""Guarantee 5: journal what cert-manager presented, then drop its finalizers, come what may."""

from msgspec.structs import replace

from solvers.http01.objects import challenge_path, route_host
from solvers.model import limits
from solvers.model.actions import Announce, RemoveFinalizers, WriteJournal
from solvers.model.challenge import Challenge, Type
from solvers.model.http01_options import IngressRouting, read_http01_settings
from solvers.model.journal import Http01Entry, IngressEdit
from solvers.model.outcomes import DONE, Done, Failing, Instant, Waiting
from solvers.model.reasons import Fault, Reason
from solvers.rules import dns01
from solvers.rules.memory import Memory, Step, Takeover
from solvers.rules.observed import Observed, Work


def due(seen: Observed, memory: Takeover, now: Instant) -> Challenge | None:
    """The challenge whose finalizers are to go next."""
    if seen.rival or seen.settings.drain:
        return None
    removed_at = memory.removed_at
    lately = removed_at is not None and now.steady - removed_at < limits.BETWEEN_FINALIZER_REMOVALS
    held = [challenge for challenge in seen.challenges if challenge.held_by_cert_manager]
    return next((c for c in held if c.finished), None if lately or not held else held[0])


def take_over(work: Work, memory: Memory) -> Step:
    challenge, now = work.challenge, work.now.steady
    try:
        memory, step = _inherit(work, memory)
    except Fault as fault:
        step = Failing.of(fault)
    if isinstance(step := work.seen.unless_failed(step), Done):
        return memory, RemoveFinalizers(challenge)
    if not isinstance(step, Failing | Waiting):
        return memory, step
    since = now if memory.takeover.failing_since is None else memory.takeover.failing_since
    memory = replace(memory, takeover=replace(memory.takeover, failing_since=since))
    if not challenge.finished:
        return memory, step
    if (left := since + limits.FINALIZER_PATIENCE - now) > 0:
        return memory, replace(step, retry_after=min(left, limits.FINALIZER_PATIENCE / 5))
    if not memory.takeover.reported and (report := _what_is_left(challenge, step)):
        return replace(memory, takeover=replace(memory.takeover, reported=True)), report
    return memory, RemoveFinalizers(challenge)


def _inherit(work: Work, memory: Memory) -> Step:
    seen, challenge = work.seen, work.challenge
    if seen.lease_fault:
        return memory, Failing.of(seen.lease_fault)
    # A Lease for this key already names the same record or path.
    if seen.journal and not seen.last(WriteJournal):
        return memory, DONE
    challenge.validate()
    if challenge.type is Type.DNS01:
        record, step = dns01.inherit(
            challenge, work.issuer, seen.settings, work.journal, memory.dns01
        )
        return replace(memory, dns01=record), step
    # Its other objects need no journal: they name the Challenge as their owner.
    edit = None if seen.journal else _edit_of(challenge)
    return memory, work.write(http01=Http01Entry(edit=edit)) if edit else DONE


def _edit_of(challenge: Challenge) -> IngressEdit | None:
    try:
        routing = read_http01_settings(challenge.solver_config, {}).routing
    except Fault:
        return None
    if isinstance(routing, IngressRouting) and routing.name:
        return IngressEdit(routing.name, route_host(challenge), challenge_path(challenge.token))
    return None


def _what_is_left(challenge: Challenge, why: Waiting | Failing) -> Announce | None:
    cause = f"Remove it by hand. {why.reason}: {why.message}"
    if challenge.type is Type.DNS01:
        record = f"the TXT value {challenge.answer} at _acme-challenge.{challenge.dns_name}"
        message = f"cert-manager may have left {record}. {cause}"
        return Announce(Reason.RECORD_LEFT_BEHIND, message, on_lease=True)
    if edit := _edit_of(challenge):
        path = f"{edit.path} in Ingress {challenge.namespace}/{edit.name}"
        return Announce(why.reason, f"cert-manager may have left {path}. {cause}", on_lease=True)
    return None
