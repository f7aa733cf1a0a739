"""Running the server for long: changing clients and settings, and faults of the store and log."""

import asyncio
import hashlib
import json
import signal
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from structlog.testing import capture_logs

from solvers.model import limits
from solvers.standalone import answers
from tests.lab.bind import free_port
from tests.lab.waiting import eventually
from tests.standalone_rig import (
    BUILTIN_ZONE,
    PROGRAM,
    Process,
    Remote,
    builtin_zone,
    challenge,
    digest,
    in_process,
)


@pytest.fixture
async def server(tmp_path):
    async with in_process(tmp_path) as running:
        yield running


async def status(server, credential, domain="a.test"):
    return (await server.post("/http01/present", challenge(domain), credential)).status


def declared(*passwords):
    hashes = [hashlib.sha256(password.encode()).hexdigest() for password in passwords]
    return f'[[clients]]\nname = "web"\npassword_sha256 = {hashes}\ndomains = ["a.test"]\n'


async def test_after_a_rotation_the_old_password_works_only_for_the_overlap(server):
    first = await server.add_client("web", ["a.test"])
    second = (await server.clients("rotate", "web", "--overlap=10m")).stdout.strip()
    assert [await status(server, one) for one in (first, second)] == [200, 200]
    server.clock.skip(601)
    assert [await status(server, one) for one in (first, second)] == [401, 200]
    third = json.loads((await server.clients("rotate", "web", "--overlap=0", "-ojson")).stdout)[
        "password"
    ]
    assert [await status(server, one) for one in (second, f"web:{third}")] == [401, 200]
    assert "revoked, replaced" in (await server.post("/present", {}, second)).body
    await server.clients("rotate", "admin", "--overlap=0")
    assert await status(server, server.admin) == 200


async def test_an_edit_keeps_the_password_and_the_list_shows_the_last_use(server):
    async def listed():
        return json.loads((await server.clients("list", "-o", "json")).stdout)[1]

    web = await server.add_client("web", ["a.test", "b.test"])
    await server.clients("edit", "web", "--add-domain=C.test", "--remove-domain=a.test.")
    assert "has no x.test" in (await server.clients("edit", "web", "--remove-domain=x.test")).stderr
    assert ((await listed())["domains"], (await listed())["lastUsed"]) == (
        ["b.test", "c.test"],
        None,
    )
    assert [await status(server, web, domain) for domain in ("a.test", "c.test")] == [403, 200]
    assert (await listed())["lastUsed"] >= (await listed())["created"]


async def test_a_declared_client_has_the_passwords_of_the_file(server):
    await server.reload(declared("old", "new"))
    assert [await status(server, f"web:{p}") for p in ("old", "new", "other")] == [200, 200, 401]
    assert await status(server, "web:new", "b.test") == 403
    assert "in config" in (await server.clients("list")).stdout
    for command in ("add", "rotate", "revoke"):
        assert "declared in the config" in (await server.clients(command, "web")).stderr
    await server.reload(declared("new"))
    assert await status(server, "web:old") == 401


async def test_sighup_applies_a_good_file_and_keeps_the_old_settings_for_a_bad_one(tmp_path):
    async def reload(toml, line):
        config.write_text(toml)
        server.process.send_signal(signal.SIGHUP)
        await eventually(lambda: line in server.output)

    (config := tmp_path / "config.toml").write_text("")
    with Process(tmp_path, "--config=config.toml") as server:
        assert f"--manual-auth-hook '{PROGRAM} hook" in server.output
        await reload('dns_listen = ":53"\n' + declared("new"), "Reloaded")
        assert 'Restart to apply these settings" keys=dns_listen' in server.output
        await reload("lifetime = ", "config.toml, line 1")
        await reload('webroot = "absent"\n' + declared("other"), "is not a folder")
        await reload("", "config.toml is empty")
        assert await status(server, "web:new") == 200


async def test_clients_that_fill_the_store_lock_nobody_else_out(tmp_path):
    async with in_process(tmp_path, max_tokens=4) as server:
        greedy = [await server.add_client(name, ["*"]) for name in "ab"]
        assert [await status(server, one) for one in greedy * 3] == [200] * 4 + [507] * 2
        for other in (server.admin, await server.add_client("c", ["*"])):
            assert [await status(server, other) for _ in range(2)] == [200, 507]


