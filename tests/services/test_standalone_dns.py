"""The standalone server's DNS-01 API and its hooks, on a real BIND."""

import asyncio
import base64
import hashlib
import json
import os
import secrets
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest
from click.testing import CliRunner
from structlog.testing import capture_logs

from solvers.cli.hook import command as hook_command
from solvers.model import limits
from tests.clocks import SkippingClock
from tests.fakes.acmedns import FakeAcmeDns
from tests.lab.bind import Bind, free_port
from tests.lab.waiting import eventually
from tests.standalone_rig import (
    PROGRAM,
    Process,
    challenge,
    digest,
    in_process,
    self_signed,
    zone_entry,
)

ZONE, TARGETS, UNLISTED = "example.test", "targets.test", "unlisted.test"


@pytest.fixture(scope="module")
def bind(tmp_path_factory):
    with Bind(tmp_path_factory.mktemp("bind"), [ZONE, TARGETS, UNLISTED]) as running:
        yield running


@pytest.fixture
def toml(tmp_path, bind):
    resolvers = f'dns01_recursive_nameservers = "{bind.address}"\n'
    resolvers += "dns01_recursive_nameservers_only = true\n"
    return resolvers + zone_entry(tmp_path, bind, ZONE) + zone_entry(tmp_path, bind, TARGETS)


@pytest.fixture
async def server(tmp_path, toml):
    async with in_process(tmp_path, toml) as running:
        yield running


def fresh(zone=ZONE):
    """A domain that no other test uses, and its challenge's name."""
    domain = f"n{secrets.token_hex(4)}.{zone}"
    return domain, f"_acme-challenge.{domain}"


def record(name):
    return {"fqdn": name, "value": digest()}


async def hurried(server, work, step=2):
    task = asyncio.ensure_future(work)
    while not (await asyncio.wait([task], timeout=0.1))[0]:
        server.clock.skip(step)
    return task.result()


async def test_answers_pass_the_checks_of_caddy_and_acme_sh(server, bind):
    _, name = fresh()
    bind.seed(name, [foreign := digest()])
    sent = record(name.replace("example", "Example") + ".")
    for path, values in [
        ("/present", [sent["value"]]),
        ("//present", [sent["value"]]),
        ("/cleanup", []),
        ("/cleanup", []),
    ]:
        reply = await server.post(path, sent)
        assert (reply.status, json.loads(reply.body)) == (200, sent)
        assert f'"{sent["value"]}"' in reply.body
        assert bind.txt(name) == sorted([foreign, *values])
    await server.post("/cleanup", {"fqdn": name, "value": foreign})
    assert bind.txt(name) == [foreign]


async def test_raw_mode_derives_the_name_and_the_digest(server, bind):
    domain, name = fresh()
    asked = challenge(f"*.{domain}")
    expected = base64.urlsafe_b64encode(hashlib.sha256(asked["keyAuth"].encode()).digest())
    await server.post("/present", asked)
    assert bind.txt(name) == [expected.decode().rstrip("=")]
    await server.post("/cleanup", asked)
    assert bind.txt(name) == []


async def test_a_client_writes_only_at_the_challenge_names_of_its_domains(server, bind):
    domain, name = fresh()
    credential = await server.add_client("web", [domain])
    for asked, status in {
        name: 200,
        f"_ujmmovf2vn55tgye.{name}": 200,
        domain: 403,
        f"_dmarc.{domain}": 403,
        f"www.{name}": 403,
        f"_acme-challenge.www.{domain}": 403,
        f"_acme-challenge.{ZONE}": 403,
    }.items():
        sent = record(asked)
        reply = await server.post("/present", sent, credential)
        assert reply.status == status
        assert bind.txt(asked) == ([sent["value"]] if status == 200 else [])
        assert (sent["value"] in reply.body) == (status == 200)
    _, other = fresh()
    await server.post("/present", sent := record(other))
    assert (await server.post("/cleanup", sent, credential)).status == 403
    assert bind.txt(other) == [sent["value"]]


