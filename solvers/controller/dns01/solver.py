"""The DNS-01 `Solver`: it keeps each challenge's publication and its journal in step."""

from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from solvers.controller.dns01.accounts import Accounts, Loan
from solvers.controller.dns01.choice import read_choice, read_settings
from solvers.controller.dns01.clients import Clients
from solvers.controller.dns01.entry import Choice, Dns01Entry
from solvers.controller.dns01.orders import Orders
from solvers.controller.journal import Journal
from solvers.controller.leader import NotLeader
from solvers.controller.leases import Claim
from solvers.controller.solver import Term, Work
from solvers.dns01 import Account, Engine, Entry, Publication, Settings, challenge_name
from solvers.dns01.ledger import CACHE_SLACK
from solvers.kube.errors import ApiError
from solvers.reasons import Blocked, Reason

CLEANUP_SECONDS = 600
LATE_WRITE_SECONDS = 180
_CLEANUP_SECONDS_WITH_SUCCESSOR = 30
# A pass ends after this long in a provider's queue, so that a deletion is noticed.
_PATIENCE = 15.0
_INHERITED_TTL = 60


@dataclass(slots=True)
class _Hold:
    uid: str
    choice: Choice
    publication: Publication
    loan: Loan | None = None
    credentials_suspect: bool = False
    order_read: bool = False
    warned: bool = False
    predates_term: bool = False
    cleaning_again: bool = False


