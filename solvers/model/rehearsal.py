"""The Rehearsal resource, and what the schedule reads of a Certificate."""

from datetime import datetime
from enum import StrEnum

from msgspec import field

from solvers.model.resources import Object, Slim

SCHEDULED_LABEL = "acme-solver.io/scheduled"
COMMAND_LABEL = "acme-solver.io/command"
"""Tells one run of `acme-solver rehearse` from another."""


class Prospect(StrEnum):
    """Worst first."""

    WILL_FAIL = "WillFail"
    NOT_TESTED = "NotTested"
    WILL_RENEW = "WillRenew"


class Finding(Slim):
    verdict: Prospect | None = None
    """None while it is under way."""
    reason: str = ""
    message: str = ""


class NameFinding(Finding):
    name: str = ""
    type: str = ""


class RehearsalSpec(Slim):
    certificate_name: str = ""
    patience: str = "30s"
    run: int = 0


class RehearsalStatus(Finding):
    run: int = 0
    """The one that the verdict is of."""
    finished_at: datetime | None = None
    misses: int = 0
    """How many runs in a row have not ended in WillRenew."""
    issuer: str = ""
    """As KIND/NAME."""
    renewal_time: datetime | None = None
    not_after: datetime | None = None
    names: tuple[NameFinding, ...] = ()


class Rehearsal(Object):
    spec: RehearsalSpec = field(default_factory=RehearsalSpec)
    status: RehearsalStatus = field(default_factory=RehearsalStatus)

    @property
    def finished(self) -> bool:
        return self.status.verdict is not None and self.status.run == self.spec.run

    @property
    def scheduled(self) -> bool:
        return SCHEDULED_LABEL in self.metadata.labels

    @property
    def finished_at(self) -> float:
        return self.status.finished_at.timestamp() if self.status.finished_at else 0.0


class IssuerReference(Slim):
    group: str = ""
    kind: str = ""
    name: str = ""


class CertificateSpec(Slim):
    issuer_ref: IssuerReference = field(default_factory=IssuerReference)


class CertificateTimes(Slim):
    renewal_time: datetime | None = None
    not_after: datetime | None = None


class Certificate(Object):
    spec: CertificateSpec = field(default_factory=CertificateSpec)
    status: CertificateTimes = field(default_factory=CertificateTimes)
