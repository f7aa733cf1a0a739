"""Guarantee 3 at the CA: read the authorization, accept once after a check, follow the verdict."""

import math

from msgspec import Struct
from msgspec.structs import replace

from solvers.model import limits
from solvers.model.actions import (
    Accept,
    Conclude,
    JournalAccept,
    JournalRetry,
    ReadAuthorization,
    SayReady,
    Withdrawn,
)
from solvers.model.authorization import Authorization, CaError
from solvers.model.challenge import Verdict
from solvers.model.journal import Journal, Phase
from solvers.model.outcomes import DONE, Failing, Instant, Waiting
from solvers.model.reasons import Fault, Reason
from solvers.model.stage import Report, shown_in
from solvers.model.text import timestamp
from solvers.rules import responder
from solvers.rules.check import CHECK_AGAIN
from solvers.rules.observed import Next, Result, Work

READY = Waiting(
    Reason.READY, "Accept the challenge at the CA, then delete this object.", limits.LONGEST_RETRY
)


class CaMemory(Struct, frozen=True):
    """Times are steady."""

    last: Authorization | None = None
    read_at: float = -math.inf
    outdated: bool = False
    """Whether a call has failed since."""
    unsent: bool = False
    """Whether the accept that the journal speaks of is known not to have gone out."""
    acknowledged: bool = False
    again: bool = False
    polling_since: float | None = None
    first_poll: float = limits.QUICKEST_VERDICT_POLL
    pause: tuple[Reason, str] | None = None
    """The words with which the CA last asked us to wait."""
    refusal: tuple[Verdict | None, float] | None = None
    """How the CA's refusal would end the challenge, and since when it has lasted."""


def learn(ca: CaMemory, result: Result, now: Instant) -> CaMemory:
    action, error = result.action, result.error
    if isinstance(error, CaError) and error.retry_after:
        ca = replace(ca, pause=(error.reason, error.message))
    match action:
        case ReadAuthorization() if error:
            return _after_refusal(replace(ca, outdated=True), action, error, now.steady)
        case ReadAuthorization():
            found: Authorization = result.value
            return replace(
                ca, last=found, read_at=now.steady, outdated=not found.listed, refusal=None
            )
        case JournalAccept() if not error:
            return replace(ca, unsent=True)
        case JournalRetry() if not error:
            return replace(ca, unsent=False, acknowledged=False, again=True, polling_since=None)
        case Accept() if not error:
            # The CA's own visit takes no less than the accept did, so an earlier poll is wasted.
            took = max(result.ended - result.began, limits.QUICKEST_VERDICT_POLL)
            first_poll = min(took, limits.SLOWEST_FIRST_VERDICT_POLL)
            return replace(ca, unsent=False, acknowledged=True, again=False, first_poll=first_poll)
        case Accept() if not isinstance(error, Withdrawn):
            landed = error.may_have_landed if isinstance(error, CaError) else False
            return replace(ca, unsent=not landed, outdated=True)
        case SayReady() if not isinstance(error, Withdrawn):
            return replace(ca, unsent=False)
    return ca


def notice(ca: CaMemory, journal: Journal, now: Instant) -> CaMemory:
    if ca.unsent and journal.accepted_at is None:
        ca = replace(ca, unsent=False)
    if ca.last and ca.polling_since is None and _may_be_validating(ca, journal):
        return replace(ca, polling_since=now.steady)
    return ca


