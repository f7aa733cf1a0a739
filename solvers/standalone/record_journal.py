"""The rows of values that go to providers. The row is the truth, since other servers act on it too.

A row is live until it expires or is cleaned up. From then on it is leaving, and never live again:
the same value, presented once more, gets a new `life` after it has been removed.
Any server may write a live value, and notes that first. One that removes a value first claims its
row, and the row stays until a removal has begun after the last write that may land.
"""

import secrets
from collections.abc import Callable

from solvers.clock import Clock
from solvers.model import limits
from solvers.standalone.answers import name_is_full
from solvers.standalone.errors import Refused
from solvers.standalone.permissions import ApiClient
from solvers.standalone.store import RecordRow, Store
from solvers.standalone.store.queries import Writes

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
        self._me = new_id()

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

    async def begin_write(
        self, new: RecordRow, client: ApiClient | None, writer: str, lands_in: float
    ) -> RecordRow:
        """Without a `life` the row is new, and counts against the client's room."""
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
                if at_name >= limits.MAX_VALUES_PER_NAME:
                    raise name_is_full(new.name)
                row = new._replace(life=new_id())
            await writes.put_record(row)
            await writes.put_open_write(row, writer, self._clock.now() + lands_in)
        return row

    async def end_write(self, written: RecordRow, writer: str, lands_in: float | None) -> bool:
        """Whether it is still wanted. If another server's removal came first, it is repeated."""
        async with self._store.writing() as writes:
            row, now = await writes.record(*written.key), self._clock.now()
            await writes.put_open_write(
                written, writer, None if lands_in is None else now + lands_in
            )
            if row and not self.is_leaving(row):
                return row.life == written.life
            if not (row and row.remover):
                row = (row or written)._replace(remover="", retry_at=now)
            if row.remover != self._me:
                await writes.put_record(row._replace(life=new_id()))
        return False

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
            claimed = {
                r.key: await self._claim(writes, r) for r in due[: limits.EXPIRED_IN_ONE_STEP]
            }
        return [claimed.get(row.key, row) for row in rows], list(claimed)

    async def release(self, claimed: RecordRow, again_in: float) -> None:
        """After a removal that failed."""
        async with self._store.writing() as writes:
            if row := await writes.record(*claimed.key):
                await self._release(writes, row, self._clock.now() + again_in)

    async def finish(self, claimed: RecordRow, took: float, heir: RecordRow | None = None) -> bool:
        """After a removal. True if the row is gone. One that must stay becomes `heir`, if any."""
        began = self._clock.now() - took
        async with self._store.writing() as writes:
            if not (row := await writes.record(*claimed.key)):
                return True
            lands_by = await writes.open_writes_land_by(row)
            if row.life != claimed.life:
                await self._release(writes, row, self._clock.now())
            elif lands_by <= began:
                await writes.delete_record(row)
                return True
            elif heir:
                await writes.put_record(heir._replace(life=new_id(), remover="", retry_at=0.0))
            else:
                await self._release(writes, row, lands_by)
        return False

    async def drop(self, unusable: RecordRow) -> None:
        async with self._store.writing() as writes:
            if (row := await writes.record(*unusable.key)) and row.life == unusable.life:
                await writes.delete_record(row)

    async def _release(self, writes: Writes, row: RecordRow, retry_at: float) -> None:
        if row.remover == self._me:
            await writes.put_record(row._replace(remover="", retry_at=retry_at))

    async def _claim(self, writes: Writes, row: RecordRow) -> RecordRow:
        now = self._clock.now()
        ends = min(row.expires, now)
        row = row._replace(
            expires=ends, remover=self._me, retry_at=now + limits.REMOVAL_CLAIM_LASTS
        )
        await writes.put_record(row)
        return row


def new_id() -> str:
    return secrets.token_hex(8)
