"""What is in memory for each DNS-01 challenge, from its first pass until its Lease is gone.

Times here are monotonic, and a restart begins each wait again: a jump of the wall clock must not
end one early.
"""

from contextlib import suppress
from dataclasses import dataclass

from solvers.controller.dns01.accounts import Accounts, Loan
from solvers.controller.leases import Claim
from solvers.controller.solver import Term
from solvers.dns01 import Account, Engine, Publication
from solvers.dns01.ledger import CACHE_SLACK
from solvers.kube.errors import ApiError
from solvers.model.journal import Choice, Phase
from solvers.model.reasons import Fault

LATE_WRITE_SECONDS = 180
# A pass ends after this long in a provider's queue, so that a deletion is noticed.
PATIENCE = 15.0


@dataclass(slots=True)
class Hold:
    uid: str
    choice: Choice
    publication: Publication
    loan: Loan | None = None
    credentials_suspect: bool = False
    order_read: bool = False
    warned: bool = False
    late_until: float | None = None
    """Until when a write that was given up on, or a dead leader's, may still land."""
    cleaning_since: float | None = None
    cached_until: float | None = None

    def note_timeouts(self, now: float) -> None:
        if self.publication.may_land_late:
            self.publication.may_land_late = False
            self.late_until = now + LATE_WRITE_SECONDS


class Holds:
    def __init__(self, term: Term, engine: Engine, accounts: Accounts) -> None:
        self.by_key: dict[str, Hold] = {}
        self._engine = engine
        self._accounts = accounts
        self._clock = term.clock
        self._unclean = term.unclean_takeover
        # Values are shared and slots are ordered, so every journal is known before any write.
        for claim in term.leases.all():
            self.find(claim)

    def find(self, claim: Claim) -> Hold | None:
        """From memory, or else from the journal."""
        journal, entry = claim.journal, claim.journal.dns01
        if claim.key in self.by_key or not entry:
            return self.by_key.get(claim.key)
        publication = self._engine.resume(entry.record, entry.settings, entry.choice.realm)
        hold = self.by_key[claim.key] = Hold(journal.uid, entry.choice, publication)
        if entry.in_doubt or self._unclean:
            hold.late_until = self._clock.monotonic() + LATE_WRITE_SECONDS
        cleaning = journal.phase is Phase.CLEANING
        if entry.cached_for or (cleaning and journal.accepted_at is not None):
            cached_for = entry.cached_for or entry.record.ttl + CACHE_SLACK
            self._engine.recall_visit(entry.record, cached_for, entry.choice.realm)
            hold.cached_until = self._clock.monotonic() + cached_for if cleaning else None
        if journal.accepted_at is not None and not cleaning:
            publication.sent_to_ca()
        return hold

    def drop(self, key: str) -> None:
        if hold := self.by_key.pop(key, None):
            hold.publication.close()
            if hold.loan:
                self._accounts.give_back(hold.loan)

    async def account(self, hold: Hold) -> Account:
        """The credentials in memory; after a failure, those in the Secret if it is still there."""
        if not hold.loan:
            hold.loan = await self._accounts.borrow(hold.choice)
        elif hold.credentials_suspect:
            with suppress(Fault, ApiError):
                old, hold.loan = hold.loan, await self._accounts.borrow(hold.choice)
                self._accounts.give_back(old)
        hold.credentials_suspect = False
        return hold.loan.account
