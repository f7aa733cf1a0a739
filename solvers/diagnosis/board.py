"""The challenges of a namespace or a cluster, one row each."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

import msgspec

from solvers.clock import Clock
from solvers.diagnosis.progress import progress_of
from solvers.diagnosis.reader import Hidden, Reader
from solvers.diagnosis.scene import PATIENCE
from solvers.http01.objects import SOLVER_LABEL
from solvers.http01.pod_status import is_ready
from solvers.kube import kinds
from solvers.kube.cache import Cache
from solvers.kube.errors import ApiError
from solvers.kube.sources import KINDS, read_challenge
from solvers.kube.watch import Watch
from solvers.model.challenge import FINAL_STATES, Source, Type
from solvers.model.reasons import Reason
from solvers.model.resources import ChallengeObject, Pod
from solvers.model.text import timestamp


class Row(msgspec.Struct, rename="camel", frozen=True):
    """`-o json` prints these, so add only fields."""

    kind: str
    namespace: str
    name: str
    domain: str
    type: Type
    stage: str
    created: str
    age_seconds: int
    pod: str | None
    """The state of its solver pod. None if it has none, or pods are hidden."""
    reason: Reason | None
    message: str
    blocked: bool


def pod_state(pod: Pod) -> str:
    """One word, much as kubectl gives it."""
    if pod.metadata.deletion_timestamp:
        return "Terminating"
    status = pod.status
    if status.phase in ("Succeeded", "Failed", "Unknown"):
        return status.reason or status.phase
    for container in (*status.init_container_statuses, *status.container_statuses):
        if container.state.waiting and container.state.waiting.reason:
            return container.state.waiting.reason
    return "Ready" if is_ready(pod) else status.phase


def rows_of(
    challenges: Mapping[Source, Iterable[ChallengeObject]], pods: Iterable[Pod], now: float
) -> list[Row]:
    states: dict[str, list[str]] = {}
    for pod in pods:
        if owner := pod.metadata.controller:
            states.setdefault(owner.uid, []).append(pod_state(pod))
    rows = []
    for source, objects in challenges.items():
        for obj in objects:
            if not (challenge := read_challenge(source, obj)):
                continue
            stage, reason, message, presented = progress_of(challenge, now)
            waited = now - challenge.created
            if not (reason or message or presented or stage in FINAL_STATES) and waited > PATIENCE:
                reason, message = Reason.NO_CONTROLLER, "No controller has touched this challenge."
            rows.append(
                Row(
                    kind=KINDS[source].name,
                    namespace=challenge.namespace,
                    name=challenge.name,
                    domain="*." * challenge.wildcard + challenge.dns_name,
                    type=challenge.type,
                    stage=stage,
                    created=timestamp(challenge.created),
                    age_seconds=max(0, int(waited)),
                    pod=",".join(sorted(states.get(challenge.uid, ()))) or None,
                    reason=reason,
                    message=message,
                    blocked=bool(reason and reason.is_fault),
                )
            )
    return sorted(rows, key=lambda row: (row.namespace, row.domain, row.name))


class Board:
    """An empty namespace means all of them."""

    def __init__(self, reader: Reader, namespace: str, clock: Clock) -> None:
        self.changed = asyncio.Event()
        self._reader, self._namespace, self._clock = reader, namespace, clock
        scopes = [namespace] if namespace else []
        self._challenges = {source: Cache(kind, scopes) for source, kind in KINDS.items()}
        self._pods = Cache(kinds.POD, scopes, {SOLVER_LABEL: "true"})
        self._visible: list[Cache[Any]] = []

    @property
    def not_seen(self) -> list[str]:
        return sorted(self._reader.hidden)

    def rows(self) -> list[Row]:
        return rows_of(self._challenges, self._pods, self._clock.now())

    async def load(self) -> None:
        """Raises `ApiError` if the user may list no kind of challenge."""
        caches: list[Cache[Any]] = [*self._challenges.values(), self._pods]
        for cache in caches:
            with suppress(Hidden):
                listed = await self._reader.list(cache.kind, self._namespace, cache.selector)
                cache.replace(self._namespace, listed, None)
                self._visible.append(cache)
        if all(cache is self._pods for cache in self._visible):
            hint = "Give a namespace of yours with -n."
            raise ApiError(403, f"Your rights do not cover {', '.join(self.not_seen)}. {hint}")

    @asynccontextmanager
    async def following(self) -> AsyncIterator[None]:
        """Keep the rows current, and set `changed` whenever they may have changed."""
        tasks = []
        for cache in self._visible:
            cache.listeners.append(lambda *_: self.changed.set())
            watch = Watch(
                self._reader.api, cache, self._namespace, self._clock, may_be_forbidden=False
            )
            tasks.append(asyncio.create_task(watch.run()))
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
