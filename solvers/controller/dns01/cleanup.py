"""Removing a challenge's value, and keeping its Lease for as long as a restart would need it."""

from contextlib import suppress

from msgspec.structs import asdict, replace

from solvers.controller.dns01.holds import PATIENCE, Hold, Holds
from solvers.controller.issuers import issuer_of
from solvers.controller.leases import Claim
from solvers.controller.solver import Term
from solvers.dns01 import Engine
from solvers.dns01.clients import Clients
from solvers.dns01.ledger import CACHE_SLACK
from solvers.kube.errors import ApiError
from solvers.model.challenge import Challenge
from solvers.model.journal import Dns01Entry
from solvers.model.reasons import Fault, Reason
from solvers.rules.provider_choice import read_choice

_ROUNDING = 0.001
_DEADLINE = 600
_DEADLINE_WITH_SUCCESSOR = 30


class Cleanup:
    def __init__(self, term: Term, engine: Engine, clients: Clients, holds: Holds) -> None:
        self._term = term
        self._clock = term.clock
        self._engine = engine
        self._clients = clients
        self._holds = holds

    async def run(self, claim: Claim, hold: Hold, entry: Dns01Entry) -> None:
        """Raises for as long as the Lease must stay."""
        now = self._clock.monotonic()
        if hold.cached_until is None and claim.journal.accepted_at is not None:
            hold.publication.sent_to_ca()
        if hold.late_until is not None and now >= hold.late_until:
            hold.late_until = None
            if hold.cleaning_since is not None and not hold.publication.needs_removal:
                self._reopen(hold, entry)
        if hold.cleaning_since is None:
            hold.cleaning_since = now
        failure = await self._remove(hold)
        now = self._clock.monotonic()
        if hold.cached_until is None:
            hold.cached_until = now + max(hold.publication.cached_for, entry.cached_for or 0.0)
        if hold.late_until is not None:
            entry = replace(entry, in_doubt=True)
        if failure or hold.late_until is not None or hold.cached_until > now:
            await self._hand_over_if_possible(claim, hold, entry)
        if failure:
            await self._give_up_or_raise(claim, hold, failure)
        else:
            await self._keep_as_tombstone(claim, hold, entry)

    def _reopen(self, hold: Hold, entry: Dns01Entry) -> None:
        hold.publication = self._engine.resume(
            hold.publication.entry or entry.record, entry.settings, entry.choice.realm
        )
        hold.cleaning_since = None

    async def _remove(self, hold: Hold) -> Fault | None:
        publication, failure = hold.publication, None
        try:
            if publication.needs_removal and (
                hold.loan or (await self._clients.driver(hold.choice)).capabilities.can_delete
            ):
                await publication.withdraw(await self._holds.account(hold), PATIENCE)
        except ApiError as error:
            # A watched namespace takes our right to read its Secrets with it.
            if error.status != 403:
                raise
            failure = Fault(Reason.ACCESS_DENIED, error.message)
        except Fault as blocked:
            if not blocked.reason.is_fault:
                raise
            failure = blocked
        publication.close()
        hold.note_timeouts(self._clock.monotonic())
        hold.credentials_suspect = failure is not None
        return failure

    async def _give_up_or_raise(self, claim: Claim, hold: Hold, failure: Fault) -> None:
        assert hold.cleaning_since is not None
        publication, journal = hold.publication, claim.journal
        # Throttling passes by itself. Another fault may be the very one that an edit has mended.
        awaited = self._successor(claim) and failure.reason is not Reason.PROVIDER_THROTTLED
        deadline = _DEADLINE_WITH_SUCCESSOR if awaited else _DEADLINE
        overdue = self._clock.monotonic() - hold.cleaning_since >= deadline
        if (overdue or awaited) and publication.settings.check:
            visible = await publication.is_visible()
            if visible is False:
                return
        if not overdue:
            raise failure
        self._term.metrics.leftover_records.inc()
        self._term.events.on_lease(
            claim.key,
            Reason.RECORD_LEFT_BEHIND,
            f"Remove this record by hand: {publication.entry} at {hold.choice.provider}. "
            f"It was written for {journal.namespace}/{journal.name}. Last error: {failure}",
        )

    async def _keep_as_tombstone(self, claim: Claim, hold: Hold, entry: Dns01Entry) -> None:
        now = self._clock.monotonic()
        cached_for = (hold.cached_until or now) - now
        # The usual case follows from what is journalled anyway, and costs no write.
        if not entry.cached_for and cached_for > entry.record.ttl + CACHE_SLACK + _ROUNDING:
            entry = replace(entry, cached_for=cached_for)
        if hold.late_until is not None:
            await claim.save(dns01=entry)
            message = "The record is removed. Waiting to clean once more, after any late write."
            raise Fault(Reason.SETTLING, message, max(0.0, hold.late_until - now))
        if cached_for > 0 and not self._term.settings.drain:
            await claim.save(dns01=entry)
            message = "The record is removed. Remembering for one TTL that the CA has seen it."
            raise Fault(Reason.SETTLING, message, cached_for)

    async def _hand_over_if_possible(self, claim: Claim, hold: Hold, entry: Dns01Entry) -> None:
        """A new Challenge for the same value takes on the unfinished cleanup with the Lease."""
        successor = self._successor(claim)
        if not successor or successor.uid == hold.uid or not self._writes_same(successor, entry):
            return
        if (cached_for := (hold.cached_until or 0.0) - self._clock.monotonic()) > 0:
            entry = replace(entry, cached_for=cached_for)
        await claim.save(**asdict(replace(self._term.leases.blank(successor).journal, dns01=entry)))
        self._reopen(hold, entry)
        hold.uid, hold.cached_until, hold.order_read = successor.uid, None, False
        raise Fault(Reason.PRESENTING, "Taking over from an earlier Challenge.", 0.0)

    def _writes_same(self, successor: Challenge, entry: Dns01Entry) -> bool:
        issuer = issuer_of(successor, self._term.cluster, self._term.settings)
        with suppress(Fault):
            choice = read_choice(successor.solver_config, issuer)
            same = (successor.answer, choice) == (entry.record.value, entry.choice)
            return same and not self._term.settings.drain
        return False

    def _successor(self, claim: Claim) -> Challenge | None:
        """The Challenge that waits for this Lease."""
        challenges = self._term.cluster.find_challenges(claim.key)
        return next((c for c in challenges if not c.finished), None)
