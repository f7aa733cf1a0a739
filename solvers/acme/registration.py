"""The ACME account that an issuer has registered, and its key."""

import asyncio

from solvers.acme.jws import AccountKey
from solvers.kube.secrets import Secrets
from solvers.model.issuer import Issuer, registration
from solvers.model.reasons import Fault, Reason
from solvers.model.text import printable

_KEY_FIELD = "spec.acme.privateKeySecretRef"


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
