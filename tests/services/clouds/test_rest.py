import asyncio
import base64
import gzip
from contextlib import AsyncExitStack

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from providers import CredentialsRefused, ProviderError, RecordRejected, Throttled, limits, rest
from providers.errors import ProviderTimeout
from providers.net import sessions
from providers.redact import Redactor
from tests.lab.bind import free_port

# Loopback, but not one of the names that always bypass a proxy.
ELSEWHERE = "127.0.0.2"


@pytest.fixture
async def client(monkeypatch):
    for variable in ("http_proxy", "HTTP_PROXY", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(variable, raising=False)
    client = rest.HttpClient("Service")
    yield client
    await client.close()


@pytest.fixture
async def serve():
    """Starts a server that gives this response, and notes its requests in `seen`."""
    async with AsyncExitStack() as stack:

        async def start(host="127.0.0.1", delay=0, **response):
            async def answer(request):
                server.seen.append(request)
                await asyncio.sleep(delay)
                return web.Response(**response)

            server = await stack.enter_async_context(RawTestServer(answer, host=host))
            server.seen, server.url = [], server.make_url("/")
            return server

        yield start


async def test_a_redirect_is_not_followed(client, serve):
    target = await serve()
    origin = await serve(status=307, headers={"Location": str(target.url)})
    assert (await client.request("GET", origin.url)).status == 307
    assert target.seen == []


async def test_an_answer_is_bounded_after_decompression(client, serve):
    body = gzip.compress(b" " * (limits.REPLY_BYTES + 1))
    server = await serve(body=body, headers={"Content-Encoding": "gzip"})
    with pytest.raises(ProviderError, match="more than 4 MiB"):
        await client.request("GET", server.url)


def test_a_long_message_is_never_cut_in_the_middle_of_a_secret():
    secret = "QZ" * 20
    for padding in range(250, 310):
        error = rest.HttpReply("Service", 401, {}, b"").error(f"{'x' * padding} {secret} is wrong")
        assert "Q" not in Redactor([secret]).clean(str(error))


async def test_a_slow_answer_is_a_timeout(client, serve, monkeypatch):
    monkeypatch.setattr(limits, "REQUEST_TIMEOUT", 0.05)
    with pytest.raises(ProviderTimeout):
        await client.request("GET", (await serve(delay=30)).url)


async def test_the_proxy_variables_are_obeyed(client, serve, monkeypatch):
    async def loopback(_):
        return ["127.0.0.1"]

    monkeypatch.setattr(sessions, "server_addresses", loopback)
    proxy, service = await serve(text="proxy"), await serve(text="direct")
    url = f"http://api.service.test:{service.port}"
    monkeypatch.setenv("http_proxy", f"http://me:word@127.0.0.1:{proxy.port}")
    assert (await client.request("GET", url)).body == b"proxy"
    assert proxy.seen[0].headers["Proxy-Authorization"][6:] == base64.b64encode(b"me:word").decode()
    assert (await client.request("GET", url, use_proxy=False)).body == b"direct"
    monkeypatch.setenv("no_proxy", "example.test,*.service.test")
    assert (await client.request("GET", url)).body == b"direct"


async def test_an_unreachable_proxys_password_is_not_shown(client, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://me:hidden@127.0.0.1:{free_port()}")
    with pytest.raises(ProviderError, match=r"Cannot reach Service at service\.test") as caught:
        await client.request("GET", "http://service.test/?key=hidden")
    assert "hidden" not in str(caught.value)


async def test_the_operators_netrc_is_not_lent_out(client, serve, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login operator password hidden\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    server = await serve()
    await client.request("GET", server.url)
    assert "Authorization" not in server.seen[0].headers


@pytest.mark.parametrize(
    "body", [b"<html>private</html>", b'["private"]', b"\xff", b'{"a":' * 10**5], ids=range(4)
)
def test_a_foreign_body_is_refused_and_not_quoted(body):
    with pytest.raises(ProviderError, match="not its API's") as caught:
        rest.HttpReply("Service", 200, {}, body).parse(dict)
    assert "private" not in str(caught.value)


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (400, RecordRejected),
        (401, CredentialsRefused),
        (403, CredentialsRefused),
        (429, Throttled),
        (302, ProviderError),
        (503, ProviderError),
    ],
)
def test_a_status_picks_the_error_class(status, error):
    assert type(rest.HttpReply("Service", status, {}, b"").error()) is error


@pytest.mark.parametrize(
    ("header", "seconds"), [("7", 7), ("1e99", 3600), ("-1", None), ("nan", None), ("soon", None)]
)
def test_retry_after_is_bounded(header, seconds):
    assert (
        rest.HttpReply("Service", 429, {"Retry-After": header}, b"").error().retry_after == seconds
    )
