"""A row for each challenge, and for each Certificate that is stuck without one."""

import asyncio
import math
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from typing import Any

import msgspec

from solvers.clock import Clock
from solvers.diagnosis.chain import Link
from solvers.diagnosis.controllers import USUAL_NAMESPACE
from solvers.diagnosis.explanation import stuck_without_challenges
from solvers.diagnosis.progress import pod_state, progress_of
from solvers.diagnosis.reader import Hidden, Reader
from solvers.diagnosis.responder_links import SERVICE_AND_ROUTES, Traces
from solvers.diagnosis.subjects import names_in
from solvers.http01.objects import SOLVER_LABEL
from solvers.kube import kinds
from solvers.kube.cache import Cache
from solvers.kube.errors import ApiError
from solvers.kube.sources import KINDS, read_challenge
from solvers.kube.watch import Watch
from solvers.model import limits
from solvers.model.challenge import FINAL_STATES, KEY_LABEL, Source, Type
from solvers.model.fields import text_at
from solvers.model.reasons import Reason
from solvers.model.resources import ChallengeObject, Pod, Untyped
from solvers.model.text import timestamp
from solvers.model.ways import Way


class Row(msgspec.Struct, rename="camel", frozen=True):
    """`-o json` prints these, so add only fields."""

    kind: str
    namespace: str
    name: str
    domain: str
    type: Type | None
    stage: str
    created: str
    age_seconds: int
    pod: str | None
    """The state of its solver pod. None if it has none, or pods are hidden."""
    way: Way | None
    """How HTTP-01 is answered. None until that shows."""
    reason: Reason | None
    message: str
    blocked: bool


class CertificateRow(Row, frozen=True):
    days_to_expiry: int | None
    """None if it has never been issued."""


def certificate_row(certificate: Untyped, fault: Link, now: float) -> CertificateRow:
    meta, days = certificate.metadata, None
    fate = "has never been issued"
    with suppress(ValueError):
        expires = datetime.fromisoformat(text_at(certificate.status, "notAfter")).timestamp()
        days = math.floor((expires - now) / 86400)
        fate = "has expired" if days < 0 else f"expires in {days} day{'s' * (days != 1)}"
    return CertificateRow(
        kind="Certificate",
        namespace=meta.namespace,
        name=meta.name,
        domain=next(names_in(certificate.spec), meta.name),
        type=None,
        stage="ordering",
        created=timestamp(meta.created),
        age_seconds=max(0, int(now - meta.created)),
        pod=None,
        way=None,
        reason=fault.reason,
        message=f"Certificate {meta.name} {fate}. {fault.cause}",
        blocked=True,
        days_to_expiry=days,
    )


def rows_of(
    challenges: Mapping[Source, Iterable[ChallengeObject]],
    pods: Iterable[Pod],
    traces: Traces,
    now: float,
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
            stage, reason, message, presented = progress = progress_of(challenge, now)
            waited = now - challenge.created
            if (
                not (reason or message or presented or stage in FINAL_STATES)
                and waited > limits.STEP_OVERDUE_AFTER
            ):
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
                    way=traces.way_of(challenge, progress),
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
        self._others = [Cache(kind, scopes, {SOLVER_LABEL: "true"}) for kind in SERVICE_AND_ROUTES]
        self.certificates: list[CertificateRow] = []
        """The soonest to expire first."""
        self._visible: list[Cache[Any]] = []

    @property
    def not_seen(self) -> list[str]:
        return sorted(self._reader.hidden)

    def challenges(self) -> list[Row]:
        traces = Traces({cache.kind: cache for cache in self._visible})
        return rows_of(self._challenges, self._pods, traces, self._clock.now())

    def rows(self) -> list[Row]:
        return [*self.certificates, *self.challenges()]

    async def load(self) -> None:
        """Raises `ApiError` if the user may list no kind of challenge."""
        caches: list[Cache[Any]] = [*self._challenges.values(), self._pods]
        for cache in caches:
            await self._load(cache)
        if all(cache is self._pods for cache in self._visible):
            hint = "Give a namespace of yours with -n."
            raise ApiError(403, f"Your rights do not cover {', '.join(self.not_seen)}. {hint}")
        # These only tell the way, so nothing is said of those that are hidden.
        await asyncio.gather(*(self._load(cache, note=False) for cache in self._others))
        for scope in ("", USUAL_NAMESPACE):
            if await self._load(Cache(kinds.LEASE, [scope], {KEY_LABEL: None}), note=False):
                break
        await self._read_certificates(self._reader)

    async def _load(self, cache: Cache[Any], *, note: bool = True) -> bool:
        (scope,) = cache.scopes
        try:
            listed = await self._reader.list(cache.kind, scope, cache.selector, note=note)
        except Hidden:
            return False
        cache.replace(scope, listed, None)
        self._visible.append(cache)
        return True

    async def _read_certificates(self, reader: Reader) -> None:
        with suppress(Hidden):
            stuck = await stuck_without_challenges(reader, self._namespace, self._clock)
            rows = (certificate_row(*each, self._clock.now()) for each in stuck)
            self.certificates = sorted(rows, key=lambda row: row.days_to_expiry or 0)

    async def _reread_certificates(self) -> None:
        while True:
            await self._clock.sleep(limits.CERTIFICATES_REREAD)
            with suppress(ApiError):
                await self._read_certificates(Reader(self._reader.transport))

    @asynccontextmanager
    async def following(self) -> AsyncIterator[None]:
        """Keep the rows current, and set `changed` whenever they may have changed."""
        tasks = [asyncio.create_task(self._reread_certificates())]
        for cache in self._visible:
            cache.listeners.append(lambda *_: self.changed.set())
            watch = Watch(
                self._reader.api, cache, cache.scopes[0], self._clock, may_be_forbidden=False
            )
            tasks.append(asyncio.create_task(watch.run()))
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
