"""DNS-01 in the controller: the record's rules, with the Lease as their journal."""

import hashlib
import math
from contextlib import suppress

from msgspec.structs import replace

from solvers.model import limits
from solvers.model.actions import Announce, WriteJournal
from solvers.model.challenge import Challenge, Source
from solvers.model.dns01_options import Dns01Settings
from solvers.model.dns_names import challenge_name
from solvers.model.issuer import Issuer
from solvers.model.journal import Dns01Entry, Entry, Journal, Phase, blank
from solvers.model.outcomes import DONE, Done, Failing, Instant, Waiting
from solvers.model.reasons import Fault, Reason
from solvers.model.settings import Settings
from solvers.model.txt_actions import Dns01Action, ReadOrder, SaveEntry, Step, VetConfig
from solvers.model.txt_memory import Around, Dns01Memory, Evidence, Visit, Wanted
from solvers.rules import ca_cache, propagation, record
from solvers.rules.provider_choice import read_choice, read_dns01_settings


def vet(challenge: Challenge, issuer: Issuer, settings: Settings) -> None:
    read_choice(challenge.solver_config, issuer)
    read_dns01_settings(challenge.solver_config, issuer, settings)


def recall(journal: Journal, now: float, *, unclean_takeover: bool) -> Dns01Memory:
    """What a journal says. Each wait begins again, so that no jump of the clock ends one."""
    entry = journal.dns01
    assert entry
    at, choice = entry.record, entry.choice
    wanted = Wanted(at.origin, at.value, entry.settings, choice.realm, journal.uid, choice)
    memory = record.recall(replace(wanted, rehearsal=journal.rehearsal), at)
    # One with no zone is cert-manager's, and no leader of ours has written it.
    if entry.in_doubt or (unclean_takeover and at.zone):
        memory = replace(memory, late_until=now + limits.LATE_WRITE_LANDS_WITHIN)
    accepted, cleaning = journal.accepted_at is not None, journal.phase is Phase.CLEANING
    if entry.cached_for or (accepted and cleaning):
        ttl = entry.cached_for or at.ttl + limits.CACHE_SLACK
        memory = replace(memory, visits=(Visit(at.name, -math.inf, now, ttl),))
    if accepted:
        evidence = Evidence.TAKEN if entry.unchecked else Evidence.SEEN
        memory = replace(memory, evidence=evidence)
    if cleaning:
        return record.leave(memory, now)
    if accepted:
        # A value that the CA was sent to needs no new write and no new wait.
        spread = replace(memory.spread, writes=1, seen_at=-math.inf, ready_at=-math.inf)
        return ca_cache.begin_visit(replace(memory, written=True, spread=spread), now)
    return memory


def learn(memory: Dns01Memory, action: Dns01Action, result: object, now: Instant) -> Dns01Memory:
    if isinstance(action, VetConfig):
        return replace(memory, inheritable=not isinstance(result, Exception))
    if isinstance(action, ReadOrder):
        listed = limits.LISTED_SIBLING_WAIT if result else 0.0
        unknown = isinstance(result, Exception)
        return replace(memory, sibling_wait=limits.UNLISTED_SIBLING_WAIT if unknown else listed)
    return record.learn(memory, action, result, now)


def present(
    challenge: Challenge,
    issuer: Issuer,
    settings: Settings,
    journal: Journal,
    around: Around,
    memory: Dns01Memory,
    now: Instant,
) -> Step:
    stored = journal.dns01
    memory = _for(challenge, issuer, settings, journal, _remembered(journal, around, memory))
    if stored and memory.timed_out and memory.late_until is not None and not stored.in_doubt:
        return memory, WriteJournal(replace(journal, dns01=replace(stored, in_doubt=True)))
    memory, step = record.publish(memory, stored.record if stored else None, around, now.steady)
    if journal.accepted_at is not None:
        memory = ca_cache.begin_visit(memory, now.steady)
    if isinstance(step, SaveEntry):
        assert memory.wanted and memory.wanted.choice
        entry = replace(
            Dns01Entry.of(memory.wanted.choice, step.entry, memory.wanted.settings),
            in_doubt=memory.late_until is not None,
            cached_for=stored.cached_for if stored else None,
        )
        return memory, WriteJournal(replace(journal, dns01=entry))
    if isinstance(step, Done) and (warning := memory.warning) and not memory.warned:
        return replace(memory, warned=True), Announce(warning.reason, warning.message)
    return memory, step


def check(challenge: Challenge, around: Around, memory: Dns01Memory, now: Instant) -> Step:
    if memory.sibling_wait is None:
        native = challenge.source is Source.NATIVE
        if challenge.order and not native:
            return memory, ReadOrder(challenge.namespace, challenge.order, challenge.dns_name)
        memory = replace(memory, sibling_wait=limits.UNLISTED_SIBLING_WAIT if native else 0.0)
    memory, step = propagation.confirm(memory, around, now.steady)
    return ca_cache.begin_visit(memory, now.steady) if isinstance(step, Done) else memory, step


