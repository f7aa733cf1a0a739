"""Finding plugins, and what one that misbehaves can and cannot do."""

import asyncio
import base64
import gc
import json
import pkgutil
import subprocess
import sys
import threading
import traceback
from contextlib import suppress
from urllib.parse import quote

import pytest

from providers import (
    Config,
    Context,
    CredentialsRefused,
    Provider,
    ProviderError,
    ProviderTimeout,
    Secret,
    Throttled,
    errors,
)
from providers.errors import ProviderUnavailable
from providers.host import registry
from providers.host.runtime import Runtime
from providers.limits import MAX_THREADS
from solvers.model.reasons import Reason
from tests.lab.waiting import eventually
from tests.provider_tools import ZONE, install_plugin, record

HUSH = "hunter/2+hunter 2"
SOUND = """
from providers import Config, Provider
class Plugin(Provider[Config]):
    def add(self, zone, records): pass
    def remove(self, zone, records): pass
"""


class Settings(Config):
    token: Secret


@pytest.fixture
def runtime():
    runtime = Runtime(timeout=20)
    yield runtime
    runtime.close()


@pytest.fixture
def hasty():
    runtime = Runtime(timeout=0.2)
    yield runtime
    runtime.close()


@pytest.fixture
def release():
    event = threading.Event()
    yield event
    event.set()


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(name, source, package=None):
        install_plugin(tmp_path, name, source, package)
        monkeypatch.syspath_prepend(tmp_path)
        registry._installed.cache_clear()

    yield install
    registry._installed.cache_clear()


async def plugin(runtime, add, secret=HUSH, name="plugin"):
    provider = type("Plugin", (Base,), {"add": add})
    driver = runtime.register(name, provider, builtin=False)
    while True:
        # Under a short deadline, a loaded machine can make even a sound set-up late.
        try:
            return await driver.open(Settings(Secret(secret)), Context())
        except ProviderTimeout:
            continue


class Base(Provider[Settings]):
    def remove(self, zone, records):
        pass


def raising(error, asynchronous=False):
    def add(self, zone, records):
        raise error

    async def add_async(self, zone, records):
        raise error

    return add_async if asynchronous else add


def test_every_error_has_a_reason_in_the_catalogue():
    kinds = [kind for kind in vars(errors).values() if isinstance(kind, type)]
    assert len({Reason(kind.reason) for kind in kinds}) == len(kinds) > 5


def test_finding_providers_imports_none_of_them():
    script = (
        "import sys, providers.host.runtime as r; assert r.registry.find('route53').builtin;"
        "print(*{'boto3', 'google.auth', 'aiohttp', 'dns', 'pytest'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


@pytest.mark.parametrize(
    "point",
    [
        "providers.acmedns:AcmeDns",
        "providers.akamai:Akamai",
        "providers.azuredns:AzureDns",
        "providers.clouddns:CloudDns",
        "providers.cloudflare:Cloudflare",
        "providers.digitalocean:DigitalOcean",
        "providers.rfc2136:Rfc2136",
        "providers.route53:Route53",
    ],
)
def test_a_released_entry_point_gives_the_same_class_as_todays(point):
    name = point.removeprefix("providers.").partition(":")[0]
    assert pkgutil.resolve_name(point) is registry.find(name).load()


def test_all_that_the_released_manual_lets_a_plugin_import_is_there():
    script = (
        "from providers import AmbientCredentialsDenied, Capabilities, Config, ConfigError, "
        "Context, CredentialsRefused, Provider, ProviderError, ProviderTimeout, RecordRejected, "
        "Secret, SecretOrPlain, Throttled, TxtRecord, ZoneNotFound;"
        "from providers.testing import Conformance;"
        "import providers.rfc2136; print(providers.rfc2136.Rfc2136.__name__)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "Rfc2136\n"


async def test_a_plugin_is_found_but_cannot_take_a_name_in_use(install, runtime):
    install("mine", SOUND)
    install("rfc2136", SOUND)
    install("twice", SOUND, "one")
    install("twice", SOUND, "other")
    assert not registry.find("mine").builtin
    assert (await runtime.load("mine")).provider.__name__ == "Plugin"
    assert (await runtime.load("rfc2136")).provider.__module__ == "providers.builtin.rfc2136"
    with pytest.raises(ProviderUnavailable, match=r"one 1\.0 and other 1\.0 each supply"):
        await runtime.load("twice")
    with pytest.raises(ProviderUnavailable, match="Did you mean clouddns"):
        await runtime.load("cloudDNS")


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("import no_such_sdk", "No module named 'no_such_sdk'"),
        ("raise SystemExit(3)", "SystemExit"),
        ("def broken(:", "SyntaxError"),
        ("class Plugin: pass", "not a subclass"),
        (SOUND.replace("def remove", "def delete"), "lacks remove"),
        (SOUND.replace("[Config]", ""), r"Provider\[ItsConfig\]"),
        (SOUND + "    capabilities = {}", "Capabilities"),
        (
            SOUND + "    import providers; capabilities = providers.Capabilities(batch_size=0)",
            "batch",
        ),
    ],
)
async def test_a_plugin_that_cannot_be_imported_says_why(install, runtime, source, complaint):
    install("broken", source)
    with pytest.raises(ProviderUnavailable, match=f"broken.*{complaint}"):
        await runtime.load("broken")


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize(
    "error", [KeyError("x"), SystemExit(1), KeyboardInterrupt(), asyncio.CancelledError()], ids=repr
)
async def test_whatever_a_plugin_raises_is_a_provider_error(runtime, error, asynchronous):
    client = await plugin(runtime, raising(error, asynchronous))
    for _ in range(2):
        with pytest.raises(ProviderError, match=f"plugin failed in add: {type(error).__name__}"):
            await client.add(ZONE, [record()])


