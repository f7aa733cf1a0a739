"""Where HTTP-01 answers come from: the store, a webroot, or an account's thumbprint."""

import os
import sqlite3
import stat
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from solvers.clock import Clock
from solvers.http01.responder import CHALLENGE_PATH, Find
from solvers.standalone import identifiers
from solvers.standalone.audit import audit
from solvers.standalone.credentials import ApiClient
from solvers.standalone.store import transaction

_MAX_FILE_BYTES = 256
_EXPIRED_IN_ONE_STEP = 200


class Tokens:
    """Tokens added through the API. They are answered from memory."""

    def __init__(self, db: sqlite3.Connection, clock: Clock, lifetime: float, limit: int) -> None:
        self._db = db
        self._clock = clock
        self._lifetime = lifetime
        self._limit = limit
        self._held = Counter(dict(db.execute("SELECT client, count(*) FROM tokens GROUP BY 1")))
        self._live: dict[str, dict[str, tuple[str, float]]] = {}
        for token, domain, body, _, expires in db.execute("SELECT * FROM tokens"):
            self._live.setdefault(token, {})[domain] = body, expires

    def count(self) -> int:
        return self._held.total()

    def find(self, token: str, host: str) -> tuple[str, bytes] | None:
        found, now = None, self._clock.now()
        for domain, (body, expires) in self._live.get(token, {}).items():
            if expires > now:
                found = domain, body.encode()
                if domain == host:
                    break
        return found

    def present(
        self, client: ApiClient, domain: str, token: str, key_authorization: str, peer: str
    ) -> None:
        client.require_domain(domain)
        owner = self._owner(token, domain)
        if owner is None:
            client.require_room("tokens", self._held[client.name], self.count(), self._limit)
        expires = self._clock.now() + self._lifetime
        self._db.execute(
            "REPLACE INTO tokens VALUES (?, ?, ?, ?, ?)",
            (token, domain, key_authorization, client.name, expires),
        )
        self._live.setdefault(token, {})[domain] = key_authorization, expires
        if owner is not None:
            self._held[owner] -= 1
        self._held[client.name] += 1
        audit("http01.present", client=client.name, peer=peer, domain=domain, token=token[:8])

    def clean_up(self, client: ApiClient, domain: str, token: str, peer: str) -> None:
        client.require_domain(domain)
        if (owner := self._owner(token, domain)) is not None:
            self._db.execute("DELETE FROM tokens WHERE token = ? AND domain = ?", (token, domain))
            self._forget(token, domain)
            self._held[owner] -= 1
            audit("http01.cleanup", client=client.name, peer=peer, domain=domain, token=token[:8])

    def expire_some(self) -> bool:
        """Remove few enough that requests do not wait. Return whether there were any."""
        expired = self._db.execute(
            "SELECT token, domain, client FROM tokens WHERE expires <= ? LIMIT ?",
            (self._clock.now(), _EXPIRED_IN_ONE_STEP),
        ).fetchall()
        if expired:
            with transaction(self._db):
                self._db.executemany(
                    "DELETE FROM tokens WHERE token = ? AND domain = ? AND client = ?", expired
                )
        for token, domain, client in expired:
            self._forget(token, domain)
            self._held[client] -= 1
            audit("http01.expire", client=client, domain=domain, token=token[:8])
        return bool(expired)

    def _forget(self, token: str, domain: str) -> None:
        del self._live[token][domain]
        if not self._live[token]:
            del self._live[token]

    def _owner(self, token: str, domain: str) -> str | None:
        row = self._db.execute(
            "SELECT client FROM tokens WHERE token = ? AND domain = ?", (token, domain)
        ).fetchone()
        return str(row[0]) if row else None


class Webroot:
    """Files that a client writes. Only a token's key authorization can ever be served."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def find(self, token: str, host: str) -> tuple[str, bytes] | None:
        try:
            body = self._read(token).strip()
            identifiers.check_key_authorization(token, body.decode("ascii"))
        except (OSError, ValueError):
            return None
        return host, body

    def _read(self, token: str) -> bytes:
        """No link below the root is followed, and a pipe or device is not waited for."""
        descriptor = os.open(self._root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for part in (*CHALLENGE_PATH.strip("/").split("/"), token):
                flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
                parent, descriptor = descriptor, os.open(part, flags, dir_fd=descriptor)
                os.close(parent)
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                return b""
            return os.read(descriptor, _MAX_FILE_BYTES)
        finally:
            os.close(descriptor)


class Thumbprints:
    """Stateless answers: any token, joined to the thumbprint of the account that owns the host."""

    def __init__(self, thumbprints: Mapping[str, str]) -> None:
        """`thumbprints` maps domain patterns to thumbprints."""
        self._thumbprints = thumbprints
        self._only_pattern = next(iter(thumbprints)) if len({*thumbprints.values()}) == 1 else None

    def find(self, token: str, host: str) -> tuple[str, bytes] | None:
        for pattern in identifiers.patterns_covering(host):
            if pattern in self._thumbprints:
                return host, f"{token}.{self._thumbprints[pattern]}".encode()
        # With one account the answer is known even so, which serves `--host-check off`.
        if self._only_pattern is None:
            return None
        return self._only_pattern, f"{token}.{self._thumbprints[self._only_pattern]}".encode()


def first_of(sources: list[Find]) -> Find:
    """Ask each source about a well-formed token. An answer for the host asked for comes first."""

    def find(token: str, host: str) -> tuple[str, bytes] | None:
        for_another_host = None
        if identifiers.is_token(token):
            for source in sources:
                if found := source(token, host):
                    if found[0] == host:
                        return found
                    for_another_host = for_another_host or found
        return for_another_host

    return find
