"""Where HTTP-01 answers come from: the store, a webroot, or an account's thumbprint."""

import os
import stat
from collections.abc import Mapping
from pathlib import Path

from solvers.clock import Clock
from solvers.http01.responder import CHALLENGE_PATH, Find
from solvers.model import limits, name_patterns
from solvers.standalone import identifiers
from solvers.standalone.store import AnswerKind
from solvers.standalone.store.mirror import Mirror


class StoredTokens:
    def __init__(self, mirror: Mirror, clock: Clock) -> None:
        self._mirror = mirror
        self._clock = clock

    def find(self, token: str, host: str) -> tuple[str, bytes] | None:
        found, now = None, self._clock.now()
        for answer in self._mirror.sets[AnswerKind.TOKEN].at(token):
            if answer.expires > now:
                found = answer.part, answer.detail.encode()
                if answer.part == host:
                    break
        return found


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
            return os.read(descriptor, limits.WEBROOT_FILE_BYTES)
        finally:
            os.close(descriptor)


class Thumbprints:
    """Stateless answers: any token, joined to the thumbprint of the account that owns the host."""

    def __init__(self, thumbprints: Mapping[str, str]) -> None:
        """`thumbprints` maps domain patterns to thumbprints."""
        self._thumbprints = thumbprints
        self._only_pattern = next(iter(thumbprints)) if len({*thumbprints.values()}) == 1 else None

    def find(self, token: str, host: str) -> tuple[str, bytes] | None:
        for pattern in name_patterns.patterns_covering(host):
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
