"""Typed calls to the API server. Every write that could hit the wrong object has a precondition."""

from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, aclosing
from typing import Protocol, TypeVar

import msgspec

from providers.net.tenant import TENANT
from solvers.kube.decoding import decode_object, parse
from solvers.kube.errors import ApiError, Conflict
from solvers.kube.kinds import Kind
from solvers.model import limits
from solvers.model.resources import FIELD_MANAGER, Manifest, Meta, Object, Slim
from solvers.net.fair_share import Slots

T = TypeVar("T", bound=Object)


class Transport(Protocol):
    """Bytes to and from an API server. Both calls raise `ApiError` unless the answer is a 2xx."""

    async def request(
        self, method: str, path: str, query: Mapping[str, str], body: bytes | None = None
    ) -> bytes:
        """A PATCH is a JSON merge patch."""

    def stream(self, path: str, query: Mapping[str, str]) -> AsyncGenerator[bytes, None]:
        """The lines of a watch."""


class _ListMeta(Slim):
    resource_version: str = ""
    token: str = msgspec.field(default="", name="continue")


class _List(Slim):
    metadata: _ListMeta
    items: list[msgspec.Raw] | None = None


class _Event(Slim):
    type: str
    object: msgspec.Raw


class _Status(Slim):
    code: int = 0
    message: str = ""


class _KindOnly(Slim):
    kind: str = ""


def refusal(status: int, body: bytes) -> ApiError:
    try:
        message = msgspec.json.decode(body, type=_Status).message
    except msgspec.DecodeError:
        message = ""
    return (Conflict if status == 409 else ApiError)(status, message or f"HTTP {status}")


def _selection(kind: Kind[Object], labels: str = "") -> dict[str, str]:
    fields = kind.only_name and f"metadata.name={kind.only_name}"
    return {k: v for k, v in (("labelSelector", labels), ("fieldSelector", fields)) if v}


class Api:
    def __init__(self, transport: Transport, before_write: Callable[[], None] | None = None):
        self._transport = transport
        self._before_write = before_write
        self._slots = Slots(**limits.API_CALLS)

    async def get(self, kind: Kind[T], namespace: str, name: str) -> T | None:
        """A live read."""
        try:
            return decode_object(kind, await self._read(kind.path(namespace, name), {}))
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def list_with_version(
        self,
        kind: Kind[T],
        namespace: str = "",
        selector: str = "",
        keep: Callable[[T], T] = lambda whole: whole,
    ) -> tuple[list[T], str]:
        """What `keep` leaves of each object of a live list, and the version to watch from."""
        found: list[T] = []
        query = {"limit": str(limits.LIST_PAGE_SIZE)} | _selection(kind, selector)
        while True:
            page = parse(await self._read(kind.path(namespace), query), _List)
            found += (keep(decode_object(kind, item)) for item in page.items or ())
            if not page.metadata.token:
                return found, page.metadata.resource_version
            query["continue"] = page.metadata.token

    async def list(self, kind: Kind[T], namespace: str = "", selector: str = "") -> list[T]:
        return (await self.list_with_version(kind, namespace, selector))[0]

    async def current_version(self, kind: Kind[T], namespace: str) -> str:
        # With a selector, the server might read every object to find the one.
        page = await self._read(kind.path(namespace), {"limit": "1"} | _selection(kind))
        return parse(page, _List).metadata.resource_version

    async def watch(
        self, kind: Kind[T], namespace: str, selector: str, version: str, seconds: int = 300
    ) -> AsyncGenerator[tuple[str, T], None]:
        """Event types and objects after `version`, until the server ends the watch."""
        query = {
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(seconds),
        } | _selection(kind, selector)
        async with aclosing(self._transport.stream(kind.path(namespace), query)) as lines:
            async for line in lines:
                event = parse(line, _Event)
                if event.type == "ERROR":
                    status = parse(event.object, _Status)
                    raise ApiError(status.code, status.message)
                yield event.type, decode_object(kind, event.object)

    async def create(self, kind: Kind[T], manifest: Manifest, *, dry_run: bool = False) -> T:
        body = {"apiVersion": kind.api_version, "kind": kind.name, **manifest}
        path = kind.path(manifest["metadata"].get("namespace", ""))
        return decode_object(kind, await self._write("POST", path, body, dry_run=dry_run))

    async def replace(self, kind: Kind[T], seen: Meta, manifest: Manifest) -> T:
        # Without the UID, a PUT would recreate a deleted Lease.
        metadata = {**manifest["metadata"], "uid": seen.uid}
        metadata["resourceVersion"] = seen.resource_version
        body = {"apiVersion": kind.api_version, "kind": kind.name, **manifest, "metadata": metadata}
        path = kind.path(seen.namespace, seen.name)
        return decode_object(kind, await self._change("PUT", path, body))

    async def patch(self, kind: Kind[T], seen: Meta, changes: Manifest, subresource: str = "") -> T:
        # A UID in a merge patch does not keep it off a recreated object; the version does.
        metadata = {**changes.get("metadata", {}), "resourceVersion": seen.resource_version}
        path = kind.path(seen.namespace, seen.name) + (f"/{subresource}" if subresource else "")
        return decode_object(
            kind,
            await self._change("PATCH", path, {**changes, "metadata": metadata}),
        )

    async def delete(
        self, kind: Kind[T], seen: Meta, *, unchanged: bool = False, force: bool = False
    ) -> T | None:
        """Delete this very object, never a successor with its name. Returns it if it lingers."""
        preconditions = {"uid": seen.uid}
        if unchanged:
            preconditions["resourceVersion"] = seen.resource_version
        options: Manifest = {"preconditions": preconditions}
        if force:
            options["gracePeriodSeconds"] = 0
        path = kind.path(seen.namespace, seen.name)
        try:
            reply = await self._write("DELETE", path, options)
        except ApiError as error:
            if error.status == 404 or (error.status == 409 and not unchanged):
                return None
            raise
        if parse(reply, _KindOnly).kind != kind.name:
            return None
        deleted = decode_object(kind, reply)
        lingers = deleted.metadata.finalizers or deleted.metadata.deletion_grace_period_seconds
        return deleted if lingers else None

    async def post(self, path: str, body: Manifest) -> bytes:
        """For calls that store nothing, such as a token request. The path must be trusted.

        They go on to others' servers and take no slot, so the caller bounds them.
        """
        query = {"timeout": f"{limits.SLOW_CALL_SECONDS}s"}
        return await self._transport.request("POST", path, query, msgspec.json.encode(body))

    async def _change(self, method: str, path: str, body: Manifest) -> bytes:
        try:
            return await self._write(method, path, body)
        except ApiError as error:
            if error.status == 404:
                raise Conflict(404, error.message) from None
            raise

    async def _write(self, method: str, path: str, body: Manifest, dry_run: bool = False) -> bytes:
        query = {} if method == "DELETE" else {"fieldManager": FIELD_MANAGER}
        if dry_run:
            query["dryRun"] = "All"
        async with self._slot(path):
            if self._before_write:
                self._before_write()
            return await self._transport.request(method, path, query, msgspec.json.encode(body))

    async def _read(self, path: str, query: Mapping[str, str]) -> bytes:
        async with self._slot(path):
            return await self._transport.request("GET", path, query)

    def _slot(self, path: str) -> AbstractAsyncContextManager[None]:
        # By namespace too: others may be waiting for one tenant's read of a ClusterIssuer's Secret.
        namespace = path.partition("/namespaces/")[2].partition("/")[0]
        return self._slots.slot((TENANT.get(), namespace))