class Dns01Solver:
    def __init__(self, term: Term) -> None:
        self._term = term
        self._clock = term.clock
        self._engine = Engine(term.clock, term.metrics.registry, self._leads)
        self._clients = Clients(term.api, term.secrets, term.settings)
        self._accounts = Accounts(self._engine, self._clients, term.clock)
        self._orders = Orders(term.api, term.clock)
        self._holds: dict[str, _Hold] = {}
        # Values are shared and slots are ordered, so every journal is known before any write.
        for claim in term.leases.all():
            self._recall(claim)

    async def present(self, work: Work) -> None:
        hold = self._hold_for(work)
        publication = hold.publication

        async def save(record: Entry) -> None:
            await work.claim.save(dns01=_entry(hold.choice, record, publication.settings))

        if publication.entry and not work.claim.journal.dns01:
            await save(publication.entry)
        if work.claim.journal.accepted_at is not None:
            publication.sent_to_ca()
        if publication.needs_write:
            try:
                await publication.publish(await self._account(hold), save, _PATIENCE)
            except Blocked as blocked:
                hold.credentials_suspect = blocked.reason.is_fault
                raise
        work.presented = True
        if (warning := publication.warning) and not hold.warned:
            hold.warned = True
            self._term.events.on_challenge(work.challenge, warning.reason, warning.message)

    async def check(self, work: Work) -> None:
        hold = self._hold_for(work)
        if not hold.order_read:
            hold.publication.sibling_wait = await self._orders.sibling_wait(work.challenge)
            hold.order_read = True
        await hold.publication.verify()
        hold.publication.sent_to_ca()

    async def inherit(self, work: Work) -> None:
        """It needs neither DNS nor credentials: a fault there must not keep the finalizer on."""
        challenge, install = work.challenge, self._term.settings
        if work.claim.journal.dns01:
            return
        try:
            challenge.validate()
            choice = read_choice(challenge.solver_config, work.issuer)
            await self._clients.secret_refs(choice)
            name = challenge_name(challenge.dns_name)
        except (Blocked, ValueError):
            # cert-manager could not have presented with this solver either.
            return
        settings = Settings(follow_cnames=challenge.solver_config.get("cnameStrategy") == "Follow")
        with suppress(Blocked):
            check = challenge.wait_instead_of_check is None
            settings = read_settings(challenge.solver_config, work.issuer, install, check)
        record = Entry(name, name, "", challenge.answer, _INHERITED_TTL)
        await work.claim.save(dns01=_entry(choice, record, settings))
        self.forget(work.claim.key)
        self._recall(work.claim)

    async def clean_up(self, claim: Claim) -> None:
        hold = self._holds.get(claim.key) or self._recall(claim)
        if hold and claim.journal.dns01:
            if claim.journal.accepted_at is not None and not hold.cleaning_again:
                hold.publication.sent_to_ca()
            if await self._remove(claim, hold):
                await self._keep_as_tombstone(claim, hold)
        self.forget(claim.key)

    def forget(self, key: str) -> None:
        if hold := self._holds.pop(key, None):
            hold.publication.close()
            if hold.loan:
                self._accounts.give_back(hold.loan)

    async def close(self) -> None:
        await self._accounts.close()
        await self._engine.close()
        self._clients.close()

    def _leads(self) -> bool:
        try:
            self._term.require_leadership()
        except NotLeader:
            return False
        return True

    def _hold_for(self, work: Work) -> _Hold:
        challenge, key = work.challenge, work.claim.key
        block, check = challenge.solver_config, challenge.wait_instead_of_check is None
        if (hold := self._holds.get(key)) and hold.uid != challenge.uid:
            self.forget(key)
        settings = read_settings(block, work.issuer, self._term.settings, check)
        if hold := self._holds.get(key) or self._recall(work.claim):
            hold.publication.configure(settings)
            return hold
        choice = read_choice(block, work.issuer)
        try:
            name = challenge_name(challenge.dns_name)
        except ValueError:
            raise Blocked(
                Reason.INVALID_CHALLENGE,
                "spec.dnsName is too long for DNS to hold _acme-challenge in front of it. "
                "Use HTTP-01, or a wildcard further up.",
            ) from None
        publication = self._engine.open(name, challenge.answer, settings)
        hold = self._holds[key] = _Hold(challenge.uid, choice, publication)
        return hold

    def _recall(self, claim: Claim) -> _Hold | None:
        journal = claim.journal
        if not (entry := journal.dns01):
            return None
        publication = self._engine.resume(entry.record, _settings(entry))
        if journal.cleaning_since is not None:
            if (cached_for := _cached_until(journal) - self._clock.now()) > 0:
                self._engine.recall_visit(entry.record, cached_for)
        elif journal.accepted_at is not None:
            publication.sent_to_ca()
        hold = _Hold(journal.uid, entry.choice, publication, predates_term=True)
        self._holds[claim.key] = hold
        return hold

    async def _account(self, hold: _Hold) -> Account:
        """The credentials in memory; after a failure, those in the Secret if it is still there."""
        if not hold.loan:
            hold.loan = await self._accounts.borrow(hold.choice)
        elif hold.credentials_suspect:
            with suppress(Blocked, ApiError):
                old, hold.loan = hold.loan, await self._accounts.borrow(hold.choice)
                self._accounts.give_back(old)
        hold.credentials_suspect = False
        return hold.loan.account

    async def _remove(self, claim: Claim, hold: _Hold) -> bool:
        """False once it has given up."""
        publication = hold.publication
        try:
            if publication.needs_removal and (
                hold.loan or (await self._clients.driver(hold.choice)).capabilities.can_delete
            ):
                await publication.withdraw(await self._account(hold), _PATIENCE)
            publication.close()
            return True
        except ApiError as error:
            # A watched namespace takes our right to read its Secrets with it.
            if error.status != 403:
                raise
            failure = Blocked(Reason.ACCESS_DENIED, error.message)
        except Blocked as blocked:
            if not blocked.reason.is_fault:
                raise
            failure = blocked
        hold.credentials_suspect = True
        publication.close()
        awaited = self._has_successor(claim)
        limit = _CLEANUP_SECONDS_WITH_SUCCESSOR if awaited else CLEANUP_SECONDS
        if hold.cleaning_again:
            limit += LATE_WRITE_SECONDS
        now = self._clock.now()
        overdue = now - (claim.journal.cleaning_since or now) >= limit
        if overdue or awaited:
            if publication.settings.check and await publication.is_visible() is False:
                return False
            if overdue:
                self._report_leftover(claim, hold, failure)
                return False
        raise failure

    def _report_leftover(self, claim: Claim, hold: _Hold, failure: Blocked) -> None:
        journal = claim.journal
        self._term.metrics.leftover_records.inc()
        self._term.events.on_lease(
            claim.key,
            Reason.RECORD_LEFT_BEHIND,
            f"Remove this record by hand: {hold.publication.entry} at {hold.choice.provider}. "
            f"It was written for {journal.namespace}/{journal.name}. Last error: {failure}",
        )

    async def _keep_as_tombstone(self, claim: Claim, hold: _Hold) -> None:
        """Raises for as long as a restart would still need the journal."""
        entry, publication, now = claim.journal.dns01, hold.publication, self._clock.now()
        assert entry
        if self._has_successor(claim):
            return
        if entry.clean_again_at is None:
            takeover = self._term.unclean_takeover_at if hold.predates_term else None
            if publication.may_land_late:
                entry = replace(entry, clean_again_at=now + LATE_WRITE_SECONDS)
            elif takeover is not None and now < takeover + LATE_WRITE_SECONDS:
                entry = replace(entry, clean_again_at=takeover + LATE_WRITE_SECONDS)
        if entry.cached_until is None and publication.cached_for > entry.record.ttl + CACHE_SLACK:
            entry = replace(entry, cached_until=now + publication.cached_for)
        await claim.save(dns01=entry)
        if entry.clean_again_at is not None and not hold.cleaning_again:
            if now < entry.clean_again_at:
                message = "The record is removed. Waiting to clean once more, after any late write."
                raise Blocked(Reason.SETTLING, message, entry.clean_again_at - now)
            hold.publication = self._engine.resume(
                publication.entry or entry.record, _settings(entry)
            )
            hold.cleaning_again = True
            await self._remove(claim, hold)
        if not self._term.settings.drain and (wait := _cached_until(claim.journal) - now) > 0:
            message = "The record is removed. Remembering for one TTL that the CA has seen it."
            raise Blocked(Reason.SETTLING, message, wait)

    def _has_successor(self, claim: Claim) -> bool:
        return any(
            challenge.uid != claim.journal.uid and not challenge.finished
            for challenge in self._term.cluster.find_challenges(claim.key)
        )


def _entry(choice: Choice, record: Entry, settings: Settings) -> Dns01Entry:
    return Dns01Entry(
        choice,
        record,
        settings.nameservers,
        settings.recursive_only,
        settings.follow_cnames,
        unchecked=not settings.check,
    )


def _settings(entry: Dns01Entry) -> Settings:
    return Settings(
        entry.nameservers, entry.recursive_only, entry.follow_cnames, check=not entry.unchecked
    )


def _cached_until(journal: Journal) -> float:
    """It follows from what is journalled anyway, so that a tombstone costs no write."""
    if not journal.dns01 or journal.accepted_at is None or journal.cleaning_since is None:
        return 0.0
    usual = journal.cleaning_since + journal.dns01.record.ttl + CACHE_SLACK
    return journal.dns01.cached_until or usual
