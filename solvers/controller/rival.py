"""Noticing that cert-manager's own `challenges` controller is still on.

Two solvers cause the very loop that we cure. Only a status write counts as evidence: a tenant can
forge a field manager's name, but cannot write status.
"""

import math
from collections.abc import Callable
from datetime import datetime

import structlog

from solvers.clock import Clock, Timer
from solvers.model.reasons import Fault, Reason
from solvers.model.resources import ChallengeObject

log = structlog.get_logger()

MANAGER = "cert-manager-challenges"
FINALIZERS = frozenset({"acme.cert-manager.io/finalizer", "finalizer.acme.cert-manager.io"})
_FIRST_QUIET_PERIOD = 300.0
_LONGEST_QUIET_PERIOD = 86400.0


def both_running() -> Fault:
    return Fault(
        Reason.BOTH_CONTROLLERS_RUNNING,
        "cert-manager's challenges controller is running, so acme-solver stands down. "
        "Start cert-manager with --controllers=*,-challenges.",
    )


def last_status_write(obj: ChallengeObject) -> datetime | None:
    times = (
        entry.time
        for entry in obj.metadata.managed_fields
        if entry.manager == MANAGER and entry.subresource == "status" and entry.time
    )
    return max(times, default=None)


class Rival:
    def __init__(self, clock: Clock, on_change: Callable[[], None]) -> None:
        self.running = False
        self._clock = clock
        self._on_change = on_change
        self._started = math.ceil(clock.now())
        self._writes: dict[str, datetime] = {}
        self._quiet_period = _FIRST_QUIET_PERIOD / 2
        self._timer: Timer | None = None

    def observe(self, obj: ChallengeObject, *, listed: bool = False) -> None:
        """`listed` is for the first list, whose writes all came before our start."""
        written = last_status_write(obj)
        before = self._writes.get(obj.metadata.uid)
        if written is None or (before and written <= before):
            return
        self._writes[obj.metadata.uid] = written
        # A change that we see happen needs no comparison with our own clock.
        if not listed and (before or written.timestamp() >= self._started - 1):
            self._stand_down()

    def forget(self, obj: ChallengeObject) -> None:
        self._writes.pop(obj.metadata.uid, None)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _stand_down(self) -> None:
        self.close()
        if not self.running:
            self.running = True
            self._quiet_period = min(self._quiet_period * 2, _LONGEST_QUIET_PERIOD)
            log.error(both_running().message, reason=str(Reason.BOTH_CONTROLLERS_RUNNING))
            self._on_change()
        self._timer = self._clock.call_later(self._quiet_period, self._resume)

    def _resume(self) -> None:
        self.running = False
        log.info("cert-manager's challenges controller has gone quiet; resuming")
        self._on_change()
