"""The DNS-01 `Solver`: it keeps each challenge's publication and its journal in step."""

from contextlib import suppress

from msgspec.structs import replace

from solvers.controller.dns01.accounts import Accounts
from solvers.controller.dns01.cleanup import Cleanup
from solvers.controller.dns01.holds import PATIENCE, Hold, Holds
from solvers.controller.dns01.orders import Orders
from solvers.controller.leader import NotLeader
from solvers.controller.leases import Claim
from solvers.controller.solver import Term, Work
from solvers.dns01 import Dns01Settings, Engine, Entry, challenge_name
from solvers.dns01.clients import Clients
from solvers.model.journal import Dns01Entry
from solvers.model.reasons import Fault, Reason
from solvers.rules.provider_choice import read_choice, read_settings

_INHERITED_TTL = 60


class Dns01Solver:
    def __init__(self, term: Term) -> None:
        self._term = term
        self._engine = Engine(term.clock, term.metrics.registry, self._leads)
        self._clients = Clients(term.api, term.secrets, term.settings)
        self._accounts = Accounts(self._engine, self._clients, term.clock)
        self._orders = Orders(term.api, term.clock)
        self._holds = Holds(term, self._engine, self._accounts)
        self._cleanup = Cleanup(term, self._engine, self._clients, self._holds)

    def vet(self, work: Work) -> None:
        block = work.challenge.solver_config
        read_choice(block, work.issuer)
        read_settings(block, work.issuer, self._term.settings)

    async def present(self, work: Work) -> None:
        hold = self._hold_for(work)
        publication = hold.publication

        async def save(record: Entry) -> None:
            before = work.claim.journal.dns01
            entry = replace(
                Dns01Entry.of(hold.choice, record, publication.settings),
                in_doubt=hold.late_until is not None,
                cached_for=before.cached_for if before else None,
            )
            await work.claim.save(dns01=entry)

        if publication.entry and not work.claim.journal.dns01:
            await save(publication.entry)
        if work.claim.journal.accepted_at is not None:
            publication.sent_to_ca()
        if publication.needs_write:
            try:
                await publication.publish(await self._holds.account(hold), save, PATIENCE)
            except Fault as blocked:
                hold.credentials_suspect = blocked.reason.is_fault
                if publication.may_land_late and publication.entry:
                    hold.note_timeouts(self._term.clock.monotonic())
                    await save(publication.entry)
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
        try:
            choice = read_choice(challenge.solver_config, work.issuer)
            await self._clients.secret_refs(choice)
            name = challenge_name(challenge.dns_name)
        except (Fault, ValueError):
            # cert-manager could not have presented with this solver either.
            return
        settings = Dns01Settings(
            follow_cnames=challenge.solver_config.get("cnameStrategy") == "Follow"
        )
        with suppress(Fault):
            check = challenge.wait_instead_of_check is None
            settings = read_settings(challenge.solver_config, work.issuer, install, check)
        record = Entry(name, name, "", challenge.answer, _INHERITED_TTL)
        await work.claim.save(dns01=Dns01Entry.of(choice, record, settings))
        self._holds.drop(work.claim.key)
        if hold := self._holds.find(work.claim):
            # No earlier leader of ours has written it.
            hold.late_until = None

    async def clean_up(self, claim: Claim) -> None:
        if (entry := claim.journal.dns01) and (hold := self._holds.find(claim)):
            await self._cleanup.run(claim, hold, entry)

    def forget(self, key: str) -> None:
        self._holds.drop(key)

    async def close(self) -> bool:
        now = self._term.clock.monotonic()
        cut_short = any(
            hold.publication.is_adding or now < (hold.late_until or 0.0)
            for hold in self._holds.by_key.values()
        )
        await self._accounts.close()
        await self._engine.close()
        self._clients.close()
        return cut_short

    def _leads(self) -> bool:
        try:
            self._term.require_leadership()
        except NotLeader:
            return False
        return True

    def _hold_for(self, work: Work) -> Hold:
        challenge, key = work.challenge, work.claim.key
        block, check = challenge.solver_config, challenge.wait_instead_of_check is None
        if (hold := self._holds.by_key.get(key)) and (
            hold.uid != challenge.uid or hold.cleaning_since is not None
        ):
            self._holds.drop(key)
        settings = read_settings(block, work.issuer, self._term.settings, check)
        if hold := self._holds.find(work.claim):
            hold.publication.configure(settings)
            return hold
        choice = read_choice(block, work.issuer)
        try:
            name = challenge_name(challenge.dns_name)
        except ValueError:
            raise Fault(
                Reason.INVALID_CHALLENGE,
                "spec.dnsName is too long for DNS to hold _acme-challenge in front of it. "
                "Use HTTP-01, or a wildcard further up.",
            ) from None
        publication = self._engine.open(name, challenge.answer, settings, choice.realm)
        hold = self._holds.by_key[key] = Hold(challenge.uid, choice, publication)
        return hold
