"""`acme-solver respond` as a process, and the limits of the listener that `serve` shares."""

import asyncio
import os
import re
import signal
import socket
import subprocess
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from solvers.http01.listener import Listener
from solvers.http01.responder import CHALLENGE_PATH, Responder, canonical_host
from solvers.http01.sockets import listen
from tests.standalone_rig import PROGRAM, Remote, connect, exchange

FLAGS = ["--listen-port=0", "--token", "-tok", "--key=-tok.key"]
REQUEST = f"GET {CHALLENGE_PATH}tok HTTP/1.1\r\nHost: a.test\r\n".encode()


@contextmanager
def solver(*flags, **env):
    env = os.environ | {"ACME_SOLVER_LISTEN_HOST": "127.0.0.1"} | env
    command = [PROGRAM, "respond", *FLAGS, *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=env) as process:
        try:
            pod = Remote()
            pod.process, pod.start_log = process, ""
            while "Answering" not in (line := process.stderr.readline()):
                assert line, pod.start_log
                pod.start_log += line
            pod.http_address = line.split()[-1]
            yield pod
        finally:
            process.kill()


@asynccontextmanager
async def listening(**limits):
    listener = Listener(Responder(lambda token, host: ("a.test", b"key")).handle, **limits)
    sockets = listen("127.0.0.1", 0)
    await listener.start(sockets)
    try:
        yield f"127.0.0.1:{sockets[0].getsockname()[1]}"
    finally:
        await listener.stop()


async def is_closed(reader):
    try:
        return await asyncio.wait_for(reader.read(), 30) == b""
    except ConnectionError:
        return True


async def test_a_solver_pod_answers_as_the_one_of_cert_manager_does():
    with solver("--domain=WWW.example.test") as pod:
        for host in ("www.example.test", "WWW.Example.Test:8089", "www.example.test."):
            assert await pod.fetch("-tok", host) == "-tok.key"
        assert await pod.fetch("-tok", "other.example.test") == 404
        for token in ("other", "-tok/", "x/-tok", "", "-TOK"):
            assert await pod.fetch(token) == 404
        for path in ("/", "/healthz", f"{CHALLENGE_PATH}-tok?query"):
            url, host = f"http://{pod.http_address}{path}", {"Host": "www.example.test"}
            reply = await pod.request("POST", url, headers=host)
            assert (reply.status, reply.body) == (200, "-tok.key" if "tok" in path else "")
            assert reply.headers["Cache-Control"] == "no-cache, no-store, must-revalidate"
        assert (await pod.request("GET", f"http://{pod.http_address}/other")).status == 404


async def test_by_default_it_listens_on_both_families_and_knows_an_address_in_any_spelling():
    with solver("--domain=2001:DB8:0::1", ACME_SOLVER_LISTEN_HOST="") as pod:
        port = pod.http_address.rpartition(":")[2]
        for host in ("127.0.0.1", "[::1]") if socket.has_dualstack_ipv6() else ("127.0.0.1",):
            pod.http_address = f"{host}:{port}"
            assert await pod.fetch("-tok", "[2001:db8::1]:80") == "-tok.key"


async def test_a_solver_pod_can_trust_a_proxy_and_takes_flags_from_the_environment():
    with solver(ACME_SOLVER_DOMAIN="a.test", ACME_SOLVER_HOST_CHECK="Forwarded") as pod:
        assert await pod.fetch("-tok", "127.0.0.1", X_Forwarded_Host="a.test") == "-tok.key"
        assert await pod.fetch("-tok", "127.0.0.1") == 404


async def test_a_solver_pod_imports_nothing_heavy_and_ends_at_once_on_sigterm():
    with solver("--domain=a.test", PYTHONPROFILEIMPORTTIME="1") as pod:
        imported = {line.split("|")[-1].strip() for line in pod.start_log.splitlines()}
        assert "aiohttp.web_protocol" in imported
        heavy = "aiohttp.client aiohttp.web_app _ssl click structlog rich msgspec dns cryptography"
        heavy += " kubernetes_asyncio prometheus_client providers importlib.metadata sqlite3"
        assert not imported & set(heavy.split())

        # Process 1 gets a signal only if it has a handler for it.
        status = Path(f"/proc/{pod.process.pid}/status").read_text()
        assert int(re.search(r"SigCgt:\s+(\w+)", status)[1], 16) >> (signal.SIGTERM - 1) & 1
        _, writer = await connect(pod.http_address)
        writer.write(b"GET / HTTP/1.1\r\n")
        pod.process.terminate()
        assert pod.process.wait(30) == 0
        writer.close()


