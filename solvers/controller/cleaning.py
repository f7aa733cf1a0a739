"""Undoing what a Lease's journal records, and then deleting the Lease."""

from collections.abc import Mapping, Sequence

from solvers.controller.admission import Admission
from solvers.controller.leases import Claim
from solvers.controller.progress import Progress
from solvers.controller.solver import Solver, Term
from solvers.controller.status import StatusWriter
from solvers.kube import sources
from solvers.kube.errors import ApiError
from solvers.model.challenge import Challenge, Type
from solvers.model.journal import Phase
from solvers.model.reasons import Fault, Reason
from solvers.model.stage import Stage

TAKING_TURNS = "An earlier Challenge for the same token has not been cleaned up yet."
_LONGEST_BURST = 45.0
_RECHECK_BURST = 1.0


class Cleaning:
    def __init__(
        self,
        term: Term,
        solvers: Mapping[Type, Solver],
        admissions: Mapping[Type, Admission],
        writer: StatusWriter,
    ) -> None:
        self._term = term
        self._solvers = solvers
        self._admissions = admissions
        self._writer = writer

    def wait_for_burst(
        self, claim: Claim, challenges: Sequence[Challenge], progress: Mapping[str, Progress]
    ) -> None:
        """Raises while other pods are starting, since stopping this one would slow their node."""
        admission, since = self._admissions[Type.HTTP01], progress[claim.key].admitted_at
        if (
            claim.journal.phase is not Phase.CLEANING
            and claim.key in admission.active
            and not admission.has_queue
            and since is not None
            and self._term.clock.monotonic() - since < _LONGEST_BURST
            # The garbage collector takes the objects of one that is deleted in any case.
            and any(c.uid == claim.journal.uid and not c.deleting for c in challenges)
            and any(
                key != claim.key and key in progress and progress[key].is_starting
                for key in admission.active
            )
        ):
            raise Fault(Reason.WAITING_FOR_TURN, TAKING_TURNS, _RECHECK_BURST)

    async def run(self, claim: Claim, progress: Progress, *, still_wanted: bool) -> None:
        """Raises until the Lease is gone."""
        journal = claim.journal
        if journal.phase is not Phase.CLEANING:
            if not still_wanted:
                await self._confirm_finished(claim)
            await claim.save(phase=Phase.CLEANING)
        if not still_wanted:
            self._admissions[journal.type].release(claim.key)
        progress.stage, progress.subject = Stage.CLEANING, journal.uid
        await self._solvers[journal.type].clean_up(claim)
        if self._term.settings.drain:
            # cert-manager never presents again what it finds marked as presented.
            for challenge in self._term.cluster.find_challenges(journal.uid):
                await self._writer.clear_flags(challenge)
        await claim.release()

    async def _confirm_finished(self, claim: Claim) -> None:
        """A lagging watch must not tear down live work."""
        journal, term = claim.journal, self._term
        cache = term.cluster.challenges.get(journal.source)
        try:
            obj = await term.api.get(sources.KINDS[journal.source], journal.namespace, journal.name)
        except ApiError as error:
            # A deleted namespace takes our rights in it along with its Challenges.
            if error.status != 403:
                raise
            return
        current = obj and sources.read_challenge(journal.source, obj)
        if obj and current and current.uid == journal.uid and not current.finished:
            if cache is not None:
                cache.discover(obj)
            raise Fault(Reason.WAITING_FOR_TURN, TAKING_TURNS)
