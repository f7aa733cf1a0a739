"""Stored tokens, packed in memory, since asking SQLite costs half as much as a whole request.

A dict would take 300 bytes a token. This takes 64 and the domain, up to a fixed total.
"""

import os
import struct
from hashlib import blake2b

# Enough for 100,000 tokens whose domains average 30 characters.
MAX_BYTES = 9 * 1024 * 1024

_BUCKETS = 1 << 15
_KEY_BYTES = 12
# An entry is the token's key, the expiry, the thumbprint and the domain's length, then the domain.
_HEAD = struct.Struct(f"<{_KEY_BYTES}sd43sB")

Row = tuple[str, bytes, float]
"""The domain, the key authorization and the expiry."""


class TokenIndex:
    def __init__(self) -> None:
        self._buckets = [b""] * _BUCKETS
        # A client that could predict keys could fill one bucket, or plant a key in a thumbprint.
        self._salt = os.urandom(blake2b.SALT_SIZE)
        self._bytes = 0
        self._entries = 0

    def __len__(self) -> int:
        return self._entries

    def rows(self, token: str) -> list[Row]:
        asked = token.encode()
        key, number = self._place(asked)
        bucket, rows, end = self._buckets[number], [], 0
        while (start := bucket.find(key, end)) >= 0:
            _, expires, thumbprint, length = _HEAD.unpack_from(bucket, start)
            end = start + _HEAD.size + length
            rows.append((bucket[end - length : end].decode(), asked + b"." + thumbprint, expires))
        return rows

    def put(self, token: str, domain: str, key_authorization: str, expires: float) -> bool:
        """Add or replace. Return whether there was room."""
        key, number = self._place(token.encode())
        name = domain.encode()
        self._remove(key, number, name)
        thumbprint = key_authorization.rpartition(".")[2].encode()
        entry = _HEAD.pack(key, expires, thumbprint, len(name)) + name
        if self._bytes + len(entry) > MAX_BYTES:
            return False
        self._buckets[number] += entry
        self._bytes += len(entry)
        self._entries += 1
        return True

    def discard(self, token: str, domain: str) -> None:
        self._remove(*self._place(token.encode()), domain.encode())

    def _place(self, token: bytes) -> tuple[bytes, int]:
        key = blake2b(token, digest_size=_KEY_BYTES, salt=self._salt).digest()
        return key, hash(key) % _BUCKETS

    def _remove(self, key: bytes, number: int, name: bytes) -> None:
        bucket, end = self._buckets[number], 0
        while (start := bucket.find(key, end)) >= 0:
            length = _HEAD.unpack_from(bucket, start)[-1]
            end = start + _HEAD.size + length
            if bucket[end - length : end] == name:
                self._buckets[number] = bucket[:start] + bucket[end:]
                self._bytes -= end - start
                self._entries -= 1
                return
