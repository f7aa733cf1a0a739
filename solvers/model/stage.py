"""How far a challenge has come. The metrics and the commands both read it from here."""

from enum import StrEnum

from solvers.model.challenge import Challenge, Source
from solvers.model.reasons import Reason, reason_of
from solvers.model.resources import ChallengeStatus, condition


class Stage(StrEnum):
    QUEUED = "queued"
    PRESENTING = "presenting"
    PARKED = "parked"
    ACCEPTING = "accepting"
    READY = "ready"
    CLEANING = "cleaning"


def shown_in(challenge: Challenge, status: ChallengeStatus) -> tuple[Reason | None, bool]:
    """The reason that the status gives now, and whether it says presented."""
    if challenge.source is Source.NATIVE:
        presented = condition(status.conditions, "Presented").status == "True"
        return reason_of(condition(status.conditions, "Ready").reason), presented
    return reason_of(status.reason), status.presented
