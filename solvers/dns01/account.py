"""All calls to one provider account: gathered into batches, one at a time per zone, and paced.

Tenants share a ClusterIssuer's account, so they take turns in each zone and for each call.
"""

import asyncio
import math
from bisect import insort
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TypeVar

from prometheus_client import Counter

from providers import TxtRecord
from providers.errors import ProviderError, RecordRejected, Throttled
from providers.host.runtime import Client
from providers.net.tenant import TENANT
from solvers.clock import Clock
from solvers.dns01.failures import blocked_by, jitter
from solvers.model import limits
from solvers.model.outcomes import DONE, Failing, Outcome, Waiting
from solvers.model.reasons import Fault, Reason
from solvers.model.txt_actions import Receipt
from solvers.model.txt_memory import Verb
from solvers.net.fair_share import Slots
from solvers.rules.backoff import doubling

ResultT = TypeVar("ResultT")


@dataclass(slots=True)
class SpreadingChange:
    """A batch that the provider took, and may still be spreading over its servers."""

    zone: str
    id: str
    in_sync: bool = False
    polls: int = 0
    next_poll: float = 0.0
    failure: Fault | None = None


@dataclass(slots=True)
class Job:
    record: TxtRecord
    done: asyncio.Future[tuple[Receipt, SpreadingChange | None]]
    queued_at: float
    tenant: str
    round: int
    """A tenant has one job in each round, so a long queue of one's holds up nobody else."""
    wanted: bool = True
    """It is dropped, as a success, unless still wanted when its turn comes."""


@dataclass(slots=True)
class _Zone:
    queues: dict[tuple[Verb, int, str], list[Job]] = field(default_factory=dict)
    round: int = 0
    last_rounds: dict[str, int] = field(default_factory=dict)
    worker: asyncio.Task[None] | None = None
    timeouts: dict[str, Fault] = field(default_factory=dict)
    """For each tenant whose last call got no answer."""


