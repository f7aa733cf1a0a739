"""The store's contract, on SQLite and on PostgreSQL, and copies of a store."""

import asyncio
import json
import random
import sqlite3
import subprocess
from contextlib import closing

import pytest

from solvers.clock import Clock
from solvers.model import limits
from solvers.standalone.errors import SetupError
from solvers.standalone.store import Answer, AnswerKind, ClientRow, RecordRow, open_store
from solvers.standalone.store.mirror import Mirror
from tests.lab.bind import Bind, free_port
from tests.lab.postgres import Postgres
from tests.standalone_rig import (
    BUILTIN_ZONE,
    PROGRAM,
    REPO,
    builtin_zone,
    challenge,
    digest,
    in_process,
    zone_entry,
)

RELEASED = REPO / "tests/released/standalone"


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as running:
        yield running


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request):
    if request.param == "postgresql":
        return request.getfixturevalue("postgres").new_database()
    return None


@pytest.fixture
async def store(tmp_path, url):
    async with open_store(tmp_path, url) as opened:
        yield opened


def serve(*arguments):
    command = [PROGRAM, "serve", *map(str, arguments)]
    return asyncio.to_thread(subprocess.run, command, capture_output=True, text=True, timeout=120)


async def test_rows_come_back_exactly_as_they_were_written(tmp_path, url, store):
    moment = 1_800_000_000.123456
    client = ClientRow("a", b"\0\xff", ("a.test", "*.b.test"), (), moment, ("::/0",), b"x", moment)
    record = RecordRow("a.test", "v", "test", '{"it\'s": "$1"}', "a", moment, "life", "me", moment)
    async with store.writing() as writes:
        for _ in range(2):
            await writes.put_client(client)
            await writes.put_record(record)
            await writes.note_use("a", moment)
    async with open_store(tmp_path, url) as again, again.reading() as reads:
        assert (await reads.clients(), await reads.client("b")) == ([client], None)
        assert (await reads.records(), await reads.records("b.test")) == ([record], [])
        assert await reads.last_uses() == {"a": moment}


@pytest.mark.parametrize("failure", [ValueError, asyncio.CancelledError])
async def test_a_transaction_that_fails_leaves_nothing_and_blocks_nobody(store, failure):
    with pytest.raises(failure):
        async with store.writing() as writes:
            await writes.mark_done("step")
            raise failure
    async with store.writing() as writes:
        assert not await writes.is_done("step")


async def test_writers_take_turns_across_connections(tmp_path, url, store):
    async def count_up(through):
        for _ in range(15):
            async with through.writing() as writes:
                await writes.note_use("a", (await writes.last_uses()).get("a", 0) + 1)

    async with open_store(tmp_path, url) as other:
        await asyncio.gather(count_up(store), count_up(other))
    async with store.reading() as reads:
        assert await reads.last_uses() == {"a": 30}


@pytest.mark.parametrize("kind", AnswerKind)
async def test_a_mirror_equals_the_store_however_far_behind_it_was(store, monkeypatch, kind):
    monkeypatch.setattr(limits, "STORE_CHANGES_KEPT", 4)
    chance, mirror, expected = random.Random(1), Mirror(store), {}
    keys = ("a.z", "b.a.z", "c.d.z")
    for step in range(1, 120):
        one = Answer(chance.choice(keys), chance.choice("pq"), "d", chance.choice("xy"), step)
        async with store.writing() as writes:
            if chance.random() < 0.5:
                await writes.change_answers(kind, put=[one])
                expected[one.key, one.part] = one
            else:
                await writes.change_answers(kind, remove=[one])
                expected.pop((one.key, one.part), None)
            assert await writes.count("answer_changes") <= 4
        if chance.random() < 0.3:
            await mirror.refresh()
            known = mirror.sets[kind]
            assert {a for key in keys for a in known.at(key)} == set(expected.values())
            assert sorted(known.held.elements()) == sorted(a.client for a in expected.values())
            assert known.has_keys_below("d.z") == bool(known.at("c.d.z"))


