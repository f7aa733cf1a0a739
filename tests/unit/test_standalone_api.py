"""The standalone server with no DNS: HTTP-01, credentials, limits and the store."""

import asyncio
import json
import os
import re
import socket
import sqlite3
import ssl
import subprocess

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from structlog.testing import capture_logs

from solvers.http01.sockets import ListenError, listen
from solvers.model import limits, name_patterns
from solvers.standalone.errors import SetupError
from solvers.standalone.token_sources import Thumbprints, first_of
from tests.lab.bind import free_port
from tests.lab.waiting import eventually
from tests.standalone_rig import (
    FREE_PORTS,
    PROGRAM,
    THUMBPRINT,
    Process,
    basic,
    challenge,
    connect,
    digest,
    exchange,
    in_process,
    self_signed,
)

fuzz = settings(derandomize=True, deadline=None, database=None)


@pytest.fixture
async def server(tmp_path):
    async with in_process(tmp_path) as running:
        yield running


def account(thumbprint, *domains):
    return f'[[accounts]]\nthumbprint = "{thumbprint}"\ndomains = {json.dumps(domains)}\n'


async def test_a_token_is_served_under_its_own_domain_until_it_is_cleaned_up(server):
    asked = challenge("WWW.Example.Test.")
    for _ in range(2):
        assert (await server.post("/http01/present", asked)).status == 200
    assert await server.fetch(asked["token"]) == asked["keyAuth"]
    assert await server.fetch(asked["token"], "other.example.test") == 404
    assert await server.fetch(digest()) == 404
    metrics = await server.metrics()
    for outcome in ("answered", "wrong_host", "unknown_token"):
        assert f'acme_solver_http01_requests_total{{outcome="{outcome}"}} 1.0' in metrics
    assert 'acme_solver_stored_answers{type="HTTP-01"} 1.0' in metrics
    for _ in range(2):
        assert (await server.post("/http01/cleanup", asked)).status == 200
    assert await server.fetch(asked["token"]) == 404


@pytest.mark.parametrize(
    ("domain", "host"),
    [
        ("192.0.2.1", "192.0.2.1:80"),
        ("2001:DB8:0::1", "[2001:db8::1]"),
        ("bücher.test", "xn--bcher-kva.test"),
    ],
)
async def test_addresses_and_international_names_are_served(server, domain, host):
    asked = challenge(domain)
    await server.post("/http01/present", asked, await server.add_client("web", [domain]))
    assert await server.fetch(asked["token"], host) == asked["keyAuth"]


async def test_a_token_of_a_client_that_died_expires(server):
    asked = challenge()
    await server.post("/http01/present", asked)
    server.clock.skip(3500)
    assert await server.fetch(asked["token"]) == asked["keyAuth"]
    with capture_logs() as lines:
        server.clock.skip(101)
        assert await server.fetch(asked["token"]) == 404
        await eventually(lambda: any(line.get("action") == "http01.expire" for line in lines))
    assert 'acme_solver_stored_answers{type="HTTP-01"} 0.0' in await server.metrics()


async def test_a_token_that_nothing_would_serve_is_refused(tmp_path):
    async with in_process(tmp_path, http_listen="off") as server:
        reply = await server.post("/http01/present", challenge())
    assert reply.status == 422
    assert "http_listen" in reply.body


PROXIED = {
    "host": (404, 404, 404),
    "forwarded": (200, 200, 404),
    "off": (200, 200, 200),
}


@pytest.mark.parametrize("check", PROXIED)
async def test_a_proxy_that_rewrites_host_is_trusted_only_by_choice(tmp_path, caplog, check):
    asked = challenge()
    async with in_process(tmp_path, host_check=check) as server:
        await server.post("/http01/present", asked)
        answers = [
            await server.fetch(asked["token"], "127.0.0.1:8080", **headers)
            for headers in (
                {"X_Forwarded_Host": "www.example.test, inner.test"},
                {"Forwarded": 'for=192.0.2.1;host="www.example.test:80"'},
                {},
            )
        ]
    assert tuple(200 if got == asked["keyAuth"] else got for got in answers) == PROXIED[check]
    if 404 in answers:
        warning = caplog.messages[0]
        assert all(part in warning for part in ("www.example.test", "127.0.0.1", "--host-check"))


