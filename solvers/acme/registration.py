"""The ACME account that an issuer has registered, and its key."""

import asyncio
import base64
from collections.abc import Callable

from solvers.acme.jws import AccountKey
from solvers.acme.wire import Wire
from solvers.kube.secrets import Secrets
from solvers.model.issuer import Issuer, registration
from solvers.model.reasons import Fault, Reason
from solvers.model.text import printable

_KEY_FIELD = "spec.acme.privateKeySecretRef"

OpenWire = Callable[[bytes, bool], Wire]
"""From a CA bundle, and whether to skip verification."""


def connect(issuer: Issuer, open_wire: OpenWire) -> Wire:
    spec, _ = registration(issuer)
    try:
        return open_wire(base64.b64decode(spec.ca_bundle), spec.skip_tls_verify)
    except ValueError as error:
        raise Fault(
            Reason.INVALID_SETTING,
            f"spec.acme.caBundle of {issuer} must be PEM in base64: {error}. Correct it.",
        ) from None


async def read_key(secrets: Secrets, issuer: Issuer) -> AccountKey:
    spec, status = registration(issuer)
    ref = spec.private_key_secret_ref
    namespace = issuer.resource_namespace
    pem = await secrets.value(namespace, ref.name, ref.key or "tls.key", f"{issuer}'s {_KEY_FIELD}")
    subject = f"The account key in Secret {namespace}/{printable(ref.name)} ({_KEY_FIELD})"
    try:
        key = await asyncio.to_thread(AccountKey, pem)
    except ValueError as error:
        raise Fault(Reason.ACCOUNT_KEY_INVALID, f"{subject} {error}. Restore the key.") from None
    if status.last_private_key_hash not in ("", key.digest):
        raise Fault(
            Reason.ACCOUNT_KEY_INVALID,
            f"{subject} is not the one that {issuer} registered. Restore the key, or wait for "
            "cert-manager to register this one.",
        )
    return key
