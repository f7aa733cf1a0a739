"""The plugin API for DNS providers. Everything that a plugin may rely on is listed here."""

import sys

from providers.api import Capabilities, Config, Context, Provider, Secret, SecretOrPlain, TxtRecord
from providers.errors import (
    AmbientCredentialsDenied,
    ConfigError,
    CredentialsRefused,
    ProviderError,
    ProviderTimeout,
    RecordRejected,
    Throttled,
    ZoneNotFound,
)
from providers.moved import MovedModules

sys.meta_path.insert(0, MovedModules())

__all__ = [
    "AmbientCredentialsDenied",
    "Capabilities",
    "Config",
    "ConfigError",
    "Context",
    "CredentialsRefused",
    "Provider",
    "ProviderError",
    "ProviderTimeout",
    "RecordRejected",
    "Secret",
    "SecretOrPlain",
    "Throttled",
    "TxtRecord",
    "ZoneNotFound",
]
