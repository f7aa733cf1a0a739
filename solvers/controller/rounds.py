"""The loop. A round for one key repeats observe, decide and execute until no action is left."""

import math
from collections.abc import Callable, Iterator

import structlog

from providers.net.tenant import TENANT
from solvers.controller.execute import Executor
from solvers.controller.leader import NotLeader
from solvers.controller.observe import Observer
from solvers.controller.term import Term
from solvers.kube.errors import ApiError, Conflict
from solvers.kube.queue import WorkQueue
from solvers.model import limits
from solvers.model.actions import Action, Withdrawn
from solvers.model.outcomes import Done
from solvers.model.reasons import Fault
from solvers.model.stage import Unfinished
from solvers.model.txt_memory import Dns01Memory
from solvers.rules import status
from solvers.rules.decide import BUG, Decision, decide
from solvers.rules.memory import Memory
from solvers.rules.observed import Result

log = structlog.get_logger()
_BLANK = Memory()


class Rounds:
    def __init__(
        self,
        term: Term,
        observer: Observer,
        executor: Executor,
        share: Callable[[str, Dns01Memory], None],
    ) -> None:
        """`share` lets the other values at a name know of each decision."""
        self.queue = WorkQueue(self._round, term.clock)
        self._term, self._clock = term, term.clock
        self._observer, self._executor, self._share = observer, executor, share
        self._memories: dict[str, Memory] = {}
        self._woken: set[str] = set()

    def wake(self, key: str) -> None:
        self._woken.add(key)
        self.queue.add(key)

    def census(self) -> Iterator[Unfinished]:
        now = self._clock.now()
        for key, memory in self._memories.items():
            yield from status.unfinished(self._observer.glance(key), memory, now)

    async def _round(self, key: str) -> float | None:
        """Returns the seconds until the next; None to wait for an event."""
        results: tuple[Result, ...] = ()
        woken = key in self._woken
        self._woken.discard(key)
        while True:
            try:
                decision = self._decide(key, results, woken)
                if decision.actions and len(results) > limits.MOST_ACTIONS_A_ROUND:
                    raise RuntimeError(f"no end of actions: {type(decision.actions[0]).__name__}")
            except Exception:
                log.exception("Unexpected error", key=key)
                if any(result.error is BUG for result in results):
                    return limits.LONGEST_RETRY
                results = (*results, Result(Action(), error=BUG))
                continue
            self._memories[key] = decision.memory
            self._share(key, decision.memory.dns01)
            if not decision.actions:
                return self._end(key, decision)
            for action in decision.actions:
                results += (result := await self._take(key, action, results),)
                if result.error:
                    break

    def _decide(self, key: str, results: tuple[Result, ...], woken: bool = False) -> Decision:
        memory = self._memories.get(key, _BLANK)
        seen = self._observer.observe(key, memory, results, woken)
        if known := seen.journal or next(iter(seen.challenges), None):
            TENANT.set(known.namespace)
        return decide(seen, memory, self._clock.instant())

    async def _take(self, key: str, action: Action, before: tuple[Result, ...]) -> Result:
        def confirm() -> None:
            self._term.require_leadership()
            if [type(wanted) for wanted in self._decide(key, before).actions] != [type(action)]:
                raise Withdrawn

        began, value = self._clock.monotonic(), None
        error: Exception | None = None
        try:
            value = await self._executor.execute(key, action, confirm)
        except Conflict as conflict:
            self._term.metrics.conflicts.inc()
            log.debug("Deciding again after a conflict", key=key, cause=conflict.message)
            error = conflict
        except NotLeader:
            error = Conflict(409, "another replica may lead by now")
        except (Fault, ApiError, Withdrawn) as failure:
            error = failure
        except Exception:
            log.exception("Unexpected error", key=key)
            error = BUG
        # A traceback would keep every frame of the call alive for as long as the rules need it.
        error = error and error.with_traceback(None)
        return Result(action, value, error, began, self._clock.monotonic())

    def _end(self, key: str, decision: Decision) -> float | None:
        self._observer.end_round(key)
        self._term.cluster.trials.note(key, decision.outcome)
        if isinstance(decision.outcome, Done):
            del self._memories[key]
            self._executor.let_go(key)
        wait = max(0.0, decision.wake_at - self._clock.monotonic())
        return None if wait == math.inf else wait
