"""No HTTP library that a provider uses sends anything to a server that it cannot trust."""

import json
import os
import re
import socket
import ssl
from contextlib import suppress

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from providers import ProviderError
from providers.net import sessions
from providers.net.tls import trusting
from tests.fakes.clouddns import FakeCloudDns
from tests.provider_tools import ZONE, record
from tests.standalone_rig import self_signed

PROVIDERS = ("acmedns", "cloudflare", "route53", "clouddns", "lexicon-powerdns")


@pytest.fixture(autouse=True)
def _nothing_ambient(monkeypatch):
    for name in list(os.environ):
        if name.upper().startswith(("AWS_", "GOOGLE_")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, os.devnull)


@pytest.fixture
async def service(tmp_path):
    """The URL of a server with a self-signed certificate, that file, and the requests it got."""
    chain, key = self_signed(tmp_path)
    tls, seen = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), []
    tls.load_cert_chain(chain, key)

    async def refuse(request):
        seen.append(request)
        return web.json_response({}, status=403)

    runner = web.ServerRunner(web.Server(refuse))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    yield f"https://127.0.0.1:{runner.addresses[0][1]}", chain, seen
    await runner.cleanup()


def settings(provider, url):
    with FakeCloudDns() as google:
        key = google.key_file(token_uri=url)
    account = {"username": "user", "password": "dummy", "subdomain": "sub"}
    return {
        "acmedns": {"host": url, "accountSecretRef": json.dumps(account)},
        "cloudflare": {"apiTokenSecretRef": "dummy"},
        "route53": {"accessKeyID": "AKIDDUMMY", "secretAccessKeySecretRef": "dummy"},
        "clouddns": {"project": "test", "serviceAccountSecretRef": key},
        "lexicon-powerdns": {"pdnsServer": url, "authTokenSecretRef": "dummy"},
    }[provider]


@pytest.mark.parametrize("provider", PROVIDERS)
async def test_an_untrusted_certificate_is_refused_with_a_remedy_that_works(
    provider, service, open_issuer, monkeypatch
):
    url, chain, seen = service
    endpoints = dict.fromkeys(("cloudflare", "route53", "sts", "clouddns", "google-token"), url)

    async def add():
        client = await open_issuer(provider, settings(provider, url), endpoints)
        await client.add(ZONE, [record()])

    with pytest.raises(ProviderError, match="TLS certificate is not trusted") as refusal:
        await add()
    assert seen == []

    monkeypatch.setenv(re.search(r"named by (\w+)", str(refusal.value))[1], str(chain))
    # The roots are read once, so a real process needs a restart.
    monkeypatch.setattr(sessions, "system_roots", trusting)
    with suppress(ProviderError):
        await add()
    assert seen


@pytest.mark.parametrize("provider", ["cloudflare", "route53", "clouddns"])
@pytest.mark.parametrize("exempt", [False, True])
async def test_every_http_library_reads_no_proxy_as_go_does(
    provider, exempt, open_issuer, monkeypatch
):
    async def note(request):
        proxied.append(request.raw_path.startswith("http://"))
        return web.Response(status=403)

    proxied, look_up = [], socket.getaddrinfo
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda _, *rest, **k: look_up("127.0.0.1", *rest, **k)
    )
    async with RawTestServer(note, host="127.0.0.1") as server:
        monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{server.port}")
        monkeypatch.setenv("NO_PROXY", "*.service.test" if exempt else "*.other.test")
        url = f"http://api.service.test:{server.port}"
        names = ("cloudflare", "route53", "sts", "clouddns", "google-token")
        client = await open_issuer(provider, settings(provider, url), dict.fromkeys(names, url))
        with pytest.raises(ProviderError):
            await client.add(ZONE, [record()])
    assert set(proxied) == {not exempt}
