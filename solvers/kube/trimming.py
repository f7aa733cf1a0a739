"""What is kept of an object in a cache: only what we use, and that bounded.

A tenant can put 1.5 MB into each of its objects. Whatever is cut off leaves `CUT` in its place,
which no setting takes as a value and the API server takes as no finalizer's name. So what was cut
is refused with its cause, and is never written back.
"""

from typing import Any, TypeVar

from msgspec import Struct, json
from msgspec.structs import replace

from solvers.model import limits
from solvers.model.challenge import SETTING_PREFIX
from solvers.model.resources import Lease, Object

T = TypeVar("T", bound=Object)

CUT = "(too large, so cut off)"
_LABEL_PREFIXES = (SETTING_PREFIX, "acme.cert-manager.io/")
_RIVAL_STATUS_WRITER = ("cert-manager-challenges", "status")


def trimmed(obj: T, selected_by: tuple[str, ...] = ()) -> T:
    """`selected_by` names further labels to keep."""
    meta = obj.metadata
    labels = sorted(name for name in meta.labels if name.startswith(_LABEL_PREFIXES))
    ours = {k: v for k, v in meta.annotations.items() if k.startswith(SETTING_PREFIX)}
    writers = (e for e in meta.managed_fields if (e.manager, e.subresource) == _RIVAL_STATUS_WRITER)
    meta = replace(
        meta,
        labels={
            k: meta.labels[k]
            for k in (*labels[: limits.CACHED_ITEMS], *selected_by)
            if k in meta.labels
        },
        # No tenant can write a journal, and one that was cut would lose its records.
        annotations=ours if isinstance(obj, Lease) else _within_budget(ours),
        finalizers=_few(meta.finalizers),
        owner_references=(_bounded(meta.controller),) if meta.controller else (),
        managed_fields=tuple(writers)[: limits.CACHED_ITEMS],
    )
    slim = replace(obj, metadata=meta)
    if len(json.encode(slim)) > limits.CACHED_FIELD_BYTES:
        return replace(_bounded(slim), metadata=meta)  # type: ignore[no-any-return]
    return slim


def _within_budget(annotations: dict[str, str]) -> dict[str, str]:
    kept, left = {}, limits.CACHED_ANNOTATION_BYTES
    for name, value in sorted(annotations.items(), key=lambda item: len(item[1]))[
        : limits.CACHED_ITEMS
    ]:
        left -= len(value)
        kept[name] = value if left >= 0 else CUT
    return kept


def _few(finalizers: tuple[str, ...]) -> tuple[str, ...]:
    if len(finalizers) <= limits.CACHED_ITEMS:
        return finalizers
    # Those that we have to remove must stay in sight.
    ranked = sorted(dict.fromkeys(finalizers), key=lambda name: "acme.cert-manager.io" not in name)
    return (*ranked[: limits.CACHED_ITEMS], CUT)


def _bounded(value: Any) -> Any:
    if isinstance(value, Struct):
        # A bundle of all the public roots is large, and is used whole.
        names = (name for name in value.__struct_fields__ if name != "ca_bundle")
        return replace(value, **{name: _bounded(getattr(value, name)) for name in names})
    if isinstance(value, tuple):
        return tuple(map(_bounded, value[: limits.CACHED_ITEMS]))
    if isinstance(value, dict):
        return {name: _whole_or_cut(_by_parts(field)) for name, field in value.items()}
    if isinstance(value, str) and len(value) > limits.CACHED_TEXT_LENGTH:
        return value[: limits.CACHED_TEXT_LENGTH] + CUT
    return value


def _by_parts(field: object) -> object:
    # A solver's selector may list thousands of names, and the rest must outlive its loss.
    return {k: _whole_or_cut(v) for k, v in field.items()} if isinstance(field, dict) else field


def _whole_or_cut(field: object) -> object:
    """Of the same JSON type, which its readers count on."""
    if len(json.encode(field)) <= limits.CACHED_FIELD_BYTES:
        return field
    return {CUT: {}} if isinstance(field, dict) else [] if isinstance(field, list) else CUT
