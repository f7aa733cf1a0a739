"""Who is asking. Each request reads the store, so a change of a client holds at once."""

import asyncio
import hmac
import math
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from msgspec.structs import replace

from solvers.clock import Clock
from solvers.model import limits
from solvers.standalone import identifiers
from solvers.standalone.builtin_zones import BuiltinZones
from solvers.standalone.errors import Refused
from solvers.standalone.permissions import ApiClient
from solvers.standalone.server_config import ClientEntry
from solvers.standalone.store import ClientRow, Store, StoreFailed
from solvers.standalone.stored_clients import hash_of

_SHA256_BYTES = 32
_BCRYPT_THREAD = ThreadPoolExecutor(1, "bcrypt")


class Authenticator:
    def __init__(
        self, store: Store, clock: Clock, declared: Mapping[str, ClientEntry], zones: BuiltinZones
    ) -> None:
        self._store = store
        self._clock = clock
        self._declared = declared
        self._zones = zones
        self._last_seen: dict[str, ClientRow] = {}
        self._use_noted: dict[tuple[str, float], float] = {}
        self._bcrypt_checks: Counter[str] = Counter()

    async def client(
        self, name: str, password: str, peer: str, *, reads: bool = False
    ) -> ApiClient:
        """One that only `reads` is judged by what was last seen while the store is away."""
        entry: ClientEntry | ClientRow | None = self._declared.get(name)
        if isinstance(entry, ClientEntry):
            is_known = any(hmac.compare_digest(hash_of(password), h) for h in entry.password_sha256)
        else:
            entry = row = await self._stored(name, reads)
            is_known = row is not None and await self._accepts(row, password, peer)
        if not (entry and is_known):
            raise Refused(
                401,
                "Unauthorized",
                "This credential is not accepted. It was revoked, replaced by a rotation or "
                "mistyped, or is not allowed from this address. See `serve clients list`.",
            )
        await self._note_use(name, entry.created if isinstance(entry, ClientRow) else 0.0)
        homes = (home for domain in entry.domains for home in self._zones.homes_of(domain))
        return ApiClient(name, entry.domains, (*entry.targets, *homes))

    async def _stored(self, name: str, reads_only: bool) -> ClientRow | None:
        if not identifiers.is_client_name(name):
            return None
        try:
            async with self._store.reading() as reads:
                row = await reads.client(name)
        except StoreFailed:
            if reads_only and name in self._last_seen:
                return self._last_seen[name]
            raise
        self._last_seen.pop(name, None)
        if row and reads_only:
            self._last_seen[name] = row
        return row

    async def _accepts(self, row: ClientRow, password: str, peer: str) -> bool:
        if row.allow_from and not identifiers.is_in_networks(peer, row.allow_from):
            return False
        if await self._matches(row.name, password, row.password_hash):
            if len(row.password_hash) != _SHA256_BYTES:
                await self._replace_bcrypt(row, password)
            return True
        return self._clock.now() < row.old_password_until and await self._matches(
            row.name, password, row.old_password_hash
        )

    async def _matches(self, name: str, password: str, hashed: bytes) -> bool:
        if len(hashed) == _SHA256_BYTES:
            return hmac.compare_digest(hash_of(password), hashed)
        if self._bcrypt_checks[name] >= limits.BCRYPT_CHECKS_OF_AN_ACCOUNT:
            raise Refused(429, "TooManyRequests", "This password is being checked. Try again.")
        self._bcrypt_checks[name] += 1
        try:
            return await asyncio.wrap_future(_BCRYPT_THREAD.submit(_is_bcrypt_of, password, hashed))
        finally:
            self._bcrypt_checks[name] -= 1

    async def _replace_bcrypt(self, row: ClientRow, password: str) -> None:
        async with self._store.writing() as writes:
            if await writes.client(row.name) == row:
                await writes.put_client(replace(row, password_hash=hash_of(password)))

    async def _note_use(self, name: str, created: float) -> None:
        now = self._clock.now()
        if now - self._use_noted.get((name, created), -math.inf) >= limits.LAST_USE_RESOLUTION:
            self._use_noted[name, created] = now
            with suppress(StoreFailed):
                async with self._store.writing() as writes:
                    await writes.note_use(name, now)


def _is_bcrypt_of(password: str, hashed: bytes) -> bool:
    # Imported late: only accounts from acme-dns need it.
    import bcrypt

    try:
        return bcrypt.checkpw(password.encode(), hashed)
    except ValueError:
        return False