async def test_behind_a_redirect_each_client_is_kept_to_its_names(tmp_path):
    own, stolen = challenge("a.test"), challenge("a.test")
    async with in_process(tmp_path, host_check="redirect", redirect_to_https=True) as server:
        for asked in (own, stolen):
            await server.post("/http01/present", asked)
        for asked, site, expected in [(own, "A.test:80", own["keyAuth"]), (stolen, "b.test", 404)]:
            token = asked["token"]
            assert await server.fetch(token, "acme.test", Referer=f"http://{site}/x") == expected
            assert await server.fetch(f"{token}?host={site}", "acme.test") == expected
            assert await server.fetch(token, site) == expected
        assert await server.fetch(own["token"], "acme.test") == 404
        visit = b"GET /?host=b.test HTTP/1.1\r\nHost: a.test\r\n\r\n"
        assert b"Location: https://a.test/" in await exchange(server.http_address, visit)


@pytest.mark.parametrize("target", [b"http://xn--a/", b"http://xn--a", b"http://a:b/", b"//["])
async def test_a_malformed_target_is_answered_and_leaves_no_traceback(server, caplog, target):
    for address in (server.http_address, server.api_url.removeprefix("http://")):
        assert b" 40" in await exchange(address, b"GET %s HTTP/1.1\r\nHost: a\r\n\r\n" % target)
    assert not caplog.records


async def test_other_paths_get_404_or_by_choice_a_redirect(tmp_path):
    async with in_process(tmp_path) as server:
        assert (await server.request("GET", f"http://{server.http_address}/")).status == 404
    async with in_process(tmp_path, redirect_to_https=True) as server:
        for host, path, expected in [
            (b"a.test:80", b"/x%20y?z=1", b"Location: https://a.test/x%20y?z=1\r\n"),
            (b"[2001:db8::1]", b"/", b"Location: https://[2001:db8::1]/\r\n"),
            (b"a.test", b"//b.test/", b"Location: https://a.test//b.test/\r\n"),
            (b"a.test@b.test", b"/", b" 404 "),
            (b"\xff.test", b"/", b" 404 "),
            (b"a.test", b"/.well-known/acme-challenge/unknown", b" 404 "),
        ]:
            request = b"GET %s HTTP/1.1\r\nHost: %s\r\n\r\n" % (path, host)
            assert expected in await exchange(server.http_address, request)


async def test_a_thumbprint_answers_well_formed_tokens_for_its_own_domains(tmp_path):
    token, other = digest(), digest()
    toml = account(THUMBPRINT, "*.example.test") + account(other, "shop.example.test")
    async with in_process(tmp_path, toml) as server:
        assert await server.fetch(token, "a.b.example.test") == f"{token}.{THUMBPRINT}"
        assert await server.fetch(token, "shop.example.test") == f"{token}.{other}"
        for host in ("example.test", "badexample.test", "example.test.other.test"):
            assert await server.fetch(token, host) == 404
        for malformed in (
            "short",
            "a" * 129,
            f"<b>{token}",
            f"{token}%0a",
            f"{token}/x",
            f"{token}=",
        ):
            assert await server.fetch(malformed) == 404


async def test_one_client_cannot_hide_the_token_of_another(tmp_path):
    async with in_process(tmp_path, account(THUMBPRINT, "shop.example.test")) as server:
        asked, rival = challenge(), await server.add_client("rival", ["a.test"])
        await server.post("/http01/present", asked)
        copy = asked | {"domain": "a.test", "keyAuth": f"{asked['token']}.{digest()}"}
        assert (await server.post("/http01/present", copy, rival)).status == 200
        assert (await server.post("/http01/cleanup", asked, rival)).status == 403
        for host in ("www.example.test", "shop.example.test"):
            assert await server.fetch(asked["token"], host) == asked["keyAuth"]


