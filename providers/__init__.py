"""The plugin API for DNS providers. Everything that a plugin may rely on is listed here."""

from providers.api import Capabilities, Config, Context, Provider, Secret, TxtRecord
from providers.errors import (
    AmbientCredentialsDenied,
    ConfigError,
    CredentialsRefused,
    ProviderError,
    RecordRejected,
    Throttled,
    ZoneNotFound,
)

__all__ = [
    "AmbientCredentialsDenied",
    "Capabilities",
    "Config",
    "ConfigError",
    "Context",
    "CredentialsRefused",
    "Provider",
    "ProviderError",
    "RecordRejected",
    "Secret",
    "Throttled",
    "TxtRecord",
    "ZoneNotFound",
]
