"""From settings as users write them to a provider's typed `Config`.

A field typed `Secret`, say `apiKey`, is never inline. An Issuer gives
`apiKeySecretRef: {name, key}`; a standalone config gives `apiKey = {env = ...}` or
`{file = ...}`. An error names the field and never shows a value.
"""

import os
import re
import typing
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from dataclasses import field as dataclass_field
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import inspect as types

from providers import limits
from providers.api import Config, Provider, Secret, SecretOrPlain
from providers.errors import ConfigError
from providers.redact import Redactor

# They go into a journal, and a Lease's annotations may hold 256 KiB.
MAX_SETTINGS_BYTES = 64 * 1024

_REF = "SecretRef"
_SECRET_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")
_SECRET_KEY = re.compile(r"[-._a-zA-Z0-9]{1,253}")
# Other programs' files that hold a secret. A provider would send the whole text, and then blame it.
_WRAPPERS = {
    rb"(?m)^[ \t]*+key\s[^{\n]{1,300}\s*+\{": (
        "a BIND key file, as tsig-keygen writes. Save only the text between the quotes after "
        "`secret`, and give the key's name and algorithm as tsigKeyName and tsigAlgorithm"
    ),
    rb"(?mi)^[ \t]*+(?:certbot[\w-]*+:)?dns[_-]\w++[ \t]*+=": (
        "a certbot credentials file. Save only the secret's value, without its name and `=`"
    ),
}

C = TypeVar("C", bound=Config)


@dataclass(frozen=True, slots=True)
class SecretRef:
    """One key of a Kubernetes Secret."""

    name: str
    key: str
    field: str = dataclass_field(default="", compare=False)


@dataclass(frozen=True, slots=True)
class Field:
    """A top-level setting, for help texts."""

    name: str
    required: bool
    secret: bool


def config_type(provider: type[Provider[Any]]) -> type[Config]:
    """`MyConfig`, for a class that descends from `Provider[MyConfig]`."""
    for ancestor in provider.__mro__:
        for base in vars(ancestor).get("__orig_bases__", ()):
            for argument in typing.get_args(base):
                if isinstance(argument, type) and issubclass(argument, Config):
                    _schema(argument)
                    return argument
    raise TypeError(f"{provider.__name__} must subclass Provider[ItsConfig]")


def fields(config: type[Config]) -> list[Field]:
    return [
        Field(field.encode_name, field.required, _secret_class(field.type) is not None)
        for field in _schema(config).fields
    ]


def secret_refs(config: type[Config], settings: object) -> list[SecretRef]:
    """The Secret keys that an Issuer's settings need, for the caller to fetch."""
    found = []

    def note(reference: object, path: str) -> str | None:
        if not (ref := _parse_ref(reference, path)):
            return None
        found.append(ref)
        return "unread"

    _Binder(note, _REF).bind(config, settings)
    return list(dict.fromkeys(found))


def from_issuer(config: type[C], settings: object, values: Mapping[SecretRef, str | bytes]) -> C:
    """Bind an Issuer's settings, given the value of each of their `secret_refs`."""

    def look_up(reference: object, path: str) -> str | bytes | None:
        if not (ref := _parse_ref(reference, path)):
            return None
        if ref not in values:
            raise ConfigError(f"{path}: Secret {ref.name} has no key {ref.key}.")
        return _text(values[ref], path, f"key {ref.key} of Secret {ref.name}")

    return _convert(config, _Binder(look_up, _REF).bind(config, settings))


def from_standalone(config: type[C], settings: object, base: Path = Path()) -> C:
    """Bind the operator's own settings. A relative `file` starts from `base`."""

    def read(source: object, path: str) -> str | bytes:
        match source:
            case {"env": str(variable), **rest} if not rest:
                if variable not in os.environ:
                    raise ConfigError(f"{path}: environment variable {variable[:80]} is not set.")
                return os.environ[variable]
            case {"file": str(file), **rest} if not rest:
                return _read_secret(base, file, path)
        raise ConfigError(f'{path} must be {{ env = "NAME" }} or {{ file = "PATH" }}.')

    return _convert(config, _Binder(read, "").bind(config, settings))