class Account:
    def __init__(
        self,
        name: str,
        client: Client,
        clock: Clock,
        calls: Counter,
        may_write: Callable[[], bool],
    ) -> None:
        self.name = name
        self.client = client
        self.capabilities = client.capabilities
        self._clock = clock
        self._calls = calls
        self._may_write = may_write
        self._zones: dict[str, _Zone] = {}
        self._turn = Slots(shared=1, own=1, most=1)
        self._next_call = 0.0
        self._throttled: Throttled | None = None
        self._throttles = 0
        self._burst_size = 0
        self._last_queued = -math.inf

    def submit(
        self, action: Verb, zone: str, record: TxtRecord, batch_limit: int | None = None
    ) -> Job:
        now = self._clock.monotonic()
        in_burst = now - self._last_queued < limits.BURST_ENDS_AFTER
        self._burst_size = self._burst_size + 1 if in_burst else 1
        self._last_queued = now
        pending, tenant = self._zones.setdefault(zone, _Zone()), TENANT.get()
        turn = pending.last_rounds[tenant] = max(
            pending.round, pending.last_rounds.get(tenant, -1) + 1
        )
        job = Job(record, asyncio.get_running_loop().create_future(), now, tenant, turn)
        size = min(batch_limit or self.capabilities.batch_size, self.capabilities.batch_size)
        # After a batch has failed, a tenant's records cannot fail another's again.
        queue = pending.queues.setdefault((action, size, tenant if batch_limit else ""), [])
        insort(queue, job, key=lambda each: each.round)
        if pending.worker is None:
            pending.worker = asyncio.create_task(self._work_off(zone, pending))
        return job

    def holdup_of(self, job: Job, zone: str) -> Failing | None:
        """Why a queued job will be long in coming, if its tenant's last call there has shown it."""
        fault = self._zones[zone].timeouts.get(job.tenant) if zone in self._zones else None
        return Failing.of(fault) if fault else None

    async def sync_of(self, change: SpreadingChange) -> Outcome:
        """However many records wait for a change, it is polled on one schedule."""
        if not change.in_sync and self._clock.monotonic() >= change.next_poll:
            change.polls += 1
            change.next_poll = math.inf
            try:
                change.in_sync = await self._call(
                    "in_sync", lambda: self.client.in_sync(change.zone, change.id)
                )
                change.failure = None
            except ProviderError as error:
                change.failure = blocked_by(error)
            finally:
                is_slow = change.failure or change.polls > limits.QUICK_SYNC_POLLS
                cap = limits.LONGEST_RETRY if is_slow else limits.LONGEST_QUICK_SYNC_POLL
                pause = doubling(limits.FIRST_SYNC_POLL, change.polls, cap)
                change.next_poll = self._clock.monotonic() + pause
        if change.in_sync:
            return DONE
        left = change.next_poll - self._clock.monotonic()
        wait = limits.SYNC_POLL_TAKES if left == math.inf else left
        if change.failure:
            return Failing(change.failure.reason, change.failure.message, wait)
        message = f"Waiting for {self.name} to report the change on all its servers."
        return Waiting(Reason.SETTLING, message, wait)

    async def close(self) -> None:
        workers = [zone.worker for zone in self._zones.values() if zone.worker]
        for worker in workers:
            worker.cancel()
        await asyncio.gather(*workers, return_exceptions=True)
        await self.client.close()

    async def _work_off(self, zone: str, pending: _Zone) -> None:
        batch: list[Job] = []
        try:
            while pending.queues:
                now = self._clock.monotonic()
                dues = {key: self._due(jobs, key[1]) for key, jobs in pending.queues.items()}
                ready = [
                    (pending.queues[k][0].round, due, k) for k, due in dues.items() if due <= now
                ]
                if not ready:
                    await self._clock.sleep(min(min(dues.values()) - now, limits.BATCH_QUEUE_POLL))
                    continue
                turn, _, key = min(ready)
                (action, size, _), jobs = key, pending.queues[key]
                batch, jobs[:size] = jobs[:size], []
                if not jobs:
                    del pending.queues[key]
                pending.round = max(pending.round, turn)
                TENANT.set(batch[0].tenant)
                await self._write(action, zone, batch)
                for job in batch:
                    pending.timeouts.pop(job.tenant, None)
                    fault = job.done.result()[0].fault
                    if fault and fault.reason is Reason.PROVIDER_TIMEOUT:
                        pending.timeouts[job.tenant] = fault
        finally:
            del self._zones[zone]
            abandoned = [*batch, *(job for jobs in pending.queues.values() for job in jobs)]
            _finish(
                abandoned,
                Receipt(Fault(Reason.PROVIDER_TIMEOUT, "The provider's call was abandoned.")),
            )

    def _due(self, jobs: list[Job], size: int) -> float:
        """Records arrive one by one. The larger the burst, the longer a paced account gathers."""
        if len(jobs) >= size:
            return jobs[0].queued_at
        quiet = limits.BATCH_QUIET
        if self.capabilities.calls_per_second:
            quiet = self._burst_size * limits.PACED_QUIET_PER_RECORD
        return min(
            max(job.queued_at for job in jobs) + min(quiet, limits.MAX_PACED_QUIET),
            min(job.queued_at for job in jobs)
            + min(quiet * limits.BATCH_WINDOW_IN_QUIETS, limits.LONGEST_BATCH_WINDOW),
        )

    async def _write(self, action: Verb, zone: str, jobs: list[Job]) -> None:
        async def send() -> str | None:
            records = [job.record for job in jobs if job.wanted]
            # Providers refuse a batch that holds one value twice.
            records = list({(record.name, record.value): record for record in records}.values())
            if records and action == "add":
                return await self.client.add(zone, records)
            if records:
                await self.client.remove(zone, records)
            return None

        if not any(job.wanted for job in jobs):
            _finish(jobs, Receipt())
            return
        try:
            change_id = await self._call(action, send)
        except ProviderError as error:
            if isinstance(error, RecordRejected) and len(jobs) > 1:
                await self._write(action, zone, jobs[: len(jobs) // 2])
                await self._write(action, zone, jobs[len(jobs) // 2 :])
            else:
                fault = blocked_by(
                    error, error.retry_after if isinstance(error, Throttled) else None
                )
                _finish(jobs, Receipt(fault, batch_size=len(jobs), jitter=jitter()))
        else:
            change = SpreadingChange(zone, change_id) if change_id else None
            _finish(jobs, Receipt(signalled=change is not None), change)

    async def _call(self, call: str, send: Callable[[], Awaitable[ResultT]]) -> ResultT:
        while True:
            await self._wait_for_turn()
            if not self._may_write():
                raise ProviderError("This replica no longer leads, so it calls no provider.")
            try:
                result = await send()
            except Throttled as error:
                self._calls.labels(self.name, call, "throttled").inc()
                self._throttled, self._throttles = error, self._throttles + 1
                least = doubling(
                    limits.FIRST_THROTTLED_PAUSE, self._throttles, limits.LONGEST_RETRY
                )
                pause = max(error.retry_after or 0, least) * jitter()
                self._next_call = max(self._next_call, self._clock.monotonic() + pause)
                if self._throttles >= limits.THROTTLED_TRIES:
                    raise
            except ProviderError:
                self._calls.labels(self.name, call, "error").inc()
                raise
            else:
                self._calls.labels(self.name, call, "ok").inc()
                self._throttled, self._throttles = None, 0
                return result

    async def _wait_for_turn(self) -> None:
        async with self._turn.slot():
            while (wait := self._next_call - self._clock.monotonic()) > 0:
                if self._throttled and wait > limits.MAX_PAUSE_IN_PLACE:
                    raise Throttled(str(self._throttled), wait)
                await self._clock.sleep(wait)
            if rate := self.capabilities.calls_per_second:
                self._next_call = self._clock.monotonic() + 1 / rate


def _finish(jobs: list[Job], receipt: Receipt, change: SpreadingChange | None = None) -> None:
    for job in jobs:
        if not job.done.done():
            job.done.set_result((receipt, change))
