"""What a DNS provider is: a typed config and two calls that add and remove exact TXT values.

Finding the zone, batching, pacing, retries, timeouts and the propagation check belong to the
caller, so a provider does none of them.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Generic, TypeVar

import msgspec


class Secret:
    """A credential. It never prints; call `reveal()` where the value is needed."""

    __slots__ = ("_value",)

    def __init__(self, value: str) -> None:
        self._value = value

    def reveal(self) -> str:
        return self._value

    def __repr__(self) -> str:
        return "<secret>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Secret) and other._value == self._value

    def __hash__(self) -> int:
        return hash(self._value)


class SecretOrPlain(Secret):
    """A value such as a key's ID, which users may write inline or keep with the secrets."""

    __slots__ = ()


class Config(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    """Base of a provider's settings. Users write the fields in camelCase.

    To check one field against another, raise `ConfigError` from `__post_init__`.
    """


@dataclass(frozen=True, slots=True)
class TxtRecord:
    name: str
    """The full owner name: lower-case ASCII with no final dot."""
    value: str
    """The text, without quotes."""
    ttl: int = 60
    domain: str = ""
    """The name being validated. It differs from `name`'s parent when a CNAME was followed."""


@dataclass(frozen=True, slots=True)
class Capabilities:
    """What the caller must know to use a provider well."""

    values_per_name: int | None = None
    """How many values one name holds before a write evicts the oldest; None for no limit."""
    can_delete: bool = True
    batch_size: int = 1
    """The most records in one call."""
    calls_per_second: float | None = None
    """The pace of calls that one account tolerates."""
    settle_seconds: float = 0.0
    """How long a value that one site shows may take to reach the provider's other sites."""
    ttl: int = 60
    """The TTL to use when the user sets none."""
    ambient_credentials: bool = False
    """Whether it can act with the identity of the process. It is shown, and enforces nothing."""
    standalone_only: bool = False
    """Whether its settings name a file or a command, so that no Issuer may use it."""

    def __post_init__(self) -> None:
        for name in ("batch_size", "values_per_name", "calls_per_second"):
            if (limit := getattr(self, name)) is not None and not limit > 0:
                raise ValueError(f"{name} must be above zero")


@dataclass(frozen=True, slots=True)
class Context:
    """What the operator, as opposed to the author of the config, allows."""

    allow_ambient_credentials: bool = False
    service_account_token: Callable[[str, Sequence[str]], str] | None = None
    """Blocking: a token for a ServiceAccount of the issuer's namespace, by name and audiences."""
    endpoints: Mapping[str, str] = field(default_factory=dict)
    """Base URLs that replace a service's public one, by service name."""
    tenant: str = ""
    """The namespace whose users wrote the config; empty if the operator did."""
    name_servers: Callable[[str], Sequence[str]] | None = None
    """Blocking: the hosts that a zone is delegated to, as the operator's resolvers lead to them."""


ConfigT = TypeVar("ConfigT", bound=Config)


class Provider(ABC, Generic[ConfigT]):
    """Edits TXT records. Calls may repeat, overlap, or come from a new process.

    Subclass it as `Provider[MyConfig]`. Each method may be `async def`, or a plain `def`, which
    runs in a thread. `zone` is the apex found through DNS, in the same form as a record's name.
    """

    capabilities: ClassVar[Capabilities] = Capabilities()

    def __init__(self, config: ConfigT, context: Context) -> None:
        self.config = config
        self.context = context

    @abstractmethod
    def add(self, zone: str, records: Sequence[TxtRecord]) -> Awaitable[str | None] | str | None:
        """Publish these values and keep any others under the same names.

        Return a change ID if `in_sync` can say when the change has reached every server.
        """

    @abstractmethod
    def remove(self, zone: str, records: Sequence[TxtRecord]) -> Awaitable[None] | None:
        """Remove exactly these values. One that is already gone is no error."""

    def in_sync(self, zone: str, change_id: str) -> Awaitable[bool] | bool:
        """Whether the change that `add` returned has reached all of the zone's servers."""
        return True

    def delegation(self, record: TxtRecord) -> str | None:
        """The name that `record` must be a CNAME to, for a service that serves only its own names.

        `record.name` is where the name's CNAMEs end now. It does no I/O. Records with the same
        answer share `values_per_name` slots.
        """
        return None

    def close(self) -> Awaitable[None] | None:
        """Release connections."""
        return None
