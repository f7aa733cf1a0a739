"""The store's one interface. The same statements run on either database."""

import json
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from sys import intern
from typing import Any

from msgspec.structs import astuple, replace

from solvers.model import limits
from solvers.standalone.errors import SetupError
from solvers.standalone.store.database import (
    Connection,
    Database,
    Line,
    StoreFailed,
)
from solvers.standalone.store.rows import (
    TABLES,
    Answer,
    AnswerChange,
    AnswerKind,
    ClientRow,
    RecordRow,
)
from solvers.standalone.store.sqlite import Sqlite

_KEYS = {AnswerKind.TOKEN: "token = $1 AND domain = $2", AnswerKind.TXT: "name = $1 AND value = $2"}
_RECORD_KEY = "name = $1 AND value = $2"
_CLIENTS = """SELECT c.*, coalesce(allow_from, ''), old_password, coalesce(old_password_until, 0)
    FROM clients c LEFT JOIN client_terms t ON t.name = c.name AND t.created = c.created"""
_RECORDS = """SELECT r.*, coalesce(life, 'first'), coalesce(remover, ''), coalesce(retry_at, 0)
    FROM records r LEFT JOIN record_states s ON s.name = r.name AND s.value = r.value"""


class Reads:
    def __init__(self, connection: Connection) -> None:
        self._run = connection.run
        self._run_many = connection.run_many

    async def client(self, name: str) -> ClientRow | None:
        rows = await self._run(_CLIENTS + " WHERE c.name = $1", name)
        return _client(rows[0]) if rows else None

    async def clients(self) -> list[ClientRow]:
        return [_client(row) for row in await self._run(_CLIENTS)]

    async def last_uses(self) -> dict[str, float]:
        return dict(await self._run("SELECT * FROM client_uses"))

    async def client_changes(self) -> list[dict[str, Any]]:
        return [json.loads(line) for (line,) in await self._run("SELECT * FROM client_changes")]

    async def is_done(self, step: str) -> bool:
        return bool(await self._run("SELECT 1 FROM done_once WHERE step = $1", step))

    async def answers(self, kind: AnswerKind) -> list[Answer]:
        return [_answer(*row) for row in await self._run(f"SELECT * FROM {kind}")]

    async def expired(self, kind: AnswerKind, now: float) -> list[Answer]:
        some = f"SELECT * FROM {kind} WHERE expires <= $1 LIMIT {limits.EXPIRED_IN_ONE_STEP}"
        return [_answer(*row) for row in await self._run(some, now)]

    async def builtin_values_of(self, name: str) -> list[Answer]:
        """Those at the name, and those that were written where its CNAME led."""
        rows = await self._run("SELECT * FROM builtin_values WHERE name = $1 OR origin = $1", name)
        return [_answer(*row) for row in rows]

    async def last_change(self) -> AnswerChange:
        (row,) = await self._run("SELECT * FROM answer_changes ORDER BY id DESC LIMIT 1")
        return _change(*row)

    async def changes_from(self, seen: AnswerChange) -> list[AnswerChange] | None:
        """`seen` and all after it. None if it is gone: too old, or undone by a restore."""
        rows = await self._run("SELECT * FROM answer_changes WHERE id >= $1 ORDER BY id", seen.id)
        changes = [_change(*row) for row in rows]
        return changes if changes[:1] == [seen] else None

    async def records(self, name: str | None = None) -> list[RecordRow]:
        where, arguments = (" WHERE r.name = $1", [name]) if name else ("", [])
        return [RecordRow(*row) for row in await self._run(_RECORDS + where, *arguments)]

    async def record(self, name: str, value: str) -> RecordRow | None:
        return next((row for row in await self.records(name) if row.value == value), None)

    async def count_records(self, client: str, name: str) -> Sequence[int]:
        """The client's, all, and those at the name."""
        counts = "count(*) FILTER (WHERE client = $1), count(*), count(*) FILTER (WHERE name = $2)"
        return list((await self._run(f"SELECT {counts} FROM records", client, name))[0])

    async def count(self, table: str) -> int:
        return int((await self._run(f"SELECT count(*) FROM {table}"))[0][0])

    async def everything(self) -> dict[str, Sequence[Any]]:
        tables = [table for table in TABLES if table != "answer_changes"]
        return {table: await self._run(f"SELECT * FROM {table}") for table in tables}


