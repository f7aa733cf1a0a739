"""Fields of plain JSON, in which anything may be absent or of another type."""

from collections.abc import Mapping
from typing import Any

from solvers.model.resources import Condition


def dig(data: object, *path: str) -> Any:
    """The value at a path of field names, or None."""
    for name in path:
        data = data.get(name) if isinstance(data, Mapping) else None
    return data


def text_at(data: object, *path: str) -> str:
    value = dig(data, *path)
    return value if isinstance(value, str) else ""


def list_at(data: object, *path: str) -> list[Any]:
    value = dig(data, *path)
    return value if isinstance(value, list) else []


def condition_in(status: object, type_: str) -> Condition:
    """The condition of that type, or a blank one."""
    for found in list_at(status, "conditions"):
        if text_at(found, "type") == type_:
            holds, reason, message = (text_at(found, f) for f in ("status", "reason", "message"))
            return Condition(type_, holds, reason, message)
    return Condition()
