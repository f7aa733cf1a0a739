"""The rules and I/O of DNS-01 on a real BIND, with a clock that skips its waits."""

import asyncio
import secrets
import time
from contextlib import AsyncExitStack

import pytest
from msgspec.structs import replace
from prometheus_client import CollectorRegistry

from providers import Capabilities, Config, Context, Provider
from providers.host.runtime import Runtime
from solvers.dns01 import Dns01Settings, Engine, Publisher, challenge_name
from solvers.model.challenge import Source, Type
from solvers.model.journal import Choice, Dns01Entry, Journal
from solvers.model.outcomes import Done
from solvers.model.reasons import Fault
from solvers.model.txt_memory import Dns01Memory, Wanted
from solvers.rules import dns01
from solvers.rules.record import recall
from tests.clocks import SkippingClock
from tests.lab.bind import quoted


def digest():
    return secrets.token_urlsafe(32)


def label():
    return "n" + secrets.token_hex(4)


async def discard(entry):
    pass


async def blocked(step):
    with pytest.raises(Fault) as caught:
        await step
    return caught.value


class Value:
    """One TXT value. Each step raises what it waits for, which keeps the tests short."""

    def __init__(self, rig, memory):
        self.name, self.value = memory.wanted.origin, memory.wanted.value
        self._publisher = Publisher(rig.engine, None, memory)
        self.sent_to_ca = self._publisher.sent_to_ca

    def __getattr__(self, name):
        return getattr(self._publisher.memory, name)

    def change(self, **changes):
        self._publisher.remember(replace(self._publisher.memory, **changes))

    async def publish(self, account, save):
        self._publisher.account = account
        _require(await self._publisher.publish(save))

    async def verify(self):
        self.change(checked_at=None)
        _require(await self._publisher.confirm())

    async def withdraw(self, account):
        self._publisher.account = account
        _require(await self._publisher.withdraw())
        self._publisher.close()


def _require(outcome):
    if not isinstance(outcome, Done):
        raise Fault(outcome.reason, outcome.message, outcome.retry_after)


class Script:
    """What a scripted provider was asked, and what it is to do: `before` may raise or wait."""

    def __init__(self):
        self.calls = []
        self.before = None
        self.writes = True
        self.change_id = None
        self.in_sync = False

    def sizes(self, action):
        return [len(records) for _, name, records in self.calls if name == action]


class Rig(AsyncExitStack):
    def __init__(self, bind):
        super().__init__()
        self.bind = bind
        self.clock = SkippingClock()
        self.runtime = Runtime()
        self.leading = True
        self.callback(self.runtime.close)
        self.restart()

    def restart(self):
        self.metrics = CollectorRegistry()
        self.engine = Engine(self.clock, self.metrics, lambda: self.leading, self.bind.port)
        self.push_async_callback(self.engine.close)

    def settings(self, **settings):
        return Dns01Settings(**{"nameservers": (self.bind.address,), **settings})

    def open(self, domain, value=None, realm="", **settings):
        wanted = Wanted(challenge_name(domain), value or digest(), self.settings(**settings), realm)
        return Value(self, Dns01Memory(wanted))

    def resume(self, entry):
        return Value(self, recall(Wanted(entry.origin, entry.value, self.settings()), entry))

    def resume_from_lease(self, entry, phase, **details):
        """As the controller does, for a value that the CA was sent to."""
        stored = Dns01Entry(
            Choice("scripted", {}, "red", True), entry, (self.bind.address,), **details
        )
        journal = Journal(
            1, "", Source.NATIVE, "red", "a", "uid", Type.DNS01, "a", phase, 1.0, dns01=stored
        )
        memory = dns01.recall(journal, self.clock.monotonic(), unclean_takeover=False)
        return Value(self, replace(memory, wanted=replace(memory.wanted, realm="")))

    async def account(self, provider, settings, secret, endpoints=None):
        """`settings` are as an Issuer has them, and `secret` is behind each of their references."""
        driver = await self.runtime.load(provider)
        values = dict.fromkeys(driver.secret_refs(settings), secret)
        return self._own(
            await driver.open_issuer(settings, values, Context(endpoints=endpoints or {}))
        )

    async def rfc2136(self, bind=None):
        bind = bind or self.bind
        settings = bind.rfc2136({"tsigSecretSecretRef": {"name": "dns", "key": "key"}})
        return await self.account("rfc2136", settings, bind.key.secret)

    async def scripted(self, **declared):
        script, rig = Script(), self

        async def call(action, records):
            script.calls.append((rig.clock.monotonic(), action, records))
            if script.before:
                await script.before(action, records)

        class Scripted(Provider[Config]):
            capabilities = Capabilities(**declared)

            async def add(self, zone, records):
                await call("add", records)
                for record in records if script.writes else ():
                    rig.bind.add(
                        record.name, "TXT", quoted(record.value), ttl=record.ttl, zone=zone
                    )
                return script.change_id

            async def remove(self, zone, records):
                await call("remove", records)
                for record in records if script.writes else ():
                    rig.bind.delete(record.name, "TXT", quoted(record.value), zone=zone)

            async def in_sync(self, zone, change_id):
                await call("in_sync", ())
                return script.in_sync

        driver = self.runtime.register("scripted", Scripted)
        return self._own(await driver.open(Config(), Context())), script

    async def ready(self, publication, account, save=discard):
        """Drive it until the CA may come, skipping each wait. Returns what it waited for."""
        waits, deadline = [], time.monotonic() + 60
        while True:
            try:
                await publication.publish(account, save)
                await publication.verify()
                return waits
            except Fault as wait:
                assert time.monotonic() < deadline, wait
                assert len(waits) < 200, wait
                waits.append(wait)
                self.clock.skip(wait.retry_after)
                await asyncio.sleep(0.01)

    async def until_ready(self, publication, account):
        """Like `ready`, but it leaves the clock to `hurried`, so several can run side by side."""
        while True:
            try:
                await publication.publish(account, discard)
                return await publication.verify()
            except Fault as wait:
                await self.clock.sleep(wait.retry_after or 1.0)

    async def hurried(self, work, step=0.5):
        """Await `work` while the clock runs fast."""
        task = asyncio.ensure_future(work)
        async with asyncio.timeout(120):
            while not task.done():
                await asyncio.wait([task], timeout=0.02)
                self.clock.skip(step)
        return task.result()

    def _own(self, client):
        account = self.engine.account(client.name, client)
        self.push_async_callback(account.close)
        return account