async def test_an_error_keeps_its_meaning_but_not_a_reason_of_its_own(runtime):
    own = type("Own", (CredentialsRefused,), {"reason": "Invented"})
    with pytest.raises(CredentialsRefused) as refused:
        await (await plugin(runtime, raising(own("no")))).add(ZONE, [])
    assert refused.value.reason == "CredentialsRefused"
    for asked, kept in [(7, 7), (1e9, 3600), (float("nan"), None), ("7", None)]:
        with pytest.raises(Throttled) as throttled:
            await (await plugin(runtime, raising(Throttled("slow", asked)))).add(ZONE, [])
        assert throttled.value.retry_after == kept


@pytest.mark.parametrize("secret", [HUSH, json.dumps({"a.test": {"Password": HUSH}})])
async def test_no_spelling_of_a_secret_survives_in_an_error(runtime, secret):
    spellings = [HUSH, quote(HUSH, safe=""), base64.b64encode(HUSH.encode()).decode()]
    error = OSError("\x1b[2J\n".join(spellings) + "x" * 5000)
    with pytest.raises(ProviderError) as caught:
        await (await plugin(runtime, raising(error), secret)).add(ZONE, [])
    text = str(caught.value)
    assert text.count("<secret>") == 3 and text.isprintable() and len(text) <= 700
    assert "hunter" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("style", ["blocking", "blocking in async", "deaf to cancellation"])
async def test_a_hanging_plugin_times_out_and_stalls_no_other(hasty, runtime, release, style):
    def blocking(self, zone, records):
        release.wait()

    async def blocking_in_async(self, zone, records):
        release.wait()

    async def deaf_to_cancellation(self, zone, records):
        while not release.is_set():
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(0.05)

    stuck = await plugin(hasty, locals()[style.replace(" ", "_")], name=style)
    calls = [stuck.add(ZONE, []) for _ in range(3 * MAX_THREADS)]
    results = await asyncio.gather(*calls, return_exceptions=True)
    assert {str(result) for result in results} == {
        f"Provider {style} did not finish add within 0.2 s."
    }
    assert sum(t.name == f"provider-{style}" for t in threading.enumerate()) <= MAX_THREADS + 1
    seen = []
    sound = await plugin(runtime, lambda self, zone, records: seen.append(zone), name="sound")
    await sound.add(ZONE, [])
    assert seen == [ZONE]


class Server(Config):
    host: str


def hanging_at_dead_hosts(style, release, entered):
    def blocking(self, zone, records):
        if self.config.host.startswith("dead"):
            entered.append(zone)
            release.wait()

    async def blocking_in_async(self, zone, records):
        blocking(self, zone, records)

    async def in_the_loops_threads(self, zone, records):
        await asyncio.to_thread(blocking, self, zone, records)

    styles = {add.__name__: add for add in (blocking, blocking_in_async, in_the_loops_threads)}

    class Plugin(Provider[Server]):
        add = remove = styles[style]

    return Plugin


