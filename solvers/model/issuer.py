"""Whose authority a challenge is solved with: an Issuer, a ClusterIssuer or the object itself."""

from collections.abc import Mapping
from dataclasses import dataclass

from solvers.model.challenge import SETTING_PREFIX
from solvers.model.reasons import Fault, Reason
from solvers.model.resources import AcmeSpec, AcmeStatus, IssuerObject, Meta, condition
from solvers.model.text import printable


@dataclass(frozen=True, slots=True)
class Issuer:
    kind: str
    name: str
    resource_namespace: str
    """Where its Secrets and ServiceAccounts are."""
    options: Mapping[str, str]
    """Its `acme-solver.io/` annotations, without that prefix."""
    object: IssuerObject | None = None
    """None for a SolverChallenge, and for an issuer that is gone."""

    @property
    def namespaced(self) -> bool:
        """Whether a tenant may have written it."""
        return self.kind != "ClusterIssuer"

    def __str__(self) -> str:
        return f"{self.kind} {printable(self.name, 253)}"


def options_of(meta: Meta) -> dict[str, str]:
    return {
        name.removeprefix(SETTING_PREFIX): value.strip()
        for name, value in meta.annotations.items()
        if name.startswith(SETTING_PREFIX)
    }


def require_object(issuer: Issuer) -> IssuerObject:
    if issuer.kind not in ("Issuer", "ClusterIssuer"):
        raise Fault(
            Reason.INVALID_CHALLENGE,
            f"spec.issuerRef.kind is {printable(issuer.kind, 80)!r}. It must be Issuer or "
            "ClusterIssuer; other issuer controllers create a SolverChallenge instead.",
        )
    if issuer.object is None:
        where = f" in namespace {issuer.resource_namespace}" if issuer.namespaced else ""
        raise Fault(
            Reason.ISSUER_NOT_FOUND,
            f"spec.issuerRef names {issuer}, which does not exist{where}. Create it.",
        )
    return issuer.object


def registration(issuer: Issuer) -> tuple[AcmeSpec, AcmeStatus]:
    obj = require_object(issuer)
    if obj.spec.acme is None:
        raise Fault(
            Reason.ISSUER_NOT_READY, f"{issuer} has no readable spec.acme. Make it an ACME issuer."
        )
    if not obj.status.acme.uri:
        says = printable(condition(obj.status.conditions, "Ready").message) or "no cause given"
        raise Fault(
            Reason.ISSUER_NOT_READY,
            f"{issuer} has no account in status.acme.uri ({says}). cert-manager registers it "
            "once the issuer is correct.",
        )
    return obj.spec.acme, obj.status.acme
