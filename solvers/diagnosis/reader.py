"""Reads with whatever rights the user has, and keeps a note of what those hid."""

import asyncio
import base64
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import msgspec

from solvers.kube import kinds
from solvers.kube.api import Api, Transport
from solvers.kube.errors import ApiError
from solvers.kube.kinds import Kind
from solvers.model.fields import list_at, text_at
from solvers.model.resources import Object, Untyped

T = TypeVar("T", bound=Object)


# The controller's slim issuers leave out their solvers.
ISSUERS = {kind.name: kind.untyped() for kind in (kinds.ISSUER, kinds.CLUSTER_ISSUER)}
CERTIFICATE = kinds.CERTIFICATE.untyped()
DEPLOYMENT = Kind("apps/v1", "Deployment", "deployments", Untyped)


def token_subject(headers: Mapping[str, str]) -> str:
    """Whom a ServiceAccount's token names. Only from 1.28 does every API server tell us."""
    token = next((value for name, value in headers.items() if name.lower() == "authorization"), "")
    try:
        _, claims, _ = token.split(".")
        return text_at(msgspec.json.decode(base64.urlsafe_b64decode(claims + "==")), "sub")
    except (ValueError, msgspec.DecodeError):
        return ""


class Hidden(Exception):
    """The user may not read this."""


class Reader:
    """Each list and object is read once, so that one report describes one moment."""

    def __init__(self, transport: Transport, user: str = "") -> None:
        """`user` is whose rights those are, if that is known."""
        self.transport, self.user = transport, user
        self.api = Api(transport)
        self.hidden: set[str] = set()
        self._lists: dict[tuple[str, str, str], asyncio.Task[list[Any]]] = {}
        self._objects: dict[tuple[Kind[Any], str, str], asyncio.Task[Any]] = {}
        self._owned: dict[tuple[str, str], dict[str, list[Any]]] = {}

    async def get(self, kind: Kind[T], namespace: str, name: str) -> T | None:
        if (key := (kind, namespace, name)) not in self._objects:
            self._objects[key] = asyncio.create_task(self.api.get(kind, namespace, name))
        reading: asyncio.Task[T | None] = self._objects[key]
        try:
            return await reading
        except ApiError as error:
            if error.status == 400:
                return None
            raise self._explained(error, kind, namespace) from None

    async def owned_by(self, owner: Object, kind: Kind[T]) -> Sequence[T]:
        namespace = owner.metadata.namespace
        listed = await self.list(kind, namespace)
        if (kind.plural, namespace) not in self._owned:
            index = self._owned[kind.plural, namespace] = {}
            for obj in listed:
                for reference in obj.metadata.owner_references:
                    index.setdefault(reference.uid, []).append(obj)
        return self._owned[kind.plural, namespace].get(owner.metadata.uid, ())

    async def list(
        self, kind: Kind[T], namespace: str, selector: str = "", *, note: bool = True
    ) -> list[T]:
        """Empty for a kind that is not installed. `note` is false when there is another way."""
        key = (kind.plural, namespace, selector)
        if key not in self._lists:
            self._lists[key] = asyncio.create_task(self.api.list(kind, namespace, selector))
        try:
            return await self._lists[key]
        except ApiError as error:
            if error.status == 404:
                return []
            raise self._explained(error, kind, namespace, note) from None

    async def warnings_on(self, obj: Object) -> dict[str, str]:
        """The message of each reason that the object's Warning Events give."""
        meta = obj.metadata
        query = {"fieldSelector": f"involvedObject.uid={meta.uid},type=Warning"}
        try:
            reply = await self.transport.request("GET", kinds.EVENT.path(meta.namespace), query)
        except ApiError as error:
            raise self._explained(error, kinds.EVENT, meta.namespace) from None
        events = list_at(msgspec.json.decode(reply), "items")
        return {text_at(event, "reason"): text_at(event, "message") for event in events}

    def _explained(
        self, error: ApiError, kind: Kind[T], namespace: str, note: bool = True
    ) -> Exception:
        if error.status != 403:
            return error
        what = f"{kind.plural} in {namespace}" if namespace else f"{kind.plural} cluster-wide"
        if note:
            self.hidden.add(what)
        return Hidden(what)
