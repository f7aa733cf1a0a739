"""How a provider says what went wrong. The class tells the caller what to do next.

A message reaches the challenge's status: give the cause and the remedy, never a secret.
"""

from typing import ClassVar


class ProviderError(Exception):
    """The call failed. It is tried again with back-off."""

    reason: ClassVar[str] = "ProviderFailed"


class ConfigError(ProviderError):
    """A setting is missing or wrong. The message names the field."""

    reason = "ProviderConfigInvalid"


class ProviderUnavailable(ProviderError):
    """The provider is not installed, or cannot be imported."""

    reason = "ProviderUnavailable"


class ProviderTimeout(ProviderError):
    """No answer came in time. The change may still be applied later."""

    reason = "ProviderTimeout"


class CredentialsRefused(ProviderError):
    """The service rejected the credentials, or they lack a permission."""

    reason = "CredentialsRefused"


class AmbientCredentialsDenied(ProviderError):
    """The config has no credentials and may not use those of the process."""

    reason = "AmbientCredentialsDenied"


class ZoneNotFound(ProviderError):
    """The account has no single public zone for the name."""

    reason = "ZoneNotFound"


class RecordRejected(ProviderError):
    """Some record of the batch was refused. The batch is split to find out which."""

    reason = "RecordRejected"


class Throttled(ProviderError):
    """The service asked for fewer calls. The whole account pauses."""

    reason = "ProviderThrottled"

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after
