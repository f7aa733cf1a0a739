"""Helpers on records that the built-in providers share. They are not part of the plugin API."""

from collections.abc import Iterable

from providers.api import TxtRecord


def by_name(records: Iterable[TxtRecord]) -> dict[str, list[TxtRecord]]:
    """The records under each name, each value once."""
    groups: dict[str, list[TxtRecord]] = {}
    for record in {(r.name, r.value): r for r in records}.values():
        groups.setdefault(record.name, []).append(record)
    return groups


def strings(value: str) -> list[bytes]:
    """A value as the strings of a TXT record, which hold 255 bytes each."""
    raw = value.encode()
    return [raw[at : at + 255] for at in range(0, len(raw) or 1, 255)]
