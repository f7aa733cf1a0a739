"""Which real challenges a trial could harm, and so gives way to."""

from solvers.model import limits
from solvers.model.challenge import Challenge, Type
from solvers.model.fields import text_at
from solvers.model.stage import is_presented


def shared_with(trial: Challenge, real: Challenge, now: float) -> str:
    """What both would use; empty if the trial cannot harm it."""
    # cert-manager clears the flag once it has cleaned up.
    if real.finished and not real.status.presented:
        return ""
    if trial.dns_name == real.dns_name:
        return "the same name"
    if trial.type is not real.type:
        return ""
    if trial.type is Type.DNS01:
        service = scarce_service(trial)
        return "the same DNS service" if service and service == scarce_service(real) else ""
    if trial.namespace != real.namespace:
        return ""
    if (ingress := _edited_ingress(trial)) and ingress == _edited_ingress(real):
        return "the same Ingress"
    return "the same quota" if _needs_room(real, now) else ""


def scarce_service(challenge: Challenge) -> str:
    """One that may keep only a few values, and where names may share them. Else empty."""
    block = challenge.solver.get("dns01")
    webhook = (text_at(block, "webhook", field) for field in ("groupName", "solverName"))
    return text_at(block, "acmeDNS", "host").lower().rstrip("/") or " ".join(webhook).strip()


def _edited_ingress(challenge: Challenge) -> str:
    return text_at(challenge.solver, "http01", "ingress", "name")


def _needs_room(real: Challenge, now: float) -> bool:
    """One that is stuck on something else must not keep a whole namespace from rehearsing."""
    if is_presented(real):
        return False
    status = real.status
    words = " ".join((status.reason, *(each.message for each in status.conditions)))
    return now - real.created < limits.REAL_CHALLENGE_STARTS_WITHIN or "quota" in words.lower()
