"""What a client that has proved who it is may do: for which names, and how much."""

from dataclasses import dataclass

from solvers.model import limits, name_patterns
from solvers.standalone import identifiers
from solvers.standalone.errors import Refused

ADMIN = "admin"


@dataclass(frozen=True, slots=True)
class ApiClient:
    name: str
    domains: tuple[str, ...]
    targets: tuple[str, ...]

    def require_domain(self, domain: str) -> None:
        if not name_patterns.covers(self.domains, domain):
            raise Refused(
                403,
                "Forbidden",
                f"Client {self.name} may not answer for {domain}. "
                f"Its credential needs --domain {domain}.",
            )

    def may_write(self, record_name: str) -> bool:
        domain = identifiers.validated_domain(record_name)
        return name_patterns.covers(self.targets, record_name) or (
            domain is not None and name_patterns.covers(self.domains, domain)
        )

    def require_record(self, record_name: str) -> None:
        if not self.may_write(record_name):
            domain = identifiers.validated_domain(record_name)
            grant = f"--domain {domain}" if domain else f"--target {record_name}"
            raise Refused(
                403,
                "Forbidden",
                f"Client {self.name} may not write {record_name}. Its credential needs {grant}.",
            )

    def require_room(self, what: str, own: int, total: int, limit: int) -> None:
        """No client but the admin takes more than half, and no number of them locks another out."""
        if total >= limit and own >= min(limits.ANSWERS_RESERVED_FOR_A_CLIENT, max(1, limit // 4)):
            cause = f"The store holds its limit of {limit} {what}."
        elif self.name != ADMIN and own >= (share := max(1, limit // 2)):
            cause = f"Client {self.name} holds its limit of {share} {what}."
        else:
            return
        raise Refused(507, "StoreFull", f"{cause} Clean some up, or raise max_{what}.")