async def test_a_cname_is_followed_only_to_a_listed_target(server, bind):
    (domain, name), (target, _) = fresh(UNLISTED), fresh(TARGETS)
    bind.add(name, "CNAME", target + ".")
    unlisted, listed = (
        await server.add_client("a", [domain]),
        await server.add_client("b", [domain], [target]),
    )
    # lego sends the target. Other clients leave the CNAME to the server.
    for asked in (target, name):
        reply = await server.post("/present", sent := record(asked), unlisted)
        assert (reply.status, bind.txt(target)) == (403, [])
        assert f"--target {target}" in reply.body
        assert (await server.post("/present?wait=true", sent, listed)).status == 200
        assert bind.txt(target) == [sent["value"]]
        await server.post("/cleanup", sent, listed)
        assert bind.txt(target) == []
        server.clock.skip(61)
    assert 'acme_solver_stored_answers{type="DNS-01"} 0.0' in await server.metrics()


async def test_a_wildcard_cname_is_followed_from_a_zone_that_is_not_configured(server, bind):
    (domain, _), (target, _) = fresh(UNLISTED), fresh(TARGETS)
    bind.add(f"*.{domain}", "CNAME", target + ".")
    reply = await server.post("/present?wait=true", sent := record(f"_acme-challenge.a.{domain}"))
    assert (reply.status, bind.txt(target)) == (200, [sent["value"]])


async def test_a_name_that_leads_nowhere_is_explained(server, bind):
    (_, looped), (_, outside) = fresh(), fresh(UNLISTED)
    bind.add(looped, "CNAME", looped + ".")
    for name, code in {looped: "CnameLoop", outside: "ZoneNotFound"}.items():
        assert json.loads((await server.post("/present", record(name))).body)["error"] == code


async def test_a_private_zone_needs_no_resolver_to_be_written(tmp_path, bind):
    toml = zone_entry(tmp_path, bind, ZONE, f'nameservers = "127.0.0.1:{free_port()}"')
    async with in_process(tmp_path, toml) as server:
        assert (await server.post("/present", sent := record(fresh()[1]))).status == 200
    assert bind.txt(sent["fqdn"]) == [sent["value"]]


async def test_a_zone_can_be_served_by_acme_dns(tmp_path, bind):
    domain, name = fresh()
    with FakeAcmeDns(bind, TARGETS) as service:
        account = service.register()
        (tmp_path / "accounts.json").write_text(json.dumps({domain: account}))
        bind.add(name, "CNAME", account["fulldomain"] + ".")
        toml = f"""
            dns01_recursive_nameservers = "{bind.address}"
            dns01_recursive_nameservers_only = true
            [[zones]]
            name = "{TARGETS}"
            provider = "acmedns"
            config = {{ host = "{service.url}", account = {{ file = "accounts.json" }} }}
        """
        async with in_process(tmp_path, toml) as server:
            sent = [record(name), record(account["fulldomain"])]
            for one in sent:
                reply = await server.post("/present", one)
                assert reply.status == 200, reply.body
            assert bind.txt(account["fulldomain"]) == sorted(one["value"] for one in sent)


async def test_refused_credentials_are_reported_without_the_value(tmp_path, toml):
    (tmp_path / "tsig.key").write_text("d3Jvbmc=")
    async with in_process(tmp_path, toml) as server:
        reply = await server.post("/present", sent := record(fresh()[1]))
        assert (reply.status, json.loads(reply.body)["error"]) == (502, "CredentialsRefused")
        assert sent["value"] not in reply.body
        assert (await server.post("/cleanup", sent)).status == 200


async def test_a_value_expires_and_its_removal_outlasts_an_outage(tmp_path):
    with Bind(tmp_path, [ZONE]) as bind, capture_logs() as lines:
        toml = zone_entry(tmp_path, bind, ZONE) + 'config.protocol = "TCP"'
        async with in_process(tmp_path, toml) as server:
            await server.post("/present", sent := record(fresh()[1]))
            bind.stop()
            server.clock.skip(3601)
            await eventually(lambda: any("Cannot remove" in line["event"] for line in lines))
            bind.start()
            assert bind.txt(sent["fqdn"]) == [sent["value"]]
            await hurried(server, eventually(lambda: lines[-1].get("action") == "dns01.expire"))
            assert bind.txt(sent["fqdn"]) == []

            await server.post("/present", sent)
            bind.stop()
            assert "keeps trying" in (await server.post("/cleanup", sent)).body
            for _ in range(3):
                failures = len(lines)
                server.clock.skip(86_401)
                await eventually(lambda failures=failures: len(lines) > failures)
                assert "Cannot remove" in lines[-1]["event"]
            bind.start()
            await hurried(server, eventually(lambda: not bind.txt(sent["fqdn"])), step=60)


