"""What is said of a challenge. Its status, Events, metrics and the commands all show one Report."""

from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from solvers.model import limits
from solvers.model.challenge import FINAL_STATES, Challenge, Source, Type
from solvers.model.reasons import Reason, reason_of
from solvers.model.resources import Manifest, condition
from solvers.model.text import printable, timestamp

_NOT_STARTED = (Reason.QUEUED, Reason.WAITING_FOR_TURN, Reason.DRAINING)


class Stage(StrEnum):
    QUEUED = "queued"
    PRESENTING = "presenting"
    PARKED = "parked"
    ACCEPTING = "accepting"
    READY = "ready"
    CLEANING = "cleaning"


class Unfinished(NamedTuple):
    type: Type
    stage: Stage
    reason: str
    age: float
    namespace: str


class Report(Struct, frozen=True, gc=False):
    reason: Reason
    message: str
    presented_at: float | None = None
    processing: bool = False
    """Whether it has been admitted."""

    @property
    def text(self) -> str:
        return f"{self.reason}: {printable(self.message, limits.LONGEST_MESSAGE)}"

    def stage(self, age: float) -> Stage:
        """`age` is that of the challenge."""
        if self.reason.is_fault and age >= limits.PARK_AFTER:
            return Stage.PARKED
        if self.reason in _NOT_STARTED:
            return Stage.QUEUED
        stages = {Reason.READY: Stage.READY, Reason.VALIDATING: Stage.ACCEPTING}
        return stages.get(self.reason, Stage.PRESENTING)


def is_presented(challenge: Challenge) -> bool:
    if challenge.source is Source.NATIVE:
        return condition(challenge.status.conditions, "Presented").status == "True"
    return challenge.status.presented


def shown_in(challenge: Challenge) -> Report | None:
    """What its status says now; None if acme-solver has written none."""
    status = challenge.status
    if challenge.source is Source.NATIVE:
        ready = condition(status.conditions, "Ready")
        reason, message = reason_of(ready.reason), ready.message
        if reason is Reason.READY and ready.status != "True":
            return None
    else:
        reason, message = reason_of(status.reason), status.reason.partition(":")[2].strip()
    since = status.presented_at if is_presented(challenge) else None
    presented_at = since.timestamp() if since else None
    return Report(reason, message, presented_at, status.processing) if reason else None


def status_changes(challenge: Challenge, report: Report, now: float) -> Manifest:
    """The patch that makes its status say this; empty if it does."""
    status = challenge.status
    if status.state in FINAL_STATES:
        return {}
    if challenge.source is Source.NATIVE:
        changes = _condition_changes(challenge, report, now)
    else:
        wanted = {
            "state": status.state or "pending",
            "reason": report.text,
            "presented": report.presented_at is not None,
            "processing": report.processing,
        }
        changes = {} if all(getattr(status, k) == v for k, v in wanted.items()) else wanted
    # Only along with other changes: an older CRD drops the field.
    if changes and report.presented_at is not None:
        changes["presentedAt"] = timestamp(report.presented_at)
    return changes


def _condition_changes(challenge: Challenge, report: Report, now: float) -> Manifest:
    why = (str(report.reason), printable(report.message, limits.LONGEST_MESSAGE))
    presented = ("True", "Presenting", "The answer is in place.")
    wanted = {
        "Presented": ("False", *why) if report.presented_at is None else presented,
        "Ready": (str(report.reason is Reason.READY), *why),
    }
    shown = challenge.status.conditions
    conditions, changed = [], False
    for type_, (holds, reason, message) in wanted.items():
        old = condition(shown, type_)
        changed |= (old.status, old.reason, old.message) != (holds, reason, message)
        since = old.last_transition_time if old.status == holds else None
        conditions.append(
            {
                "type": type_,
                "status": holds,
                "reason": reason,
                "message": message,
                "lastTransitionTime": timestamp(since.timestamp() if since else now),
            }
        )
    return {"conditions": conditions} if changed else {}
