"""Takes one live challenge as far as it can go now: admit, present, check, accept."""

import math
from collections.abc import Mapping
from typing import NoReturn

from solvers.controller import status
from solvers.controller.accounts import Accounts
from solvers.controller.admission import Admission
from solvers.controller.issuers import issuer_of
from solvers.controller.leases import Claim
from solvers.controller.progress import Progress
from solvers.controller.solver import Solver, Term, Work
from solvers.controller.validation import Validation
from solvers.model.authorization import CaError
from solvers.model.challenge import Challenge, Source, Type
from solvers.model.journal import Phase
from solvers.model.reasons import Fault, Reason
from solvers.model.stage import Stage
from solvers.model.text import timestamp
from solvers.rules.refusals import explain_refusal


class Solving:
    def __init__(
        self,
        term: Term,
        solvers: Mapping[Type, Solver],
        admissions: Mapping[Type, Admission],
        accounts: Accounts,
        writer: status.StatusWriter,
    ) -> None:
        self._term = term
        self._solvers = solvers
        self._admissions = admissions
        self._accounts = accounts
        self._writer = writer

    async def advance(self, challenge: Challenge, claim: Claim, progress: Progress) -> NoReturn:
        """Ends with `Concluded`, or with the `Fault` that says what it waits for."""
        challenge.validate()
        issuer = issuer_of(challenge, self._term.cluster, self._term.settings)
        if not issuer.namespaced and (refusal := self._term.cluster.cluster_issuers.refusal_in("")):
            raise explain_refusal(refusal)
        work = Work(challenge, issuer, claim)
        if challenge.source is Source.NATIVE:
            await self._make_ready(work, progress)
        try:
            await self._validate(work, progress)
        except CaError as error:
            if error.reason is Reason.CA_REFUSED:
                self._accounts.doubt(issuer)
            raise
        raise AssertionError("an accept is always followed by a wait")

    async def _validate(self, work: Work, progress: Progress) -> None:
        client = await self._accounts.client(work.issuer)
        self._admit(work, progress)
        validation = progress.validation = progress.validation or Validation(self._term)
        try:
            await validation.follow(work, client)
        except CaError:
            # What is up stays up, and is repaired, while the CA is away.
            if progress.presented_at is not None:
                await self._present(work, progress)
            raise
        try:
            await self._present(work, progress)
        except Fault as blocked:
            # The CA may already have seen the answer, so its verdict must not wait for a repair.
            if work.claim.journal.phase is Phase.ACCEPTING:
                blocked.retry_after = min(blocked.retry_after or math.inf, validation.next_poll())
            raise
        await validation.wait_if_under_way(work, client)
        await self._check(work, progress)
        await validation.accept(work, client)

    async def _make_ready(self, work: Work, progress: Progress) -> NoReturn:
        self._admit(work, progress)
        await self._present(work, progress)
        await self._check(work, progress)
        if work.claim.journal.accepted_at is None:
            await work.claim.save(phase=Phase.ACCEPTING, accepted_at=self._term.clock.now())
            self._writer.count_success(work.challenge)
        raise Fault(
            Reason.READY, "Accept the challenge at the CA, then delete this object.", math.inf
        )

    def _admit(self, work: Work, progress: Progress) -> None:
        challenge, claim = work.challenge, work.claim
        admission = self._admissions[challenge.type]
        if progress.admitted_at is None and not claim.stored:
            self._solvers[challenge.type].vet(work)
        if claim.journal.phase is not Phase.ACCEPTING and not admission.request(
            challenge.key, challenge.namespace, has_objects=claim.stored
        ):
            progress.stage = Stage.QUEUED
            flag = f"--max-concurrent-{challenge.type.solver_field}"
            raise Fault(
                Reason.QUEUED,
                f"Waiting for one of the {admission.limit} slots for {challenge.type} ({flag}).",
                math.inf,
            )
        progress.stage = Stage.PRESENTING
        if progress.admitted_at is None:
            progress.admitted_at = self._term.clock.monotonic()
            if obj := self._term.cluster.object_of(challenge):
                progress.presented_at = status.presented_since(challenge, obj.status)

    async def _present(self, work: Work, progress: Progress) -> None:
        try:
            await self._solvers[work.challenge.type].present(work)
            work.presented = True
        finally:
            if work.presented and progress.presented_at is None:
                progress.presented_at = self._term.clock.now()

    async def _check(self, work: Work, progress: Progress) -> None:
        wait = work.challenge.wait_instead_of_check
        if wait is None:
            await self._solvers[work.challenge.type].check(work)
            return
        now = self._term.clock.now()
        until = (progress.presented_at or now) + wait
        if now < until:
            message = f"waitInsteadOfSelfCheck holds it until {timestamp(until)}."
            raise Fault(Reason.SETTLING, message, until - now)
