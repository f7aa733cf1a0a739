"""Noticing that cert-manager's own `challenges` controller is still on.

Two solvers cause the very loop that we cure. A tenant can forge an entry in managedFields, so it
counts only along with a change of status, and only for the namespace in which it was seen.
"""

import math
from collections.abc import Callable
from datetime import datetime
from functools import partial

import structlog

from solvers.clock import Clock, Timer
from solvers.model import limits
from solvers.model.resources import ChallengeObject, ChallengeStatus
from solvers.rules import backoff
from solvers.rules.status import BOTH_RUNNING

log = structlog.get_logger()


def last_status_write(obj: ChallengeObject) -> datetime | None:
    times = (
        entry.time
        for entry in obj.metadata.managed_fields
        if entry.manager == "cert-manager-challenges"
        and entry.subresource == "status"
        and entry.time
    )
    return max(times, default=None)


class Rival:
    def __init__(
        self, clock: Clock, on_change: Callable[[str], None], is_expected: bool = False
    ) -> None:
        """`is_expected` during a drain, which is how the two are meant to run side by side."""
        self._report = log.info if is_expected else log.error
        self.namespaces: dict[str, Timer] = {}
        """Those in which it is at work, until their timers say that it has gone quiet."""
        self._clock = clock
        self._on_change = on_change
        self._started = math.ceil(clock.now())
        self._relapses: dict[str, int] = {}

    def observe(self, old: ChallengeObject | None, new: ChallengeObject) -> None:
        if old and old.metadata.uid != new.metadata.uid:
            old = None
        written, before = last_status_write(new), old and last_status_write(old)
        if written is None or new.status == (old.status if old else ChallengeStatus()):
            return
        # A change that we see happen needs no comparison with our own clock.
        if written > before if before else written.timestamp() >= self._started - 1:
            self._stand_down(new.metadata.namespace)

    def close(self) -> None:
        for timer in self.namespaces.values():
            timer.cancel()

    def _stand_down(self, namespace: str) -> None:
        if timer := self.namespaces.get(namespace):
            timer.cancel()
        else:
            self._relapses[namespace] = self._relapses.get(namespace, 0) + 1
        quiet = backoff.doubling(limits.FIRST_QUIET_PERIOD, self._relapses[namespace])
        self.namespaces[namespace] = self._clock.call_later(quiet, partial(self._resume, namespace))
        if not timer:
            self._report(BOTH_RUNNING.message, reason=str(BOTH_RUNNING.reason), namespace=namespace)
            self._on_change(namespace)

    def _resume(self, namespace: str) -> None:
        del self.namespaces[namespace]
        log.info("cert-manager's challenges controller has gone quiet", namespace=namespace)
        self._on_change(namespace)
