"""Every answer, in memory, so that the CA's requests never depend on the database.

Among several servers, what one has acknowledged every other must answer. So a writer waits
`MIRROR_LAG` between its commit and its reply, and a reader answers only from a copy that is at
most that much older than the request. However many requests come, that is a few reads a second.
"""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress

from solvers.model import limits
from solvers.standalone.store.database import StoreFailed
from solvers.standalone.store.queries import Store
from solvers.standalone.store.rows import Answer, AnswerChange, AnswerKind


class AnswerSet:
    """Expired answers stay until the store has removed them."""

    def __init__(self, answers: Iterable[Answer] = ()) -> None:
        self.held: Counter[str] = Counter()
        """How many each client has."""
        self._by_key: dict[str, tuple[Answer, ...]] = {}
        self._keys_below: Counter[str] = Counter()
        for answer in answers:
            self.apply(answer)

    def at(self, key: str) -> tuple[Answer, ...]:
        return self._by_key.get(key, ())

    def has_keys_below(self, name: str) -> bool:
        return name in self._keys_below

    def apply(self, change: Answer) -> None:
        before = self._by_key.pop(change.key, ())
        after = [change] if change.expires else []
        for answer in before:
            if answer.part == change.part:
                _count(self.held, answer.client, -1)
            else:
                after.append(answer)
        if change.expires:
            _count(self.held, change.client, 1)
        if after:
            self._by_key[change.key] = tuple(after)
        if "." in change.key and bool(after) != bool(before):
            for name in _ancestors(change.key):
                _count(self._keys_below, name, 1 if after else -1)


class Mirror:
    def __init__(self, store: Store) -> None:
        self.sets = {kind: AnswerSet() for kind in AnswerKind}
        self.failure: StoreFailed | None = None
        """Why the last read failed, if it did."""
        self._store = store
        self._seen: AnswerChange | None = None
        self._read_began = self._last_read_began = -math.inf
        self._read: asyncio.Task[None] | None = None

    def is_current(self) -> bool:
        """Whether a request can be answered without `await catch_up()`."""
        if not self._store.is_shared:
            return True
        age = time.monotonic() - self._last_read_began
        if age > limits.MIRROR_LAG / 2:
            # Reading ahead of need keeps a stream of requests from ever having to wait.
            self._reading()
        return age < limits.MIRROR_LAG or self._patience_left() <= 0

    @property
    def is_cut_off(self) -> bool:
        """Whether other servers may have answers that this one cannot learn of."""
        return self._store.is_shared and (bool(self.failure) or self._patience_left() <= 0)

    async def catch_up(self) -> None:
        """Wait for all that any server has acknowledged, unless the database is away."""
        needed = time.monotonic() - limits.MIRROR_LAG
        while self._last_read_began < needed and self._patience_left() > 0:
            await asyncio.wait([self._reading()], timeout=self._patience_left())

    async def refresh(self) -> None:
        """Take in all that is committed now. Raises `StoreFailed`."""
        needed = time.monotonic()
        while self._last_read_began < needed:
            await asyncio.shield(self._reading())
        if self.failure:
            raise StoreFailed(*self.failure.args)

    async def show_everywhere(self) -> None:
        """Return once every server answers with what has been committed here."""
        if self._store.is_shared:
            await asyncio.sleep(limits.MIRROR_LAG)
        else:
            await self.refresh()

    async def close(self) -> None:
        if read := self._read:
            read.cancel()
            with suppress(asyncio.CancelledError):
                await read

    def _patience_left(self) -> float:
        if not self._read:
            return math.inf
        patience = limits.MIRROR_PATIENCE_AFTER_FAILURE if self.failure else limits.MIRROR_PATIENCE
        return self._read_began + patience - time.monotonic()

    def _reading(self) -> asyncio.Task[None]:
        if self._read is None:
            self._read_began = time.monotonic()
            self._read = asyncio.create_task(self._read_once())
        return self._read

    async def _read_once(self) -> None:
        try:
            await self._update()
            self.failure = None
        except StoreFailed as failure:
            self.failure = failure
        except Exception as error:
            # Rows of a damaged store can hold anything.
            self.failure = StoreFailed(f"its rows cannot be read ({error!r})")
        finally:
            self._read, self._last_read_began = None, self._read_began

    async def _update(self) -> None:
        sets, changes = self.sets, None
        if self._seen:
            async with self._store.following() as reads:
                changes = await reads.changes_from(self._seen)
        while changes is None:
            async with self._store.following(bulk=True) as reads:
                # What is written while the tables are read is among the changes after this one.
                last = await reads.last_change()
                sets = {kind: AnswerSet(await reads.answers(kind)) for kind in AnswerKind}
                changes = await reads.changes_from(last)
        for change in changes[1:]:
            sets[change.kind].apply(change.answer)
        self.sets, self._seen = sets, changes[-1]


def _ancestors(name: str) -> Iterator[str]:
    while name := name.partition(".")[2]:
        yield name


def _count(counter: Counter[str], key: str, step: int) -> None:
    counter[key] += step
    if not counter[key]:
        del counter[key]
