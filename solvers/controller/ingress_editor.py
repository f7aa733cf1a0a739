"""Edit-in-place: one path added to the user's own Ingress, and taken out again."""

import asyncio
from contextlib import suppress
from weakref import WeakValueDictionary

from solvers.http01 import routes
from solvers.http01.field_owners import OwnedIngress, other_owners
from solvers.kube import kinds
from solvers.kube.api import Api
from solvers.kube.errors import ApiError, Conflict
from solvers.model import limits
from solvers.model.journal import IngressEdit
from solvers.model.resources import Manifest

_FENCE = "acme-solver.io/fence"
_INGRESS = kinds.Kind(
    kinds.INGRESS.api_version, kinds.INGRESS.name, kinds.INGRESS.plural, OwnedIngress
)


class IngressEditor:
    def __init__(self, api: Api) -> None:
        self._api = api
        # The challenges of one certificate would otherwise all conflict with each other.
        self._turns: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()

    async def read(self, namespace: str, name: str) -> OwnedIngress | None:
        try:
            return await self._api.get(_INGRESS, namespace, name)
        except ApiError as error:
            # No Ingress can have that name.
            if error.status != 400:
                raise
            return None

    async def add(self, namespace: str, edit: IngressEdit, path: Manifest) -> OwnedIngress | None:
        async with self._turns.setdefault((namespace, edit.name), asyncio.Lock()):
            if (ingress := await self.read(namespace, edit.name)) is None:
                return None
            rules = routes.with_path(ingress.spec.get("rules") or (), edit.host, path)
            return await self._write_rules(ingress, rules)

    async def remove(self, namespace: str, edit: IngressEdit) -> None:
        async with self._turns.setdefault((namespace, edit.name), asyncio.Lock()):
            if (ingress := await self.read(namespace, edit.name)) is None:
                return
            if routes.ingress_backend(ingress, edit.host, edit.path) is None:
                await self._fence(ingress)
            else:
                rules = routes.without_path(ingress.spec["rules"], edit.host, edit.path)
                await self._write_rules(ingress, rules)

    async def _fence(self, ingress: OwnedIngress) -> None:
        """An edit that timed out may yet land, unless the version that it names has passed."""
        try:
            for value in ("true", None):
                changes = {"metadata": {"annotations": {_FENCE: value}}}
                ingress = await self._api.patch(_INGRESS, ingress.metadata, changes)
        except ApiError as error:
            # Whatever forbids us to change this Ingress forbade the edit too.
            if error.status not in (400, 403, 422):
                raise

    async def _write_rules(self, before: OwnedIngress, rules: list[Manifest]) -> OwnedIngress:
        changes = {"spec": {"rules": rules or None}}
        edited = await self._api.patch(_INGRESS, before.metadata, changes)
        # The edit has landed, and a refusal here must not hold the challenge up.
        with suppress(ApiError):
            await self._give_rules_back(before, edited)
        return edited

    async def _give_rules_back(self, before: OwnedIngress, ingress: OwnedIngress | None) -> None:
        """A write makes us the owner of all the rules, which fails the user's next apply."""
        api, meta = self._api, before.metadata
        former = {owner.identity: owner for owner in other_owners(before) if owner.owns_rules}
        for _ in range(limits.GIVE_BACK_ATTEMPTS):
            if ingress is None or ingress.metadata.uid != meta.uid:
                return
            others = other_owners(ingress)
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