def follow(work: Work, ca: CaMemory) -> Next:
    """Reads the authorization when that is due, and ends the challenge once it is final."""
    if ca.last and ca.last.outcome:
        if (written := work.seen.last(Conclude)) and not written.error:
            return Waiting(Reason.VALIDATING, "The CA has given its verdict.")
        # A `standing` challenge that goes well makes no object but its Lease.
        plain = ca.last.outcome is Verdict.VALID and responder.is_only_a_token(work.journal)
        return Conclude(work.challenge, ca.last.outcome, _final_report(ca.last), not plain)
    latest, accept = work.seen.last(ReadAuthorization, Accept), work.seen.last(Accept)
    if latest and isinstance(error := latest.error, Fault):
        if (error.retry_after or 0) > limits.WORTH_JOURNALLING and not work.journal.ca_retry_at:
            # The client keeps the pause in memory; the journal keeps it over a restart.
            return work.write(ca_retry_at=work.now.wall + (error.retry_after or 0))
        # A CA refuses the accept of a challenge that is over, which only a read can tell.
        if latest is not accept or error.reason is not Reason.CA_REFUSED:
            return Failing.of(error)
    if (latest is accept or not latest) and work.now.steady >= _next_read(ca):
        return _read(work, ca)
    if accept and isinstance(accept.error, Fault) and not (ca.last and ca.last.started):
        return Failing.of(accept.error)
    if ca.last and not ca.last.listed:
        return Failing(
            Reason.CA_REFUSED,
            "The authorization does not list spec.url among its challenges. Delete the Order to "
            "get a new one.",
        )
    return DONE


def await_verdict(work: Work, ca: CaMemory) -> Next:
    """Waits while the CA may be validating, when no accept must be sent."""
    journal, last, since = work.journal, ca.last, ca.polling_since
    if last is None or since is None:
        if last and last.awaits_retry and work.seen.last(JournalRetry):
            return Failing(Reason.VALIDATION_FAILED, _missed(last) + " It is asked again.")
        return DONE
    certain = ca.acknowledged or journal.accept_confirmed or last.started
    patience = limits.VERDICT_LOST_AFTER if certain else limits.ACCEPT_IN_DOUBT
    untouched_for = ca.read_at - since
    if (not last.started and untouched_for >= patience) or (
        last.awaits_retry and untouched_for > 0
    ):
        return JournalRetry(_not_accepted(journal))
    lasts = work.now.steady - since > limits.WORTH_JOURNALLING
    if certain and not journal.accept_confirmed and (lasts or journal.accepted_at is None):
        accepted_at = journal.accepted_at or work.now.wall
        return work.write(phase=Phase.ACCEPTING, accepted_at=accepted_at, accept_confirmed=True)
    if last.miss and not last.awaits_retry:
        return Failing(Reason.VALIDATION_FAILED, _missed(last), next_poll(ca, work.now))
    return Waiting(Reason.VALIDATING, "Waiting for the CA's verdict.", next_poll(ca, work.now))


def accept(work: Work, ca: CaMemory) -> Next:
    """Only for a pass in which the check counts."""
    began = work.seen.results[0].began if work.seen.results else work.now.steady
    if began - ca.read_at > limits.AUTHORIZATION_COUNTS_FOR:
        return _read(work, ca)
    if work.seen.last(Accept):
        return CHECK_AGAIN
    if not ca.unsent:
        return _journal_accept(work)
    return _paused(work, ca) or Accept(work.challenge, work.issuer, ca.again)


def say_ready(work: Work, ca: CaMemory, presented_at: float | None) -> Next:
    """A SolverChallenge's issuer accepts on reading Ready, so the same holds as for an accept."""
    if work.journal.accepted_at is None:
        return _journal_accept(work)
    if (shown := shown_in(work.challenge)) and shown.reason is Reason.READY:
        return READY
    if (said := work.seen.last(SayReady)) and isinstance(said.error, Withdrawn | None):
        return CHECK_AGAIN
    return SayReady(work.challenge, Report(READY.reason, READY.message, presented_at), ca.unsent)


def take_back(work: Work, ca: CaMemory, step: Next) -> Next:
    """A journal that speaks of an accept which will not follow at once is corrected first."""
    if ca.unsent and isinstance(step, Waiting | Failing) and step is not CHECK_AGAIN:
        return work.write(phase=Phase.PRESENTING, accepted_at=None)
    return step


