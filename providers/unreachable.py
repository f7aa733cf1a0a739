"""One wording for a request that got no answer, whichever HTTP library made it."""

import ssl

from providers import limits
from providers.errors import ProviderError

EGRESS = "Check egress rules, DNS and the proxy variables."


def unreachable(what: str, error: BaseException, ca_variable: str) -> ProviderError:
    """`ca_variable` is the environment variable from which that library takes its CAs.

    The text of `error` is left out, since it can hold a proxy's password or the peer's bytes.
    """
    if fault := _certificate_fault(error):
        return ProviderError(
            f"Cannot reach {what}: its TLS certificate is not trusted ({fault}). If a private CA "
            f"signed it, add that CA to the file named by {ca_variable}."
        )
    return ProviderError(f"Cannot reach {what} ({type(error).__name__}). {EGRESS}")


def _certificate_fault(error: BaseException) -> str | None:
    """OpenSSL's words, which each library wraps in errors of its own."""
    cause: BaseException | None = error
    for _ in range(limits.CAUSES_FOLLOWED):
        # aiohttp's wrapper has this class too, but not the message.
        if isinstance(cause, ssl.SSLCertVerificationError) and hasattr(cause, "verify_message"):
            return cause.verify_message.rstrip(".")
        cause = cause and (cause.__cause__ or cause.__context__)
    return None
