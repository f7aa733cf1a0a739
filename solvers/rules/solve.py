"""Takes one live challenge as far as it can go now: admit, present, check, accept."""

import math

from msgspec.structs import replace

from solvers.kube.sources import KINDS
from solvers.model.actions import Announce, WriteJournal
from solvers.model.challenge import Source, Type
from solvers.model.http01_options import ignored_fields, read_http01_settings
from solvers.model.issuer import registration
from solvers.model.journal import Phase
from solvers.model.outcomes import DONE, Done, Failing, Waiting
from solvers.model.reasons import Reason
from solvers.model.stage import is_presented, shown_in
from solvers.model.text import timestamp
from solvers.rules import accept, admission, check, dns01, http01, responder, way
from solvers.rules.http01 import Chain
from solvers.rules.memory import Display, Memory, Step
from solvers.rules.observed import Next, Work, outcome_of

_REHEARSED = Waiting(Reason.READY, "A renewal would now be accepted.", math.inf)


def solve(work: Work, memory: Memory) -> Step:
    """Raises `Fault` for a challenge, issuer or setting that cannot work."""
    challenge, seen = work.challenge, work.seen
    seen.settings.require_type(challenge.type)
    challenge.validate()
    for kind in (KINDS[challenge.source].name, work.issuer.kind):
        if refusal := seen.forbidden.get(kind):
            return memory, outcome_of(refusal)
    if challenge.source is Source.CERT_MANAGER:
        registration(work.issuer)
    empty_handed = not admission.holds_something(work.journal)
    if empty_handed and memory.admitted_at is None:
        _vet(work)
        warned = Reason.FIELD_IGNORED in memory.displays.get(challenge.uid, Display()).announced
        if not warned and (warning := ignored_fields(challenge)):
            return memory, Announce(warning.reason, warning.message)
    # One that fails before it has made anything tries again with no slot, until it gets that far.
    last = memory.pace.outcome or shown_in(challenge)
    slotless = empty_handed and last is not None and last.reason.is_fault
    if not slotless and (turn := admission.admit(work)) is not DONE:
        return memory, turn
    if memory.presented_at is None and is_presented(challenge) and challenge.status.presented_at:
        memory = replace(memory, presented_at=challenge.status.presented_at.timestamp())
    after, step = _advance(work, memory)
    starts = slotless and isinstance(step, WriteJournal) and admission.holds_something(step.journal)
    if starts and (turn := admission.admit(work)) is not DONE:
        return memory, turn
    return after, accept.take_back(work, after.ca, seen.unless_failed(step))


def _vet(work: Work) -> None:
    """Settings that can never work are refused before the challenge takes a slot."""
    if work.challenge.type is Type.HTTP01:
        settings = read_http01_settings(work.challenge.solver_config, work.issuer.options)
        if settings.routing:
            way.chosen(work.challenge, settings, work.seen.settings.ways)
    else:
        dns01.vet(work.challenge, work.issuer, work.seen.settings)


def _advance(work: Work, memory: Memory) -> Step:
    native = work.challenge.source is Source.NATIVE
    memory = replace(memory, ca=accept.notice(memory.ca, work.journal, work.now))
    heard = DONE if native else accept.follow(work, memory.ca)
    # What is up stays up, and is repaired, while the CA is away.
    if heard is not DONE and not (isinstance(heard, Failing) and memory.presented_at):
        return memory, heard
    memory, chain = _present(work, memory)
    if not isinstance(chain, Chain):
        step = work.seen.unless_failed(chain)
        accepting = work.journal.phase is Phase.ACCEPTING and not native and heard is DONE
        if accepting and isinstance(step, Waiting | Failing):
            # The CA may already have seen the answer, so its verdict must not wait for a repair.
            wait = min(step.retry_after or math.inf, accept.next_poll(memory.ca, work.now))
            step = replace(step, retry_after=wait)
        return memory, step
    if heard is not DONE:
        return memory, heard
    if (step := accept.await_verdict(work, memory.ca)) is not DONE:
        return memory, step
    memory, step = _check(work, memory, chain)
    if step is not DONE:
        return memory, step
    if work.challenge.rehearsal:
        return memory, _REHEARSED
    if native:
        return memory, accept.say_ready(work, memory.ca, memory.presented_at)
    return memory, accept.accept(work, memory.ca)


def _present(work: Work, memory: Memory) -> tuple[Memory, Chain | Next]:
    """A chain once the answer is in place. It runs on every pass, to repair."""
    challenge, seen = work.challenge, work.seen
    if challenge.type is Type.DNS01:
        assert seen.around
        record, step = dns01.present(
            challenge, work.issuer, seen.settings, work.journal, seen.around, memory.dns01, work.now
        )
        if not isinstance(step, Done):
            return replace(memory, dns01=record), step
        presented_at = memory.presented_at or work.now.wall
        return replace(memory, dns01=record, presented_at=presented_at), Chain()
    if memory.removed:
        memory = replace(memory, removed=frozenset())
    settings = read_http01_settings(challenge.solver_config, work.issuer.options)
    started = bool(memory.ca.last and memory.ca.last.started)
    chain = http01.present(work, settings, ca_has_started=started, in_burst=memory.in_burst)
    if not isinstance(chain, Chain):
        return memory, chain
    watched = check.notice(memory.check, work, chain)
    memory = replace(memory, check=watched, presented_at=memory.presented_at or work.now.wall)
    for wait in (check.require_calm(work, watched), http01.require_ready(work, chain)):
        if wait is not DONE:
            return memory, wait
    return memory, chain


def _check(work: Work, memory: Memory, chain: Chain) -> Step:
    challenge, seen, now = work.challenge, work.seen, work.now
    if chain.responder and (step := responder.require_every_replica(work)) is not DONE:
        return memory, step
    if (wait := challenge.wait_instead_of_check) is not None:
        moved_at = work.journal.http01.moved_at if work.journal.http01 else None
        until = max(memory.presented_at or now.wall, moved_at or 0.0) + wait
        if now.wall >= until:
            return memory, DONE
        message = f"waitInsteadOfSelfCheck holds it until {timestamp(until)}."
        return memory, Waiting(Reason.SETTLING, message, until - now.wall)
    if challenge.type is Type.DNS01:
        assert seen.around
        record, step = dns01.check(challenge, seen.around, memory.dns01, now)
        return replace(memory, dns01=record), DONE if isinstance(step, Done) else step
    settings = read_http01_settings(challenge.solver_config, work.issuer.options)
    announced = memory.displays.get(challenge.uid, Display()).announced
    warned = Reason.ADDRESS_FAMILY_UNCHECKED in announced
    return memory, check.require_pass(work, settings, chain, memory.check, warned=warned)
