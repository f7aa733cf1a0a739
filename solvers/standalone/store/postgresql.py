"""The database that any number of servers can share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import asyncpg

from solvers.model import limits
from solvers.model.text import printable
from solvers.standalone.store.database import Connection, StoreFailed
from solvers.standalone.store.rows import FORMAT_VERSION, TABLES, require_known_format, schema

# Writers take turns, so that changes are committed in the order of their numbers. The limits keep
# a server that froze in its turn from stopping the others.
_BEGIN_WRITE = f"""BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL lock_timeout = '{limits.STORE_LOCK_SECONDS}s';
    SET LOCAL idle_in_transaction_session_timeout = '{limits.STORE_QUERY_SECONDS}s';
    SELECT pg_advisory_xact_lock(hashtext('acme-solver ' || current_schema()))"""


class _PostgresConnection:
    def __init__(self, connection: Any) -> None:
        self._connection = connection

    @property
    def is_open(self) -> bool:
        return not self._connection.is_closed()

    async def run(self, statement: str, *arguments: object) -> Sequence[Any]:
        with _as_store_failure():
            return [tuple(row) for row in await self._connection.fetch(statement, *arguments)]

    async def run_many(self, statement: str, rows: Sequence[Sequence[object]]) -> None:
        with _as_store_failure():
            await self._connection.executemany(statement, rows)

    async def begin_write(self) -> None:
        with _as_store_failure():
            await self._connection.execute(_BEGIN_WRITE)

    async def close(self) -> None:
        self._connection.terminate()


class Postgres:
    name = "the PostgreSQL store"
    is_shared = True

    def __init__(self, url: str) -> None:
        self._url = url

    async def connect(self) -> Connection:
        with _as_store_failure():
            try:
                return _PostgresConnection(await asyncpg.connect(self._url))
            except (ValueError, LookupError, OverflowError) as error:
                if isinstance(error, OSError):
                    raise
                # The driver's own message may quote a part of the password.
                raise StoreFailed(
                    "its URL cannot be read; percent-encode special characters in the password"
                ) from None

    async def prepare(self, connection: Connection) -> None:
        await connection.begin_write()
        listed = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
        present = {name for (name,) in await connection.run(listed)}
        if "store_format" not in present:
            if taken := sorted(present & TABLES.keys()):
                raise StoreFailed(f"its table {taken[0]} is another program's")
            await connection.run(f"CREATE TABLE store_format AS SELECT {FORMAT_VERSION} AS version")
        ((version,),) = await connection.run("SELECT version FROM store_format")
        require_known_format("The PostgreSQL store", version)
        if TABLES.keys() - present:
            for statement in schema("BYTEA", "DOUBLE PRECISION"):
                await connection.run(statement)
        await connection.run("COMMIT")

    async def verify(self) -> None:
        """Its files are for its own administrator to watch."""


@contextmanager
def _as_store_failure() -> Iterator[None]:
    try:
        yield
    except (
        OSError,
        asyncpg.PostgresError,
        asyncpg.InterfaceError,
        asyncpg.InternalClientError,
    ) as error:
        raise StoreFailed(printable(str(error), 200) or type(error).__name__) from None
