"""Kubernetes Events, sent in the background: losing one must never hold up a challenge."""

import asyncio
import secrets
from typing import NoReturn

import structlog

from solvers.clock import Clock
from solvers.controller.leader import NotLeader
from solvers.kube import kinds
from solvers.kube.api import FIELD_MANAGER, Api
from solvers.kube.errors import ApiError
from solvers.kube.sources import KINDS
from solvers.model.challenge import Challenge, object_name
from solvers.model.reasons import Reason
from solvers.model.resources import Manifest
from solvers.model.text import printable, timestamp

log = structlog.get_logger()

_BACKLOG = 5000
_SENDERS = 2
_MESSAGE_LIMIT = 1000


class Events:
    """Each Event is also a log line: a warning for a fault, else info."""

    def __init__(self, api: Api, clock: Clock, lease_namespace: str) -> None:
        self._api = api
        self._clock = clock
        self._lease_namespace = lease_namespace
        self._backlog: asyncio.Queue[Manifest] = asyncio.Queue(_BACKLOG)

    def on_challenge(self, challenge: Challenge, reason: Reason, message: str) -> None:
        kind = KINDS[challenge.source]
        subject = {"apiVersion": kind.api_version, "kind": kind.name, "uid": challenge.uid}
        subject |= {"namespace": challenge.namespace, "name": challenge.name}
        self._record(subject, reason, message, domain=printable(challenge.dns_name, 253))

    def on_lease(self, key: str, reason: Reason, message: str) -> None:
        """In our own namespace, for when the challenge's may be gone."""
        subject = {"apiVersion": kinds.LEASE.api_version, "kind": kinds.LEASE.name}
        subject |= {"namespace": self._lease_namespace, "name": object_name(key)}
        self._record(subject, reason, message)

    async def send(self) -> None:
        async with asyncio.TaskGroup() as group:
            for _ in range(_SENDERS):
                group.create_task(self._send_in_turn())

    async def flush(self) -> None:
        await self._backlog.join()

    def _record(self, subject: dict[str, str], reason: Reason, message: str, **more: str) -> None:
        message = printable(message, _MESSAGE_LIMIT)
        more[subject["kind"].lower()] = f"{subject['namespace']}/{subject['name']}"
        (log.warning if reason.is_fault else log.info)(message, reason=str(reason), **more)
        if self._backlog.full():
            return
        now = timestamp(self._clock.now())
        name = f"{subject['name'][:200].rstrip('.-')}.{secrets.token_hex(8)}"
        self._backlog.put_nowait(
            {
                "metadata": {"name": name, "namespace": subject["namespace"]},
                "involvedObject": subject,
                "type": "Warning" if reason.is_fault else "Normal",
                "reason": reason,
                "message": message,
                "source": {"component": FIELD_MANAGER},
                "firstTimestamp": now,
                "lastTimestamp": now,
                "count": 1,
            }
        )

    async def _send_in_turn(self) -> NoReturn:
        while True:
            event = await self._backlog.get()
            try:
                await self._api.create(kinds.EVENT, event)
            except (ApiError, NotLeader) as error:
                log.debug("Event not sent", cause=str(error))
            finally:
                self._backlog.task_done()
