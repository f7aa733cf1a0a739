"""The loop for Rehearsals: it starts and withdraws their trials, and writes their status."""

import math
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any

import msgspec
import structlog
from msgspec.structs import replace

from providers.net.tenant import TENANT
from solvers.controller.events import Events
from solvers.controller.leader import NotLeader
from solvers.controller.places import Places
from solvers.controller.rehearsals.facts import FactFinder
from solvers.controller.rehearsals.scheduler import Scheduler
from solvers.controller.term import Term
from solvers.kube import kinds, sources
from solvers.kube.cache import Cache
from solvers.kube.errors import ApiError
from solvers.kube.queue import WorkQueue
from solvers.model import limits
from solvers.model.actions import Place
from solvers.model.challenge import INSTALL_LABEL, KEY_LABEL, Challenge, Source, Type
from solvers.model.outcomes import Instant
from solvers.model.reasons import Reason
from solvers.model.rehearsal import Prospect, Rehearsal, RehearsalStatus
from solvers.model.resources import ChallengeObject, Object
from solvers.model.text import timestamp
from solvers.rules import backoff
from solvers.rules.decide import BUG
from solvers.rules.refusals import explain_refusal
from solvers.rules.rehearsal import plan, precedence
from solvers.rules.rehearsal.progress import (
    Chore,
    Progress,
    Run,
    Surroundings,
    TrialSight,
    advance,
)

log = structlog.get_logger()


