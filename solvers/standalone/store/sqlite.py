"""The default database: one file in the state folder, for one server."""

import asyncio
import fcntl
import os
import sqlite3
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from solvers.model import limits
from solvers.standalone.errors import SetupError
from solvers.standalone.store.database import Connection, StoreFailed
from solvers.standalone.store.rows import FORMAT_VERSION, TABLES, require_known_format, schema

DATABASE_FILE = "state.db"

T = TypeVar("T")


class _SqliteConnection:
    """It has a thread of its own, so that neither a lock nor a slow disk keeps the CA waiting."""

    is_open = True
    _db: sqlite3.Connection

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "store")

    async def open(self, path: Path) -> None:
        self._db = await self._in_thread(lambda: connect_to_file(path))

    async def run(self, statement: str, *arguments: object) -> Sequence[Any]:
        statement = statement.replace("$", "?")
        return await self._in_thread(lambda: self._db.execute(statement, arguments).fetchall())

    async def run_many(self, statement: str, rows: Sequence[Sequence[object]]) -> None:
        await self._in_thread(lambda: self._db.executemany(statement.replace("$", "?"), rows))

    async def begin_write(self) -> None:
        await self.run("BEGIN IMMEDIATE")

    async def close(self) -> None:
        # Shielded, since a close that is dropped from the queue would leave the store locked.
        await asyncio.shield(self._in_thread(self._db.close))
        self._thread.shutdown(wait=False)

    async def _in_thread(self, work: Callable[[], T]) -> T:
        with _as_store_failure():
            return await asyncio.wrap_future(self._thread.submit(work))


class Sqlite:
    is_shared = False

    def __init__(self, state_dir: Path) -> None:
        self.path = state_dir / DATABASE_FILE
        self.name = str(self.path)

    def create(self) -> None:
        with _as_store_failure():
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not self.path.exists():
                # SQLite gives its journal files the mode of this one.
                self.path.touch(mode=0o600)

    async def connect(self) -> Connection:
        connection = _SqliteConnection()
        await connection.open(self.path)
        await connection.run("PRAGMA synchronous = FULL")
        return connection

    async def prepare(self, connection: Connection) -> None:
        ((version,),) = await connection.run("PRAGMA user_version")
        require_known_format(self.name, version)
        # Readers never wait for a writer.
        await connection.run("PRAGMA journal_mode = WAL")
        present = {name for (name,) in await connection.run("SELECT name FROM sqlite_master")}
        if TABLES.keys() - present:
            await connection.begin_write()
            for statement in schema("BLOB", "REAL"):
                await connection.run(statement)
            await connection.run(f"PRAGMA user_version = {FORMAT_VERSION}")
            await connection.run("COMMIT")

    async def verify(self) -> None:
        await asyncio.to_thread(_verify, self.path)

    def back_up(self, copy: Path) -> None:
        """A server may be writing meanwhile. An earlier copy is replaced only by a sound one."""
        with _as_store_failure(), tempfile.TemporaryDirectory(dir=copy.parent) as folder:
            draft = Path(folder, DATABASE_FILE)
            draft.touch(mode=0o600)
            with closing(connect_to_file(self.path)) as db, closing(connect_to_file(draft)) as to:
                db.backup(to)
            _verify(draft)
            draft.replace(copy)


def connect_to_file(path: Path, mode: str = "rw") -> sqlite3.Connection:
    """A file that has vanished is an error, and is not replaced by an empty one."""
    uri = f"{path.absolute().as_uri()}?mode={mode}"
    return sqlite3.connect(uri, timeout=limits.STORE_LOCK_SECONDS, isolation_level=None, uri=True)


def _verify(path: Path) -> None:
    # A new connection has no cached pages that could hide the file's state.
    with _as_store_failure(), closing(connect_to_file(path)) as db:
        (verdict,) = db.execute("PRAGMA quick_check(1)").fetchone()
    if verdict != "ok":
        raise StoreFailed(f"the database is malformed ({verdict.splitlines()[-1]})")


@contextmanager
def _as_store_failure() -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        raise StoreFailed(getattr(error, "strerror", None) or str(error)) from None


@contextmanager
def sole_server(state_dir: Path) -> Iterator[None]:
    """A server on SQLite answers from memory without asking whether another has written."""
    folder = os.open(state_dir, os.O_RDONLY)
    try:
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SetupError(
                f"Another server is using {state_dir}. Stop it, or give this one its own "
                "--state-dir."
            ) from None
        yield
    finally:
        os.close(folder)
