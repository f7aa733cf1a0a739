"""Which real challenges a trial could harm, and so gives way to."""

from collections.abc import Iterable, Iterator, Mapping, Set
from typing import NamedTuple

from solvers.model import limits
from solvers.model.challenge import Challenge, Type
from solvers.model.fields import text_at
from solvers.model.stage import is_presented
from solvers.model.text import parse_boolean
from solvers.model.ways import Ways, parse_way

_EVERYWHERE = "*"


class Use(NamedTuple):
    namespace: str
    """Whose trials must keep off it."""
    what: str
    which: str = ""


def in_use(real: Iterable[Challenge], now: float) -> set[Use]:
    return {use for challenge in real for use in _uses(challenge, now)}


def shared_with(trial: Challenge, used: Set[Use], *, makes_objects: bool = True) -> str:
    """What it would share with a real challenge; empty if it can harm none."""
    wanted = [("name", trial.dns_name)]
    if trial.type is Type.DNS01:
        wanted.append(("DNS service", scarce_service(trial)))
    elif makes_objects:
        wanted += [("Ingress", _edited_ingress(trial)), ("quota", "")]
    for what, which in wanted:
        if (trial.namespace, what, which) in used or (_EVERYWHERE, what, which) in used:
            return f"the same {what}"
    return ""


def makes_objects(options: Mapping[str, str], ways: Ways) -> bool:
    """Whether HTTP-01 under an issuer with these options puts anything in its namespace."""
    try:
        if parse_boolean(options.get("http01-external-responder", "false")):
            return False
        return parse_way(options.get("http01-responder", ways.default)).makes_route
    except ValueError:
        return True


def _uses(real: Challenge, now: float) -> Iterator[Use]:
    # cert-manager clears the flag once it has cleaned up.
    if real.finished and not real.status.presented:
        return
    reach = _EVERYWHERE if _is_under_way(real, now) else real.namespace
    yield Use(reach, "name", real.dns_name)
    if real.type is Type.DNS01:
        if service := scarce_service(real):
            yield Use(reach, "DNS service", service)
        return
    if ingress := _edited_ingress(real):
        yield Use(real.namespace, "Ingress", ingress)
    if _needs_room(real, now):
        yield Use(real.namespace, "quota")


def _is_under_way(real: Challenge, now: float) -> bool:
    # After a long queue, cert-manager marks it so just before it presents.
    just_admitted = real.status.processing and not real.status.reason
    is_young = now - real.created < limits.REAL_CHALLENGE_PRESENTED_WITHIN
    return is_young or just_admitted or is_presented(real)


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
