"""The little that SQLite and PostgreSQL must each provide. All queries are common to both."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, Protocol

from solvers.model import limits


class StoreFailed(Exception):
    """The database is away, locked or damaged. The text is the cause, and holds no password."""


class Connection(Protocol):
    """Statements name their arguments $1, $2 and so on. Each call may raise `StoreFailed`."""

    @property
    def is_open(self) -> bool: ...

    async def run(self, statement: str, *arguments: object) -> Sequence[Any]: ...

    async def run_many(self, statement: str, rows: Sequence[Sequence[object]]) -> None: ...

    async def begin_write(self) -> None:
        """Start a transaction, once no other connection is in one."""

    async def close(self) -> None:
        """Whatever is not committed is undone."""


class Database(Protocol):
    name: str
    is_shared: bool
    """Whether other servers may be answering from it."""

    async def connect(self) -> Connection: ...

    async def prepare(self, connection: Connection) -> None:
        """Make the tables that are missing. Raises `SetupError` for a newer format."""

    async def verify(self) -> None:
        """Look for damage that an ordinary query would not meet."""


class Line:
    """A connection that its users take in turns. After a failure it is made anew."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._connection: Connection | None = None
        self._turn = asyncio.Lock()

    @asynccontextmanager
    async def taken(self, *, bulk: bool = False) -> AsyncIterator[Connection]:
        seconds = limits.STORE_BULK_SECONDS if bulk else limits.STORE_QUERY_SECONDS
        try:
            async with asyncio.timeout(seconds), self._turn:
                if not (self._connection and self._connection.is_open):
                    self._connection = await self._database.connect()
                try:
                    yield self._connection
                except (StoreFailed, asyncio.CancelledError):
                    await self.close()
                    raise
        except TimeoutError:
            raise StoreFailed(f"it did not answer within {seconds:g} s") from None

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await connection.close()
