"""Small helpers for tests of DNS providers."""

import secrets
from contextlib import asynccontextmanager

from providers import Context, TxtRecord
from providers.runtime import Runtime

ZONE = "example.test"


def digest():
    return secrets.token_urlsafe(32)


def record(domain=None, value=None, ttl=60):
    """A challenge's record, by default at a new name."""
    domain = domain or f"n{secrets.token_hex(4)}.{ZONE}"
    return TxtRecord(f"_acme-challenge.{domain}", value or digest(), ttl, domain)


@asynccontextmanager
async def issuer_client(name, settings, secret=None, **context):
    """A provider opened as for an Issuer. `secret` is the data of the Secret that it refers to."""
    runtime = Runtime()
    driver = await runtime.load(name)
    values = {ref: secret[ref.key].encode() for ref in driver.secret_refs(settings)}
    client = await driver.open_issuer(settings, values, Context(**context))
    try:
        yield client
    finally:
        await client.close()
        runtime.close()


def ref(key):
    return {"name": "credentials", "key": key}