class Writes(Reads):
    """One transaction. Nobody else writes until it ends, so what it reads stays true."""

    async def put_client(self, row: ClientRow) -> None:
        for table in ("clients", "client_terms"):
            await self._run(f"DELETE FROM {table} WHERE name = $1", row.name)
        scope = " ".join(row.domains), " ".join(row.targets)
        await self.insert("clients", [(row.name, row.password_hash, *scope, row.created)])
        terms = " ".join(row.allow_from), row.old_password_hash, row.old_password_until
        await self.insert("client_terms", [(row.name, row.created, *terms)])

    async def delete_client(self, name: str) -> None:
        for table in ("clients", "client_terms", "client_uses"):
            await self._run(f"DELETE FROM {table} WHERE name = $1", name)

    async def note_use(self, name: str, now: float) -> None:
        await self._run("DELETE FROM client_uses WHERE name = $1", name)
        await self.insert("client_uses", [(name, now)])

    async def note_client_change(self, facts: dict[str, Any]) -> None:
        await self.insert("client_changes", [(json.dumps(facts),)])

    async def take_client_changes(self) -> list[dict[str, Any]]:
        changes = await self.client_changes()
        await self._run("DELETE FROM client_changes")
        return changes

    async def mark_done(self, step: str) -> None:
        await self._run("INSERT INTO done_once VALUES ($1) ON CONFLICT DO NOTHING", step)

    async def change_answers(
        self, kind: AnswerKind, put: Sequence[Answer] = (), remove: Sequence[Answer] = ()
    ) -> None:
        changed = [*(replace(answer, expires=0.0) for answer in remove), *put]
        keys = [(answer.key, answer.part) for answer in changed]
        await self._run_many(f"DELETE FROM {kind} WHERE {_KEYS[kind]}", keys)
        await self.insert(kind, [astuple(answer) for answer in put])
        last = (await self.last_change()).id
        numbered = [(n, kind.value, *astuple(one)) for n, one in enumerate(changed, last + 1)]
        await self.insert("answer_changes", numbered[-limits.STORE_CHANGES_KEPT :])
        oldest = last + len(changed) - limits.STORE_CHANGES_KEPT
        await self._run("DELETE FROM answer_changes WHERE id <= $1", oldest)

    async def put_record(self, row: RecordRow) -> None:
        await self._delete_from(("records", "record_states"), row)
        await self.insert("records", [(*row.key, row.zone, row.entry, row.client, row.expires)])
        await self.insert("record_states", [(*row.key, row.life, row.remover, row.retry_at)])

    async def delete_record(self, row: RecordRow) -> None:
        await self._delete_from(("records", "record_states", "open_writes"), row)

    async def put_open_write(self, row: RecordRow, writer: str, lands_by: float | None) -> None:
        """None closes it."""
        await self._run(
            f"DELETE FROM open_writes WHERE {_RECORD_KEY} AND writer = $3", *row.key, writer
        )
        if lands_by is not None:
            await self.insert("open_writes", [(*row.key, writer, lands_by)])

    async def open_writes_land_by(self, row: RecordRow) -> float:
        latest = f"SELECT coalesce(max(lands_by), 0) FROM open_writes WHERE {_RECORD_KEY}"
        return float((await self._run(latest, *row.key))[0][0])

    async def _delete_from(self, tables: Sequence[str], row: RecordRow) -> None:
        for table in tables:
            await self._run(f"DELETE FROM {table} WHERE {_RECORD_KEY}", *row.key)

    async def insert(self, table: str, rows: Sequence[Sequence[object]]) -> None:
        if rows:
            places = ", ".join(f"${number + 1}" for number in range(len(rows[0])))
            await self._run_many(f"INSERT INTO {table} VALUES ({places})", rows)


class Store:
    """Reads, writes and the mirror have a connection each, so that none holds up the others."""

    def __init__(self, database: Database) -> None:
        self.name, self.is_shared = database.name, database.is_shared
        self._database = database
        self._reader, self._writer, self._follower = (Line(database) for _ in range(3))

    async def prepare(self) -> None:
        async with self._writer.taken() as connection:
            await self._database.prepare(connection)

    @asynccontextmanager
    async def reading(self) -> AsyncIterator[Reads]:
        async with self._reader.taken() as connection:
            yield Reads(connection)

    @asynccontextmanager
    async def following(self, *, bulk: bool = False) -> AsyncIterator[Reads]:
        async with self._follower.taken(bulk=bulk) as connection:
            yield Reads(connection)

    @asynccontextmanager
    async def writing(self, *, bulk: bool = False) -> AsyncIterator[Writes]:
        async with self._writer.taken(bulk=bulk) as connection:
            await connection.begin_write()
            try:
                yield Writes(connection)
            except Exception:
                with suppress(StoreFailed):
                    await connection.run("ROLLBACK")
                raise
            await connection.run("COMMIT")

    async def verify(self) -> None:
        async with self.reading() as reads:
            await reads.last_change()
        await self._database.verify()

    async def close(self) -> None:
        for line in (self._reader, self._writer, self._follower):
            await line.close()


@asynccontextmanager
async def open_store(state_dir: Path, url: str | None = None) -> AsyncIterator[Store]:
    """PostgreSQL at `url`, or else SQLite in the folder. Its tables are made if need be."""
    database = _postgres(url) if url else Sqlite(state_dir)
    store = Store(database)
    try:
        if isinstance(database, Sqlite):
            database.create()
        await store.prepare()
        yield store
    except StoreFailed as error:
        remedy = "Check `store`" if url else "Check the file, or name another with --state-dir"
        raise SetupError(f"Cannot use {store.name}: {error}. {remedy}.") from None
    finally:
        await store.close()


def _postgres(url: str) -> Database:
    try:
        from solvers.standalone.store.postgresql import Postgres
    except ImportError:
        raise SetupError("A PostgreSQL store needs the extra: acme-solver[postgresql].") from None
    return Postgres(url)


def _answer(key: str, part: str, detail: str, client: str, expires: float) -> Answer:
    return Answer(key, part, detail, intern(client), expires)


def _change(number: int, kind: str, *answer: Any) -> AnswerChange:
    return AnswerChange(number, AnswerKind(kind), _answer(*answer))


def _client(row: Sequence[Any]) -> ClientRow:
    name, password, domains, targets, created, allow_from, old_password, until = row
    scope = tuple(domains.split()), tuple(targets.split())
    networks = tuple(allow_from.split())
    return ClientRow(name, password, *scope, created, networks, old_password or b"", until)
