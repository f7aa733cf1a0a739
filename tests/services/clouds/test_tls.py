"""No HTTP library that a provider uses sends anything to a server that it cannot trust."""

import json
import os
import re
import ssl
from contextlib import suppress

import aiohttp
import pytest
from aiohttp import web

from providers import ProviderError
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
    # aiohttp reads the variable on import, so a real process needs a restart.
    monkeypatch.setattr(aiohttp.connector, "_SSL_CONTEXT_VERIFIED", ssl.create_default_context())
    with suppress(ProviderError):
        await add()
    assert seen
