"""How far a challenge has come, going by its status."""

from typing import NamedTuple

from solvers.model.challenge import FINAL_STATES, Challenge, Source, Verdict
from solvers.model.reasons import Reason
from solvers.model.resources import ChallengeObject, condition
from solvers.model.stage import Stage, shown_in

_FAILURES = {
    Verdict.INVALID: Reason.VALIDATION_FAILED,
    Verdict.EXPIRED: Reason.AUTHORIZATION_EXPIRED,
    Verdict.ERRORED: Reason.CA_REFUSED,
}
_WAITING_TO_START = (None, Reason.QUEUED, Reason.WAITING_FOR_TURN, Reason.DRAINING)


class Progress(NamedTuple):
    stage: str
    """A `Stage`, or the final state."""
    reason: Reason | None
    """None when acme-solver has written nothing, in which case the message is cert-manager's."""
    message: str
    presented: bool

    @property
    def fault(self) -> Reason | None:
        return self.reason if self.reason and self.reason.is_fault else None


def progress_of(challenge: Challenge, obj: ChallengeObject) -> Progress:
    status = obj.status
    reason, presented = shown_in(challenge, status)
    if challenge.source is Source.NATIVE:
        message = condition(status.conditions, "Ready").message
        active = reason not in _WAITING_TO_START
    else:
        message = status.reason.partition(":")[2].strip() if reason else status.reason
        active = status.processing

    stage: str
    if status.state in FINAL_STATES:
        stage = status.state
        if status.state == Verdict.VALID:
            reason = Reason.VALID
        elif not (reason and reason.is_fault):
            reason = _FAILURES[Verdict(status.state)]
    elif challenge.deleting:
        stage = Stage.CLEANING
    elif reason is Reason.READY:
        stage = Stage.READY
    elif reason is Reason.VALIDATING:
        stage = Stage.ACCEPTING
    elif active:
        stage = Stage.PRESENTING
    else:
        stage = Stage.QUEUED if reason in _WAITING_TO_START else Stage.PARKED
    return Progress(str(stage), reason, message, presented)
