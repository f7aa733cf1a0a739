"""Patches a challenge's status or finalizers, and wins against others who write it too."""

from collections.abc import Callable

from solvers.controller.events import Events
from solvers.controller.term import Term
from solvers.kube.errors import Conflict
from solvers.kube.sources import read_challenge
from solvers.model import actions as do
from solvers.model import limits
from solvers.model.challenge import CERT_MANAGER_FINALIZERS, FINAL_STATES, Verdict
from solvers.model.resources import ChallengeObject, Manifest
from solvers.model.stage import status_changes

_NOTHING_IN_HAND = {"presented": False, "processing": False}


class ChallengeWriter:
    def __init__(self, term: Term, events: Events) -> None:
        self._term = term
        self._events = events

    async def write(self, action: do.OnChallenge, confirm: Callable[[], None]) -> None:
        term, challenge = self._term, action.challenge
        cache, obj = term.cluster.challenges[challenge.source], term.cluster.object_of(challenge)
        if isinstance(action, do.RemoveFinalizers):
            # The cache keeps only the first few.
            obj = await cache.read(term.api, challenge.namespace, challenge.name)
        for attempts_left in reversed(range(limits.STATUS_WRITE_ATTEMPTS)):
            if not obj or obj.metadata.uid != challenge.uid:
                return
            if isinstance(action, do.SayReady):
                confirm()
            if not (changes := self._changes(action, obj)):
                return
            try:
                part = "status" if "status" in changes else ""
                cache.learn(await term.api.patch(cache.kind, obj.metadata, changes, part))
            except Conflict:
                obj = await cache.read(term.api, challenge.namespace, challenge.name)
                if not attempts_left:
                    raise
                term.metrics.conflicts.inc()
            else:
                self._count(action)
                return

    def _changes(self, action: do.OnChallenge, obj: ChallengeObject) -> Manifest:
        status: Manifest = {}
        match action:
            case do.RemoveFinalizers():
                others = [n for n in obj.metadata.finalizers if n not in CERT_MANAGER_FINALIZERS]
                return {"metadata": {"finalizers": others}}
            case do.WriteStatus(challenge, report) | do.SayReady(challenge, report):
                current = read_challenge(challenge.source, obj) or challenge
                status = status_changes(current, report, self._term.clock.now())
            case do.Conclude(_, verdict, report) if obj.status.state not in FINAL_STATES:
                status = {"state": verdict, "reason": report.text, **_NOTHING_IN_HAND}
            case do.ClearFlags():
                status = _NOTHING_IN_HAND
        return status and {"status": status}

    def _count(self, action: do.OnChallenge) -> None:
        challenge, metrics = action.challenge, self._term.metrics
        if isinstance(action, do.Conclude):
            report = action.report
            self._events.on_challenge(challenge, report.reason, report.message, action.with_event)
            metrics.finished.labels(challenge.type, action.verdict).inc()
        match action:
            case do.Conclude(verdict=Verdict.VALID) | do.SayReady(first=True):
                seconds = max(0.0, self._term.clock.now() - challenge.created)
                metrics.time_to_valid.labels(challenge.type).observe(seconds)