async def test_a_webroot_serves_nothing_but_well_formed_token_files_inside_it(tmp_path):
    folder = tmp_path / "www/.well-known/acme-challenge"
    folder.mkdir(parents=True)
    good, linked, piped, subfolder, foreign, large = (digest() for _ in range(6))
    (folder / good).write_text(f"{good}.{THUMBPRINT}\r\n")
    (tmp_path / linked).write_text(f"{linked}.{THUMBPRINT}")
    (folder / linked).symlink_to(tmp_path / linked)
    os.mkfifo(folder / piped)
    (folder / subfolder).mkdir()
    (folder / foreign).write_text("private notes")
    (folder / large).write_text(f"{large}.{THUMBPRINT}" * 9)
    (folder / "short").write_text(f"short.{THUMBPRINT}")
    async with in_process(tmp_path, 'webroot = "www"') as server:
        assert await server.fetch(good) == f"{good}.{THUMBPRINT}"
        for token in (
            linked,
            piped,
            subfolder,
            foreign,
            large,
            "short",
            "",
            f"..%2f..%2f..%2f{linked}",
        ):
            assert await server.fetch(token) == 404
        folder.rename(tmp_path / "moved")
        folder.symlink_to(tmp_path / "moved")
        assert await server.fetch(good) == 404


@fuzz
@given(st.text() | st.from_regex(r"\A[\w=./\n-]{20,24}\Z"), st.text())
def test_a_stateless_answer_never_holds_more_than_a_token(token, host):
    found = first_of([Thumbprints({"*": THUMBPRINT}).find])(token, host)
    plain = token.isascii() and token.replace("-", "a").replace("_", "a").isalnum()
    assert (found is not None) == (plain and 22 <= len(token) <= 128)


@fuzz
@given(st.text() | st.text("aZ.-_*:[]1ü %/"))
def test_a_name_is_refused_or_brought_to_one_plain_form(text):
    try:
        name = name_patterns.pattern(text)
    except ValueError as error:
        assert str(error).isprintable()
    else:
        assert name_patterns.pattern(name) == name
        assert set(name) <= set("abcdefghijklmnopqrstuvwxyz0123456789-_.*:")


async def test_the_api_is_never_open_without_a_credential(server):
    name, _, password = server.admin.partition(":")
    wrong = ["", "Basic", "Basic !!!", "Basic //8=", "Bearer " + basic(server.admin)[6:]]
    wrong += map(basic, [":", f"{name}:", f"{name}:{password[:-1]}", f"other:{password}"])
    for method, path in [("GET", "/metrics")] + [
        ("POST", f"{kind}/{action}")
        for kind in ("", "/http01")
        for action in ("present", "cleanup")
    ]:
        for header in wrong:
            url, headers = server.api_url + path, {"Authorization": header}
            reply = await server.request(method, url, json=challenge(), headers=headers)
            assert (reply.status, reply.headers["WWW-Authenticate"][:5]) == (401, "Basic")
    assert (await server.request("GET", server.api_url + "/healthz")).status == 200


async def test_clients_are_added_limited_and_revoked_without_a_restart(server):
    with capture_logs() as lines:
        credential = (await server.clients("add", "web", "--domain=*.a.test,B.test")).stdout.strip()
        for domain, status in {
            "x.y.a.test": 200,
            "b.test": 200,
            "a.test": 403,
            "x.b.test": 403,
        }.items():
            reply = await server.post("/http01/present", challenge(domain), credential)
            assert reply.status == status
        assert "--domain x.b.test" in reply.body
        assert "*.a.test,b.test" in (await server.clients("list")).stdout
        password = credential.partition(":")[2].encode()
        assert not any(password in file.read_bytes() for file in server.state.iterdir())

        assert "exists" in (await server.clients("add", "web")).stderr
        assert "cannot name" in (await server.clients("add", "a:b")).stderr
        assert "not a DNS name" in (await server.clients("add", "x", "--domain=a/b")).stderr
        assert (await server.clients("revoke", "web")).exit_code == 0
        assert (await server.post("/http01/present", challenge("b.test"), credential)).status == 401
        assert "no client web" in (await server.clients("revoke", "web")).stderr
        server.clock.skip(2)
        await eventually(lambda: any(line.get("action") == "client.revoke" for line in lines))
    actions = [line["action"] for line in lines if line.get("client") == "web"]
    assert sorted(actions) == ["client.add", "client.revoke", "http01.present", "http01.present"]


async def test_the_admin_is_renewed_by_deleting_its_file_and_stays_revoked(tmp_path):
    async with in_process(tmp_path) as server:
        first = server.admin
    (server.state / "admin.credential").unlink()
    async with in_process(tmp_path) as server:
        assert (await server.post("/http01/present", challenge(), first)).status == 401
        assert (await server.post("/http01/present", challenge())).status == 200
        await server.clients("revoke", "admin")
    async with in_process(tmp_path) as server:
        assert (await server.post("/http01/present", challenge())).status == 401


