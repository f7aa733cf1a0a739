"""What one call or one namespace can do to an account that others share.

The servers are stand-ins on loopback, since Pebble shows none of these faults.
"""

import asyncio
import base64
import json
from contextlib import AsyncExitStack

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from cryptography.hazmat.primitives.asymmetric import rsa

from providers.net import sessions
from providers.net.tenant import TENANT
from solvers.acme.client import AcmeClient, CaError
from solvers.acme.directory import caa_identities
from solvers.acme.jws import AccountKey
from solvers.acme.wire import HttpsWire, Reply
from solvers.clock import Clock
from solvers.model.reasons import Fault
from tests.lab.pki import key_pem
from tests.lab.waiting import eventually

KEY = AccountKey(key_pem(rsa.generate_private_key(65537, 2048)))


class Server:
    """A path's first segment is the status to answer with, or `hang`."""

    def __init__(self):
        self.posts, self.nonces, self.released = [], [], asyncio.Semaphore(0)

    async def handle(self, request):
        if request.path.startswith("/moved/"):
            raise web.HTTPMovedPermanently(request.path.removeprefix("/moved"))
        if request.method == "GET":
            urls = {"newNonce": f"{self.url}/nonce", "newOrder": f"{self.url}/order"}
            return web.json_response(urls | {"meta": {"caaIdentities": ["CA.test"]}})
        headers = {"Replay-Nonce": f"{self.url}-{len(self.nonces)}", "Retry-After": "60"}
        self.nonces.append(headers["Replay-Nonce"])
        status = request.path.split("/")[1]
        if request.method == "POST":
            signed = json.loads(
                base64.urlsafe_b64decode((await request.json())["protected"] + "==")
            )
            self.posts.append((request.path, signed["nonce"]))
        if status == "hang":
            await self.released.acquire()
        status = int(status) if status.isdigit() else 200
        return web.json_response({"status": "pending"}, status=status, headers=headers)


@pytest.fixture
async def new_server():
    async with AsyncExitStack() as stack:

        async def start():
            server = Server()
            running = RawTestServer(server.handle, host="127.0.0.1")
            await stack.enter_async_context(running)
            server.url = f"http://localhost:{running.port}"
            return server

        yield start


@pytest.fixture
async def ca(new_server):
    return await new_server()


@pytest.fixture
async def client(ca):
    wire = HttpsWire(b"", skip_verify=False)
    made = AcmeClient(wire, f"{ca.url}/dir", f"{ca.url}/account", KEY, Clock(), lambda *_: None)
    yield made
    await made.close()


def on_behalf_of(tenant, call):
    async def run():
        TENANT.set(tenant)
        return await call

    return asyncio.create_task(run())


@pytest.mark.parametrize(
    ("status", "from_the_ca", "pauses"),
    [
        (429, True, True),
        (503, True, True),
        (500, True, False),
        (502, True, False),
        (429, False, False),
        (503, False, False),
    ],
)
async def test_only_the_cas_own_limit_or_503_pauses_the_account(
    client, ca, new_server, status, from_the_ca, pauses
):
    server = ca if from_the_ca else await new_server()
    with pytest.raises(CaError) as error:
        await client.authorization(f"{server.url}/{status}", "")
    assert error.value.retry_after == 60

    if pauses:
        with pytest.raises(CaError, match="asks us to wait"):
            await client.authorization(f"{ca.url}/200", "")
    else:
        await client.authorization(f"{ca.url}/200", "")
        assert ca.posts[-1][1] in ca.nonces


@pytest.mark.parametrize("at_the_ca", [True, False])
async def test_one_namespaces_hanging_calls_delay_no_other(client, ca, new_server, at_the_ca):
    server = ca if at_the_ca else await new_server()
    stuck = [on_behalf_of("a", client.authorization(f"{server.url}/hang", "")) for _ in range(60)]
    await eventually(lambda: len(server.posts) >= 4)

    await asyncio.wait_for(on_behalf_of("b", client.authorization(f"{ca.url}/200", "")), 10)

    assert len(server.posts) <= 8
    for _ in stuck:
        server.released.release()
    await asyncio.gather(*stuck)


async def test_an_accept_goes_ahead_of_waiting_reads(client, ca):
    calls = [on_behalf_of("a", client.authorization(f"{ca.url}/hang", "")) for _ in range(12)]
    calls.append(on_behalf_of("a", client.accept(f"{ca.url}/200/accept", lambda: None)))
    await eventually(lambda: len(ca.posts) == 6)
    ca.released.release()
    await eventually(lambda: len(ca.posts) > 6)
    assert ca.posts[6][0] == "/200/accept"
    for _ in calls:
        ca.released.release()
    await asyncio.gather(*calls)


async def test_the_last_check_follows_the_set_up_and_a_refusal_loses_nothing(
    client, ca, monkeypatch
):
    class Stale(Exception):
        pass

    def refuse():
        steps.append("check")
        raise Stale

    async def noted(host):
        steps.append("set-up")
        return ["127.0.0.1"]

    steps = []
    await client.authorization(f"{ca.url}/200", "")
    await client.close()
    client._wire = HttpsWire(b"", skip_verify=False)
    monkeypatch.setattr(sessions, "server_addresses", noted)

    with pytest.raises(Stale):
        await client.accept(f"{ca.url}/200/accept", refuse)
    assert steps == ["set-up", "check"] and len(ca.posts) == 1

    unused = ca.nonces[-1]
    await client.accept(f"{ca.url}/200/accept", lambda: None)
    assert ca.posts[1:] == [("/200/accept", unused)]


async def test_an_https_ca_is_never_called_over_http(ca):
    wire = HttpsWire(b"", skip_verify=False)
    client = AcmeClient(wire, "https://localhost:1/dir", "", KEY, Clock(), lambda *_: None)
    client._nonces.append("nonce")
    with pytest.raises(CaError, match="not an https:// URL"):
        await client.authorization(f"{ca.url}/200", "")
    await client.close()
    assert ca.posts == []


async def test_a_rehearsal_and_a_challenge_follow_the_same_redirects_of_a_directory(ca):
    server = f"{ca.url}/moved/moved/moved/dir"
    client = AcmeClient(HttpsWire(b"", False), server, "", KEY, Clock(), lambda *_: None)
    assert (await client.authorization(f"{ca.url}/200", "")).outcome is None
    await client.close()
    assert await caa_identities({"server": server}) == ["ca.test"]
    with pytest.raises(Fault, match="HTTP 301"):
        await caa_identities({"server": server.replace("/dir", "/moved/dir")})


@pytest.mark.parametrize("location", ["http://ca.test/dir", "https://[ca.test/dir"])
async def test_a_directorys_redirect_away_from_https_is_not_followed(location):
    asked = []

    class Redirecting:
        async def send(self, method, url, *_):
            asked.append(url)
            return Reply(302, {"Location": location}, b"")

        async def close(self):
            pass

    server = "https://ca.test/dir"
    with pytest.raises(Fault, match="HTTP 302"):
        await caa_identities({"server": server}, lambda *_: Redirecting())
    client = AcmeClient(Redirecting(), server, "", KEY, Clock(), lambda *_: None)
    with pytest.raises(CaError, match="HTTP 302"):
        await client.authorization("https://ca.test/authz", "")
    assert asked == [server, server]
