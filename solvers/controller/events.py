"""Kubernetes Events, sent in the background: losing one must never hold up a challenge."""

import asyncio
import secrets
from collections import deque
from typing import Any

import structlog

from providers.net.tenant import TENANT
from solvers.clock import Clock
from solvers.controller.leader import NotLeader
from solvers.kube import kinds
from solvers.kube.api import Api
from solvers.kube.errors import ApiError
from solvers.kube.sources import KINDS
from solvers.model import limits
from solvers.model.challenge import Challenge, object_name
from solvers.model.reasons import Reason
from solvers.model.resources import FIELD_MANAGER, Manifest, Meta, OwnerReference
from solvers.model.text import printable, timestamp

log = structlog.get_logger()


class Events:
    """Each Event is also a log line: a warning for a fault, else info."""

    def __init__(self, api: Api, clock: Clock, lease_namespace: str) -> None:
        self._api = api
        self._clock = clock
        self._lease_namespace = lease_namespace
        # By namespace, so that one's flood or hanging webhook holds up no other's Events.
        self._backlogs: dict[str, deque[Manifest]] = {}
        self._senders: set[asyncio.Task[None]] = set()
        self._waiting = 0
        self._told: dict[tuple[str, str, Reason], None] = {}

    def on_challenge(
        self, challenge: Challenge, reason: Reason, message: str, with_event: bool = True
    ) -> None:
        kind = KINDS[challenge.source]
        subject = {"apiVersion": kind.api_version, "kind": kind.name, "uid": challenge.uid}
        subject |= {"namespace": challenge.namespace, "name": challenge.name}
        self._record(
            subject, reason, message, with_event, domain=printable(challenge.dns_name, 253)
        )

    def on_object(self, kind: kinds.Kind[Any], meta: Meta, reason: Reason, message: str) -> None:
        subject = {"apiVersion": kind.api_version, "kind": kind.name, "uid": meta.uid}
        self._record(subject | {"namespace": meta.namespace, "name": meta.name}, reason, message)

    def on_certificate(self, challenge: Challenge, reason: Reason, message: str) -> None:
        """Where tenants look. Once for each Order, whose many names tend to share one fault."""
        told = (challenge.namespace, challenge.order, reason)
        if not challenge.order or told in self._told:
            return
        self._told[told] = None
        if len(self._told) > limits.CERTIFICATE_EVENTS_REMEMBERED:
            del self._told[next(iter(self._told))]
        order = {
            "kind": kinds.ORDER.name,
            "namespace": challenge.namespace,
            "name": challenge.order,
        }
        name = "*." * challenge.wildcard + challenge.dns_name
        self._enqueue(order, reason, f"The challenge for {name} is held up. {message}")

    def on_lease(self, key: str, reason: Reason, message: str) -> None:
        """In our own namespace, for when the challenge's may be gone."""
        subject = {"apiVersion": kinds.LEASE.api_version, "kind": kinds.LEASE.name}
        subject |= {"namespace": self._lease_namespace, "name": object_name(key)}
        self._record(subject, reason, message)

    async def close(self, grace: float) -> None:
        if self._senders and grace:
            await asyncio.wait(self._senders, timeout=grace)
        for sender in self._senders:
            sender.cancel()
        await asyncio.gather(*self._senders, return_exceptions=True)

    def _record(
        self,
        subject: dict[str, str],
        reason: Reason,
        message: str,
        with_event: bool = True,
        **more: str,
    ) -> None:
        message = printable(message, limits.LONGEST_MESSAGE)
        more[subject["kind"].lower()] = f"{subject['namespace']}/{subject['name']}"
        (log.warning if reason.is_fault else log.info)(message, reason=str(reason), **more)
        if with_event:
            self._enqueue(subject, reason, message)

    def _enqueue(self, subject: dict[str, str], reason: Reason, message: str) -> None:
        namespace, now = subject["namespace"], timestamp(self._clock.now())
        event = {
            "involvedObject": subject,
            "type": "Warning" if reason.is_fault else "Normal",
            "reason": reason,
            "message": printable(message, limits.LONGEST_MESSAGE),
            "source": {"component": FIELD_MANAGER},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        if namespace not in self._backlogs:
            self._backlogs[namespace] = deque()
            self._senders.add(sender := asyncio.create_task(self._send_all(namespace)))
            sender.add_done_callback(self._senders.discard)
        self._backlogs[namespace].append(event)
        if self._waiting < limits.EVENT_BACKLOG:
            self._waiting += 1
        else:
            max(self._backlogs.values(), key=len).pop()

    async def _send_all(self, namespace: str) -> None:
        TENANT.set(namespace)
        backlog = self._backlogs[namespace]
        try:
            while count := min(len(backlog), limits.EVENTS_AT_ONCE):
                self._waiting -= count
                await asyncio.gather(*[self._send(backlog.popleft()) for _ in range(count)])
        finally:
            del self._backlogs[namespace]

    async def _send(self, event: Manifest) -> None:
        subject = event["involvedObject"]
        try:
            if subject["kind"] == kinds.ORDER.name:
                subject = await self._certificate_of(subject["namespace"], subject["name"])
            if subject:
                name = f"{subject['name'][:200].rstrip('.-')}.{secrets.token_hex(8)}"
                metadata = {"name": name, "namespace": subject["namespace"]}
                whole = event | {"metadata": metadata, "involvedObject": subject}
                await self._api.create(kinds.EVENT, whole)
        except (ApiError, NotLeader) as error:
            log.debug("Event not sent", cause=str(error))

    async def _certificate_of(self, namespace: str, name: str) -> dict[str, str] | None:
        """With its UID, without which `kubectl describe` does not show an Event."""
        for kind, above in ((kinds.ORDER, kinds.REQUEST), (kinds.REQUEST, kinds.CERTIFICATE)):
            obj = await self._api.get(kind, namespace, name)
            owner = (obj.metadata.controller if obj else None) or OwnerReference()
            if owner.kind != above.name:
                return None
            name = owner.name
        subject = {"apiVersion": kinds.CERTIFICATE.api_version, "kind": owner.kind}
        return subject | {"namespace": namespace, "name": name, "uid": owner.uid}
