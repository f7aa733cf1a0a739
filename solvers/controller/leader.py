"""Leader election on a Lease. Each replica times it on its own monotonic clock."""

import asyncio
import math
import secrets
import socket
from contextlib import suppress
from datetime import UTC, datetime

import structlog

from solvers.clock import Clock
from solvers.kube import kinds
from solvers.kube.api import Api
from solvers.kube.errors import ApiError, Conflict
from solvers.model import limits
from solvers.model.challenge import INSTALL_LABEL
from solvers.model.leader_notices import (
    DRAINING_ANNOTATION,
    NAMESPACES_ANNOTATION,
    ONLY_REHEARSALS,
    SOURCES_ANNOTATION,
)
from solvers.model.resources import Lease
from solvers.model.settings import Settings

log = structlog.get_logger()

_UNCLEAN = "acme-solver.io/calls-cut-short"


class NotLeader(Exception):
    """Another replica may be active by now."""


def leader_lease_name(install_id: str, lease_namespace: str) -> str:
    return "acme-solver-leader" + ("" if install_id == lease_namespace else f"-{install_id}")


class Election:
    def __init__(self, api: Api, settings: Settings, clock: Clock) -> None:
        """Give it an `api` of its own, so that a renewal never queues behind other calls."""
        sources = [ONLY_REHEARSALS] if settings.rehearse_only else sorted(settings.sources)
        self.notices = {
            SOURCES_ANNOTATION: ",".join(sources),
            NAMESPACES_ANNOTATION: ",".join(settings.namespaces),
            DRAINING_ANNOTATION: str(settings.drain).lower(),
        }
        """Published on the Lease with each renewal, for `explain`."""
        self._api = api
        self._settings = settings
        self._clock = clock
        self._name = leader_lease_name(settings.install_id, settings.lease_namespace)
        self._identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self._lease: Lease | None = None
        self._leading_until = -math.inf if settings.leader_elect else math.inf

    def require(self) -> None:
        if self._clock.monotonic() >= self._leading_until:
            raise NotLeader

    async def win(self) -> bool:
        """Wait to become leader. True if the last leader left with no call under way."""
        if not self._settings.leader_elect:
            return False
        seen: Lease | None = None
        seen_at = self._clock.monotonic()
        complaint = ""
        while True:
            try:
                lease = await self._read()
                # A deleted Lease does not show that its holder stopped, so `seen` stays.
                if lease and lease != seen:
                    seen, seen_at = lease, self._clock.monotonic()
                if self._is_free(seen, seen_at):
                    await self._write(lease, self._identity)
                    return seen is None or not (
                        seen.spec.holder_identity or _UNCLEAN in seen.metadata.annotations
                    )
            except Conflict:
                pass
            except ApiError as error:
                if error.message != complaint:
                    complaint = error.message
                    log.warning("Cannot take part in the leader election", cause=complaint)
            await self._clock.sleep(min(limits.STANDBY_POLL, self._settings.retry_period))

    async def hold(self) -> None:
        """Renew the Lease. Returns when that has failed for too long, or another holds it."""
        if not self._settings.leader_elect:
            await asyncio.Event().wait()
        while True:
            await self._clock.sleep(self._settings.retry_period)
            left = self._leading_until - self._clock.monotonic()
            if left <= 0:
                return
            try:
                async with asyncio.timeout(left):
                    if not await self._renew():
                        self._leading_until = -math.inf
                        return
            except (ApiError, TimeoutError) as error:
                log.debug("Leader Lease not renewed", cause=str(error))

    async def resign(self, *, clean: bool) -> None:
        """Let a standby take over at once."""
        if not self._settings.leader_elect:
            return
        self._leading_until = -math.inf
        try:
            async with asyncio.timeout(self._settings.retry_period):
                # A renewal that was cancelled may land in between.
                while (
                    lease := await self._read()
                ) and lease.spec.holder_identity == self._identity:
                    with suppress(Conflict):
                        await self._write(lease, "", {} if clean else {_UNCLEAN: "true"})
                        break
        except (ApiError, TimeoutError) as error:
            log.info("The leader Lease is left to expire", cause=str(error))

    def _is_free(self, seen: Lease | None, seen_at: float) -> bool:
        if seen is None or seen.spec.holder_identity in (None, "", self._identity):
            return True
        duration = seen.spec.lease_duration_seconds or self._settings.lease_duration
        return self._clock.monotonic() - seen_at >= duration

    async def _renew(self) -> bool:
        try:
            await self._write(self._lease, self._identity)
        except Conflict:
            # Our own last write may have landed with its reply lost.
            lease = await self._read()
            if lease and lease.spec.holder_identity != self._identity:
                return False
            await self._write(lease, self._identity)
        return True

    async def _read(self) -> Lease | None:
        return await self._api.get(kinds.LEASE, self._settings.lease_namespace, self._name)

    async def _write(
        self, seen: Lease | None, holder: str, annotations: dict[str, str] | None = None
    ) -> None:
        started = self._clock.monotonic()
        now = datetime.fromtimestamp(self._clock.now(), UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        held = seen.spec if seen and seen.spec.holder_identity == self._identity else None
        manifest = {
            "metadata": {
                "name": self._name,
                "namespace": self._settings.lease_namespace,
                "labels": {INSTALL_LABEL: self._settings.install_id},
                "annotations": self.notices | (annotations or {}),
            },
            "spec": {
                "holderIdentity": holder,
                "leaseDurationSeconds": math.ceil(self._settings.lease_duration),
                "acquireTime": held.acquire_time if held else now,
                "renewTime": now,
                "leaseTransitions": seen.spec.lease_transitions + (held is None) if seen else 0,
            },
        }
        if seen:
            self._lease = await self._api.replace(kinds.LEASE, seen.metadata, manifest)
        else:
            self._lease = await self._api.create(kinds.LEASE, manifest)
        if holder:
            # Counted from before the call: a standby's clock may have started any time after.
            self._leading_until = started + self._settings.renew_deadline
