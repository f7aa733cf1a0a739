"""Edit-in-place: one path added to the user's own Ingress, and taken out again."""

import asyncio
from datetime import UTC, datetime
from weakref import WeakValueDictionary

from msgspec.structs import replace

from solvers.controller.http01.keeper import Keeper, keeps_losing
from solvers.controller.solver import Term
from solvers.http01 import plan, routes
from solvers.http01.entry import IngressEdit
from solvers.kube import kinds
from solvers.kube.api import FIELD_MANAGER, Manifest
from solvers.kube.objects import Untyped
from solvers.reasons import Blocked, Reason
from solvers.text import printable

_NEVER = datetime.min.replace(tzinfo=UTC)


class IngressEditor:
    """The Ingress is not ours, so it is not watched: each call reads it live."""

    def __init__(self, term: Term) -> None:
        self._term = term
        # The challenges of one certificate would otherwise all conflict with each other.
        self._turns: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()

    async def add(
        self, keeper: Keeper, namespace: str, edit: IngressEdit, path: Manifest
    ) -> Untyped:
        api, service = self._term.api, path["backend"]["service"]["name"]
        async with self._turns.setdefault((namespace, edit.name), asyncio.Lock()):
            ingress = await api.get(kinds.INGRESS, namespace, edit.name)
            if ingress is None:
                raise Blocked(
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
                rules = routes.with_path(ingress.spec.get("rules") or (), edit.host, path)
                ingress = await api.patch(
                    kinds.INGRESS, ingress.metadata, {"spec": {"rules": rules}}
                )
            slot = replace(slot, uid=ingress.metadata.uid)
            keeper.entry = replace(keeper.entry, edit=edit, route=slot)
            return ingress

    async def remove(self, namespace: str, edit: IngressEdit) -> None:
        api = self._term.api
        async with self._turns.setdefault((namespace, edit.name), asyncio.Lock()):
            ingress = await api.get(kinds.INGRESS, namespace, edit.name)
            if ingress and routes.ingress_backend(ingress, edit.host, edit.path) is not None:
                rules = routes.without_path(ingress.spec["rules"], edit.host, edit.path)
                await api.patch(kinds.INGRESS, ingress.metadata, {"spec": {"rules": rules or None}})


def _blame(ingress: Untyped) -> str:
    """Whoever removed the path wrote the whole list of rules, and so owns it now."""
    others = [
        entry
        for entry in ingress.metadata.managed_fields
        if entry.manager != FIELD_MANAGER and not entry.subresource
    ]
    if not others:
        return "another client removed it"
    latest = max(others, key=lambda entry: entry.time or _NEVER)
    return f"the field manager {printable(latest.manager, 128)} removed it"
