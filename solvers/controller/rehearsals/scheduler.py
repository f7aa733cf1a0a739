"""--rehearse-before: makes, repeats and deletes Rehearsals, at a pace that nobody notices."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any

import structlog

from providers.net.tenant import TENANT
from solvers.controller.leader import NotLeader
from solvers.controller.term import Term
from solvers.kube.errors import ApiError
from solvers.model import limits
from solvers.model.rehearsal import Certificate, Rehearsal
from solvers.rules import backoff
from solvers.rules.rehearsal import schedule

log = structlog.get_logger()


class Scheduler:
    def __init__(self, term: Term, look: Callable[[str], None]) -> None:
        """`look` is told the UID of each Rehearsal that it starts."""
        self._term, self._cluster, self._clock = term, term.cluster, term.clock
        self._look = look
        self._mended: set[tuple[str, str]] = set()
        # By UID: how many writes were made for it, and until when there is no other. This bounds
        # the rate when a write is refused, or what it made is deleted.
        self._holds: dict[str, tuple[int, float]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def note_mended(self, namespace: str, certificate: str) -> None:
        if self._term.settings.rehearse_before is not None:
            self._mended.add((namespace, certificate))

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        settings = self._term.settings
        if settings.rehearse_before is not None and not settings.drain:
            self._spawn(self._keep(settings.rehearse_before))
        try:
            yield
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _keep(self, before: float) -> None:
        while True:
            try:
                await self._work_off(self._agenda(before))
            except Exception:
                log.exception("Unexpected error in the schedule of rehearsals")
            await self._clock.sleep(limits.SCHEDULE_POLL)

    async def _work_off(self, agenda: schedule.Agenda) -> None:
        for rehearsal in agenda.outdated:
            meta = rehearsal.metadata
            deletion = self._cluster.rehearsals.delete(self._term.api, meta)
            await self._paced(meta.uid, meta.namespace, deletion)
        for start in agenda.starts:
            meta = start.certificate.metadata
            await self._paced(meta.uid, meta.namespace, self._start(*start))

    def _agenda(self, before: float) -> schedule.Agenda:
        cluster, now = self._cluster, self._clock.monotonic()
        # One that has been quiet for as long again as it was held back starts afresh.
        self._holds = {
            uid: (count, until)
            for uid, (count, until) in self._holds.items()
            if now < until + _pause(count)
        }
        failing = {
            (each.metadata.namespace, each.spec.certificate_name)
            for each in cluster.rehearsals
            if each.scheduled and each.status.misses
        }
        self._mended &= failing
        certificates = cluster.certificates
        return schedule.agenda(
            filter(self._has_challenges, certificates),
            # Where Certificates cannot be seen, none is known to be outdated.
            (r for r in cluster.rehearsals if not certificates.refusal_in(r.metadata.namespace)),
            before,
            self._clock.now(),
            held_back={uid for uid, (_, until) in self._holds.items() if now < until},
            mended=self._mended,
        )

    def _has_challenges(self, certificate: Certificate) -> bool:
        """One whose issuer is missing may have, and its rehearsal will say what is wrong."""
        ref, cluster = certificate.spec.issuer_ref, self._cluster
        issuer = cluster.issuers.get(certificate.metadata.namespace, ref.name)
        if ref.kind == "ClusterIssuer":
            issuer = cluster.cluster_issuers.get("", ref.name)
        return ref.group in ("", "cert-manager.io") and not (issuer and issuer.spec.acme is None)

    async def _start(self, certificate: Certificate, earlier: Rehearsal | None) -> None:
        cache, api = self._cluster.rehearsals, self._term.api
        self._mended.discard((certificate.metadata.namespace, certificate.metadata.name))
        if earlier:
            changes = {"spec": {"run": earlier.spec.run + 1}}
            started = cache.learn(await api.patch(cache.kind, earlier.metadata, changes))
        else:
            started = await cache.create(api, schedule.manifest_for(certificate))
        self._look(started.metadata.uid)

    async def _paced(self, uid: str, namespace: str, write: Awaitable[object]) -> None:
        """In a task of its own, since one namespace's admission webhook may hang."""

        async def send() -> None:
            TENANT.set(namespace)
            try:
                await write
            except (ApiError, NotLeader) as error:
                log.warning("Cannot schedule a rehearsal", namespace=namespace, cause=str(error))
            except Exception:
                log.exception("Unexpected error in the schedule of rehearsals", namespace=namespace)

        count = self._holds.get(uid, (0, 0.0))[0] + 1
        self._holds[uid] = count, self._clock.monotonic() + _pause(count)
        self._spawn(send())
        await self._clock.sleep(limits.BETWEEN_SCHEDULED_WRITES)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)


def _pause(count: int) -> float:
    return backoff.doubling(limits.FIRST_SCHEDULE_RETRY, count)
