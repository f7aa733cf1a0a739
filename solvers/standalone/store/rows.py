"""The tables, and their rows as values.

Within a format, tables are only added and never changed, so earlier releases can still open it.
"""

from enum import StrEnum
from typing import NamedTuple

import msgspec

from solvers.standalone.errors import SetupError

FORMAT_VERSION = 1

TABLES = {
    "clients": """name TEXT PRIMARY KEY, password_sha256 {bytes} NOT NULL,
        domains TEXT NOT NULL, targets TEXT NOT NULL, created {time} NOT NULL""",
    # `created` keeps a later client of the same name from inheriting these.
    "client_terms": """name TEXT PRIMARY KEY, created {time} NOT NULL, allow_from TEXT NOT NULL,
        old_password {bytes} NOT NULL, old_password_until {time} NOT NULL""",
    "client_uses": "name TEXT PRIMARY KEY, last_used {time} NOT NULL",
    # Changes of clients that no server has written to its audit log yet.
    "client_changes": "line TEXT NOT NULL",
    # Set-up that a later start must not repeat, such as making the admin's credential.
    "done_once": "step TEXT PRIMARY KEY",
    "tokens": """token TEXT, domain TEXT, key_authorization TEXT NOT NULL,
        client TEXT NOT NULL, expires {time} NOT NULL, PRIMARY KEY (token, domain)""",
    "builtin_values": """name TEXT, value TEXT, origin TEXT NOT NULL,
        client TEXT NOT NULL, expires {time} NOT NULL, PRIMARY KEY (name, value)""",
    # The latest changes of the two tables above, from which each server updates its memory.
    "answer_changes": """id BIGINT PRIMARY KEY, kind TEXT NOT NULL, key TEXT NOT NULL,
        part TEXT NOT NULL, detail TEXT NOT NULL, client TEXT NOT NULL, expires {time} NOT NULL""",
    "records": """name TEXT, value TEXT, zone TEXT NOT NULL, entry TEXT NOT NULL,
        client TEXT NOT NULL, expires {time} NOT NULL, PRIMARY KEY (name, value)""",
    "record_states": """name TEXT, value TEXT, life TEXT NOT NULL, remover TEXT NOT NULL,
        retry_at {time} NOT NULL, PRIMARY KEY (name, value)""",
    # Writes to a provider whose end nobody has seen. A removal before `lands_by` is not the last.
    "open_writes": """name TEXT, value TEXT, writer TEXT, lands_by {time} NOT NULL,
        PRIMARY KEY (name, value, writer)""",
}
_INDEXES = {
    "tokens_by_expiry": "tokens (expires, client)",
    "builtin_values_by_expiry": "builtin_values (expires)",
    "builtin_values_by_origin": "builtin_values (origin)",
}


def schema(bytes_type: str, time_type: str) -> list[str]:
    """Statements that bring an empty database, or one of an earlier release, up to date."""
    tables = (
        f"CREATE TABLE IF NOT EXISTS {name} ({columns.format(bytes=bytes_type, time=time_type)})"
        for name, columns in TABLES.items()
    )
    indexes = (f"CREATE INDEX IF NOT EXISTS {name} ON {what}" for name, what in _INDEXES.items())
    # A reader finds its place in the changes by the last one that it saw, so there is always one.
    first = "INSERT INTO answer_changes VALUES (0, 'tokens', '', '', '', '', 0)"
    return [*tables, *indexes, first + " ON CONFLICT DO NOTHING"]


def require_known_format(name: str, version: int) -> None:
    if version > FORMAT_VERSION:
        raise SetupError(
            f"{name} has format {version}, and this release reads format {FORMAT_VERSION}. "
            "Upgrade acme-solver, or use another store."
        )


class AnswerKind(StrEnum):
    """The value is the table's name."""

    TOKEN = "tokens"
    TXT = "builtin_values"


class Answer(msgspec.Struct, frozen=True, gc=False):
    """Something that the server itself shows to the CA."""

    key: str
    """What the CA asks for: a token, or a DNS name."""
    part: str
    """What tells the answers under one key apart: the token's domain, or the TXT value."""
    detail: str
    """The key authorization, or the name whose CNAME leads to the TXT value."""
    client: str
    expires: float
    """In a change, zero means that the answer was removed."""


class AnswerChange(NamedTuple):
    id: int
    kind: AnswerKind
    answer: Answer


class ClientRow(msgspec.Struct, frozen=True):
    name: str
    password_hash: bytes
    """SHA-256, or bcrypt for an account from acme-dns that has not been used since."""
    domains: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    created: float = 0.0
    allow_from: tuple[str, ...] = ()
    old_password_hash: bytes = b""
    old_password_until: float = 0.0


class RecordRow(NamedTuple):
    """A TXT value that may be at a provider."""

    name: str
    value: str
    zone: str
    entry: str
    client: str
    expires: float
    life: str = ""
    """Tells this row from an earlier or later one of the same name and value."""
    remover: str = ""
    """The server that is removing it."""
    retry_at: float = 0.0
    """Once a removal has begun: when the next try is due."""

    @property
    def key(self) -> tuple[str, str]:
        return self.name, self.value