@pytest.mark.parametrize(
    ("flag", "message"),
    [("--domain=", "--domain"), ("--listen-port=70000", "--listen-port"), ("--tokn=x", "--tokn")],
)
def test_a_wrong_flag_is_named(flag, message):
    command = [PROGRAM, "respond", *FLAGS, "--listen-host=127.0.0.1", "--domain=a.test", flag]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 2
    assert message in result.stderr


def test_a_port_that_is_taken_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        flags = ["--domain=a.test", "--listen-host=127.0.0.1", f"--listen-port={port}"]
        command = [PROGRAM, "respond", *FLAGS, *flags]
        result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    assert f"Cannot listen on 127.0.0.1:{port}: Address already in use." in result.stderr


OVERSIZED = {
    "a long header": (b"X: " + b"a" * 9000 + b"\r\n", b"400"),
    "many headers": (b"".join(b"X%d: a\r\n" % n for n in range(150)), b"400"),
    "large in sum": (b"".join(b"X%d: %s\r\n" % (n, b"a" * 4000) for n in range(20)), b"413"),
    "not a header": (b"\x00\xff\r\n", b"400"),
    "just under the limits": (
        b"".join(b"X%d: %s\r\n" % (n, b"a" * 8000) for n in range(4)),
        b"200",
    ),
}


@pytest.mark.parametrize(("headers", "status"), OVERSIZED.values(), ids=list(OVERSIZED))
async def test_a_request_past_the_limits_is_refused_and_not_logged(headers, status, caplog):
    async with listening(max_connections=8) as address:
        assert (await exchange(address, REQUEST + headers + b"\r\n")).split()[1] == status
        assert (await exchange(address, REQUEST + b"\r\n")).split()[1] == b"200"
    assert not caplog.records


async def test_the_size_limit_is_for_each_request_and_not_for_the_connection():
    async with listening(max_connections=8) as address:
        reader, writer = await connect(address)
        for _ in range(20):
            writer.write(REQUEST + b"X: " + b"a" * 4000 + b"\r\n\r\n")
            assert b" 200 " in await reader.readuntil(b"\r\n\r\nkey")
        writer.close()


@pytest.mark.parametrize(
    ("start", "body"),
    [("GET %s HTTP/1.1", b"key"), ("GET %s HTTP/1.0", b"key"), ("HEAD %s HTTP/1.1", b"")],
)
async def test_an_answer_has_the_same_headers_however_it_is_asked_for(start, body):
    request = start % f"{CHALLENGE_PATH}tok" + "\r\nHost: a.test\r\nConnection: close\r\n\r\n"
    async with listening(max_connections=8, idle_seconds=600) as address:
        reader, writer = await connect(address)
        writer.write(request.encode())
        head, _, rest = (await asyncio.wait_for(reader.read(), 30)).partition(b"\r\n\r\n")
        writer.close()
    status, *lines = head.decode().split("\r\n")
    headers = dict(line.split(": ") for line in lines)
    assert (status, rest) == (f"{start[-8:]} 200 OK", body)
    assert headers.pop("Date").endswith(" GMT")
    assert headers.pop("Connection", None) == ("close" if start.endswith("1.1") else None)
    assert headers == {
        "Cache-Control": "no-cache, no-store, must-revalidate",
        "Content-Length": "3",
        "Content-Type": "text/plain",
        "Server": "acme-solver",
    }


async def test_a_connection_that_never_finishes_its_request_is_closed():
    async with listening(max_connections=8, idle_seconds=0.2) as address:
        for sent in (b"", REQUEST):
            reader, writer = await connect(address)
            writer.write(sent)
            assert await is_closed(reader)
            writer.close()


async def test_slow_clients_make_room_for_the_ca():
    async with listening(max_connections=8, idle_seconds=600) as address:
        slow = []
        for _ in range(40):
            slow.append(await connect(address))
            slow[-1][1].write(REQUEST)
        assert b" 200 " in await exchange(address, REQUEST + b"\r\n")
        assert all([await is_closed(reader) for reader, _ in slow[:33]])
        for _, writer in slow:
            writer.close()


@settings(derandomize=True, deadline=None, database=None)
@given(st.ip_addresses().map(str), st.sampled_from(["", ":80", ":"]), st.text())
def test_any_host_header_is_read_and_an_address_keeps_its_meaning(address, port, junk):
    assert canonical_host(junk) == canonical_host(junk).lower()
    written = f"[{address.upper()}]" if ":" in address else address
    assert canonical_host(written + port) == canonical_host(address) == address
