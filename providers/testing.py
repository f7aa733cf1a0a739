"""The conformance kit: subclass `Conformance` in a pytest module, and fill in its hooks.

The tests are plain functions, so they need no pytest plugin for async code.
"""

import asyncio
import inspect
import secrets
import time
import traceback
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, ClassVar, TypeVar

import msgspec
import pytest

from providers.api import Config, Context, Provider, Secret, TxtRecord
from providers.errors import Throttled
from providers.host.binding import secrets_in
from providers.host.probes import all_output, blocking_calls
from providers.host.runtime import Client, Runtime

__all__ = ["Conformance"]

_FOREIGN_TTL = 7200
_WRITERS = 4
_RACES = 3
_THROTTLED_ATTEMPTS = 6
# Bounds a test's time for a provider that declares a huge batch.
_LARGEST_BATCH = 250
# A shorter secret, such as a test's "token", turns up in ordinary words.
_SHORTEST_SECRET = 8

T = TypeVar("T")


class Conformance:
    """What acme-solver relies on in every provider. Name the subclass `Test...`.

    Each test works on new random names under `zone`, and follows the declared `Capabilities`.
    """

    provider: ClassVar[type[Provider[Any]]]
    zone: str = "example.test"
    patience: float = 0.0
    """Seconds that `read` may lag behind a write."""
    crowd: int = 110
    """How many names to seed so that the service's listing has a second page."""

    def config(self) -> Config:
        """Settings that can write to `zone`."""
        raise NotImplementedError("Return the provider's Config from config().")

    def read(self, name: str) -> Iterable[str]:
        """The TXT values at `name`, unquoted, with repeats. Do not go through the provider."""
        raise NotImplementedError("Return the TXT values at a name from read(name).")

    def seed(self, name: str, values: Sequence[str], ttl: int) -> None:
        """Create TXT values at a name that has none, as someone else would."""
        raise NotImplementedError("Create TXT values in seed(name, values, ttl).")

    def read_ttl(self, name: str) -> int | None:
        """Optional: the TTL of the seeded values at `name`, to check that it is kept."""
        return None

    def context(self) -> Context:
        """Optional: the `Context` to run with."""
        return Context()

    def new_domain(self) -> str:
        """Optional: a domain under `zone` that no test has used."""
        return f"kit-{secrets.token_hex(4)}.{self.zone}"

    def test_an_added_value_is_published(self) -> None:
        client = self._open()
        (record,) = self._records(client, 1)
        change_id = self._add(client, [record])
        self._expect([record], "add must publish the value exactly as given")
        deadline = time.monotonic() + 120
        while change_id and not self._run(lambda: client.in_sync(self.zone, change_id)):
            assert time.monotonic() < deadline, "in_sync must come true for a change from add"
            time.sleep(0.5)

    def test_a_removed_value_is_gone(self) -> None:
        client = self._open()
        (record,) = self._records(client, 1)
        self._add(client, [record])
        self._remove(client, [record])
        self._expect([record], "remove must delete the value", removed=[record])

    def test_adding_twice_leaves_one_value(self) -> None:
        client = self._open()
        (record,) = self._records(client, 1)
        self._add(client, [record])
        self._add(self._open(), [record])
        self._expect([record], "adding a value that is there must change nothing")
        self._remove(client, [record])
        self._expect([record], "one remove must undo any number of adds", removed=[record])

    def test_adding_again_keeps_the_names_other_values(self) -> None:
        client = self._open()
        # Where values live in slots, each write takes one, so the caller does not repeat it.
        records = self._records(client, 1 if client.capabilities.values_per_name else 2)
        for record in [*records, records[0]]:
            self._add(client, [record])
        self._expect(records, "a repeated add must keep the name's other values")

    def test_other_names_are_kept(self) -> None:
        client = self._open()
        (record,), (neighbour,) = self._records(client, 1), self._records(client, 1)
        neighbour = replace(neighbour, value=record.value)
        self._add(client, [neighbour])
        self._add(client, [record])
        self._expect([neighbour], "add must leave other names alone")
        self._remove(client, [record])
        self._expect([neighbour], "remove must leave other names alone, even with the same value")

    def test_a_value_goes_to_its_name_and_not_to_its_domain(self) -> None:
        client = self._open()
        (record,) = self._records(client, 1, f"alias.{self.new_domain()}")
        self._add(client, [record])
        self._expect([record], "add must write at record.name, which may be a CNAME's target")
        self._remove(client, [record])
        self._expect([record], "remove must delete at record.name", removed=[record])

    def test_a_full_batch_is_written_whole(self) -> None:
        client, domain = self._open(), self.new_domain()
        size = min(client.capabilities.batch_size, _LARGEST_BATCH)
        batch = [self._records(client, 1, f"n{number}.{domain}")[0] for number in range(size)]
        self._add(client, batch)
        for record in batch:
            self._expect([record], "add must publish all of a batch of batch_size")
        self._remove(client, batch)
        for record in batch:
            self._expect([record], "remove must delete all of a batch of batch_size", [record])

    def test_a_value_on_any_page_of_a_listing_is_found(self) -> None:
        client, domain = self._open(), self.new_domain()
        crowd = [TxtRecord(f"n{n:04}.{domain}", _digest(), 60, domain) for n in range(self.crowd)]
        probe = TxtRecord(f"_acme-challenge.{domain}", _digest(), 60, domain)
        if not crowd or self._run(lambda: client.delegation(probe)):
            pytest.skip("the service has no listing that other names can fill")
        for record in crowd:
            self.seed(record.name, [record.value], record.ttl)
        # Whether the service lists by name or by age, and in either direction, one comes last.
        for record in (crowd[0], crowd[-1]):
            self._expect([record], "read must show what seed wrote")
            self._add(client, [record])
            self._expect([record], "add must find a value on any page of a listing")
            self._remove(client, [record])
            self._expect([record], "remove must find a value on any page of a listing", [record])

    def test_async_code_does_not_block_its_loop(self) -> None:
        (record,) = self._records(self._open(), 1)
        config, context = self.config(), self.context()
        driver = Runtime().register(self.provider.__name__, self.provider, builtin=True)
        client = self._run(lambda: driver.open(config, context))
        self._clients.append(client)
        with blocking_calls() as blocking:
            self._add(client, [record])
            self._remove(client, [record])
        assert not blocking, (
            f"`async def` must not block, but it calls {sorted(blocking)}: use `def`"
        )

    def test_no_secret_is_printed_logged_or_raised(self) -> None:
        config, context = self.config(), self.context()
        fields = msgspec.structs.asdict(config).items()
        wrong = {name: Secret(secrets.token_hex(20)) for name, v in fields if type(v) is Secret}
        with all_output() as output:
            client = self._open()
            (record,) = self._records(client, 1)
            self._add(client, [record])
            try:
                spoilt = msgspec.structs.replace(config, **wrong)
                self._run(lambda: self._add_unguarded(spoilt, context, record))
            except Exception as error:
                traceback.print_exception(type(error), error, None)
            self._remove(client, [record])
        for secret in secrets_in([config, wrong]):
            leaked = len(secret) >= _SHORTEST_SECRET and secret in output.getvalue()
            assert not leaked, "a secret must not be printed, logged or put in an error"

    def test_a_name_holds_several_values(self) -> None:
        client = self._open()
        records = self._records(client, self._room(3))
        for record in records:
            self._add(client, [record])
        self._expect(records, "add must keep the name's other values")
        self._remove(client, records[:1])
        self._expect(records, "remove must keep the name's other values", removed=records[:1])

    def test_a_batch_may_span_names_and_repeat_one(self) -> None:
        client = self._open()
        groups = [self._records(client, self._room(2)) for _ in range(3)]
        batch = [record for group in groups for record in group]
        self._add(client, batch)
        for group in groups:
            self._expect(group, "add must publish every record of a batch")
        self._remove(client, batch)
        for group in groups:
            self._expect(group, "remove must delete every record of a batch", removed=group)

    def test_foreign_values_are_kept(self) -> None:
        client = self._open()
        (record,) = self._records(client, 1)
        foreign = [_digest(), "v=spf1 include:Mail.example.test -all"][: self._room(3) - 1]
        self.seed(record.name, foreign, _FOREIGN_TTL)
        self._expect_values(record.name, foreign, "read must show what seed wrote")
        ttl = self.read_ttl(record.name)
        self._add(client, [record])
        self._expect([record], "add must keep other people's values", foreign=foreign)
        self._remove(client, [record])
        self._expect([record], "remove must keep other people's values", [record], foreign)
        assert self.read_ttl(record.name) == ttl, "the TTL of other people's values must be kept"

    def test_removing_what_is_absent_is_no_error(self) -> None:
        client = self._open()
        present, absent = self._records(client, 2)
        self._remove(client, [absent])
        self._add(client, [present])
        self._remove(client, [absent])
        self._expect([present], "removing an absent value must change nothing")
        self._remove(client, [absent, present])
        self._expect([present], "an absent value must not stop the rest of a batch", [present])

    def test_a_new_process_can_remove_a_value(self) -> None:
        client = self._open()
        (record,) = self._records(client, 1)
        self._add(client, [record])
        self._remove(self._open(), [record])
        self._expect([record], "remove must not rely on what add remembered", removed=[record])

    def test_concurrent_writers_lose_nothing(self) -> None:
        # Slots are written in turn by one caller, so for those only the names differ.
        shared = self.provider.capabilities.values_per_name is None
        clients = [self._open() for _ in range(_WRITERS)]
        for _ in range(_RACES):
            records = self._records(clients[0], _WRITERS)
            if not shared:
                records = [self._records(client, 1)[0] for client in clients]
            groups = [records] if shared else [[record] for record in records]
            writers = list(zip(clients, records, strict=True))
            self._race([(client.add, record) for client, record in writers])
            for group in groups:
                self._expect(group, "concurrent adds must all take effect")
            self._race([(client.remove, record) for client, record in writers[1:]])
            for group in groups:
                self._expect(group, "concurrent removes must each take their own", records[1:])
            self._remove(clients[0], records[:1])

    @pytest.fixture(autouse=True)
    def _kit(self) -> Iterator[None]:
        with self._running():
            yield

    @contextmanager
    def _running(self) -> Iterator[None]:
        runtime = Runtime()
        self._driver = runtime.register(self.provider.__name__, self.provider, builtin=False)
        self._clients: list[Client] = []
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as self._runner:
            yield
            for client in self._clients:
                self._runner.run(client.close())
        runtime.close()

    def _open(self) -> Client:
        """A provider that shares nothing with the others, as in another process."""
        config, context = self.config(), self.context()
        self._clients.append(self._run(lambda: self._driver.open(config, context)))
        return self._clients[-1]

    def _room(self, wanted: int) -> int:
        return min(wanted, self.provider.capabilities.values_per_name or wanted)

    async def _add_unguarded(self, config: Config, context: Context, record: TxtRecord) -> None:
        """Past the caller's redaction, which knows only the common spellings of a secret."""

        async def call(method: Callable[..., object], *arguments: object) -> None:
            result = await asyncio.to_thread(method, *arguments)
            if inspect.isawaitable(result):
                await result

        if inspect.iscoroutinefunction(self.provider.add):
            provider = self.provider(config, context)
        else:
            provider = await asyncio.to_thread(self.provider, config, context)
        try:
            await call(provider.add, self.zone, [record])
        finally:
            await call(provider.close)

    def _records(self, client: Client, count: int, name: str = "") -> list[TxtRecord]:
        domain, ttl = self.new_domain(), client.capabilities.ttl
        probe = TxtRecord(name or f"_acme-challenge.{domain}", _digest(), ttl, domain)
        name = self._run(lambda: client.delegation(probe)) or probe.name
        return [TxtRecord(name, _digest(), ttl, domain) for _ in range(count)]

    def _add(self, client: Client, records: Sequence[TxtRecord]) -> str | None:
        return self._runner.run(self._write(client.add, records))

    def _remove(self, client: Client, records: Sequence[TxtRecord]) -> None:
        self._runner.run(self._write(client.remove, records))

    def _race(self, writes: Sequence[tuple[Callable[..., Awaitable[object]], TxtRecord]]) -> None:
        self._run(lambda: asyncio.gather(*(self._write(call, [one]) for call, one in writes)))

    async def _write(
        self, call: Callable[..., Awaitable[T]], records: Sequence[TxtRecord]
    ) -> T | None:
        size, result = self.provider.capabilities.batch_size, None
        for start in range(0, len(records), size):
            for attempt in range(1, _THROTTLED_ATTEMPTS + 1):
                try:
                    result = await call(self.zone, records[start : start + size])
                    break
                except Throttled as error:
                    if attempt == _THROTTLED_ATTEMPTS:
                        raise
                    await asyncio.sleep(error.retry_after or 0.1 * 2**attempt)
        return result

    def _run(self, call: Callable[[], Awaitable[T]]) -> T:
        async def run() -> T:
            return await call()

        return self._runner.run(run())

    def _expect(
        self,
        added: Sequence[TxtRecord],
        rule: str,
        removed: Sequence[TxtRecord] = (),
        foreign: Sequence[str] = (),
    ) -> None:
        gone = removed if self.provider.capabilities.can_delete else ()
        values = [record.value for record in added if record not in gone]
        self._expect_values(added[0].name, [*values, *foreign], rule)

    def _expect_values(self, name: str, values: Sequence[str], rule: str) -> None:
        deadline = time.monotonic() + self.patience
        while (found := sorted(self.read(name))) != sorted(values):
            assert time.monotonic() < deadline, f"{rule}: {name} has {found}, not {sorted(values)}"
            time.sleep(0.2)


def _digest() -> str:
    """Shaped like a real value, with the characters that trip up careless code."""
    return "-_aZ" + secrets.token_urlsafe(32)[4:]
