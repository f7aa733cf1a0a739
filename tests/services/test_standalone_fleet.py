"""Several servers on one PostgreSQL store."""

import asyncio
import random
import secrets
from contextlib import AsyncExitStack

import pytest
from dns.rcode import SERVFAIL
from msgspec.structs import replace

from solvers.dns01 import Publisher
from solvers.model import limits
from solvers.standalone.store import queries
from tests.clocks import SkippingClock
from tests.lab.bind import Bind
from tests.lab.postgres import Postgres
from tests.lab.waiting import eventually
from tests.standalone_rig import (
    BUILTIN_ZONE,
    builtin_zone,
    challenge,
    digest,
    in_process,
    zone_entry,
)

NAME = f"a.{BUILTIN_ZONE}"


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as running:
        yield running


@pytest.fixture
def url(postgres):
    return postgres.new_database()


@pytest.fixture(scope="module")
def bind(tmp_path_factory):
    with Bind(tmp_path_factory.mktemp("bind"), ["example.test"]) as running:
        yield running


def provider_record():
    return {"fqdn": f"_acme-challenge.n{secrets.token_hex(4)}.example.test", "value": digest()}


@pytest.fixture
async def pair(tmp_path, url, bind):
    async with AsyncExitStack() as stack:
        servers = []
        for folder in (tmp_path / "first", tmp_path / "second"):
            folder.mkdir()
            toml = builtin_zone() + zone_entry(folder, bind, "example.test")
            servers.append(await stack.enter_async_context(in_process(folder, toml, store=url)))
        servers[1].state = servers[0].state
        yield servers


async def test_what_one_server_acknowledged_the_other_answers_at_once(pair):
    first, second = pair
    web, values = await first.add_client("web", ["*"], [NAME]), []
    for writer, reader in [(first, second), (second, first)] * 3:
        asked = challenge()
        values.append(digest())
        assert (
            await writer.post("/present", {"fqdn": NAME, "value": values[-1]}, web)
        ).status == 200
        assert len((await reader.ask(NAME, use_edns=0)).answer[0]) == len(values)
        await writer.post("/http01/present", asked, web)
        assert await reader.fetch(asked["token"]) == asked["keyAuth"]
        await reader.post("/http01/cleanup", asked, web)
        assert await writer.fetch(asked["token"]) == 404
    await second.post("/cleanup", {"fqdn": NAME, "value": values[0]})
    assert await first.txt(NAME) == sorted(values[1:])


async def test_a_survivor_expires_what_another_server_stored(pair, postgres, url, bind):
    first, second = pair
    await first.post("/present", {"fqdn": NAME, "value": digest()})
    await first.post("/http01/present", challenge())
    await first.post("/present", sent := provider_record())
    second.clock.skip(3601)
    left = "SELECT count(*) FROM (TABLE tokens UNION TABLE builtin_values) AS answers"
    await eventually(lambda: postgres.sql(left, url) == "0")
    await eventually(lambda: postgres.sql("SELECT count(*) FROM records", url) == "0")
    assert bind.txt(sent["fqdn"]) == []


async def test_a_value_that_another_server_removed_is_written_again(pair, bind):
    (first, second), sent = pair, provider_record()
    for server, path in [(first, "/present"), (second, "/cleanup")] * 2 + [(second, "/present")]:
        assert (await server.post(path, sent)).status == 200
        assert bind.txt(sent["fqdn"]) == ([sent["value"]] if path == "/present" else [])
    assert (await first.post("/present", sent)).status == 200


def hold(monkeypatch, method, after_save=False):
    """Stop the next such call of a publisher before it reaches the provider, until told."""
    reached, go_on, real = asyncio.Event(), asyncio.Event(), getattr(Publisher, method)

    async def pause():
        if not reached.is_set():
            reached.set()
            await go_on.wait()

    async def held(publisher, argument):
        async def save(entry):
            await argument(entry)
            await pause()

        if after_save:
            return await real(publisher, save)
        await pause()
        return await real(publisher, argument)

    monkeypatch.setattr(Publisher, method, held)
    return reached, go_on


async def test_a_write_that_lands_after_another_servers_cleanup_is_removed(pair, bind, monkeypatch):
    (first, second), sent = pair, provider_record()
    reached, go_on = hold(monkeypatch, "publish", after_save=True)
    present = asyncio.create_task(first.post("/present", sent))
    await reached.wait()
    assert (await second.post("/cleanup", sent)).status == 200
    go_on.set()
    assert (await present).status == 409
    await eventually(lambda: not bind.txt(sent["fqdn"]))


