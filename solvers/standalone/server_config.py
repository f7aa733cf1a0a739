"""The server's settings. A flag beats the environment, which beats the file."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import MISSING, dataclass, field, fields, replace
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Annotated, Any, get_args

from solvers.model import limits
from solvers.model.text import parse_seconds
from solvers.standalone import values
from solvers.standalone.errors import SetupError
from solvers.standalone.paths import DEFAULT_API_ADDRESS, default_state_dir
from solvers.standalone.toml_file import KeyPath, TomlFile, fold
from solvers.standalone.values import Address

BUILTIN = "builtin"

_TTL = partial(parse_seconds, most=limits.LONGEST_DNS_SETTING)
_LIFETIME = partial(parse_seconds, least=1, most=limits.LONGEST_LIFETIME)
_WAIT = partial(parse_seconds, most=limits.LONGEST_SERVE_WAIT)
_DEFAULT_API_LISTEN = values.address(DEFAULT_API_ADDRESS)
_DEFAULT_HTTP_LISTEN = Address("", 80)


# A field that is annotated with a reader of values is a key of the file.
@dataclass(frozen=True)
class AccountEntry:
    thumbprint: Annotated[str, values.thumbprint]
    domains: Annotated[tuple[str, ...], values.patterns]


@dataclass(frozen=True)
class ClientEntry:
    name: Annotated[str, values.client_name]
    password_sha256: Annotated[tuple[bytes, ...], values.sha256_digests]
    domains: Annotated[tuple[str, ...], values.any_patterns] = ()
    targets: Annotated[tuple[str, ...], values.any_patterns] = ()


@dataclass(frozen=True)
class BuiltinSettings:
    """The `config` of a zone that the server answers itself."""

    nameservers: Annotated[tuple[str, ...], values.names]
    addresses: Annotated[tuple[str, ...], values.ip_addresses] = ()


@dataclass(frozen=True)
class ZoneEntry:
    name: Annotated[str, values.name]
    provider: Annotated[str, values.text]
    config: Annotated[dict[str, object], values.table] = field(default_factory=dict)
    ttl: Annotated[float | None, _TTL] = None
    settle_time: Annotated[float | None, _WAIT] = None
    nameservers: Annotated[tuple[str, ...], values.nameservers] = ()
    recursive_only: Annotated[bool | None, values.boolean] = None
    builtin: BuiltinSettings | None = None


@dataclass(frozen=True)
class ServerConfig:
    state_dir: Annotated[Path, values.path] = field(default_factory=default_state_dir)
    store: Annotated[str | None, values.store_url] = field(default=None, repr=False)
    http_listen: Annotated[Address | None, values.address_or_off] = _DEFAULT_HTTP_LISTEN
    api_listen: Annotated[Address, values.address] = _DEFAULT_API_LISTEN
    dns_listen: Annotated[Address | None, values.address_or_off] = None
    acme_dns_register_from: Annotated[tuple[str, ...], values.networks] = ()
    tls_cert: Annotated[Path | None, values.path] = None
    tls_key: Annotated[Path | None, values.path] = None
    webroot: Annotated[Path | None, values.path] = None
    host_check: Annotated[str, values.one_of(("host", "forwarded", "redirect", "off"))] = "host"
    redirect_to_https: Annotated[bool, values.boolean] = False
    lifetime: Annotated[float, _LIFETIME] = 3600
    wait_timeout: Annotated[float, partial(_WAIT, least=1)] = 300
    max_tokens: Annotated[int, values.count] = 250_000
    max_records: Annotated[int, values.count] = 10_000
    dns01_recursive_nameservers: Annotated[tuple[str, ...], values.nameservers] = ()
    dns01_recursive_nameservers_only: Annotated[bool, values.boolean] = False
    provider_endpoint: Annotated[dict[str, str], values.endpoints] = field(default_factory=dict)
    log_format: Annotated[str, values.one_of(("text", "json"))] = "text"
    log_level: Annotated[str, values.one_of(("debug", "info", "warning", "error"))] = "info"
    thumbprints: Mapping[str, str] = field(default_factory=dict)
    """By domain pattern, from the file's accounts."""
    zones: tuple[ZoneEntry, ...] = ()
    clients: Mapping[str, ClientEntry] = field(default_factory=dict)
    file: TomlFile | None = field(default=None, compare=False, repr=False)