BAD_BODIES = {
    "not JSON": ("/present", b"fqdn=x", 400, "JSON"),
    "empty": ("/present", b"", 400, "JSON"),
    "not UTF-8": ("/present", b'{"fqdn": "\xff"}', 400, "JSON"),
    "a list": ("/present", b"[]", 400, "JSON object"),
    "deep": ("/present", b'{"x":' + b"[" * 4000, 400, "JSON"),
    "a number for a name": ("/present", b'{"fqdn": 1}', 400, "fqdn"),
    "no fields": ("/cleanup", b"{}", 400, "fqdn and value"),
    "a value that is no digest": ("/present", {"fqdn": "a.test", "value": 'x" y'}, 400, "digest"),
    "a name that is no name": (
        "/present",
        {"fqdn": "a\n.test", "value": "a" * 43},
        400,
        "DNS name",
    ),
    "no zone": ("/present", {"fqdn": "a.test", "value": "a" * 43}, 422, "[[zones]]"),
    "a short token": ("/http01/present", challenge() | {"token": "t"}, 400, "22 to 128"),
    "another token's answer": (
        "/http01/present",
        challenge() | {"token": "t" * 22},
        400,
        "keyAuth",
    ),
    "a wildcard": ("/http01/present", challenge("*.a.test"), 400, "DNS name"),
    "too large": ("/present", b" " * 5000, 413, "4096"),
    "far too large": ("/present", b" " * 100_000, 413, "larger"),
    "no such path": ("/nothing", b"{}", 404, "/present"),
    "the wrong method": ("/healthz", b"{}", 405, "GET"),
}


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"), BAD_BODIES.values(), ids=list(BAD_BODIES)
)
async def test_a_bad_request_is_refused_with_its_cause(server, path, body, status, cause):
    data = body if isinstance(body, bytes) else json.dumps(body)
    headers = {"Authorization": basic(server.admin)}
    reply = await server.request("POST", server.api_url + path, data=data, headers=headers)
    assert reply.status == status
    assert cause in reply.body


async def test_a_body_that_is_slow_or_endless_is_refused(server, monkeypatch):
    head = f"POST /present HTTP/1.1\r\nHost: x\r\nAuthorization: {basic(server.admin)}\r\n".encode()
    address = server.api_url.removeprefix("http://")
    chunks = b"Transfer-Encoding: chunked\r\n\r\n" + b"400\r\n%s\r\n" % (b" " * 1024) * 5
    assert b" 413 " in await exchange(address, head + chunks)
    monkeypatch.setattr(limits, "CONNECTION_IDLE_SECONDS", 0.1)
    assert b" 408 " in await exchange(address, head + b"Content-Length: 9\r\n\r\n{")


async def test_a_full_store_refuses_and_no_client_can_fill_it_alone(tmp_path):
    async with in_process(tmp_path, max_tokens=4) as server:
        web = await server.add_client("web", ["*"])
        asked = [challenge() for _ in range(3)]
        replies = [await server.post("/http01/present", one, web) for one in asked]
        replies += [await server.post("/http01/present", challenge()) for _ in range(3)]
        assert [reply.status for reply in replies] == [200, 200, 507, 200, 200, 507]
        assert "max_tokens" in replies[-1].body
    async with in_process(tmp_path, max_tokens=4) as server:
        assert (await server.post("/http01/present", asked[0], web)).status == 200
        assert (await server.post("/http01/present", asked[2], web)).status == 507
        await server.post("/http01/cleanup", asked[0], web)
        assert (await server.post("/http01/present", asked[2], web)).status == 200


async def test_the_description_matches_what_the_api_takes_and_gives(server):
    described = json.loads((await server.request("GET", server.api_url + "/openapi.json")).body)
    listed = json.loads((await server.post("/nothing", {})).body)["message"]
    assert listed == f"The paths are {', '.join(described['paths'])}."

    def check(instance, part):
        jsonschema.validate(instance, described | part["content"]["application/json"]["schema"])

    record = {"fqdn": "_acme-challenge.a.test.", "value": digest()}
    for path, body in [
        ("/http01/present", challenge()),
        ("/http01/cleanup", challenge()),
        ("/cleanup", record),
        ("/cleanup", challenge()),
    ]:
        operation = described["paths"][path]["post"]
        check(body, operation["requestBody"])
        check(json.loads((await server.post(path, body)).body), operation["responses"]["200"])
        refusal = json.loads((await server.post(path, {})).body)
        check(refusal, described["components"]["responses"]["Refusal"])