async def test_a_write_that_timed_out_is_removed_again_after_another_servers_cleanup(
    pair, bind, postgres, url, monkeypatch
):
    (first, second), sent, real = pair, provider_record(), Publisher.publish

    async def after_a_timeout(publisher, save):
        publisher.remember(replace(publisher.memory, late_until=first.clock.monotonic() + 300))
        return await real(publisher, save)

    monkeypatch.setattr(Publisher, "publish", after_a_timeout)
    await first.post("/present", sent)
    await second.post("/cleanup", sent)
    await eventually(lambda: postgres.sql("SELECT count(*) FROM records", url) == "1", 20)
    bind.seed(sent["fqdn"], [sent["value"]])
    second.clock.skip(301)
    await eventually(lambda: not bind.txt(sent["fqdn"]))


async def test_a_value_is_not_acknowledged_while_another_server_removes_it(pair, bind, monkeypatch):
    (first, second), sent = pair, provider_record()
    await first.post("/present", sent)
    reached, go_on = hold(monkeypatch, "withdraw")
    cleanup = asyncio.create_task(second.post("/cleanup", sent))
    await reached.wait()
    present = asyncio.create_task(first.post("/present", sent))
    assert not (await asyncio.wait([present], timeout=0.5))[0]
    go_on.set()
    assert [(await cleanup).status, (await present).status] == [200, 200]
    assert bind.txt(sent["fqdn"]) == [sent["value"]]


@pytest.mark.parametrize("outage", ["stopped", "frozen"])
async def test_without_the_database_known_answers_are_served_and_writes_get_503(
    pair, postgres, monkeypatch, outage
):
    first, second = pair
    asked, record = challenge(), {"fqdn": NAME, "value": digest()}
    await first.post("/http01/present", asked)
    await first.post("/present", record)
    await first.metrics()
    for server in pair:
        await server.txt(NAME)
    async with AsyncExitStack() as stack:
        stack.enter_context(monkeypatch.context()).setattr(limits, "STORE_QUERY_SECONDS", 0.3)
        if outage == "frozen":
            stack.enter_context(postgres.frozen())
        else:
            postgres.stop()
            stack.callback(postgres.start)
        await asyncio.sleep(limits.MIRROR_LAG)
        for server in pair:
            assert await server.fetch(asked["token"]) == asked["keyAuth"]
            assert await server.txt(NAME) == [record["value"]]
            assert (await server.ask(f"unknown.{BUILTIN_ZONE}")).rcode() == SERVFAIL
        assert (await second.post("/http01/present", challenge())).status == 503
        assert (await second.request("GET", second.api_url + "/healthz")).status == 503
        assert 'acme_solver_stored_answers{type="HTTP-01"} 1.0' in await first.metrics()
    asked = challenge()
    assert (await first.post("/http01/present", asked)).status == 200
    assert await second.fetch(asked["token"]) == asked["keyAuth"]


async def test_a_flood_of_unknown_tokens_and_names_shares_a_few_reads(pair, monkeypatch):
    reads, read = [], queries.Reads.changes_from
    monkeypatch.setattr(queries.Reads, "changes_from", lambda *a: reads.append(1) or read(*a))
    server = pair[0]
    names = (server.ask(f"n{number}.{BUILTIN_ZONE}") for number in range(100))
    await asyncio.gather(*names, *(server.fetch(digest()) for _ in range(100)))
    assert 0 < len(reads) < 50


async def test_under_any_mix_of_calls_and_restarts_a_200_is_true_and_nothing_is_left(
    tmp_path, url, bind, postgres
):
    chance, clock, stacks = random.Random(0), SkippingClock(), [AsyncExitStack() for _ in "ab"]
    toml, name = zone_entry(tmp_path, bind, "example.test"), provider_record()["fqdn"]
    values = [digest() for _ in range(3)]

    def start(number):
        return stacks[number].enter_async_context(in_process(tmp_path, toml, clock, store=url))

    def call(path, value):
        return chance.choice(servers).post(path, {"fqdn": name, "value": value})

    async with stacks[0], stacks[1]:
        servers = [await start(0), await start(1)]
        for _ in range(12):
            paths = chance.choices(["/present", "/cleanup"], k=5)
            replies = await asyncio.gather(*(call(path, chance.choice(values)) for path in paths))
            assert {reply.status for reply in replies} <= {200, 409}
            if chance.random() < 0.3:
                await stacks[number := chance.randrange(2)].aclose()
                servers[number] = await start(number)
                clock.skip(limits.REMOVAL_CLAIM_LASTS)
            value = chance.choice(values)
            assert (await call("/present", value)).status == 200
            assert value in bind.txt(name)
        clock.skip(3601)
        await eventually(lambda: postgres.sql("SELECT count(*) FROM records", url) == "0")
    assert bind.txt(name) == []
