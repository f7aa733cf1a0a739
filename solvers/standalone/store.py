"""The state folder and its SQLite database. A write is on disk before its call returns."""

import fcntl
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from solvers.standalone.errors import SetupError

FORMAT_VERSION = 1
DATABASE_FILE = "state.db"

_SCHEMA = (
    """CREATE TABLE clients (
        name TEXT PRIMARY KEY, password_sha256 BLOB NOT NULL,
        domains TEXT NOT NULL, targets TEXT NOT NULL, created REAL NOT NULL)""",
    # Set-up that a later start must not repeat, such as making the admin's credential.
    "CREATE TABLE done_once (step TEXT PRIMARY KEY)",
    # Changes that `serve clients` made and the server has yet to write to its audit log.
    "CREATE TABLE client_changes (line TEXT NOT NULL)",
    """CREATE TABLE tokens (
        token TEXT, domain TEXT, key_authorization TEXT NOT NULL,
        client TEXT NOT NULL, expires REAL NOT NULL,
        PRIMARY KEY (token, domain)) WITHOUT ROWID""",
    "CREATE INDEX tokens_by_expiry ON tokens (expires, client)",
    """CREATE TABLE records (
        name TEXT, value TEXT, zone TEXT NOT NULL, entry TEXT NOT NULL,
        client TEXT NOT NULL, expires REAL NOT NULL,
        PRIMARY KEY (name, value))""",
)


def open_store(state_dir: Path) -> sqlite3.Connection:
    """Open the database in autocommit mode, making it if need be."""
    path = state_dir / DATABASE_FILE
    try:
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not path.exists():
            # SQLite gives its journal files the mode of this one.
            path.touch(mode=0o600)
        db = sqlite3.connect(path, isolation_level=None)
        try:
            _prepare(db, path)
        except BaseException:
            db.close()
            raise
    except (OSError, sqlite3.Error) as error:
        cause = getattr(error, "strerror", None) or error
        raise SetupError(
            f"Cannot use {path}: {cause}. Check the file, or name another folder with --state-dir."
        ) from None
    return db


def _prepare(db: sqlite3.Connection, path: Path) -> None:
    db.execute("PRAGMA synchronous = FULL")
    # The tokens have their own copy in memory, and all else is small or seldom read.
    db.execute("PRAGMA cache_size = -256")
    with transaction(db):
        (version,) = db.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise SetupError(
                f"{path} has format {version}, and this release reads format {FORMAT_VERSION}. "
                "Upgrade acme-solver, or name another folder with --state-dir."
            )
        if version == 0:
            for statement in _SCHEMA:
                db.execute(statement)
            db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
    # Readers never wait for a writer, so `serve clients` cannot delay the CA.
    db.execute("PRAGMA journal_mode = WAL")


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield


@contextmanager
def sole_server(state_dir: Path) -> Iterator[None]:
    """Two servers on one folder would remove each other's records."""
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
