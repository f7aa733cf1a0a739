"""`httpreq` against a real `serve`, and `exec` against a real script and nsupdate."""

import asyncio
import os
import subprocess

import pytest

from providers import ConfigError, Context, CredentialsRefused, ProviderError
from providers.host.runtime import Runtime
from tests.lab.bind import Bind
from tests.lab.waiting import eventually
from tests.provider_tools import ZONE, issuer_client, record, ref
from tests.standalone_rig import PROGRAM, Process, zone_entry


@pytest.fixture(scope="module")
def bind(tmp_path_factory):
    with Bind(tmp_path_factory.mktemp("bind")) as server:
        yield server


async def test_an_issuer_delegates_to_a_server_and_gets_only_its_clients_names(bind, tmp_path):
    (tmp_path / "config.toml").write_text(zone_entry(tmp_path, bind, ZONE))
    with Process(tmp_path, "--config=config.toml") as server:
        add = ("clients", "add", "team", f"--domain=app.{ZONE}", f"--state-dir={server.state}")
        printed = subprocess.check_output([PROGRAM, "serve", *add], text=True)
        name, _, password = printed.strip().partition(":")
        settings = {"endpoint": server.api_url, "username": name, "passwordSecretRef": ref("key")}
        async with issuer_client("httpreq", settings, {"key": password}) as client:
            await client.add(ZONE, [ours := record(f"app.{ZONE}")])
            assert bind.txt(ours.name) == [ours.value]
            with pytest.raises(CredentialsRefused, match=r"HTTP 403.*may prove _acme-challenge"):
                await client.add(ZONE, [record()])
            for _ in range(2):
                await client.remove(ZONE, [ours])
            await eventually(lambda: bind.txt(ours.name) == [])


async def program(tmp_path, script):
    path = tmp_path / "update dns"
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o700)
    driver = await Runtime().load("exec")
    return await driver.open_standalone({"path": str(path)}, Context())


async def test_a_script_written_for_lego_adds_and_removes_a_value(bind, tmp_path):
    client = await program(
        tmp_path,
        f"""case $1 in present) verb=add ;; cleanup) verb=delete ;; esac
        printf 'server {bind.host} {bind.port}\\nzone {ZONE}\\nupdate %s %s 5 TXT "%s"\\nsend\\n' \\
            "$verb" "$2" "$3" | nsupdate -y {bind.key.algorithm}:{bind.key.name}:{bind.key.secret}
        """,
    )
    await client.add(ZONE, [one := record(value="-starts-like-a-flag; $(true)")])
    assert bind.txt(one.name) == [one.value]
    await client.remove(ZONE, [one])
    assert bind.txt(one.name) == []


async def test_a_scripts_output_goes_to_the_log_and_not_to_the_client(tmp_path, capfd):
    client = await program(tmp_path, "echo private words; exit 3")
    with pytest.raises(ProviderError, match=r"present ended with status 3\. See its output\.$"):
        await client.add(ZONE, [record()])
    assert "private words" in capfd.readouterr().err


async def test_a_script_that_is_given_up_on_is_stopped_with_its_children(tmp_path):
    os.mkfifo(pipe := tmp_path / "held open")
    client = await program(tmp_path, f"sleep 60 > '{pipe}' & wait")
    adding = asyncio.create_task(client.add(ZONE, [record()]))
    with await asyncio.to_thread(pipe.open) as held:
        adding.cancel()
        assert await asyncio.wait_for(asyncio.to_thread(held.read), 30) == ""


async def test_no_issuer_can_name_a_program():
    driver, settings = await Runtime().load("exec"), {"path": "/bin/true"}
    with pytest.raises(ConfigError, match="only in `acme-solver serve`"):
        driver.secret_refs(settings)
    with pytest.raises(ConfigError, match="only in `acme-solver serve`"):
        await driver.open_issuer(settings, {}, Context(allow_ambient_credentials=True))