@pytest.mark.parametrize(
    ("style", "stuck", "healthy"),
    [
        ("blocking", "a", "b"),
        ("blocking", "a", ""),
        ("blocking", "", "b"),
        ("blocking", "", ""),
        ("blocking_in_async", "a", "b"),
        ("blocking_in_async", "a", ""),
        ("in_the_loops_threads", "a", "b"),
        ("in_the_loops_threads", "", ""),
    ],
)
async def test_one_tenants_hanging_calls_leave_the_provider_to_others(
    runtime, release, style, stuck, healthy
):
    entered = []
    driver = runtime.register("plugin", hanging_at_dead_hosts(style, release, entered), False)
    hanging = await driver.open_issuer({"host": "dead"}, {}, Context(tenant=stuck))
    calls = asyncio.gather(*(hanging.add(ZONE, []) for _ in range(2 * MAX_THREADS)))
    await eventually(lambda: len(entered) == (1 if style == "blocking_in_async" else MAX_THREADS))

    sound = await driver.open_issuer({"host": "alive"}, {}, Context(tenant=healthy))
    await sound.add(ZONE, [])

    assert not calls.done()
    release.set()
    await calls


def threads_of(name):
    return sum(thread.name == f"provider-{name}" for thread in threading.enumerate())


@pytest.mark.parametrize("style", ["blocking", "blocking_in_async", "in_the_loops_threads"])
async def test_a_tenant_gains_no_threads_by_new_configs_and_keeps_none_after(hasty, release, style):
    name = f"greedy-{style}"
    driver = hasty.register(name, hanging_at_dead_hosts(style, release, []), builtin=False)
    for number in range(3):
        with suppress(ProviderTimeout):
            client = await driver.open(Server(f"dead{number}"), Context(tenant="a"))
            calls = [client.add(ZONE, []) for _ in range(MAX_THREADS)]
            await asyncio.gather(*calls, return_exceptions=True)
        client = None
        gc.collect()
    assert threads_of(name) <= (1 if style == "blocking_in_async" else MAX_THREADS + 1)
    release.set()
    await eventually(lambda: gc.collect() >= 0 and not threads_of(name), 20)


@pytest.mark.parametrize("asynchronous", [False, True])
async def test_a_call_that_was_given_up_in_the_queue_never_runs(runtime, release, asynchronous):
    started = []

    def add(self, zone, records):
        started.append(zone)
        release.wait()

    async def add_async(self, zone, records):
        add(self, zone, records)

    client = await plugin(runtime, add_async if asynchronous else add)
    room = 1 if asynchronous else MAX_THREADS
    holders = asyncio.gather(*(client.add("holder", []) for _ in range(room)))
    while len(started) < room:
        await asyncio.sleep(0.01)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(client.add("late", []), 0.05)
    release.set()
    await holders
    await client.add("after", [])
    assert set(started) == {"holder", "after"}


def test_hangs_in_import_set_up_or_a_call_end_and_do_not_block_the_exit(tmp_path):
    forever = "__import__('threading').Event().wait()"
    install_plugin(tmp_path, "import", forever)
    install_plugin(tmp_path, "set-up", SOUND + f"    def __init__(self, *_): {forever}")
    in_thread = f"await __import__('asyncio').to_thread(lambda: {forever})"
    install_plugin(tmp_path, "add", SOUND + f"    async def add(self, *_): {in_thread}")
    script = """
import asyncio, providers.host.runtime
async def use(name):
    try:
        driver = await providers.host.runtime.Runtime(timeout=1.5).load(name)
        await (await driver.open_standalone({}, providers.Context())).add("zone", [])
    except providers.ProviderError as error:
        return f"{error.reason}: {error}"
async def main():
    print(*await asyncio.gather(*map(use, ["import", "set-up", "add"])), sep="\\n")
asyncio.run(main())
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, timeout=60)
    assert output.decode().splitlines() == [
        "ProviderUnavailable: Provider import did not finish its import within 1.5 s.",
        "ProviderTimeout: Provider set-up did not finish its set-up within 1.5 s.",
        "ProviderTimeout: Provider add did not finish add within 1.5 s.",
    ]


async def test_an_async_plugin_is_built_and_called_on_one_loop(runtime):
    loops = []

    class Plugin(Base):
        def __init__(self, config, context):
            loops.append(asyncio.get_running_loop())

        async def add(self, zone, records):
            loops.append(asyncio.get_running_loop())
            return "an ID that nothing can follow"

    driver = runtime.register("plugin", Plugin, builtin=False)
    client = await driver.open(Settings(Secret(HUSH)), Context())
    assert await client.add(ZONE, []) is None
    assert loops[0] is loops[1] is not asyncio.get_running_loop()
