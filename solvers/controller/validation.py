"""One challenge's dealings with the CA: read the authorization, accept once, follow the verdict."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from solvers import backoff
from solvers.acme.client import AcmeClient
from solvers.controller.solver import Term, Work
from solvers.model.authorization import Authorization, CaError
from solvers.model.challenge import Verdict
from solvers.model.journal import Phase
from solvers.model.reasons import Fault, Reason
from solvers.model.text import timestamp

_REREAD_WHILE_WAITING = 300.0
_FRESH_ENOUGH_TO_ACCEPT = 2.0
_QUICKEST_POLL = 0.03
_SLOWEST_FIRST_POLL = 1.0
# Some CAs say `pending` while they validate. After this long, an accept never arrived.
_ACCEPT_IN_DOUBT = 30.0
# A shorter wait is over before a restart could forget it, so it is not worth a write.
_WORTH_JOURNALLING = 5.0
_DISOWNED_FOR_GOOD = 300.0
_MISSING_FOR_GOOD = 120.0


class Concluded(Exception):
    """The CA has given its verdict."""

    def __init__(self, authorization: Authorization) -> None:
        self.authorization = authorization


class Validation:
    def __init__(self, term: Term) -> None:
        self._term = term
        self._last: Authorization | None = None
        self._read_at = -math.inf
        self._next_read = -math.inf
        self._first_poll = _QUICKEST_POLL
        self._confirmed = False
        self._since: float | None = None
        self._paused = ""
        self._refusal: Authorization | None = None
        self._refused_since = 0.0

    async def follow(self, work: Work, client: AcmeClient) -> None:
        """Read the authorization if that is due. Raises `Concluded` once it is final."""
        if self._term.clock.monotonic() >= self._next_read or (self._last and self._last.outcome):
            await self._read(work, client)

    async def wait_if_under_way(self, work: Work, client: AcmeClient) -> None:
        """Raises while the CA may be validating, when no accept must be sent."""
        journal, clock = work.claim.journal, self._term.clock
        certain = self._confirmed or journal.accept_confirmed or (self._last and self._last.started)
        if not certain and journal.accepted_at is None:
            return
        since = self._start_polling()
        waited = clock.monotonic() - since
        if not certain and self._read_at - since >= _ACCEPT_IN_DOUBT:
            await self._back_to_presenting(work, client)
            return
        if self._last and self._last.awaits_retry and self._read_at > since:
            await self._back_to_presenting(work, client)
            raise Fault(Reason.VALIDATION_FAILED, _missed(self._last) + " It is asked again.")
        if certain and (waited > _WORTH_JOURNALLING or journal.accepted_at is None):
            accepted_at = journal.accepted_at or clock.now()
            await work.claim.save(
                phase=Phase.ACCEPTING, accepted_at=accepted_at, accept_confirmed=True
            )
        if self._last and self._last.miss and not self._last.awaits_retry:
            raise Fault(Reason.VALIDATION_FAILED, _missed(self._last), self.next_poll())
        raise Fault(Reason.VALIDATING, "Waiting for the CA's verdict.", self.next_poll())

    def next_poll(self) -> float:
        """Seconds until the verdict is asked for again."""
        self._start_polling()
        return max(0.0, self._next_read - self._term.clock.monotonic())

    async def accept(self, work: Work, client: AcmeClient) -> None:
        """Call it right after a passing check. It always raises, as a wait follows."""
        clock, claim = self._term.clock, work.claim
        if clock.monotonic() - self._read_at > _FRESH_ENOUGH_TO_ACCEPT:
            await self._read(work, client)
            if self._last and self._last.started:
                await self.wait_if_under_way(work, client)
        await claim.save(phase=Phase.ACCEPTING, accepted_at=clock.now())
        sent_at = clock.monotonic()
        try:
            async with self._heeding_retry_after(work):
                await client.accept(work.challenge.url, self._term.require_leadership)
        except CaError as error:
            self._next_read = -math.inf
            if not error.may_have_landed:
                await claim.save(phase=Phase.PRESENTING, accepted_at=None)
            raise
        self._confirmed = True
        # The CA's own visit takes no less than the accept did, so an earlier poll is wasted.
        took = clock.monotonic() - sent_at
        self._first_poll = min(max(took, _QUICKEST_POLL), _SLOWEST_FIRST_POLL)
        await self.wait_if_under_way(work, client)

    async def _back_to_presenting(self, work: Work, client: AcmeClient) -> None:
        await work.claim.save(phase=Phase.PRESENTING, accepted_at=None, accept_confirmed=False)
        self._since, self._confirmed = None, False
        client.allow_another_accept(work.challenge.url)

    def _start_polling(self) -> float:
        if self._since is None:
            self._since = self._term.clock.monotonic()
            self._next_read = min(self._next_read, self._since + self._first_poll)
        return self._since

    async def _read(self, work: Work, client: AcmeClient) -> None:
        challenge, clock = work.challenge, self._term.clock
        if not (self._last and self._last.outcome):
            try:
                async with self._heeding_retry_after(work):
                    url = challenge.authorization_url
                    self._last = await client.authorization(url, challenge.url)
            except CaError as error:
                self._give_up_if_it_lasts(work, error)
                raise
            self._refusal = None
        if self._last.outcome:
            raise Concluded(self._last)
        if not self._last.listed:
            raise CaError(
                Reason.CA_REFUSED,
                "The authorization does not list spec.url among its challenges. Delete the Order "
                "to get a new one.",
            )
        self._read_at = clock.monotonic()
        self._next_read = self._read_at + self._pause_before_next_read(self._last)

    def _give_up_if_it_lasts(self, work: Work, error: CaError) -> None:
        """Ending it while the CA still has the order would leave that Order waiting for good."""
        issuer = work.issuer.object
        if error.missing:
            ending = Authorization(Verdict.EXPIRED, "the authorization no longer exists")
            patience = _MISSING_FOR_GOOD
        elif error.disowned and issuer and issuer.status.acme.last_private_key_hash:
            # The issuer has moved to another CA or account, so only a new Order can succeed. That
            # strands no Order as long as cert-manager, with the very key that we hold, meets the
            # same refusal when our failure makes it look.
            ending = Authorization(Verdict.ERRORED, error.message)
            patience = _DISOWNED_FOR_GOOD
        else:
            self._refusal = None
            return
        now = self._term.clock.monotonic()
        if self._refusal is None or self._refusal.outcome is not ending.outcome:
            self._refusal, self._refused_since = ending, now
        elif now - self._refused_since >= patience:
            raise Concluded(ending)

    def _pause_before_next_read(self, last: Authorization) -> float:
        if self._since is None:
            return min(
                _REREAD_WHILE_WAITING, max(backoff.CAP, (last.lifetime_left or math.inf) + 1)
            )
        # On a 200 the header is advice, and some CAs advise a day for a minute's work.
        own_pace = max(self._first_poll, (self._read_at - self._since) / 2)
        return min(backoff.CAP, max(own_pace, last.retry_after or 0.0))

    @asynccontextmanager
    async def _heeding_retry_after(self, work: Work) -> AsyncIterator[None]:
        """The client keeps its account's pause in memory; the journal keeps it over a restart."""
        claim, now = work.claim, self._term.clock.now
        if (until := claim.journal.ca_retry_at) and until > now():
            message = f"The CA asked us to wait. The next try is at {timestamp(math.ceil(until))}."
            raise CaError(Reason.CA_RATE_LIMITED, self._paused or message, until - now())
        if until:
            # Or a clock that is set back would bring the pause back.
            await claim.save(ca_retry_at=None)
        try:
            yield
        except CaError as error:
            if error.retry_after and error.retry_after > _WORTH_JOURNALLING:
                self._paused = error.message
                await claim.save(ca_retry_at=now() + error.retry_after)
            raise


def _missed(authorization: Authorization) -> str:
    miss = authorization.miss.rstrip(".")
    if authorization.given_up:
        return f"The CA could not verify it: {miss}. It will not try again, so delete the Order."
    return f"The CA could not verify it so far: {miss}."
