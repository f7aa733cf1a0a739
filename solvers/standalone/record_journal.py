"""The rows of values that go to providers. The row is the truth, since other servers act on it too.

A row is live until it expires or is cleaned up. From then on it is leaving, and never live again:
the same value, presented once more, gets a new row with a new `life` after the old one is gone.
Any server may write a live value. One that removes a value first claims its row.
"""

import secrets
from collections.abc import Callable

from solvers.clock import Clock
from solvers.standalone.answers import MAX_VALUES_PER_NAME, name_is_full
from solvers.standalone.errors import Refused
from solvers.standalone.permissions import ApiClient
from solvers.standalone.store import RecordRow, Store
from solvers.standalone.store.queries import EXPIRED_IN_ONE_STEP, Writes

# Longer than one try at a removal. After it, a server that died holds nobody up.
CLAIM_SECONDS = 30.0

Key = tuple[str, str]
"""The name and the value, as the client asked."""


def withdrawn() -> Refused:
    return Refused(
        409, "Withdrawn", "The value was cleaned up or expired while this request waited."
    )


class RecordJournal:
    """Each call is one transaction, and calls return in the order of their commits."""

    def __init__(self, store: Store, clock: Clock, limit: int) -> None:
        self._store = store
        self._clock = clock
        self._limit = limit
        self._me = secrets.token_hex(8)

    def is_leaving(self, row: RecordRow) -> bool:
        return bool(row.retry_at) or row.expires <= self._clock.now()

    def is_claimed_elsewhere(self, row: RecordRow) -> bool:
        return row.remover not in ("", self._me) and self._clock.now() < row.retry_at

    async def renew(self, key: Key, expires: float) -> RecordRow | None:
        """Extend a live row. One that is leaving is claimed, unless another server has it."""
        async with self._store.writing() as writes:
            row = await writes.record(*key)
            if row and not self.is_leaving(row):
                await writes.put_record(row := row._replace(expires=expires))
            elif row and not self.is_claimed_elsewhere(row):
                row = await self._claim(writes, row)
        return row

    async def save(self, new: RecordRow, client: ApiClient | None) -> RecordRow:
        """Before a write. Without a `life` it is new, and counts against the client's room."""
        async with self._store.writing() as writes:
            if row := await writes.record(*new.key):
                # Two servers may place the same value at once, but neither may lose the other's.
                is_ours = row.life == new.life or row.entry == new.entry
                if self.is_leaving(row) or not is_ours:
                    raise withdrawn()
                row = row._replace(entry=new.entry)
            elif new.life or not client:
                raise withdrawn()
            else:
                own, total, at_name = await writes.count_records(client.name, new.name)
                client.require_room("records", own, total, self._limit)
                if at_name >= MAX_VALUES_PER_NAME:
                    raise name_is_full(new.name)
                row = new._replace(life=_new_life())
            await writes.put_record(row)
        return row

    async def require_still_wanted(self, written: RecordRow) -> None:
        """After a write. Another server's removal may have come first, so it must be repeated."""
        async with self._store.writing() as writes:
            row = await writes.record(*written.key)
            if row and not self.is_leaving(row):
                if row.life == written.life:
                    return
            elif not row or row.remover != self._me:
                again = row or written._replace(remover="", retry_at=self._clock.now())
                await writes.put_record(again._replace(life=_new_life()))
        raise withdrawn()

    async def remove_again(self, gone: RecordRow, seconds: float) -> None:
        """Another server has removed it, unaware of a write of ours that may still land."""
        async with self._store.writing() as writes:
            if not await writes.record(*gone.key):
                retry_at = self._clock.now() + seconds
                await writes.put_record(
                    gone._replace(life=_new_life(), remover="", retry_at=retry_at)
                )

    async def claim(self, key: Key) -> RecordRow | None:
        """For a client's cleanup, which does not wait for a server that may be dead."""
        async with self._store.writing() as writes:
            row = await writes.record(*key)
            return await self._claim(writes, row) if row else None

    async def is_empty(self) -> bool:
        """Unlike the other calls, it does not take the writers' turn."""
        async with self._store.reading() as reads:
            return not await reads.count("records")

    async def claim_due(
        self, can_remove: Callable[[RecordRow], bool]
    ) -> tuple[list[RecordRow], list[Key]]:
        """All rows, and the keys of those that were claimed."""
        async with self._store.writing() as writes:
            rows, now = await writes.records(), self._clock.now()
            due = [r for r in rows if (r.retry_at or r.expires) <= now and can_remove(r)]
            # Those that have waited longest go first, so that failing ones starve no other.
            due.sort(key=lambda row: row.retry_at or row.expires)
            claimed = {r.key: await self._claim(writes, r) for r in due[:EXPIRED_IN_ONE_STEP]}
        return [claimed.get(row.key, row) for row in rows], list(claimed)

    async def release(self, claimed: RecordRow, again_in: float | None) -> bool:
        """End a try at a removal: delete the row, or set when to try again. True if it is gone."""
        async with self._store.writing() as writes:
            if not (row := await writes.record(*claimed.key)):
                return True
            if row.life == claimed.life and again_in is None:
                await writes.delete_record(*row.key)
                return True
            if row.remover == self._me:
                retry_at = self._clock.now() + (again_in or 0.0)
                await writes.put_record(row._replace(remover="", retry_at=retry_at))
        return False

    async def _claim(self, writes: Writes, row: RecordRow) -> RecordRow:
        now = self._clock.now()
        ends = min(row.expires, now)
        row = row._replace(expires=ends, remover=self._me, retry_at=now + CLAIM_SECONDS)
        await writes.put_record(row)
        return row


def _new_life() -> str:
    return secrets.token_hex(8)
