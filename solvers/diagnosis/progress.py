"""How far a challenge has come, going by its status and its pod's."""

from typing import NamedTuple

from solvers.http01.pod_status import is_ready
from solvers.model.challenge import FINAL_STATES, Challenge, Verdict
from solvers.model.reasons import Reason
from solvers.model.resources import Pod
from solvers.model.stage import Stage, is_presented, shown_in

_FAILURES = {
    Verdict.INVALID: Reason.VALIDATION_FAILED,
    Verdict.EXPIRED: Reason.AUTHORIZATION_EXPIRED,
    Verdict.ERRORED: Reason.CA_REFUSED,
}


class ChallengeProgress(NamedTuple):
    stage: str
    """A `Stage`, or the final state."""
    reason: Reason | None
    """None when acme-solver has written nothing, in which case the message is cert-manager's."""
    message: str
    presented: bool

    @property
    def fault(self) -> Reason | None:
        return self.reason if self.reason and self.reason.is_fault else None


def progress_of(challenge: Challenge, now: float) -> ChallengeProgress:
    status, shown = challenge.status, shown_in(challenge)
    reason, message = (shown.reason, shown.message) if shown else (None, status.reason)
    stage: str = Stage.PRESENTING if status.processing else Stage.QUEUED
    if shown:
        stage = shown.stage(now - challenge.created)
    if status.state in FINAL_STATES:
        stage = status.state
        if status.state == Verdict.VALID:
            reason = Reason.VALID
        elif not (reason and reason.is_fault):
            reason = _FAILURES[Verdict(status.state)]
    elif challenge.deleting:
        stage = Stage.CLEANING
    return ChallengeProgress(str(stage), reason, message, is_presented(challenge))


def pod_state(pod: Pod) -> str:
    """One word, much as kubectl gives it."""
    if pod.metadata.deletion_timestamp:
        return "Terminating"
    status = pod.status
    if status.phase in ("Succeeded", "Failed", "Unknown"):
        return status.reason or status.phase
    for container in (*status.init_container_statuses, *status.container_statuses):
        if container.state.waiting and container.state.waiting.reason:
            return container.state.waiting.reason
    return "Ready" if is_ready(pod) else status.phase