async def test_a_mirror_follows_a_database_that_was_restored_from_a_backup(postgres, tmp_path):
    lost, later = (Answer(key, "a.test", "d", "x", 9.0) for key in ("lost", "later"))
    async with open_store(tmp_path, url := postgres.new_database()) as store:
        mirror = Mirror(store)
        for answer in (lost, later):
            postgres.sql("DELETE FROM tokens; DELETE FROM answer_changes WHERE id > 0", url)
            async with store.writing() as writes:
                await writes.change_answers(AnswerKind.TOKEN, put=[answer])
            await mirror.refresh()
    assert [mirror.sets[AnswerKind.TOKEN].at(key) for key in ("lost", "later")] == [(), (later,)]


async def test_a_database_that_cannot_be_used_is_named_without_the_password(postgres, tmp_path):
    newer, foreign = postgres.new_database(), postgres.new_database()
    postgres.sql("CREATE TABLE store_format AS SELECT 2 AS version", newer)
    postgres.sql("CREATE TABLE records (username TEXT)", foreign)
    for url, cause in {
        newer: "has format 2",
        foreign: "records is another program's",
        postgres.url("absent"): "does not exist",
        newer.replace("p%40ss", "hunter2"): "authentication failed",
        newer.replace("p%40ss%2F", "hunter2/"): "percent-encode",
        f"postgresql://acme:hunter2@127.0.0.1:{free_port()}/a": "Connect call failed",
    }.items():
        with pytest.raises(SetupError, match=cause) as caught:
            await open_store(tmp_path, url).__aenter__()
        assert "hunter2" not in str(caught.value)


async def test_a_store_of_the_first_release_opens_whole(tmp_path, url):
    """Its server was killed with a client, a token and a TXT value in the store."""
    made = json.loads((RELEASED / "presented.json").read_text())
    (state := tmp_path / "state").mkdir()
    (state / "admin.credential").write_text(made["admin"])
    with closing(sqlite3.connect(state / "state.db")) as db:
        db.executescript((RELEASED / "state.sql").read_text())
    if url:
        moved = await serve("move", "--state-dir", state, "--store", url)
        assert moved.stdout == "Moved 2 clients, 1 tokens, 1 TXT values.\n"
    # Only the date goes back. A skip would take the monotonic time below zero on a fresh machine.
    clock = Clock()
    clock.now = lambda: made["time"]
    with Bind(tmp_path, ["example.test"]) as bind:
        bind.seed(made["record"]["fqdn"], [made["record"]["value"]])
        toml = zone_entry(tmp_path, bind, "example.test")
        async with in_process(tmp_path, toml, clock, store=url) as server:
            assert server.admin == made["admin"]
            assert await server.fetch(made["token"]["token"]) == made["token"]["keyAuth"]
            assert (await server.post("/http01/present", challenge("a.test"))).status == 200
            assert (
                await server.post("/http01/present", challenge("a.test"), made["web"])
            ).status == 403
            assert (await server.post("/cleanup", made["record"], made["web"])).status == 200
        assert bind.txt(made["record"]["fqdn"]) == []


async def test_a_live_store_is_backed_up_and_the_copy_moves_into_postgresql(tmp_path, postgres):
    asked, record = challenge(), {"fqdn": f"a.{BUILTIN_ZONE}", "value": digest()}
    (copy := tmp_path / "copy/state").mkdir(parents=True)
    move = ["move", "--store", url := postgres.new_database(), "--state-dir"]
    async with in_process(tmp_path, builtin_zone()) as server:
        web = await server.add_client("web", [asked["domain"]])
        await server.post("/http01/present", asked, web)
        await server.post("/present", record)
        result = await serve("backup", copy / "state.db", "--state-dir", server.state)
        assert (result.returncode, (copy / "state.db").stat().st_mode & 0o077) == (0, 0)
        onto_itself = await serve("backup", server.state / "state.db", "--state-dir", server.state)
        assert "in the state folder" in onto_itself.stderr
        config = tmp_path / "config.toml"
        mistyped = await serve("backup", config, "--state-dir", server.state)
        assert "not an earlier copy" in mistyped.stderr
        assert config.read_text() == builtin_zone()
        assert "Stop it" in (await serve(*move, server.state)).stderr
    assert (await serve(*move, copy)).returncode == 0
    assert "in use already" in (await serve(*move, copy)).stderr
    async with in_process(copy.parent, builtin_zone(), store=url) as server:
        assert await server.fetch(asked["token"]) == asked["keyAuth"]
        assert await server.txt(record["fqdn"]) == [record["value"]]
        assert (await server.post("/http01/cleanup", asked, web)).status == 200