def load(path: Path | None, flags: Mapping[str, object]) -> ServerConfig:
    """`flags` has the values of flags and variables; None or () for one that is not set."""
    settings = _read_file(TomlFile(path)) if path else {}
    readers = _readers(ServerConfig)
    for name, value in flags.items():
        if value is not None and value != ():
            try:
                settings[name] = readers[name](value)
            except ValueError as error:
                raise SetupError(f"--{name.replace('_', '-')}: {error}.") from None
    config = ServerConfig(**settings)
    if (config.tls_cert is None) != (config.tls_key is None):
        raise SetupError("Set both tls_cert and tls_key, or neither.")
    return config


def _read_file(file: TomlFile) -> dict[str, Any]:
    settings = _read_table(
        file, (), file.data, ServerConfig, lists=("accounts", "clients", "zones")
    )
    thumbprints: dict[str, str] = {}
    for place, entry in _entries(file, "accounts", settings.pop("accounts", [])):
        account = AccountEntry(**_read_table(file, place, entry, AccountEntry))
        for domain in account.domains:
            if thumbprints.setdefault(domain, account.thumbprint) != account.thumbprint:
                raise file.error((*place, "domains"), f"{domain} has another account already")
    zones: dict[str, ZoneEntry] = {}
    for place, entry in _entries(file, "zones", settings.pop("zones", [])):
        zone = ZoneEntry(**_read_table(file, place, entry, ZoneEntry))
        if zone.provider.lower() == BUILTIN:
            given = _read_table(file, (*place, "config"), zone.config, BuiltinSettings)
            zone = replace(zone, builtin=BuiltinSettings(**given))
        if zones.setdefault(zone.name, zone) is not zone:
            raise file.error((*place, "name"), f"{zone.name} is listed twice")
    clients: dict[str, ClientEntry] = {}
    for place, entry in _entries(file, "clients", settings.pop("clients", [])):
        client = ClientEntry(**_read_table(file, place, entry, ClientEntry))
        if clients.setdefault(client.name, client) is not client:
            raise file.error((*place, "name"), f"{client.name} is listed twice")
    lists = {"thumbprints": thumbprints, "zones": tuple(zones.values()), "clients": clients}
    return settings | lists | {"file": file}


def _entries(
    file: TomlFile, key: str, found: object
) -> Iterator[tuple[KeyPath, dict[str, object]]]:
    if not isinstance(found, list) or not all(isinstance(entry, dict) for entry in found):
        raise file.error((key,), f"start each entry with [[{key}]]")
    return (((key, index), entry) for index, entry in enumerate(found))


def _read_table(
    file: TomlFile,
    place: KeyPath,
    table: Mapping[str, object],
    kind: Any,
    lists: tuple[str, ...] = (),
) -> dict[str, Any]:
    readers = _readers(kind) | dict.fromkeys(lists, lambda entries: entries)
    known = {fold(name): name for name in readers}
    settings: dict[str, Any] = {}
    for key, value in table.items():
        if (name := known.get(fold(key))) is None:
            raise file.error((*place, key), f"unknown setting. {_advice(key, list(readers))}")
        if name in settings:
            raise file.error((*place, key), "it is given twice, in different spellings")
        try:
            read = readers[name](value)
        except ValueError as error:
            raise file.error((*place, key), str(error)) from None
        settings[name] = file.path.parent / read if isinstance(read, Path) else read
    for wanted in fields(kind):
        if wanted.name not in settings and wanted.default is wanted.default_factory is MISSING:
            raise file.error(place, f"{wanted.name} is missing")
    return settings


def _advice(key: str, known: list[str]) -> str:
    if fold(key) in map(fold, _readers(ServerConfig)):
        return "It belongs above the first [[table]]"
    close = get_close_matches(key.lower()[:80], known, n=1)
    return f"The closest is {close[0]}" if close else f"Known: {', '.join(known)}"


def _readers(kind: Any) -> dict[str, Callable[[object], object]]:
    return {f.name: get_args(f.type)[1] for f in fields(kind) if hasattr(f.type, "__metadata__")}
