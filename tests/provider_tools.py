"""Small helpers for tests of DNS providers."""

import os
import secrets
from contextlib import asynccontextmanager

from providers import Context, TxtRecord
from providers.host.runtime import Runtime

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
    values = {ref: os.fsencode(secret[ref.key]) for ref in driver.secret_refs(settings)}
    client = await driver.open_issuer(settings, values, Context(**context))
    try:
        yield client
    finally:
        await client.close()
        runtime.close()


def ref(key):
    return {"name": "credentials", "key": key}


def install_plugin(site, name, source, package=None):
    """Lay out a package whose `Plugin` class is provider `name`, for a `site` on sys.path."""
    package, module = package or f"plugin_{name.replace('-', '_')}", f"m{secrets.token_hex(4)}"
    (site / f"{module}.py").write_text(source)
    info = site / f"{package}-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[acme_solver.providers]\n{name} = {module}:Plugin\n")