async def test_clients_that_take_all_turns_lock_nobody_else_out(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "SERVE_REQUESTS", 2)
    monkeypatch.setattr(limits, "RESERVED_REQUESTS_OF_A_CLIENT", 1)
    async with in_process(tmp_path, builtin_zone() + "ttl = 600") as server:
        greedy, name = await server.add_client("a", ["*"], ["*"]), f"a.{BUILTIN_ZONE}"
        sent = ({"fqdn": name, "value": digest()} for _ in range(2))
        waiting = asyncio.gather(*(server.post("/present?wait=true", s, greedy) for s in sent))

        async def are_written():
            return len(await server.txt(name)) == 2

        await eventually(are_written)
        assert [await status(server, one) for one in (greedy, server.admin)] == [429, 200]
        server.clock.skip(602)
        assert [reply.status for reply in await waiting] == [200, 200]


async def test_known_tokens_are_answered_while_a_write_waits_for_a_lock(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "STORE_LOCK_SECONDS", 2)
    async with in_process(tmp_path) as server:
        await server.post("/http01/present", asked := challenge())
        with closing(sqlite3.connect(server.state / "state.db", isolation_level=None)) as other:
            other.execute("BEGIN EXCLUSIVE")
            write = asyncio.create_task(server.post("/http01/present", challenge()))
            for _ in range(5):
                assert await server.fetch(asked["token"]) == asked["keyAuth"]
            assert not write.done()
            assert ((await write).status, "locked" in write.result().body) == (503, True)
        assert await status(server, server.admin) == 200


async def test_a_corrupt_store_is_not_healthy_and_known_tokens_are_still_answered(server):
    await server.post("/http01/present", asked := challenge())
    with closing(sqlite3.connect(file := server.state / "state.db")) as db:
        ((page,),) = db.execute("SELECT rootpage FROM sqlite_master WHERE name = 'records'")
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    # Another process, since closing the file here would release the server's locks on it.
    overwrite = ["dd", f"of={file}", "bs=4096", f"seek={page - 1}", "conv=notrunc", "status=none"]
    subprocess.run(overwrite, input=b"x" * 4096, check=True)
    reply = await server.request("GET", server.api_url + "/healthz")
    assert (reply.status, "malformed" in reply.body) == (503, True)
    assert await server.fetch(asked["token"]) == asked["keyAuth"]


async def test_expiry_goes_on_after_any_failure(server, monkeypatch):
    await server.post("/http01/present", challenge())
    with capture_logs() as lines, monkeypatch.context() as patch:
        patch.setattr(answers, "audit", lambda *_, **__: 1 / 0)
        server.clock.skip(3601)
        await eventually(lambda: any(line["event"] == "Cannot expire tokens" for line in lines))
    await server.post("/http01/present", challenge())
    with capture_logs() as lines:
        server.clock.skip(3601)
        await eventually(lambda: any(line.get("action") == "http01.expire" for line in lines))


async def test_a_log_that_cannot_be_written_fails_no_request(tmp_path):
    server = Remote()
    server.state, server.api_url = tmp_path, f"http://127.0.0.1:{free_port()}"
    flags = ["--http-listen=127.0.0.1:0", f"--api-listen={server.api_url[7:]}"]
    command = [PROGRAM, "serve", f"--state-dir={tmp_path}", *flags]
    with (
        Path("/dev/full").open("w") as full,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=full, text=True) as process,
    ):
        try:
            assert "Ready.\n" in iter(process.stdout.readline, "")
            assert await status(server, server.admin) == 200
        finally:
            process.kill()


def test_a_reader_that_leaves_early_is_no_fault_of_the_state_folder(tmp_path):
    command = [PROGRAM, "serve", "clients", "list", f"--state-dir={tmp_path}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as listing:
        listing.stdout.close()
        assert (b"Error" in listing.stderr.read(), listing.wait()) == (False, 1)
