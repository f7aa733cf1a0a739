"""Adding, changing and revoking the stored clients. Each change is left for a server to audit."""

import asyncio
import hashlib
import os
import secrets
import tempfile
import time
import uuid
from collections.abc import Container, Iterable, Sequence
from pathlib import Path

from msgspec.structs import replace

from solvers.model import limits, name_patterns
from solvers.model.text import printable, timestamp
from solvers.standalone import identifiers
from solvers.standalone.errors import Refused, SetupError
from solvers.standalone.permissions import ADMIN
from solvers.standalone.store import ClientRow, Store
from solvers.standalone.store.queries import Reads, Writes


def hash_of(password: str) -> bytes:
    # A password is 240 random bits or more. A slow hash would add only a way to load the server.
    return hashlib.sha256(password.encode(errors="replace")).digest()


class StoredClients:
    """Only a password's hash is kept, so each call that makes one returns it."""

    def __init__(self, store: Store, declared: Container[str] = ()) -> None:
        """`declared` are the clients of the config file."""
        self._store = store
        self._declared = declared
        self._registrations = asyncio.Lock()

    async def add(self, name: str, domains: Iterable[str], targets: Iterable[str]) -> str:
        try:
            identifiers.client_name(name)
        except ValueError as error:
            raise SetupError(f"{error}.") from None
        self._refuse_declared(name)
        password = secrets.token_hex(32)
        row = ClientRow(name, hash_of(password), patterns(domains), patterns(targets), time.time())
        async with self._store.writing() as writes:
            if await writes.client(name):
                raise SetupError(
                    f"Client {name} exists. Rotate or edit it, or choose another name."
                )
            await _save(writes, "client.add", row)
        return password

    async def register(
        self, target: str, allow_from: tuple[str, ...], peer: str
    ) -> tuple[str, str]:
        """An account in acme-dns's form: a UUID, and a password of 40 characters."""
        name, password = str(uuid.uuid4()), secrets.token_urlsafe(30)
        row = ClientRow(name, hash_of(password), (), (target,), time.time(), allow_from)
        # They queue by themselves first, so that a flood of them delays a client by one write.
        async with self._registrations, self._store.writing() as writes:
            if await writes.count("clients") >= limits.MAX_CLIENTS_FOR_REGISTRATION:
                cause = (
                    f"The store holds {limits.MAX_CLIENTS_FOR_REGISTRATION} clients. Revoke some."
                )
                raise Refused(507, "StoreFull", cause)
            await _save(writes, "client.add", row, peer=peer)
        return name, password

    async def adopt(self, rows: Sequence[ClientRow]) -> int:
        """Add those whose names are free, all or none. Return their number."""
        async with self._store.writing(bulk=True) as writes:
            taken = {row.name for row in await writes.clients()}
            new = [row for row in rows if row.name not in taken]
            for row in new:
                await _save(writes, "client.add", row)
        return len(new)

    async def get(self, name: str) -> ClientRow:
        async with self._store.reading() as reads:
            return await self._existing(reads, name)

    async def rotate(self, name: str, overlap: float) -> tuple[ClientRow, str]:
        """The password of until now works for `overlap` seconds more, and any older one ends."""
        password = secrets.token_hex(32)
        async with self._store.writing() as writes:
            row = await self._existing(writes, name)
            row = replace(
                row,
                password_hash=hash_of(password),
                old_password_hash=row.password_hash if overlap else b"",
                old_password_until=time.time() + overlap if overlap else 0.0,
            )
            await _save(writes, "client.rotate", row)
        return row, password

    async def edit(
        self,
        name: str,
        domains: tuple[Iterable[str], Iterable[str]],
        targets: tuple[Iterable[str], Iterable[str]],
    ) -> ClientRow:
        """Each pair is what to add and what to remove."""
        async with self._store.writing() as writes:
            row = await self._existing(writes, name)
            row = replace(
                row, domains=_edited(row.domains, *domains), targets=_edited(row.targets, *targets)
            )
            await _save(writes, "client.edit", row)
        return row

    async def revoke(self, name: str) -> None:
        async with self._store.writing() as writes:
            await self._existing(writes, name)
            await writes.delete_client(name)
            await _note(writes, "client.revoke", name)

    async def ensure_admin(self, credential_file: Path) -> None:
        """Make the admin's credential unless its file exists. A revoked one's file stays.

        With a shared store only the first server has the file, so its absence means nothing.
        """
        if self._store.is_shared or await asyncio.to_thread(credential_file.exists):
            async with self._store.reading() as reads:
                if await reads.is_done(ADMIN):
                    return
        async with self._store.writing() as writes:
            if self._store.is_shared and await writes.is_done(ADMIN):
                return
            password = secrets.token_hex(32)
            row = ClientRow(ADMIN, hash_of(password), ("*",), ("*",), time.time())
            await _save(writes, "client.add", row)
            await writes.mark_done(ADMIN)
            write_credential(credential_file, ADMIN, password)

    async def _existing(self, reads: Reads, name: str) -> ClientRow:
        self._refuse_declared(name)
        if identifiers.is_client_name(name) and (row := await reads.client(name)):
            return row
        raise SetupError(f"There is no client {printable(name, 80)}. See `serve clients list`.")

    def _refuse_declared(self, name: str) -> None:
        if name in self._declared:
            raise SetupError(f"Client {name} is declared in the config file. Change it there.")


def write_credential(path: Path, name: str, password: str) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:
        draft.write(f"{name}:{password}\n")
        draft.flush()
        os.fsync(draft.fileno())
    Path(draft.name).replace(path)


def patterns(texts: Iterable[str]) -> tuple[str, ...]:
    try:
        return tuple(sorted(set(map(name_patterns.pattern, texts))))
    except ValueError as error:
        raise SetupError(f"{error}.") from None


def _edited(held: tuple[str, ...], add: Iterable[str], remove: Iterable[str]) -> tuple[str, ...]:
    unwanted = set(patterns(remove))
    if absent := sorted(unwanted.difference(held)):
        raise SetupError(f"The client's list has no {absent[0]}. See `serve clients list`.")
    return patterns([*(set(held) - unwanted), *add])


async def _save(writes: Writes, action: str, row: ClientRow, **facts: str) -> None:
    await writes.put_client(row)
    scope = {"domains": " ".join(row.domains), "targets": " ".join(row.targets)}
    await _note(writes, action, row.name, **scope, **facts)


async def _note(writes: Writes, action: str, client: str, **facts: str) -> None:
    line = {"action": action, "client": client, "at": timestamp(time.time()), "uid": os.getuid()}
    await writes.note_client_change(line | facts)