class Director:
    """Its keys are the UIDs of Rehearsals."""

    def __init__(self, term: Term, finder: FactFinder, events: Events) -> None:
        self._term, self._cluster, self._clock = term, term.cluster, term.clock
        self._trials = term.cluster.trials
        self._finder, self._events = finder, events
        self._scheduler = Scheduler(term, self._look)
        self._queue = WorkQueue(self._round, term.clock)
        self._places = Places(
            limits.REHEARSALS_AT_ONCE, limits.REHEARSALS_ASIDE, term.clock, self._look
        )
        self._runs: dict[str, Run] = {}
        self._keys: dict[str, set[str]] = {}
        self._failures: dict[str, int] = {}

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        cluster = self._cluster
        handlers: dict[Cache[Any], Callable[[Any, Any], None]] = {
            cluster.rehearsals: self._on_rehearsal,
            **dict.fromkeys(cluster.solver_objects, self._on_solver_object),
            **{c: partial(self._on_real, s) for s, c in cluster.real_challenges.items()},
        }
        async with AsyncExitStack() as stack:
            # The journals stay, so the next leader takes the trials up or cleans up after them.
            stack.callback(cluster.forget_trials)
            stack.callback(self._places.close)
            stack.push_async_callback(self._queue.close)
            await stack.enter_async_context(self._scheduler.running())
            for cache, handler in handlers.items():
                cache.listeners.append(handler)
                stack.callback(cache.listeners.remove, handler)
            self._trials.on_news = self._look
            for rehearsal in sorted(cluster.rehearsals, key=lambda each: each.metadata.created):
                self._look(rehearsal.metadata.uid)
            yield

    def _look(self, uid: str) -> None:
        self._queue.add(uid)

    def _on_rehearsal(self, old: Rehearsal | None, new: Rehearsal | None) -> None:
        for uid in {each.metadata.uid for each in (old, new) if each}:
            self._react(uid)

    def _on_solver_object(self, _: Object | None, new: Object | None) -> None:
        if (owner := new and new.metadata.controller) and owner.kind == kinds.REHEARSAL.name:
            self._look(owner.uid)

    def _on_real(self, source: Source, _: object, new: ChallengeObject | None) -> None:
        if new and self._trials.running and (real := sources.read_challenge(source, new)):
            trials, used = (
                self._trials.running.values(),
                precedence.in_use([real], self._clock.now()),
            )
            for uid in {trial.uid for trial in trials if self._contested(trial, used)}:
                self._react(uid)

    def _contested(self, trial: Challenge, used: set[precedence.Use]) -> str:
        run = self._runs.get(trial.uid)
        issuer = run.facts.issuer if run and run.facts else None
        makes_objects = not issuer or precedence.makes_objects(
            issuer.options, self._term.settings.ways
        )
        return precedence.shared_with(trial, used, makes_objects=makes_objects)

    def _react(self, uid: str) -> None:
        """A trial must go at once, even while its Rehearsal's round waits for the API server."""
        if uid in self._keys:
            # It would end the watch that called us. The round meets it again, and logs it.
            with suppress(Exception):
                self._step(uid)
        self._look(uid)

    async def _round(self, uid: str) -> float | None:
        try:
            rehearsal, progress = self._step(uid)
            if rehearsal:
                TENANT.set(rehearsal.metadata.namespace)
                await self._remove_strays(rehearsal)
            if rehearsal and progress.action:
                await self._act(rehearsal, progress.action)
                progress = replace(progress, wake_at=-math.inf)
        except Exception as error:
            if not isinstance(error, ApiError | NotLeader):
                log.exception("Unexpected error", rehearsal=uid)
            failures = self._failures[uid] = self._failures.get(uid, 0) + 1
            return backoff.after_failures(failures)
        self._failures.pop(uid, None)
        wait = max(0.0, progress.wake_at - self._clock.monotonic())
        return None if wait == math.inf else wait

    def _step(self, uid: str) -> tuple[Rehearsal | None, Progress]:
        """Observes, decides, and does all that needs no waiting."""
        rehearsal, progress = next(iter(self._cluster.rehearsals.find(uid)), None), Progress(None)
        if rehearsal:
            now = Instant(self._clock.now(), self._clock.monotonic())
            progress = advance(self._observe(rehearsal), self._runs.get(uid), now)
        self._runs.pop(uid, None)
        if progress.run:
            self._runs[uid] = progress.run
        if not rehearsal or progress.place is Place.NONE:
            self._places.release(uid)
        elif progress.place is not self._places.place_of(uid):
            self._places.move(uid, rehearsal.metadata.namespace, progress.place)
            self._look(uid)
        before, wanted = self._keys.pop(uid, set()), {t.key: t for t in progress.trials}
        if wanted:
            self._keys[uid] = set(wanted)
        self._trials.running |= wanted
        for key in before - wanted.keys():
            self._trials.withdraw(key)
        for key in (*sorted(before ^ wanted.keys()), *progress.hurry):
            self._term.wake(key)
        return rehearsal, progress

    def _observe(self, rehearsal: Rehearsal) -> Surroundings:
        meta, known = rehearsal.metadata, self._trials
        run = self._runs.get(meta.uid)
        trials = run.open_trials if run else []
        used = precedence.in_use(self._real_near(trials), self._clock.now())
        sights = {
            trial.key: TrialSight(
                known.outcomes.get(trial.key),
                known.warnings.get(trial.key),
                self._contested(trial, used),
            )
            for trial in trials
        }
        caches = self._cluster.real_challenges.values()
        refusal = next(filter(None, (c.refusal_in(meta.namespace) for c in caches)), None)
        return Surroundings(
            rehearsal,
            self._term.settings,
            self._places.place_of(meta.uid),
            sights,
            any(map(self._lacks_quota, sights)) and self._is_crowded(meta.namespace),
            explain_refusal(refusal) if refusal else None,
        )

    def _real_near(self, trials: list[Challenge]) -> Iterator[Challenge]:
        """There may be thousands, so most are ruled out before they are read."""
        names, types = {t.dns_name for t in trials}, {t.type for t in trials}
        is_scarce = any(map(precedence.scarce_service, trials))
        for source, cache in self._cluster.real_challenges.items() if trials else ():
            for obj in cache:
                if obj.spec.get("type") == Type.DNS01:
                    near = is_scarce
                else:
                    near = Type.HTTP01 in types and obj.metadata.namespace == trials[0].namespace
                near = near or sources.dns_name_of(obj) in names
                if near and (real := sources.read_challenge(source, obj)):
                    yield real

    def _lacks_quota(self, key: str) -> bool:
        outcome = self._trials.outcomes.get(key)
        return outcome is not None and outcome.reason is Reason.QUOTA_EXCEEDED

    def _is_crowded(self, namespace: str) -> bool:
        pods = (pod.metadata for pod in self._cluster.pods if pod.metadata.namespace == namespace)
        return any(
            (trial.namespace, trial.type) == (namespace, Type.HTTP01) and not self._lacks_quota(key)
            for key, trial in self._trials.running.items()
        ) or any(meta.deletion_grace_period_seconds for meta in pods)

    async def _act(self, rehearsal: Rehearsal, action: Chore | RehearsalStatus) -> None:
        cache, api, uid = self._cluster.rehearsals, self._term.api, rehearsal.metadata.uid
        if action is Chore.DELETE:
            await cache.delete(api, rehearsal.metadata)
        elif action is Chore.GATHER_FACTS:
            try:
                facts = await self._finder.gather(rehearsal)
                parts = plan.plan(rehearsal, facts, self._term.settings)
            except Exception:
                log.exception("Unexpected error", rehearsal=uid)
                facts, parts = plan.Facts(obstacle=plan.finding_of(BUG.reason, BUG.message)), ()
            self._runs[uid] = replace(self._runs[uid], facts=facts, parts=parts)
        else:
            changes = {"status": msgspec.to_builtins(action)}
            run = self._runs.get(uid)
            cache.learn(await api.patch(cache.kind, rehearsal.metadata, changes, "status"))
            if uid in self._runs:
                shown_at = self._clock.monotonic()
                self._runs[uid] = replace(self._runs[uid], shown=action, shown_at=shown_at)
            self._announce(rehearsal, action, run)

    def _announce(self, rehearsal: Rehearsal, status: RehearsalStatus, run: Run | None) -> None:
        meta = rehearsal.metadata
        certificate = run.facts.certificate if run and run.facts else None
        if status.verdict is Prospect.WILL_RENEW and not rehearsal.scheduled:
            self._scheduler.note_mended(meta.namespace, rehearsal.spec.certificate_name)
        if status.verdict is Prospect.WILL_FAIL and rehearsal.scheduled and certificate:
            when = status.renewal_time and f" at {timestamp(status.renewal_time.timestamp())}"
            message = f"A rehearsal says that the renewal{when or ''} will fail. {status.message}"
            reason = Reason(status.reason)
            self._events.on_object(kinds.CERTIFICATE, certificate.metadata, reason, message)

    async def _remove_strays(self, rehearsal: Rehearsal) -> None:
        """A create can land after its trial's cleanup, and a Rehearsal may stay for weeks."""
        for cache in self._cluster.solver_objects:
            for stray in self._strays(rehearsal, cache.find(rehearsal.metadata.uid)):
                await cache.delete(self._term.api, stray.metadata)

    def _strays(self, rehearsal: Rehearsal, owned: Iterable[Object]) -> Iterator[Object]:
        ours = rehearsal.metadata.namespace, self._term.settings.install_id
        for obj in owned:
            meta, key = obj.metadata, obj.metadata.labels.get(KEY_LABEL, "")
            in_hand = key in self._trials.running or self._term.leases.get(key)
            is_ours = (meta.namespace, meta.labels.get(INSTALL_LABEL)) == ours
            if is_ours and not (in_hand or meta.deletion_timestamp):
                yield obj