def inherit(
    challenge: Challenge,
    issuer: Issuer,
    settings: Settings,
    journal: Journal,
    memory: Dns01Memory,
) -> Step:
    """It needs neither DNS nor credentials: a fault there must not keep the finalizer on."""
    if journal.dns01 or memory.inheritable is False:
        return memory, DONE
    try:
        block = challenge.solver_config
        choice, name = read_choice(block, issuer), challenge_name(challenge.dns_name)
        (inherited := Entry(name, name, "", challenge.answer, limits.INHERITED_TTL)).validate()
    except (Fault, ValueError):
        # cert-manager could not have presented with this solver either.
        return memory, DONE
    if memory.inheritable is None:
        return memory, VetConfig(choice)
    options = Dns01Settings(follow_cnames=block.get("cnameStrategy") == "Follow")
    with suppress(Fault):
        options = read_dns01_settings(
            block, issuer, settings, challenge.wait_instead_of_check is None
        )
    entry = Dns01Entry.of(choice, inherited, options)
    return Dns01Memory(inheritable=True), WriteJournal(replace(journal, dns01=entry))


def clean_up(
    journal: Journal,
    successor: tuple[Challenge, Issuer] | None,
    settings: Settings,
    around: Around,
    memory: Dns01Memory,
    now: Instant,
) -> Step:
    """The Lease stays for as long as a restart would need it."""
    entry = journal.dns01
    if not entry or around.moved_aside:
        return memory, DONE
    memory = _remembered(journal, around, memory)
    if journal.accepted_at is not None:
        memory = ca_cache.begin_visit(memory, now.steady)
    if successor and (settings.drain or successor[0].uid == journal.uid):
        successor = None
    takes_over = successor is not None and _writes_the_same(*successor, entry)
    awaited = successor is not None and not takes_over
    memory, step = record.withdraw(memory, entry.record, around, now.steady, awaited=awaited)
    removal = memory.removal
    assert removal
    if isinstance(step, Failing):
        step = replace(step, message=f"{step.message} Still to remove: {memory.entry}.")
    if memory.call or not isinstance(step, Waiting | Failing | Done):
        return memory, step
    if removal.left_behind:
        message = (
            f"Remove this record by hand: {memory.entry} at {entry.choice.provider}. It was "
            f"written for {journal.namespace}/{journal.name}. Last error: "
            f"{removal.left_behind.reason}: {removal.left_behind.message}"
        )
        report = Announce(Reason.RECORD_LEFT_BEHIND, message, on_lease=True)
        reported = replace(memory, removal=replace(removal, reported=True))
        return reported, DONE if removal.reported else report
    cached_for = memory.cached_until - now.steady
    entry = replace(entry, in_doubt=entry.in_doubt or memory.late_until is not None)
    # The usual case follows from what is journalled anyway, and costs no write.
    implied = entry.cached_for or entry.record.ttl + limits.CACHE_SLACK
    if cached_for > (0 if takes_over else implied + limits.TIMER_SLACK):
        entry = replace(entry, cached_for=cached_for)
    if isinstance(step, Done):
        step = _linger(memory, cached_for if not settings.drain else 0.0, now.steady)
    if isinstance(step, Done):
        return memory, step
    if successor and takes_over:
        # A new Challenge for the same value takes on the unfinished cleanup with the Lease.
        return memory, WriteJournal(replace(blank(successor[0], journal.install), dns01=entry))
    if successor and not removal.done:
        key = hashlib.sha256(f"{successor[0].key} {journal.uid}".encode()).hexdigest()[:20]
        memory = replace(memory, removal=replace(removal, moved_to=key))
        return memory, WriteJournal(replace(journal, phase=Phase.CLEANING, dns01=entry), key=key)
    if removal.done and entry != journal.dns01:
        return memory, WriteJournal(replace(journal, dns01=entry))
    return memory, step


def _linger(memory: Dns01Memory, cached_for: float, now: float) -> Waiting | Done:
    if memory.late_until is not None:
        message = "The record is removed. Waiting to clean once more, after any late write."
        return Waiting(Reason.SETTLING, message, memory.late_until - now)
    if cached_for > 0:
        message = "The record is removed. Remembering for one TTL that the CA has seen it."
        return Waiting(Reason.SETTLING, message, cached_for)
    return DONE


def _remembered(journal: Journal, around: Around, memory: Dns01Memory) -> Dns01Memory:
    return around.own if journal.dns01 and around.own and not memory.wanted else memory


def _for(
    challenge: Challenge, issuer: Issuer, install: Settings, journal: Journal, memory: Dns01Memory
) -> Dns01Memory:
    """The provider is the journal's for good. The settings follow the issuer."""
    block, wanted = challenge.solver_config, memory.wanted
    settings = read_dns01_settings(block, issuer, install, challenge.wait_instead_of_check is None)
    if wanted and wanted.uid == challenge.uid and (journal.dns01 or not memory.removal):
        if settings is wanted.settings or settings == wanted.settings:
            return memory
    elif not (wanted and journal.dns01):
        choice = read_choice(block, issuer)
        try:
            name = challenge_name(challenge.dns_name)
        except ValueError:
            raise Fault(
                Reason.INVALID_CHALLENGE,
                "spec.dnsName is too long for DNS to hold _acme-challenge in front of it. "
                "Use HTTP-01, or a wildcard further up.",
            ) from None
        wanted = Wanted(name, challenge.answer, settings, choice.realm, challenge.uid, choice)
        return Dns01Memory(replace(wanted, rehearsal=challenge.rehearsal))
    return record.configure(memory, replace(wanted, settings=settings, uid=challenge.uid))


def _writes_the_same(successor: Challenge, issuer: Issuer, entry: Dns01Entry) -> bool:
    with suppress(Fault):
        choice = read_choice(successor.solver_config, issuer)
        return (successor.answer, choice) == (entry.record.value, entry.choice)
    return False