async def test_a_value_whose_write_was_refused_is_written_after_a_restart(tmp_path, bind, toml):
    (tmp_path / "tsig.key").write_text("d3Jvbmc=")
    async with in_process(tmp_path, toml) as server:
        assert (await server.post("/present", sent := record(fresh()[1]))).status == 502
    (tmp_path / "tsig.key").write_text(bind.key.secret)
    async with in_process(tmp_path, toml) as server:
        assert (await server.post("/present", sent)).status == 200
        assert bind.txt(sent["fqdn"]) == [sent["value"]]


async def test_refused_credentials_get_a_day_from_the_start_however_old_the_value(
    tmp_path, bind, toml
):
    async with in_process(tmp_path, toml) as server:
        await server.post("/present", sent := record(fresh()[1]))
    (tmp_path / "tsig.key").write_text("d3Jvbmc=")
    server.clock.skip(30 * 86_400)
    with capture_logs() as lines:
        async with in_process(tmp_path, toml, server.clock) as server:
            await eventually(lambda: any("Cannot remove" in line["event"] for line in lines))
            assert not any("Giving up" in line["event"] for line in lines)
            server.clock.skip(86_401)
            await eventually(lambda: lines[-1].get("action") == "dns01.abandon")
            assert sent["value"] in lines[-2]["record"]


async def test_a_damaged_row_is_named_and_stops_nothing_else(tmp_path, bind, toml):
    damaged, sound = record(fresh()[1]), record(fresh()[1])
    async with in_process(tmp_path, toml) as server:
        for sent in (damaged, sound):
            await server.post("/present", sent)
    with closing(sqlite3.connect(server.state / "state.db", isolation_level=None)) as db:
        change = "UPDATE records SET entry = replace(entry, '.test', '..test') WHERE value = ?"
        db.execute(change, (damaged["value"],))
    with capture_logs() as lines:
        async with in_process(tmp_path, toml) as server:
            assert (await server.post("/cleanup", sound)).status == 200
    assert bind.txt(sound["fqdn"]) == []
    assert [line["value"] for line in lines if "damaged" in line["event"]] == [damaged["value"]]


async def test_values_survive_a_kill_and_are_still_removed(tmp_path, bind, toml):
    (tmp_path / "config.toml").write_text(toml)
    cleaned, forgotten = record(fresh()[1]), record(fresh()[1])
    with Process(tmp_path, "--config=config.toml") as server:
        for sent in (cleaned, forgotten):
            assert (await server.post("/present", sent)).status == 200
    with capture_logs() as lines:
        async with in_process(tmp_path):
            assert {line.get("value") for line in lines} >= {cleaned["value"], forgotten["value"]}
    async with in_process(tmp_path, toml) as server:
        await server.post("/cleanup", cleaned)
        assert (bind.txt(cleaned["fqdn"]), bind.txt(forgotten["fqdn"])) == (
            [],
            [forgotten["value"]],
        )
        server.clock.skip(3601)
        await eventually(lambda: not bind.txt(forgotten["fqdn"]))


async def test_requests_that_race_leave_nothing_behind(server, bind):
    sent = [record(fresh()[1]) for _ in range(8)]
    paths = ("/present", "/present?wait=true", "/cleanup", "/present", "/cleanup")
    calls = asyncio.gather(*(server.post(path, one) for path in paths for one in sent))
    assert {reply.status for reply in await calls} <= {200, 409}
    await asyncio.gather(*(server.post("/cleanup", one) for one in sent))
    assert [bind.txt(one["fqdn"]) for one in sent] == [[]] * 8
    assert 'acme_solver_stored_answers{type="DNS-01"} 0.0' in await server.metrics()


async def test_the_store_and_each_name_hold_a_limited_number_of_values(tmp_path, toml, monkeypatch):
    monkeypatch.setattr(limits, "MAX_VALUES_PER_NAME", 2)
    async with in_process(tmp_path, toml, max_records=3) as server:
        name = fresh()[1]
        replies = await asyncio.gather(*(server.post("/present", record(name)) for _ in range(4)))
        assert sorted(reply.status for reply in replies) == [200, 200, 507, 507]
        assert (await server.post("/present", record(fresh()[1]))).status == 200
        assert "max_records" in (await server.post("/present", record(fresh()[1]))).body


