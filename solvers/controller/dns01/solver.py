"""The DNS-01 `Solver`: it runs the rules until they have no action left."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import asdict, replace

from solvers.controller.dns01.edge import Dns01Edge
from solvers.controller.issuers import issuer_of
from solvers.controller.leases import Claim
from solvers.controller.solver import Term, Work
from solvers.model.actions import Announce, WriteJournal
from solvers.model.challenge import Challenge
from solvers.model.journal import Journal
from solvers.model.outcomes import Done, Failing, Instant, Waiting
from solvers.model.reasons import Fault, Reason
from solvers.rules import dns01
from solvers.rules.dns01 import Around, Dns01Action, Dns01Memory, Step

Rule = Callable[[Journal, Around, Dns01Memory, Instant], Step]


class Dns01Solver:
    def __init__(self, term: Term) -> None:
        self._term = term
        self._edge = Dns01Edge(term)
        self._memories: dict[str, Dns01Memory] = {}

    def vet(self, work: Work) -> None:
        dns01.vet(work.challenge, work.issuer, self._term.settings)

    async def present(self, work: Work) -> None:
        await self._solve(dns01.present, work)

    async def check(self, work: Work) -> None:
        self._memories[work.claim.key] = replace(self._memories[work.claim.key], checked_at=None)
        await self._solve(dns01.check, work)

    async def inherit(self, work: Work) -> None:
        await self._solve(dns01.inherit, work)

    async def clean_up(self, claim: Claim) -> None:
        term, uid = self._term, claim.journal.uid

        def rule(journal: Journal, around: Around, memory: Dns01Memory, now: Instant) -> Step:
            if journal.uid != uid:
                message = "Taking over from an earlier Challenge."
                return memory, Waiting(Reason.PRESENTING, message, 0.0)
            live = next(
                (c for c in term.cluster.find_challenges(claim.key) if not c.finished), None
            )
            successor = (live, issuer_of(live, term.cluster, term.settings)) if live else None
            return dns01.clean_up(journal, successor, term.settings, around, memory, now)

        await self._run(rule, claim, None)

    def forget(self, key: str) -> None:
        self._memories.pop(key, None)
        self._edge.forget(key)

    async def close(self) -> bool:
        return await self._edge.close()

    async def _solve(self, rule: Callable[..., Step], work: Work) -> None:
        bound = partial(rule, work.challenge, work.issuer, self._term.settings)
        await self._run(bound, work.claim, work.challenge)

    async def _run(self, rule: Rule, claim: Claim, challenge: Challenge | None) -> None:
        term, key = self._term, claim.key
        while True:
            memory = self._memories.get(key) or Dns01Memory()
            around = self._edge.observe(key, claim.journal, memory)
            memory, step = rule(claim.journal, around, memory, self._now())
            self._memories[key] = memory
            self._edge.note(key, memory)
            match step:
                case Done():
                    return
                case Waiting() | Failing():
                    raise Fault(step.reason, step.message, step.retry_after)
                case WriteJournal(key=""):
                    await claim.save(**asdict(step.journal))
                case WriteJournal():
                    await term.leases.write(step.key, None, step.journal)
                case Announce() if challenge:
                    term.events.on_challenge(challenge, step.reason, step.message)
                case Announce():
                    term.metrics.leftover_records.inc()
                    term.events.on_lease(key, step.reason, step.message)
                case Dns01Action():
                    result = await self._edge.execute(key, step)
                    self._memories[key] = dns01.learn(memory, step, result, self._now())

    def _now(self) -> Instant:
        return Instant(self._term.clock.now(), self._term.clock.monotonic())
