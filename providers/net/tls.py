"""The TLS contexts of clients. They trust what Go's do, and so what kubectl and cert-manager do."""

import ssl
from functools import cache


def trusting(pem: bytes | None = None) -> ssl.SSLContext:
    """A new context. A bundle replaces the system's roots; ValueError says that it is not PEM."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if pem is None:
        context.load_default_certs()
    else:
        try:
            context.load_verify_locations(cadata=pem.decode("ascii", "ignore"))
        except (ssl.SSLError, ValueError):
            raise ValueError("it holds no PEM certificate") from None
    # An intermediate alone will do. `create_default_context` would want RFC 5280's extensions too.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


def unverified() -> ssl.SSLContext:
    """A new context that takes any certificate."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


@cache
def system_roots() -> ssl.SSLContext:
    """Shared, since loading them takes tens of milliseconds."""
    return trusting()
