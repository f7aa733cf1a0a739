"""Edit-in-place: one path added to the user's own Ingress, and taken out again."""

import asyncio
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any
from weakref import WeakValueDictionary

from msgspec import field
from msgspec.structs import replace

from solvers.controller.http01.keeper import Keeper, keeps_losing
from solvers.controller.solver import Term
from solvers.http01 import plan, routes
from solvers.kube import kinds
from solvers.kube.api import FIELD_MANAGER
from solvers.kube.errors import ApiError, Conflict
from solvers.model.journal import IngressEdit
from solvers.model.reasons import Fault, Reason
from solvers.model.resources import FieldManager, Manifest, Meta, Untyped
from solvers.model.text import printable

_NEVER = datetime.min.replace(tzinfo=UTC)
_GIVE_BACK_ATTEMPTS = 3
_FENCE = "acme-solver.io/fence"
_REMOVALS_REMEMBERED = 1000


class _Owner(FieldManager):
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
    managed_fields: tuple[_Owner, ...] = ()


class _Ingress(Untyped):
    metadata: _Meta = field(default_factory=_Meta)


_INGRESS = kinds.Kind(kinds.INGRESS.api_version, kinds.INGRESS.name, kinds.INGRESS.plural, _Ingress)


class IngressEditor:
    """The Ingress is not ours, so it is not watched: each call reads it live."""

    def __init__(self, term: Term) -> None:
        self._term = term
        # The challenges of one certificate would otherwise all conflict with each other.
        self._turns: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()
        # Cleanup takes several passes. Forgetting one of these costs only a needless fence.
        self._removed: deque[tuple[str, IngressEdit]] = deque(maxlen=_REMOVALS_REMEMBERED)

    async def add(
        self, keeper: Keeper, namespace: str, edit: IngressEdit, path: Manifest
    ) -> Untyped:
        api, service = self._term.api, path["backend"]["service"]["name"]
        async with self._turns.setdefault((namespace, edit.name), asyncio.Lock()):
            ingress = await api.get(_INGRESS, namespace, edit.name)
            if ingress is None:
                raise Fault(
                    Reason.INGRESS_NOT_FOUND,
                    f"spec.solver.http01.ingress.name is {printable(edit.name)}, and namespace "
                    f"{namespace} has no such Ingress. Create it, or use ingressClassName instead.",
                )
            backend = routes.ingress_backend(ingress, edit.host, edit.path)
            slot, now = keeper.entry.route, self._term.clock.now()
            if backend != service:
                if slot.uid:
                    slot = plan.record_loss(slot, _blame(ingress), now)
                await keeper.save(edit=edit, route=slot)
                if plan.is_held(slot, now):
                    raise keeps_losing(f"path in Ingress {edit.name}", slot, slot.not_before - now)
                with suppress(ValueError):
                    self._removed.remove((namespace, edit))
                rules = routes.with_path(ingress.spec.get("rules") or (), edit.host, path)
                ingress = await self._write_rules(ingress, rules)
            slot = replace(slot, uid=ingress.metadata.uid)
            keeper.entry = replace(keeper.entry, edit=edit, route=slot)
            return ingress

    async def remove(self, namespace: str, edit: IngressEdit) -> None:
        api = self._term.api
        async with self._turns.setdefault((namespace, edit.name), asyncio.Lock()):
            ingress = await api.get(_INGRESS, namespace, edit.name)
            if ingress is None:
                return
            is_first = (namespace, edit) not in self._removed
            if routes.ingress_backend(ingress, edit.host, edit.path) is not None:
                rules = routes.without_path(ingress.spec["rules"], edit.host, edit.path)
                await self._write_rules(ingress, rules)
            elif is_first:
                await self._fence(ingress)
            if is_first:
                self._removed.append((namespace, edit))

    async def _fence(self, ingress: _Ingress) -> None:
        """An edit that timed out may yet land, unless the version that it names has passed."""
        try:
            for value in ("true", None):
                changes = {"metadata": {"annotations": {_FENCE: value}}}
                ingress = await self._term.api.patch(_INGRESS, ingress.metadata, changes)
        except ApiError as error:
            # Whatever forbids us to change this Ingress forbade the edit too.
            if error.status not in (400, 403, 422):
                raise

    async def _write_rules(self, before: _Ingress, rules: list[Manifest]) -> _Ingress:
        changes = {"spec": {"rules": rules or None}}
        edited = await self._term.api.patch(_INGRESS, before.metadata, changes)
        # The edit has landed, and a refusal here must not hold the challenge up.
        with suppress(ApiError):
            await self._give_rules_back(before, edited)
        return edited

    async def _give_rules_back(self, before: _Ingress, ingress: _Ingress | None) -> None:
        """A write makes us the owner of all the rules, which fails the user's next apply."""
        api, meta = self._term.api, before.metadata
        former = {owner.identity: owner for owner in _others(before) if owner.owns_rules}
        for _ in range(_GIVE_BACK_ATTEMPTS):
            if ingress is None or ingress.metadata.uid != meta.uid:
                return
            others = _others(ingress)
            if len(others) == len(ingress.metadata.managed_fields):
                return
            owners = {owner.identity: owner for owner in others} | former
            try:
                changes = {"metadata": {"managedFields": list(owners.values())}}
                await api.patch(_INGRESS, ingress.metadata, changes)
            except Conflict:
                ingress = await api.get(_INGRESS, meta.namespace, meta.name)
            else:
                return


def _others(ingress: _Ingress) -> list[_Owner]:
    return [owner for owner in ingress.metadata.managed_fields if owner.manager != FIELD_MANAGER]


def _blame(ingress: _Ingress) -> str:
    """Whoever removed the path wrote the whole list of rules, and so owns what is left of it."""
    suspects = [owner for owner in _others(ingress) if not owner.subresource]
    if not suspects:
        return "another client removed it"
    likeliest = max(suspects, key=lambda owner: (owner.owns_rules, owner.time or _NEVER))
    return f"the field manager {printable(likeliest.manager, 128)} removed it"
