"""Who may use the API, and for which names. Each request reads the store, so changes are live."""

import hashlib
import hmac
import json
import os
import re
import secrets
import sqlite3
import tempfile
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from solvers.model.text import printable, timestamp
from solvers.standalone import identifiers
from solvers.standalone.errors import Refused, SetupError
from solvers.standalone.store import transaction

ADMIN = "admin"

_is_client_name = re.compile(r"[a-z0-9][a-z0-9._-]{0,63}").fullmatch


@dataclass(frozen=True, slots=True)
class ApiClient:
    name: str
    domains: tuple[str, ...]
    targets: tuple[str, ...]
    created: float

    def require_domain(self, domain: str) -> None:
        if not identifiers.covers(self.domains, domain):
            raise Refused(
                403,
                "Forbidden",
                f"Client {self.name} may not answer for {domain}. "
                f"Its credential needs --domain {domain}.",
            )

    def may_write(self, record_name: str) -> bool:
        domain = identifiers.validated_domain(record_name)
        return identifiers.covers(self.targets, record_name) or (
            domain is not None and identifiers.covers(self.domains, domain)
        )

    def require_record(self, record_name: str) -> None:
        if not self.may_write(record_name):
            domain = identifiers.validated_domain(record_name)
            grant = f"--domain {domain}" if domain else f"--target {record_name}"
            raise Refused(
                403,
                "Forbidden",
                f"Client {self.name} may not write {record_name}. Its credential needs {grant}.",
            )

    def require_room(self, what: str, own: int, total: int, limit: int) -> None:
        """No client but the admin can take more than half of the store."""
        if total >= limit:
            cause = f"The store holds its limit of {limit} {what}."
        elif self.name != ADMIN and own >= (share := max(1, limit // 2)):
            cause = f"Client {self.name} holds its limit of {share} {what}."
        else:
            return
        raise Refused(507, "StoreFull", f"{cause} Clean some up, or raise max_{what}.")


class Credentials:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def add(
        self, name: str, domains: Iterable[str], targets: Iterable[str], *, replace: bool = False
    ) -> str:
        """Return the new credential, `name:password`. Only its hash is kept."""
        if not _is_client_name(name):
            raise SetupError(
                f"'{printable(name, 80)}' cannot name a client. Use at most 64 lower-case letters, "
                "digits, dots, hyphens and underscores."
            )
        try:
            scope = [" ".join(sorted(set(map(identifiers.pattern, p)))) for p in (domains, targets)]
        except ValueError as error:
            raise SetupError(f"{error}.") from None
        password = secrets.token_hex(32)
        with transaction(self._db):
            if not replace and any(client.name == name for client in self.all()):
                raise SetupError(f"Client {name} exists. Revoke it first, or choose another name.")
            self._db.execute(
                "REPLACE INTO clients VALUES (?, ?, ?, ?, ?)",
                (name, _hash(password), *scope, time.time()),
            )
            self._note("client.add", name, domains=scope[0], targets=scope[1])
        return f"{name}:{password}"

    def revoke(self, name: str) -> None:
        with transaction(self._db):
            if not any(client.name == name for client in self.all()):
                raise SetupError(
                    f"There is no client {printable(name, 80)}. See `serve clients list`."
                )
            self._db.execute("DELETE FROM clients WHERE name = ?", (name,))
            self._note("client.revoke", name)

    def all(self) -> list[ApiClient]:
        return [_client(row) for row in self._db.execute("SELECT * FROM clients ORDER BY name")]

    def authenticate(self, name: str, password: str) -> ApiClient | None:
        row = self._db.execute("SELECT * FROM clients WHERE name = ?", (name,)).fetchone()
        # An unknown name costs the same comparison as a known one.
        matches = hmac.compare_digest(_hash(password), row[1] if row else bytes(32))
        return _client(row) if row and matches else None

    def ensure_admin(self, credential_file: Path) -> None:
        """Make the admin's credential unless its file exists. A revoked one's file stays."""
        had_admin = self._db.execute("SELECT 1 FROM done_once WHERE step = 'admin'").fetchone()
        if credential_file.exists() and had_admin:
            return
        credential_file.unlink(missing_ok=True)
        _write_private(credential_file, self.add(ADMIN, ["*"], ["*"], replace=True) + "\n")
        self._db.execute("INSERT OR IGNORE INTO done_once VALUES ('admin')")

    def check_store(self) -> None:
        self._db.execute("SELECT 1 FROM clients LIMIT 1").fetchall()

    def take_changes(self) -> list[dict[str, Any]]:
        if not self._db.execute("SELECT 1 FROM client_changes").fetchone():
            return []
        with transaction(self._db):
            lines = self._db.execute("SELECT line FROM client_changes ORDER BY rowid").fetchall()
            self._db.execute("DELETE FROM client_changes")
        return [json.loads(line) for (line,) in lines]

    def _note(self, action: str, client: str, **facts: str) -> None:
        line = {
            "action": action,
            "client": client,
            "at": timestamp(time.time()),
            "uid": os.getuid(),
        }
        self._db.execute("INSERT INTO client_changes VALUES (?)", (json.dumps(line | facts),))


def _client(row: tuple[str, bytes, str, str, float]) -> ApiClient:
    name, _, domains, targets, created = row
    return ApiClient(name, tuple(domains.split()), tuple(targets.split()), created)


def _hash(password: str) -> bytes:
    # A password is 256 random bits, so a slow hash would add nothing but a way to load the server.
    return hashlib.sha256(password.encode()).digest()


def _write_private(path: Path, text: str) -> None:
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:
        draft.write(text)
        draft.flush()
        os.fsync(draft.fileno())
    Path(draft.name).replace(path)
