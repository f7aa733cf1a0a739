"""One pass over one key: take over, clean up after the last holder, then solve for the next."""

import math
from collections.abc import Iterator, Mapping, Sequence

import structlog

from solvers import backoff
from solvers.controller import takeover
from solvers.controller.accounts import Accounts
from solvers.controller.admission import Admission
from solvers.controller.cleaning import TAKING_TURNS, Cleaning
from solvers.controller.http01.removal import remove_strays
from solvers.controller.leader import NotLeader
from solvers.controller.leases import Claim
from solvers.controller.metrics import Sighting
from solvers.controller.progress import Display, Progress
from solvers.controller.rival import Rival, both_running
from solvers.controller.solver import Solver, Term
from solvers.controller.solving import Solving
from solvers.controller.status import Report, StatusWriter
from solvers.controller.validation import Concluded
from solvers.kube.errors import ApiError, Conflict
from solvers.model.challenge import Challenge, Source, Type, Verdict
from solvers.model.journal import Phase
from solvers.model.reasons import Fault, Reason
from solvers.model.resources import condition
from solvers.model.stage import Stage
from solvers.rules.refusals import explain_refusal

log = structlog.get_logger()

_PARK_AFTER = 120.0
_RECHECK_STRAYS = 5.0


class Reconciler:
    def __init__(
        self, term: Term, solvers: Mapping[Type, Solver], accounts: Accounts, rival: Rival
    ) -> None:
        settings = term.settings
        self._term = term
        self._solvers = solvers
        self._rival = rival
        self._writer = StatusWriter(term)
        self._admissions = {
            Type.HTTP01: Admission(settings.max_http01, settings.max_parked, term.wake),
            Type.DNS01: Admission(settings.max_dns01, settings.max_parked, term.wake),
        }
        self._solving = Solving(term, solvers, self._admissions, accounts, self._writer)
        self._cleaning = Cleaning(term, solvers, self._admissions, self._writer)
        self._progress: dict[str, Progress] = {}
        # Work that is already in flight counts against the limits before any is admitted.
        for claim in term.leases.all():
            if (journal := claim.journal).phase is Phase.PRESENTING:
                self._admissions[journal.type].request(
                    claim.key, journal.namespace, has_objects=True
                )

    def end_back_off(self, key: str) -> None:
        if progress := self._progress.get(key):
            progress.wake(self._term.clock.monotonic())

    def census(self) -> Iterator[Sighting]:
        now = self._term.clock.now()
        for key, progress in self._progress.items():
            reason = progress.reason or Reason.QUEUED
            live = [c for c in self._term.cluster.find_challenges(key) if not c.finished]
            for challenge in live:
                yield Sighting(challenge.type, progress.stage, reason, now - challenge.created)
            if not live and progress.stage is Stage.CLEANING and (claim := self._readable(key)):
                yield Sighting(claim.journal.type, Stage.CLEANING, reason, 0.0)

    async def reconcile(self, key: str) -> float | None:
        """Returns the seconds until the next pass; None to wait for an event."""
        progress = self._progress.setdefault(key, Progress(self._term.clock.monotonic()))
        try:
            delay = await self._pass(key, progress)
        except Conflict as conflict:
            self._term.metrics.conflicts.inc()
            log.debug("Deciding again after a conflict", key=key, cause=conflict.message)
            progress.conflicts += 1
            return min(backoff.CAP, 0.01 * 1.5 ** min(progress.conflicts, 30))
        except NotLeader:
            return 1.0
        except ApiError as error:
            progress.failures += 1
            denied = error.status in (401, 403) and "is being terminated" not in error.message
            (log.warning if denied else log.info)(
                "Status not written", key=key, cause=error.message
            )
            return backoff.after_failures(progress.failures)
        except Exception:
            log.exception("Reconcile failed", key=key)
            return backoff.CAP
        progress.conflicts = 0
        return None if delay == math.inf else delay

    async def _pass(self, key: str, progress: Progress) -> float:
        clock = self._term.clock
        challenges = self._term.cluster.find_challenges(key)
        situation = [
            (c.uid, c.finished, takeover.is_held_by_cert_manager(self._term, c)) for c in challenges
        ]
        if situation != progress.situation:
            progress.situation, progress.failures = situation, 0
            progress.wake(clock.monotonic())

        if not progress.is_held(clock.monotonic()) or self._lost_ready(challenges, progress):
            progress.hold_until = None
            blocked = await self._attempt(key, challenges, progress)
            if blocked is None:
                self._let_go(key)
                if not await self._tidy(self._term.cluster.find_challenges(key)):
                    return _RECHECK_STRAYS
                del self._progress[key]
                return math.inf
            self._hold(key, progress, blocked)

        challenges = self._term.cluster.find_challenges(key)
        hold_until = progress.hold_until or 0.0
        if progress.reason is Reason.READY:
            # The issuer accepts on reading this, so a write that fails needs a new check.
            progress.hold_until = None
        delays = [await self._show(c, progress) for c in challenges if not c.finished]
        if not any(map(math.isfinite, delays)):
            progress.hold_until = hold_until
        if not await self._tidy([c for c in challenges if c.uid != progress.subject]):
            delays.append(_RECHECK_STRAYS)
        return max(0.0, min([hold_until - clock.monotonic(), *delays]))

    def _lost_ready(self, challenges: Sequence[Challenge], progress: Progress) -> bool:
        """Another's write took Ready away, and to say it again needs a new check."""
        objects = (self._term.cluster.object_of(c) for c in challenges if c.uid == progress.subject)
        return progress.reason is Reason.READY and any(
            condition(obj.status.conditions, "Ready").status != "True" for obj in objects if obj
        )

    async def _attempt(
        self, key: str, challenges: Sequence[Challenge], progress: Progress
    ) -> Fault | None:
        """What the key waits for; None when it has no Lease and no live challenge."""
        try:
            await self._work(key, challenges, progress)
        except Fault as blocked:
            return blocked
        except (Conflict, NotLeader):
            raise
        except ApiError as error:
            return explain_refusal(error)
        except Exception:
            log.exception("Unexpected error", key=key)
            return Fault(Reason.INTERNAL_ERROR, "A bug in acme-solver. Its log has the details.")
        return None

    async def _work(self, key: str, challenges: Sequence[Challenge], progress: Progress) -> None:
        term = self._term
        if not self._rival.running and not term.settings.drain:
            for challenge in challenges:
                if takeover.is_held_by_cert_manager(term, challenge):
                    await takeover.take_over(term, self._solvers, challenge, progress)

        claim = term.leases.stored(key)
        live = [challenge for challenge in challenges if not challenge.finished]
        holder = next((c for c in live if claim and c.uid == claim.journal.uid), None)
        if claim and not live:
            self._cleaning.wait_for_burst(claim, challenges, self._progress)
        if claim and (holder is None or self._must_give_up(holder, claim)):
            await self._cleaning.run(claim, progress, still_wanted=holder is not None)
            self._start_afresh(key, progress, "", keep_slot=False)
            claim = holder = None
        if not live:
            return

        subject = holder or live[0]
        if subject.uid != progress.subject or self._is_evicted(subject, claim):
            self._start_afresh(key, progress, subject.uid, keep_slot=holder is not None)
        if self._is_rivals(subject):
            self._admissions[subject.type].release(key)
            raise Fault(both_running().reason, both_running().message, math.inf)
        if term.settings.drain and claim is None:
            raise Fault(
                Reason.DRAINING, "acme-solver runs with --drain, and starts nothing.", math.inf
            )
        try:
            await self._solving.advance(subject, claim or term.leases.blank(subject), progress)
        except Concluded as concluded:
            verdict = concluded.authorization
            await self._writer.conclude(subject, verdict.outcome or Verdict.EXPIRED, verdict.words)
            raise Fault(Reason.WAITING_FOR_TURN, TAKING_TURNS, 0.0) from None

    def _must_give_up(self, holder: Challenge, claim: Claim) -> bool:
        if claim.journal.phase is Phase.CLEANING:
            return True
        if self._is_rivals(holder) or claim.journal.phase is Phase.ACCEPTING:
            return False
        return self._term.settings.drain or self._is_evicted(holder, claim)

    def _is_evicted(self, challenge: Challenge, claim: Claim | None) -> bool:
        accepting = claim is not None and claim.journal.phase is Phase.ACCEPTING
        return not accepting and self._admissions[challenge.type].is_evicted(challenge.key)

    def _is_rivals(self, challenge: Challenge) -> bool:
        return self._rival.running and challenge.source is Source.CERT_MANAGER

    def _start_afresh(self, key: str, progress: Progress, uid: str, *, keep_slot: bool) -> None:
        progress.subject, progress.stage = uid, Stage.QUEUED
        progress.validation = progress.presented_at = progress.admitted_at = None
        if not keep_slot:
            self._let_go(key)

    def _let_go(self, key: str) -> None:
        for type_, solver in self._solvers.items():
            self._admissions[type_].release(key)
            solver.forget(key)

    def _hold(self, key: str, progress: Progress, blocked: Fault) -> None:
        """Note what it waits for, and free its slot if the wait is long."""
        now = self._term.clock.monotonic()
        overdue = progress.admitted_at is not None and now - progress.admitted_at >= _PARK_AFTER
        claim = self._readable(key)
        accepting = claim is not None and claim.journal.phase is Phase.ACCEPTING
        for admission in self._admissions.values():
            if accepting and (overdue or blocked.reason is Reason.READY):
                admission.release(key)
            elif blocked.reason.is_fault and (overdue or progress.admitted_at is None):
                admission.park(key)
        parked = any(admission.is_parked(key) for admission in self._admissions.values())
        if accepting:
            progress.stage = Stage.READY if blocked.reason is Reason.READY else Stage.ACCEPTING
        elif parked:
            progress.stage = Stage.PARKED
        news = blocked.reason.is_fault and blocked.reason is not progress.reason
        if news and (progress.stage is Stage.CLEANING or not progress.situation):
            self._term.events.on_lease(key, blocked.reason, blocked.message)
        progress.block(blocked, now, parked=parked and blocked.reason.is_fault)

    async def _show(self, challenge: Challenge, progress: Progress) -> float:
        assert progress.reason is not None
        if self._term.settings.drain and takeover.is_held_by_cert_manager(self._term, challenge):
            return math.inf
        if self._is_rivals(challenge):
            report = Report(both_running().reason, both_running().message)
        elif challenge.uid == progress.subject and progress.stage is not Stage.CLEANING:
            processing = progress.admitted_at is not None
            report = Report(
                progress.reason,
                progress.message,
                progress.presented_at,
                processing,
                progress.long_wait,
            )
        elif progress.reason.is_fault and (
            progress.stage is Stage.CLEANING or not progress.subject
        ):
            report = Report(progress.reason, progress.message)
        else:
            report = Report(Reason.WAITING_FOR_TURN, TAKING_TURNS)
        display = progress.displays.setdefault(challenge.uid, Display())
        return await self._writer.show(challenge, report, display) or math.inf

    async def _tidy(self, challenges: Sequence[Challenge]) -> bool:
        """Clear up after those that are finished and hold no Lease. True if nothing is left."""
        done = True
        for challenge in challenges:
            if challenge.finished and not takeover.is_held_by_cert_manager(self._term, challenge):
                done &= await remove_strays(self._term, challenge.uid)
                if not challenge.deleting and not self._is_rivals(challenge):
                    await self._writer.clear_flags(challenge)
        return done

    def _readable(self, key: str) -> Claim | None:
        try:
            return self._term.leases.stored(key)
        except Fault:
            return None