def secrets_in(value: object) -> Iterator[str]:
    """The secret values of a config."""
    match value:
        case SecretOrPlain():
            return
        case Secret():
            yield value.reveal()
        case msgspec.Struct():
            yield from secrets_in(msgspec.structs.astuple(value))
        case dict():
            yield from secrets_in(list(value.values()))
        case list() | tuple():
            for item in value:
                yield from secrets_in(item)


@dataclass(frozen=True, slots=True)
class _Binder:
    """Walks settings beside their schema, and puts each secret in place of its reference."""

    fetch: Callable[[object, str], str | bytes | None]
    suffix: str

    def bind(self, config: type[Config], settings: object) -> dict[str, object]:
        settings = {} if settings is None else settings
        if not isinstance(settings, Mapping):
            raise ConfigError("The provider's config must be a mapping of fields to values.")
        _check_size(settings)
        return self._struct(_schema(config), settings, "")

    def _struct(
        self, schema: types.StructType, given: Mapping[str, object], prefix: str
    ) -> dict[str, object]:
        given = {name: value for name, value in given.items() if value is not None}
        self._refuse_unknown(schema, given, prefix)
        bound: dict[str, object] = {}
        for field in schema.fields:
            name = written = field.encode_name
            if kind := _secret_class(field.type):
                written += self.suffix
                if secret := self._secret(kind, given, name, prefix):
                    bound[name] = secret
            elif name in given:
                bound[name] = self._value(field.type, given[name], prefix + name)
            if field.required and name not in bound:
                raise ConfigError(f"{prefix}{written} is required.")
        return bound

    def _refuse_unknown(
        self, schema: types.StructType, given: Mapping[str, object], prefix: str
    ) -> None:
        names = {field.encode_name for field in schema.fields}
        written = [
            field.encode_name + (self.suffix if _secret_class(field.type) else "")
            for field in schema.fields
        ]
        for name in (str(name)[:80] for name in given if name not in {*names, *written}):
            close = get_close_matches(name, written, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"Known: {', '.join(written)}."
            raise ConfigError(f"{prefix}{name} is not a setting of this provider. {hint}")

    def _value(self, schema: types.Type, value: object, path: str) -> object:
        options = _options(schema)
        match options, value:
            case [types.StructType() as struct], Mapping():
                return self._struct(struct, value, f"{path}.")
            case [types.CollectionType(item_type=item)], list():
                return [self._value(item, v, f"{path}[{i}]") for i, v in enumerate(value)]
            case [types.DictType(value_type=item)], Mapping():
                return {k: self._value(item, v, f"{path}.{k}") for k, v in value.items()}
            case [types.LiteralType(values=allowed)], _ if value not in allowed:
                raise ConfigError(f"{path} must be one of {', '.join(map(str, allowed))}.")
        return value

    def _secret(
        self, kind: type[Secret], given: Mapping[str, object], name: str, prefix: str
    ) -> Secret | None:
        path = prefix + name + self.suffix
        inline, reference = given.get(name), given.get(name + self.suffix)
        if not self.suffix:
            inline, reference = (None, inline) if isinstance(inline, Mapping) else (inline, None)
        fetched = None if reference is None else self.fetch(reference, path)
        if inline is None or inline == "":
            return None if fetched is None else kind(_text(fetched, path))
        if not issubclass(kind, SecretOrPlain):
            form = (
                f"{path}: {{name: SECRET, key: KEY}}"
                if self.suffix
                else f'{name} = {{ env = "NAME" }} or {{ file = "PATH" }}'
            )
            raise ConfigError(f"{prefix}{name} is a secret and cannot be inline. Write {form}.")
        if fetched is not None:
            raise ConfigError(f"Set {prefix}{name} or {path}, not both.")
        if not isinstance(inline, str):
            raise ConfigError(f"{prefix}{name} must be a string.")
        return kind(_text(inline, prefix + name))


def _parse_ref(reference: object, path: str) -> SecretRef | None:
    if not isinstance(reference, Mapping) or not set(reference) <= {"name", "key"}:
        raise ConfigError(f"{path} must be {{name: SECRET, key: KEY}}.")
    name, key = reference.get("name"), reference.get("key")
    if not name:
        # This is how cert-manager serialises a reference that was never set.
        return None
    # The name becomes part of an API path.
    if not isinstance(name, str) or not _SECRET_NAME.fullmatch(name):
        raise ConfigError(f"{path}.name is not the name of a Secret.")
    if not isinstance(key, str) or not _SECRET_KEY.fullmatch(key):
        raise ConfigError(f"{path}.key must name a key of Secret {name}.")
    return SecretRef(name, key, path)


def _read_secret(base: Path, file: str, path: str) -> bytes:
    try:
        with (base / Path(file).expanduser()).open("rb") as stream:
            content = stream.read(limits.MAX_SECRET_BYTES + 1)
    except (OSError, ValueError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or "not a valid path"
        raise ConfigError(f"{path}: cannot read {file[:200]}: {cause}.") from None
    for sign, what in _WRAPPERS.items():
        if re.search(sign, content):
            raise ConfigError(f"{path}: {file[:200]} is {what}.")
    return content


def _text(value: str | bytes, path: str, source: str = "the value") -> str:
    if len(value) > limits.MAX_SECRET_BYTES:
        raise ConfigError(f"{path}: {source} is over {limits.MAX_SECRET_BYTES} bytes.")
    try:
        # `echo` leaves a newline, and some editors a byte order mark.
        text = (value.decode("utf-8-sig") if isinstance(value, bytes) else value).strip()
    except UnicodeDecodeError:
        raise ConfigError(
            f"{path}: {source} is not UTF-8 text. If it should be base64 text, such as a TSIG key, "
            "base64 was undone once too often: in a Secret, put that text under stringData."
        ) from None
    if not text:
        raise ConfigError(f"{path}: {source} is empty.")
    return text


def _check_size(settings: object) -> None:
    size, pending = 0, [(settings, 1)]
    while pending:
        value, depth = pending.pop()
        size += len(value) + 1 if isinstance(value, str) else 1
        if depth > limits.MAX_SETTINGS_DEPTH:
            raise ConfigError(
                f"The provider's config nests deeper than {limits.MAX_SETTINGS_DEPTH} levels."
            )
        if size + len(pending) > MAX_SETTINGS_BYTES:
            raise ConfigError(f"The provider's config is over {MAX_SETTINGS_BYTES} bytes.")
        if isinstance(value, Mapping):
            pending += [(item, depth + 1) for item in (*value, *value.values())]
        elif isinstance(value, list | tuple):
            pending += [(item, depth + 1) for item in value]


def _convert(config: type[C], bound: dict[str, object]) -> C:
    try:
        return msgspec.convert(bound, config)
    except msgspec.ValidationError as error:
        problem, _, where = str(error).partition(" - at `$.")
        problem = re.sub(r"(Invalid (?:enum )?value) .*", r"\1", problem).rstrip(".")
        message = f"{where.rstrip('`')}: {problem}." if where else f"{problem}."
    except ConfigError as error:
        message = str(error)
    except Exception as error:
        message = f"Checking the config raised {type(error).__name__}: {error}"
    raise ConfigError(Redactor(secrets_in(bound)).clean(message))


@cache
def _schema(config: type[Config]) -> types.StructType:
    return typing.cast(types.StructType, types.type_info(config))


def _options(schema: types.Type) -> list[types.Type]:
    """The types that a field may hold, other than None."""
    if isinstance(schema, types.Metadata):
        return _options(schema.type)
    if isinstance(schema, types.UnionType):
        return [option for member in schema.types for option in _options(member)]
    return [] if isinstance(schema, types.NoneType) else [schema]


def _secret_class(schema: types.Type) -> type[Secret] | None:
    match _options(schema):
        case [types.CustomType(cls=cls)] if isinstance(cls, type) and issubclass(cls, Secret):
            return cls
    return None
