import secrets

import pytest

from providers import Context, TxtRecord
from providers.host.runtime import Runtime
from tests.lab.bind import Bind


@pytest.fixture(scope="session")
def bind(tmp_path_factory):
    with Bind(tmp_path_factory.mktemp("bind")) as server:
        yield server


@pytest.fixture
def record():
    return TxtRecord(f"_acme-challenge.{secrets.token_hex(4)}.example.test", "ours")


@pytest.fixture
async def open_issuer():
    """Opens a provider from an Issuer's block, in which a `...SecretRef` is given as its value."""
    runtime, clients = Runtime(), []

    async def open_(name, block, endpoints=None, ambient=False):
        refs = {field: {"name": "dns", "key": field} for field in block if field.endswith("Ref")}
        driver = await runtime.load(name)
        values = {ref: block[ref.key] for ref in driver.secret_refs(block | refs)}
        context = Context(allow_ambient_credentials=ambient, endpoints=endpoints or {})
        clients.append(await driver.open_issuer(block | refs, values, context))
        return clients[-1]

    yield open_
    for client in clients:
        await client.close()
    runtime.close()
