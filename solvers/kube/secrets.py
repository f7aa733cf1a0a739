"""Secrets, read by name and never listed."""

import asyncio

from solvers.kube import kinds
from solvers.kube.api import Api
from solvers.kube.errors import ApiError
from solvers.model.reasons import Fault, Reason
from solvers.model.resources import Secret
from solvers.model.text import printable


class Secrets:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._reading: dict[tuple[str, str], asyncio.Task[Secret | None]] = {}

    async def value(self, namespace: str, name: str, key: str, field: str) -> bytes:
        """`field` is the setting that names the Secret, for the message when it is missing."""
        shown = printable(f"{namespace}/{name}")
        try:
            secret = await self._read(namespace, name)
        except ApiError as error:
            if error.status != 400:
                raise
            secret = None
        if secret is None:
            raise Fault(
                Reason.SECRET_MISSING,
                f"{field} names Secret {shown}, which does not exist. Create it. A ClusterIssuer's "
                "Secrets are read from --cluster-resource-namespace.",
            )
        if key not in secret.data:
            raise Fault(
                Reason.SECRET_MISSING,
                f"{field} names the key {printable(key, 253)!r}, which Secret {shown} lacks. "
                "Add the key, or correct its name.",
            )
        return secret.data[key]

    async def _read(self, namespace: str, name: str) -> Secret | None:
        # The challenges of one order all ask at once.
        ref = (namespace, name)
        if ref not in self._reading:
            self._reading[ref] = asyncio.create_task(self._api.get(kinds.SECRET, namespace, name))
            self._reading[ref].add_done_callback(lambda _: self._reading.pop(ref))
        return await asyncio.shield(self._reading[ref])
