"""The three ways to answer HTTP-01, and who may use which."""

import hashlib
from contextlib import suppress
from enum import StrEnum

import msgspec
from msgspec import Struct

from solvers.model import name_patterns
from solvers.model.reasons import Fault, Reason

RESPONDER = "acme-solver-responder"
"""The name of its Deployment and its Service."""
TOKEN_PAGES = tuple(f"acme-solver-tokens-{number}" for number in range(4))
"""The ConfigMaps that hold the live tokens. RBAC can grant objects by name, never by label."""


class Way(StrEnum):
    POD = "pod"
    SHARED = "shared"
    STANDING = "standing"

    @property
    def makes_route(self) -> bool:
        return self is not Way.STANDING

    @property
    def kinds(self) -> frozenset[str]:
        """Of the solver objects that it makes."""
        route = {"Service", "Ingress", "HTTPRoute"} if self.makes_route else set()
        return frozenset(route | {"Pod"} if self is Way.POD else route)


def parse_way(text: str) -> Way:
    if text.strip().lower() not in set(Way):
        raise ValueError("it must be pod, shared or standing")
    return Way(text.strip().lower())


# Apart, or a standing route would serve `shared` tokens, whose names no policy has vetted there.
RESPONDER_PORTS = {Way.STANDING: 8089, Way.SHARED: 8090}


def token_key(way: Way, host: str, token: str) -> str:
    """Where an answer stands on its page. Under another name or way, it is simply not found."""
    asked = f"{way}\n{host}\n{token}".encode(errors="surrogatepass")
    return hashlib.sha256(asked).hexdigest()[:32]


class Grant(Struct, frozen=True, forbid_unknown_fields=True):
    """These namespaces may prove these names through the standing route."""

    domains: frozenset[str]
    namespaces: frozenset[str]


def parse_grants(text: str) -> tuple[Grant, ...]:
    """From a JSON list. Raises ValueError."""
    return tuple(
        Grant(frozenset(map(name_patterns.pattern, grant.domains)), grant.namespaces)
        for grant in msgspec.json.decode(text, type=list[Grant])
    )


class Ways(Struct, frozen=True):
    """What the operator has installed."""

    default: Way = Way.POD
    others: frozenset[Way] = frozenset()
    grants: tuple[Grant, ...] = ()

    @property
    def installed(self) -> frozenset[Way]:
        return self.others | {self.default}

    def choose(self, asked: Way | None) -> Way:
        """Raises `Fault`."""
        if asked is None or asked in self.installed:
            return asked or self.default
        raise Fault(
            Reason.RESPONDER_NOT_INSTALLED,
            f"The issuer asks for the {asked} responder, and this install offers "
            f"{' and '.join(sorted(self.installed))}. Change acme-solver.io/http01-responder, or "
            f"have the operator add {asked} to http01.otherResponders.",
        )

    def refusal(self, way: Way, namespace: str, name: str) -> Fault | None:
        """Only the standing route needs a grant: the others pass the cluster's own policies."""
        if way.makes_route:
            return None
        domains = [grant.domains for grant in self.grants if grant.namespaces & {namespace, "*"}]
        with suppress(ValueError):
            if any(name_patterns.covers(each, name_patterns.identifier(name)) for each in domains):
                return None
        return Fault(
            Reason.STANDING_NOT_ALLOWED,
            f"Namespace {namespace} may not prove {name} through the standing route. Have the "
            "operator allow it in http01.standing, or set acme-solver.io/http01-responder to "
            "another way.",
        )