def next_poll(ca: CaMemory, now: Instant) -> float:
    return max(0.0, _next_read(ca) - now.steady)


def _may_be_validating(ca: CaMemory, journal: Journal) -> bool:
    certain = ca.acknowledged or journal.accept_confirmed or bool(ca.last and ca.last.started)
    return certain or (journal.accepted_at is not None and not ca.unsent)


def _journal_accept(work: Work) -> JournalAccept:
    changes = {"phase": Phase.ACCEPTING, "accepted_at": work.now.wall}
    return JournalAccept(replace(work.journal, **changes))


def _not_accepted(journal: Journal) -> Journal:
    return replace(journal, phase=Phase.PRESENTING, accepted_at=None, accept_confirmed=False)


def _read(work: Work, ca: CaMemory) -> Next:
    return _paused(work, ca) or ReadAuthorization(work.challenge, work.issuer)


def _paused(work: Work, ca: CaMemory) -> Next | None:
    if not (until := work.journal.ca_retry_at):
        return None
    if until <= work.now.wall:
        # Or a clock that is set back would bring the pause back.
        return work.write(ca_retry_at=None)
    message = f"The CA asked us to wait. The next try is at {timestamp(math.ceil(until))}."
    return Failing(*ca.pause or (Reason.CA_RATE_LIMITED, message), until - work.now.wall)


def _next_read(ca: CaMemory) -> float:
    last, since = ca.last, ca.polling_since
    if last is None or ca.outdated:
        return -math.inf
    if since is None:
        expiry = max(limits.LONGEST_RETRY, (last.lifetime_left or math.inf) + 1)
        return ca.read_at + min(limits.AUTHORIZATION_POLL, expiry)
    if ca.read_at <= since:
        return since + ca.first_poll
    # On a 200 the header is advice, and some CAs advise a day for a minute's work.
    pause = max(ca.first_poll, (ca.read_at - since) / 2, last.retry_after or 0.0)
    return ca.read_at + min(limits.LONGEST_RETRY, pause)


def _after_refusal(ca: CaMemory, read: ReadAuthorization, error: Exception, now: float) -> CaMemory:
    """Ending it while the CA still has the order would leave that Order waiting for good."""
    issuer = read.issuer.object
    if not isinstance(error, CaError):
        return ca
    if error.missing:
        ending = Authorization(Verdict.EXPIRED, "the authorization no longer exists")
        patience = limits.MISSING_FOR_GOOD
    elif error.disowned and issuer and issuer.status.acme.last_private_key_hash:
        # The issuer has moved to another CA or account, so only a new Order can succeed. That
        # strands no Order as long as cert-manager, with the very key that we hold, meets the
        # same refusal when our failure makes it look.
        ending, patience = Authorization(Verdict.ERRORED, error.message), limits.DISOWNED_FOR_GOOD
    else:
        return replace(ca, refusal=None)
    if ca.refusal is None or ca.refusal[0] is not ending.outcome:
        return replace(ca, refusal=(ending.outcome, now))
    return replace(ca, last=ending) if now - ca.refusal[1] >= patience else ca


def _final_report(last: Authorization) -> Report:
    match last.outcome:
        case Verdict.VALID:
            return Report(Reason.VALID, "The CA has verified the name.")
        case Verdict.INVALID:
            return Report(Reason.VALIDATION_FAILED, f"The CA could not verify it: {last.words}")
        case Verdict.ERRORED:
            return Report(Reason.CA_REFUSED, last.words)
    return Report(Reason.AUTHORIZATION_EXPIRED, f"The CA says that {last.words}.")


def _missed(authorization: Authorization) -> str:
    miss = authorization.miss.rstrip(".")
    if authorization.given_up:
        return f"The CA could not verify it: {miss}. It will not try again, so delete the Order."
    return f"The CA could not verify it so far: {miss}."
