"""Decoding the API server's JSON. Tenants write some of it, and one odd object must not stop
the watch for all the others."""

import re
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from solvers.kube.errors import ApiError
from solvers.kube.kinds import Kind
from solvers.model import limits
from solvers.model.resources import Meta, Object, Slim

S = TypeVar("S")
T = TypeVar("T", bound=Object)

_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"|[][{}]')


class _Identity(Slim):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""


class _Identified(Slim):
    metadata: _Identity


def parse(data: bytes | msgspec.Raw, shape: type[S]) -> S:
    try:
        try:
            return msgspec.json.decode(data, type=shape)
        except RecursionError:
            return msgspec.json.decode(_flattened(bytes(data)), type=shape)
    except ValueError as error:
        raise ApiError(0, f"unreadable answer: {error}") from None


def decode_object(kind: Kind[T], data: bytes | msgspec.Raw) -> T:
    """As much of it as can be read; at the least, which object it is."""
    text = bytes(data)
    if text.count(b"{") + text.count(b"[") > limits.SURELY_SHALLOW_BRACKETS:
        text = _flattened(text)
    with suppress(ApiError):
        return parse(text, kind.shape)
    with suppress(ApiError, ValueError, KeyError):
        document = parse(text, dict[str, Any])
        # Whoever may edit an object can put times there that Python cannot hold.
        del document["metadata"]["managedFields"]
        return msgspec.convert(document, kind.shape)
    with suppress(ApiError):
        return kind.shape(metadata=parse(text, Object).metadata)
    return kind.shape(metadata=Meta(**msgspec.structs.asdict(parse(text, _Identified).metadata)))


def _flattened(text: bytes) -> bytes:
    """The same JSON, with a string in place of whatever is nested too deeply."""
    pieces, depth, copied_to = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(text):
        first = text[token.start()]
        if first in b"[{":
            depth += 1
            if depth == limits.MAX_JSON_DEPTH:
                pieces += [text[copied_to : token.start()], b'"(nested too deeply)"']
        elif first in b"]}":
            if depth == limits.MAX_JSON_DEPTH:
                copied_to = token.end()
            depth -= 1
    return b"".join([*pieces, text[copied_to:]])
