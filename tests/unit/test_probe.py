"""The self-check follows the CA's rules for bodies and redirects."""

import asyncio
import base64
from contextlib import suppress

import pytest

from providers.net.tenant import TENANT
from solvers.clock import Clock
from solvers.http01 import addresses, probe
from solvers.http01.fetch import Page
from solvers.http01.probe import SelfCheck
from solvers.model.http01_options import Detour
from solvers.model.reasons import CheckFailed, Reason

KEY = "token.thumbprint"


def page(body=KEY, status=200, location=None):
    extra = f"Location: {location}\r\n" if location else ""
    return f"HTTP/1.1 {status} X\r\n{extra}Content-Length: {len(body)}\r\n\r\n{body}".encode()


@pytest.fixture
async def check(monkeypatch):
    """`await check(reply)`, where `reply` maps a request's target to raw bytes."""
    for variable in ("http_proxy", "HTTP_PROXY", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(variable, raising=False)

    async def run(reply, proxy_login=None):
        async def serve(reader, writer):
            with suppress(OSError, asyncio.IncompleteReadError):
                run.requests.append((await reader.readuntil(b"\r\n\r\n")).decode())
                writer.write(reply(run.requests[-1].split()[1]))
                await reader.read()
            writer.close()

        async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
            port = server.sockets[0].getsockname()[1]
            if proxy_login:
                monkeypatch.setenv("http_proxy", f"http://{proxy_login}@127.0.0.1:{port}")
            name = "site.test" if proxy_login else "127.0.0.1"
            return await SelfCheck(Clock(), http_port=port).run(name, "token", KEY, Detour())

    run.requests = []
    return run


def hops(count):
    def reply(target):
        done = int(target[1:]) if target[1:].isdigit() else 0
        return page() if done == count else page(status=302, location=f"/{done + 1}")

    return reply


PASSES = {
    "the key": lambda _: page(),
    "trailing white space": lambda _: page(KEY + " \r\n"),
    "chunks": lambda _: (
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
        b"6\r\ntoken.\r\na\r\nthumbprint\r\n0\r\n\r\n"
    ),
    "headers longer than one read": lambda _: page(location="/" + "a" * 5000),
    "early hints": lambda _: b"HTTP/1.1 103 Early Hints\r\n\r\n" + page(),
    "ten redirects": hops(10),
}


@pytest.mark.parametrize("reply", PASSES.values(), ids=list(PASSES))
async def test_it_passes_after_many_fresh_connections(check, reply):
    assert await check(reply) is None
    assert sum("/.well-known/acme-challenge/token" in each for each in check.requests) == 31


def redirect(location, status=302):
    return lambda _: page(status=status, location=location)


FAILS = {
    "leading white space": (lambda _: page(" " + KEY), Reason.WRONG_ANSWER),
    "128 bytes": (lambda _: page(KEY.ljust(128)), Reason.WRONG_ANSWER),
    "a body with no end": (
        lambda _: b"HTTP/1.1 200 OK\r\nContent-Length: 9999999999\r\n\r\n" + b"MARKER" * 999,
        Reason.WRONG_ANSWER,
    ),
    "a login": (lambda _: page("MARKER", 401), Reason.WRONG_ANSWER),
    "a bad gateway": (lambda _: page("MARKER", 502), Reason.BACKEND_UNREACHABLE),
    "not HTTP": (lambda _: b"MARKER\r\n\r\n", Reason.CONNECTION_DROPPED),
    "endless headers": (
        lambda _: b"HTTP/1.1 200 OK\r\n" + b"A: b\r\n" * 40000,
        Reason.CONNECTION_DROPPED,
    ),
    "eleven redirects": (hops(11), Reason.BAD_REDIRECT),
    "See Other": (redirect("/MARKER", 303), Reason.BAD_REDIRECT),
    "another port": (redirect("http://127.0.0.1:81/MARKER"), Reason.BAD_REDIRECT),
    "another scheme": (redirect("file:///MARKER"), Reason.BAD_REDIRECT),
    "a broken Location": (redirect("http://[MARKER"), Reason.BAD_REDIRECT),
    "no Location": (redirect(None), Reason.BAD_REDIRECT),
}


@pytest.mark.parametrize(("reply", "reason"), FAILS.values(), ids=list(FAILS))
async def test_it_fails_and_quotes_nothing(check, reply, reason):
    with pytest.raises(CheckFailed) as failure:
        await check(reply)
    assert failure.value.reason is reason
    assert "MARKER" not in str(failure.value)


async def test_one_wrong_answer_among_many_right_ones_fails(check):
    replies = [page()] * 15 + [page(KEY.upper())] + [page()] * 15
    with pytest.raises(CheckFailed, match="other content"):
        await check(lambda _: replies.pop())


async def test_a_link_local_address_is_never_dialled(monkeypatch):
    monkeypatch.setattr(asyncio, "open_connection", lambda *_: pytest.fail("it dialled"))
    for variable in ("http_proxy", "HTTP_PROXY"):
        monkeypatch.delenv(variable, raising=False)
    with pytest.raises(CheckFailed, match="no usable"):
        await SelfCheck(Clock()).run("fe80::1", "token", KEY, Detour())


async def test_it_goes_through_the_http_proxy_of_the_environment(check):
    assert await check(lambda _: page(), proxy_login="user:p%40ss") is None
    assert check.requests[0].startswith("GET http://site.test/.well-known/acme-challenge/token ")
    assert base64.b64encode(b"user:p@ss").decode() in check.requests[0]


async def test_a_proxy_that_wants_a_login_is_not_taken_for_the_site(check):
    with pytest.raises(CheckFailed, match=r"HTTP proxy refuses the request \(HTTP 407\)"):
        await check(lambda _: page("", 407), proxy_login="user:outdated")


@pytest.mark.parametrize(
    ("serving", "others", "passes"),
    [
        ("127.0.0.1", ["::1"], True),
        ("::1", ["127.0.0.1"], False),
        ("127.0.0.1", ["127.0.0.2"], False),
    ],
    ids=["IPv6 refuses", "IPv4 refuses", "one of two IPv4 addresses refuses"],
)
async def test_a_refusal_is_only_a_warning_where_the_ca_falls_back(
    monkeypatch, serving, others, passes
):
    async def serve(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(page())
        writer.close()

    async def look_up(*_):
        return [serving, *others]

    monkeypatch.setattr(addresses, "look_up", look_up)
    monkeypatch.setenv("NO_PROXY", "*")
    async with await asyncio.start_server(serve, serving, 0) as server:
        check = SelfCheck(Clock(), http_port=server.sockets[0].getsockname()[1])
        if passes:
            warning = await check.run("site.test", "token", KEY, Detour())
            assert warning.reason is Reason.ADDRESS_FAMILY_UNCHECKED
            assert "falls back to IPv4" in warning.message
        else:
            with pytest.raises(CheckFailed, match="refuses the connection"):
                await check.run("site.test", "token", KEY, Detour())


@pytest.mark.parametrize(
    ("wrong", "reason", "words"),
    [
        (["::1"], Reason.NAME_POINTS_ELSEWHERE, "AAAA record"),
        (["127.0.0.1"], Reason.WRONG_ANSWER, "127.0.0.1:80"),
        (["127.0.0.1", "::1"], Reason.WRONG_ANSWER, "HTTP 404"),
    ],
    ids=["IPv6", "IPv4", "both"],
)
async def test_another_site_at_the_ipv6_address_alone_is_a_stray_aaaa_record(
    monkeypatch, wrong, reason, words
):
    async def fetch(url, dial, timeout):
        return Page(404 if dial.host in wrong else 200, body=KEY.encode())

    async def look_up(*_):
        return ["127.0.0.1", "::1"]

    monkeypatch.setattr(probe, "fetch", fetch)
    monkeypatch.setattr(addresses, "look_up", look_up)
    monkeypatch.setenv("NO_PROXY", "*")
    with pytest.raises(CheckFailed, match=words) as failure:
        await SelfCheck(Clock()).run("site.test", "token", KEY, Detour())
    assert failure.value.reason is reason


async def test_sites_that_hang_take_only_their_own_tenants_sockets(monkeypatch):
    async def fetch(url, dial, timeout):
        if "hang" in url.path:
            hanging.append(dial)
            await asyncio.Event().wait()
        return Page(200, body=KEY.encode())

    async def run(tenant, token):
        TENANT.set(tenant)
        return await check.run("127.0.0.1", token, KEY, Detour())

    hanging, check = [], SelfCheck(Clock())
    monkeypatch.setattr(probe, "fetch", fetch)
    stuck = [asyncio.create_task(run("a", "hang")) for _ in range(1100)]
    assert await asyncio.create_task(run("b", "token")) is None
    assert 0 < len(hanging) <= 256
    for task in stuck:
        task.cancel()