async def test_waiting_requests_are_limited_and_outlast_idle_ones(tmp_path, bind, monkeypatch):
    monkeypatch.setattr(limits, "REQUESTS_OF_A_CLIENT", 2)
    monkeypatch.setattr(limits, "SERVE_API_CONNECTIONS", 1)
    toml = zone_entry(tmp_path, bind, ZONE, f'nameservers = "{bind.address}"\nsettle_time = "2m"')
    async with in_process(tmp_path, toml, wait_timeout="1h") as server:
        waiting = []
        for name in (fresh()[1], fresh()[1]):
            waiting.append(asyncio.create_task(server.post("/present?wait=true", record(name))))
            await eventually(lambda name=name: bind.txt(name))
        assert (await server.post("/present", record(fresh()[1]))).status == 429
        assert not any(task.done() for task in waiting)
        server.clock.skip(100)
        replies = await hurried(server, asyncio.gather(*waiting))
        assert [reply.status for reply in replies] == [200, 200]


async def test_the_waits_for_the_values_of_an_order_overlap(tmp_path, bind):
    toml = zone_entry(tmp_path, bind, ZONE, f'nameservers = "{bind.address}"\nsettle_time = 200')
    clock = SkippingClock()
    async with in_process(tmp_path, toml, clock, wait_timeout="1h") as server:
        sent = [record(fresh()[1]) for _ in range(3)]
        for one in sent:
            await server.post("/present", one)
        first = asyncio.create_task(server.post("/present?wait=true", sent[0]))
        while not (await asyncio.wait([first], timeout=0.2))[0]:
            clock.skip(50)
        clock.skip(150)
        for one in sent:
            reply = await asyncio.wait_for(server.post("/present?wait=true", one), 30)
            assert reply.status == 200


@pytest.fixture(params=["command", "script"])
def hook(request, tmp_path):
    """Run either form of the hook. The script gets nothing but a shell, sleep, tr and curl."""
    tools = tmp_path / "bin"
    tools.mkdir()
    for tool in ("curl", "sleep", "tr"):
        (tools / tool).symlink_to(shutil.which(tool))

    async def run(server, *arguments, flags=(), **env):
        command = [
            PROGRAM,
            "hook",
            f"--api-url={server.api_url}/",
            f"--state-dir={server.state}",
            *flags,
        ]
        if request.param == "script":
            script = tmp_path / "the hook"
            script.write_text(CliRunner().invoke(hook_command, ["script", *command[2:]]).stdout)
            script.chmod(0o755)
            command, env = [script], env | {"PATH": str(tools)}
        return await asyncio.to_thread(
            subprocess.run,
            [*command, *arguments],
            env=os.environ | env,
            capture_output=True,
            text=True,
            timeout=120,
        )

    return run


async def test_a_hook_returns_only_once_the_value_is_visible(tmp_path, bind, hook):
    domain, name = fresh()
    env = {"CERTBOT_DOMAIN": domain, "CERTBOT_VALIDATION": digest()}
    with bind.secondary() as lagging:
        toml = zone_entry(tmp_path, bind, ZONE, f'nameservers = "{lagging.address}"')
        async with in_process(tmp_path, toml) as server:
            waiting = asyncio.create_task(hook(server, "auth", **env))
            await eventually(lambda: bind.txt(name))
            assert not (await asyncio.wait([waiting], timeout=0.5))[0]
            lagging.catch_up(ZONE)
            result = await waiting
            assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
            assert (await hook(server, "cleanup", **env)).returncode == 0
            assert bind.txt(name) == []

            env["CERTBOT_DOMAIN"], name = fresh()
            waiting = asyncio.create_task(hook(server, "auth", **env))
            await eventually(lambda: bind.txt(name))
            server.clock.skip(301)
            result = await waiting
            assert result.returncode == 1
            assert "504" in result.stderr


async def test_a_hook_takes_chained_arguments_that_look_like_flags(tmp_path, toml, bind, hook):
    chain, key = self_signed(tmp_path)
    (domain, name), token = fresh(), "--help" + digest()
    values = ["-h" + digest()[2:], "--" + digest()[2:]]
    answer = f"{token}.{digest()}"
    triples = [domain, token, values[0], f"*.{domain}", token, values[1], domain, token, answer]
    async with in_process(tmp_path, toml, tls_cert=str(chain), tls_key=str(key)) as server:
        saved = tmp_path / "it's a credential"
        saved.write_bytes((await server.add_client("web", [domain]) + "\r\n").encode("utf-8-sig"))
        flags = [f"--ca-file={chain}", f"--credential-file={saved}"]
        result = await hook(server, "deploy_challenge", *triples, flags=flags)
        assert (result.returncode, result.stderr) == (0, "")
        assert (bind.txt(name), await server.fetch(token, domain)) == (sorted(values), answer)

        forbidden = [fresh()[0], token, digest()]
        result = await hook(server, "clean_challenge", *forbidden, *triples, flags=flags)
        assert result.returncode == 1
        assert "403" in result.stderr
        assert (bind.txt(name), await server.fetch(token, domain)) == ([], 404)

        untrusted = await hook(server, "deploy_challenge", *triples)
        assert untrusted.returncode == 1
        assert "certificate" in untrusted.stderr


