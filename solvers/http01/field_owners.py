"""Who owns the rules of a user's Ingress, going by its managedFields."""

from datetime import UTC, datetime
from typing import Any

from msgspec import field

from solvers.model.resources import FIELD_MANAGER, FieldManager, Meta, Untyped
from solvers.model.text import printable

_NEVER = datetime.min.replace(tzinfo=UTC)


class Owner(FieldManager):
    """A whole entry of managedFields, so that it can be written back."""

    operation: str = ""
    api_version: str = ""
    fields_type: str = ""
    fields: dict[str, Any] = field(default_factory=dict, name="fieldsV1")

    @property
    def identity(self) -> tuple[str, str, str]:
        return self.manager, self.operation, self.subresource

    @property
    def owns_rules(self) -> bool:
        return "f:rules" in self.fields.get("f:spec", {})


class _Meta(Meta):
    managed_fields: tuple[Owner, ...] = ()


class OwnedIngress(Untyped):
    metadata: _Meta = field(default_factory=_Meta)


def other_owners(ingress: OwnedIngress) -> list[Owner]:
    return [owner for owner in ingress.metadata.managed_fields if owner.manager != FIELD_MANAGER]


def blame(ingress: OwnedIngress) -> str:
    """Whoever removed the path wrote the whole list of rules, and so owns what is left of it."""
    suspects = [owner for owner in other_owners(ingress) if not owner.subresource]
    if not suspects:
        return "another client removed it"
    likeliest = max(suspects, key=lambda owner: (owner.owns_rules, owner.time or _NEVER))
    return f"the field manager {printable(likeliest.manager, 128)} removed it"
