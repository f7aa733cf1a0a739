"""Route 53's two ways to hold several TXT values, as pure functions from stored sets to changes.

A plain set holds every value of a name. It is changed by a DELETE of what was read and a CREATE
in one batch, which fails if someone wrote in between. A multivalue set holds one value, as
cert-manager writes it. The two cannot share a name, so the style already there is followed.
"""

import hashlib
from collections.abc import Sequence
from typing import Any

from providers.api import TxtRecord
from providers.errors import RecordRejected
from providers.txt_values import strings

RecordSet = dict[str, Any]
Change = dict[str, Any]

_VALUES_PER_ANSWER = 8
_MAX_IDENTIFIER = 128


def to_add(records: Sequence[TxtRecord], stored: Sequence[RecordSet]) -> list[Change]:
    """The changes that publish these records of one name.

    A value that is there is written again. It may still be pending, and only a change has an ID
    to follow until it is on every server.
    """
    name = records[0].name
    held = [value for one in stored for value in _values(one)]
    ours = [_quoted(record.value) for record in records]
    values = list(dict.fromkeys([*held, *ours]))
    if any(not _is_plain(one) and not one.get("MultiValueAnswer") for one in stored):
        raise RecordRejected(
            f"{name} has a TXT record with an alias or a routing policy, which would hide the "
            "challenge's value. Remove it, or delegate the name with a CNAME."
        )
    if stored and _is_plain(stored[0]):
        return _swap(stored[0], values)
    # Sets of one name share the TTL that was written last.
    ttl = stored[0].get("TTL", records[0].ttl) if stored else records[0].ttl
    fresh = {"Name": f"{name}.", "Type": "TXT", "TTL": ttl}
    if len(values) > _VALUES_PER_ANSWER:
        if not stored:
            return [_change("CREATE", _holding(fresh, values))]
        raise RecordRejected(
            f"{name} would have more than {_VALUES_PER_ANSWER} multivalue TXT records, and Route "
            "53 answers with only that many. Delete stale ones, or wait for other challenges."
        )
    holders = {value: one for one in stored for value in _values(one)}
    return [_change("UPSERT", holders.get(value) or _multivalue(fresh, value)) for value in ours]


def to_remove(records: Sequence[TxtRecord], stored: Sequence[RecordSet]) -> list[Change]:
    ours = {_quoted(record.value) for record in records}
    return [
        change
        for one in stored
        if ours.intersection(_values(one))
        for change in _swap(one, [value for value in _values(one) if value not in ours])
    ]


def cost(changes: Sequence[Change]) -> int:
    """What a batch takes from the account's allowance of changes."""
    return sum(2 if change["Action"] == "UPSERT" else 1 for change in changes)


def position(name: str) -> str:
    """Where a name sorts in a listing, or a little before if it has escapes."""
    return "".join(f"{label}." for label in name.rstrip(".").split(".")[::-1]).partition("\\")[0]


def _swap(old: RecordSet, values: list[str]) -> list[Change]:
    created = [_change("CREATE", _holding(old, values))] if values else []
    return [_change("DELETE", old), *created]


def _multivalue(fresh: RecordSet, value: str) -> RecordSet:
    fits = len(value) <= _MAX_IDENTIFIER
    identifier = value if fits else hashlib.sha256(value.encode()).hexdigest()
    return _holding(fresh, [value]) | {"SetIdentifier": identifier, "MultiValueAnswer": True}


def _change(action: str, record_set: RecordSet) -> Change:
    return {"Action": action, "ResourceRecordSet": record_set}


def _holding(record_set: RecordSet, values: list[str]) -> RecordSet:
    return record_set | {"ResourceRecords": [{"Value": value} for value in values]}


def _values(record_set: RecordSet) -> list[str]:
    return [record["Value"] for record in record_set.get("ResourceRecords", ())]


def _is_plain(record_set: RecordSet) -> bool:
    return "SetIdentifier" not in record_set and "AliasTarget" not in record_set


def _quoted(value: str) -> str:
    """With Route 53's escapes, which are octal."""
    return " ".join(f'"{"".join(map(_escaped, string))}"' for string in strings(value))


def _escaped(byte: int) -> str:
    if byte in b'"\\':
        return f"\\{chr(byte)}"
    return chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}"
