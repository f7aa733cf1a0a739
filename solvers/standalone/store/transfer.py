"""Copying a SQLite store: to a file, or into PostgreSQL. The original stays as it is."""

from contextlib import suppress
from pathlib import Path

from solvers.standalone.errors import SetupError
from solvers.standalone.store.database import StoreFailed
from solvers.standalone.store.queries import Store, open_store
from solvers.standalone.store.sqlite import Sqlite, sole_server

_SQLITE_HEADER = b"SQLite format 3\0"


def back_up(state_dir: Path, copy: Path) -> None:
    original = _existing(state_dir)
    if copy.resolve().is_relative_to(state_dir.resolve()):
        raise SetupError(f"{copy} is in the state folder. Name a file elsewhere.")
    if _is_another_kind_of_file(copy):
        raise SetupError(f"{copy} exists and is not an earlier copy. Name another file.")
    try:
        original.back_up(copy)
    except StoreFailed as error:
        raise SetupError(f"Cannot copy {original.name} to {copy}: {error}.") from None


async def move(state_dir: Path, destination: Store) -> dict[str, int]:
    """All or nothing. Return the number of rows in each table."""
    _existing(state_dir)
    # What a running server acknowledged after the copy would be lost.
    with sole_server(state_dir):
        async with open_store(state_dir) as source, source.following(bulk=True) as reads:
            tables = await reads.everything()
        async with destination.writing(bulk=True) as writes:
            for table, rows in tables.items():
                if await writes.count(table):
                    raise SetupError(
                        "The PostgreSQL store is in use already. Name an empty database, and "
                        "move before any server starts on it."
                    )
                await writes.insert(table, rows)
    return {table: len(rows) for table, rows in tables.items()}


def _is_another_kind_of_file(path: Path) -> bool:
    # What cannot be read is reported when it is replaced, if that fails too.
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return not _SQLITE_HEADER.startswith(file.read(len(_SQLITE_HEADER)))
    return False


def _existing(state_dir: Path) -> Sqlite:
    database = Sqlite(state_dir)
    if not database.path.exists():
        raise SetupError(f"There is no store at {database.name}. Check --state-dir.")
    return database