async def test_a_hook_ignores_unknown_verbs_but_not_mistakes(server, hook):
    server.api_url = f"http://127.0.0.1:{free_port()}"
    result = await hook(server, "generate_csr", "a.test", "--x", "script")
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    certbot = {"CERTBOT_DOMAIN": "a.test", "CERTBOT_VALIDATION": digest()}
    for arguments, env, cause in [
        (["atuh"], certbot, "auth and cleanup"),
        (["auth"], {}, "CERTBOT_DOMAIN"),
        (["auth"], certbot, f"Cannot reach {server.api_url}"),
        (["deploy_challenge", "a.test"], {}, "a token and a value"),
    ]:
        result = await hook(server, *arguments, flags=["--retry-time=0"], **env)
        assert result.returncode == 1
        assert cause in result.stderr


async def test_a_hook_outlasts_a_restart_of_the_server(tmp_path, hook):
    address, asked = f"127.0.0.1:{free_port()}", challenge()
    env = {"CERTBOT_DOMAIN": asked["domain"], "CERTBOT_TOKEN": asked["token"]}
    async with in_process(tmp_path, api_listen=address) as server:
        pass
    tried = asyncio.Event()
    dying = await asyncio.start_server(lambda _, w: (w.close(), tried.set()), *address.split(":"))
    run = asyncio.create_task(hook(server, "auth", **env, CERTBOT_VALIDATION=asked["keyAuth"]))
    await tried.wait()
    dying.close()
    async with in_process(tmp_path, api_listen=address) as server:
        result = await run
        assert (result.returncode, result.stderr) == (0, "")
        assert await server.fetch(asked["token"]) == asked["keyAuth"]


async def test_certbots_last_hook_waits_for_every_name_and_the_others_for_none(
    tmp_path, bind, hook
):
    (slow, slow_name), (quick, _) = fresh(), fresh(TARGETS)
    toml = zone_entry(tmp_path, bind, ZONE, f'nameservers = "{bind.address}"\nsettle_time = 200')

    def auth(domain, remaining):
        env = {"CERTBOT_DOMAIN": domain, "CERTBOT_REMAINING_CHALLENGES": str(remaining)}
        env |= {"CERTBOT_ALL_DOMAINS": f"{slow},{slow},{quick}", "CERTBOT_VALIDATION": digest()}
        return hook(server, "auth", **env)

    async with in_process(tmp_path, toml + zone_entry(tmp_path, bind, TARGETS)) as server:
        assert [(await auth(slow, remaining)).returncode for remaining in (2, 1)] == [0, 0]
        assert len(bind.txt(slow_name)) == 2
        last = asyncio.create_task(auth(quick, 0))
        while not (await asyncio.wait([last], timeout=0.2))[0]:
            if 'path="/present",status="200"} 3.0' in await server.metrics():
                server.clock.skip(30)
        assert last.result().returncode == 0
        assert 180 <= server.clock.skipped < 400


async def test_a_reload_reads_a_mended_secret_and_lets_a_waiting_request_finish(tmp_path, bind):
    toml = zone_entry(tmp_path, bind, ZONE, f'nameservers = "{bind.address}"\nsettle_time = 20')
    (tmp_path / "tsig.key").write_text("d3Jvbmc=")
    async with in_process(tmp_path, toml) as server:
        sent = record(fresh()[1])
        assert (await server.post("/present", sent)).status == 502
        (tmp_path / "tsig.key").write_text(bind.key.secret)
        await server.reload(toml)
        waiting = asyncio.create_task(server.post("/present?wait=true", sent))
        await eventually(lambda: bind.txt(sent["fqdn"]))
        await server.reload(toml)
        assert (await hurried(server, waiting, step=5)).status == 200
        assert (await server.post("/cleanup", sent)).status == 200
    assert bind.txt(sent["fqdn"]) == []