async def test_the_api_speaks_tls_and_takes_up_a_renewed_certificate(tmp_path):
    chain, key = self_signed(tmp_path)
    async with in_process(tmp_path, 'tls_cert = "api.crt"\ntls_key = "api.key"') as server:
        server.tls = ssl.create_default_context(cafile=chain)
        assert (await server.post("/http01/present", challenge())).status == 200

        with capture_logs() as lines:
            key.write_text("half written")
            server.clock.skip(2)
            await eventually(lambda: any("previous certificate" in line["event"] for line in lines))
        assert (await server.post("/http01/present", challenge())).status == 200

        self_signed(tmp_path)
        server.tls = ssl.create_default_context(cafile=chain)
        await eventually(server.metrics, retry_on=OSError)


async def test_unfinished_tls_handshakes_count_against_the_limit(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(limits, "SERVE_API_CONNECTIONS", 4)
    monkeypatch.setattr(limits, "CONNECTION_IDLE_SECONDS", 600)
    chain, key = self_signed(tmp_path)
    async with in_process(tmp_path, tls_cert=str(chain), tls_key=str(key)) as server:
        server.tls = ssl.create_default_context(cafile=chain)
        silent = [await connect(server.api_url.removeprefix("https://")) for _ in range(12)]
        assert (await server.post("/http01/present", challenge())).status == 200
        for reader, _ in silent[:9]:
            assert await asyncio.wait_for(reader.read(), 30) == b""
        for _, writer in silent:
            writer.close()
    assert not caplog.records


async def test_a_store_that_cannot_be_used_is_explained_and_left_alone(tmp_path):
    async with in_process(tmp_path) as server:
        with pytest.raises(SetupError, match="Another server is using"):
            await in_process(tmp_path).__aenter__()
    database = server.state / "state.db"
    db = sqlite3.connect(database)
    db.execute("PRAGMA user_version = 2")
    db.close()
    for content, message in [(database.read_bytes(), "format 2"), (b"x" * 999, "not a database")]:
        database.write_bytes(content)
        with pytest.raises(SetupError, match=message):
            await in_process(tmp_path).__aenter__()
        assert database.read_bytes() == content


async def test_with_no_config_it_starts_and_what_it_acknowledged_survives_a_kill(tmp_path):
    asked = challenge()
    with Process(tmp_path, "--log-level=error", "--log-format=json") as server:
        assert str(server.state / "admin.credential") in server.output
        assert {
            file.stat().st_mode & 0o077 for file in [server.state, *server.state.iterdir()]
        } == {0}
        credential = server.admin
        assert (await server.post("/http01/present", asked)).status == 200
    assert '"action": "http01.present"' in server.output
    assert credential.partition(":")[2] not in server.output

    with Process(tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1"}) as server:
        assert await server.fetch(asked["token"]) == asked["keyAuth"]
        assert (await server.post("/http01/cleanup", asked, credential)).status == 200
        imported = {line.split("|")[-1].strip() for line in server.output.splitlines()}
        assert "sqlite3" in imported
        assert not imported & {"dns", "boto3", "google", "kubernetes_asyncio", "cryptography"}
        server.process.terminate()
        assert server.process.wait(30) == 0


@pytest.mark.parametrize("flag", ["--http-listen", "--api-listen"])
def test_a_port_that_cannot_be_bound_is_named(tmp_path, flag):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        command = [PROGRAM, "serve", *FREE_PORTS, f"--state-dir={tmp_path}", flag, address]
        result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    assert result.stderr.startswith(f"Error: Cannot listen on {address}: Address already in use.")
    assert flag in result.stderr


@pytest.mark.parametrize(
    ("family", "held", "named"),
    [(socket.AF_INET6, "::1", "[::]"), (socket.AF_INET, "127.0.0.1", "0.0.0.0")],
)
def test_a_port_that_is_taken_in_one_address_family_is_named_with_it(family, held, named):
    with socket.create_server((held, free_port()), family=family) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(ListenError, match=re.escape(f"{named}:{port}: Address already")):
            listen("", port)
