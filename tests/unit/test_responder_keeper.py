"""The keeper's sharing of room, its choice among answers, and when it has nothing left to do."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock, MagicMock

from msgspec.structs import replace

from solvers.controller.responder.keeper import ResponderKeeper
from solvers.kube.errors import Conflict
from solvers.model.challenge import Source
from solvers.model.journal import Http01Entry, ResponderEntry
from solvers.model.outcomes import DONE, Failing
from solvers.model.reasons import Reason
from solvers.model.resources import Meta
from solvers.model.ways import TOKEN_PAGES, Way
from solvers.rules import bridge
from tests.unit.test_ways import BRIDGE, EVERY_WAY, journal


class Page(list):
    kind = learn = staticmethod(lambda *_: None)
    read = AsyncMock()


class Bench:
    def __init__(self):
        self.term = term = MagicMock()
        self.now, self.refusing = 0.0, False
        term.settings.ways, term.wake = EVERY_WAY, lambda _: None
        term.clock.monotonic, term.api.patch = lambda: self.now, self._patch
        self.pages = {n: Page([SimpleNamespace(metadata=Meta(n), data={})]) for n in TOKEN_PAGES}
        term.cluster.responder.pages = self.pages
        self.keeper = ResponderKeeper(term)

    async def _patch(self, _, meta, changes):
        if self.refusing:
            raise Conflict.__new__(Conflict)
        (page,) = self.pages[meta.name]
        page.data = {k: v for k, v in (page.data | changes["data"]).items() if v}

    def claim(self, namespace, number, answer, source=Source.NATIVE):
        entry = Http01Entry(responder=ResponderEntry(Way.SHARED, f"{number:032}", answer))
        claimed = replace(journal(Way.SHARED), namespace=namespace, source=source, http01=entry)
        self.keeper.follow(f"{namespace}/{number}", claimed)

    def outcome(self, namespace, number):
        return self.keeper.hosting(f"{namespace}/{number}").token

    async def settle(self):
        for _ in range(8):
            self.now += 1000
            self.keeper._tokens.look()
            await asyncio.sleep(0)


async def test_namespaces_that_flood_the_responder_leave_room_for_another():
    bench = Bench()
    for number in range(21_000):
        bench.claim(f"flood{number // 7000}", number, "a" * 512)
    await bench.settle()
    bench.claim("shop", 21_000, "a" * 512)
    await bench.settle()

    assert bench.outcome("shop", 21_000) is DONE
    assert "share" in bench.outcome("flood0", 6999).message


async def test_one_namespace_holds_10000_ordinary_tokens():
    bench = Bench()
    for number in range(10_000):
        bench.claim("shop", number, "a" * 87)
    await bench.settle()

    assert all(bench.outcome("shop", number) is DONE for number in range(10_000))


async def test_only_a_cert_manager_challenge_displaces_an_answer_and_only_a_native_one():
    bench = Bench()
    for namespace, source, holder in (
        ("first", Source.NATIVE, "first"),
        ("second", Source.NATIVE, "first"),
        ("shop", Source.CERT_MANAGER, "shop"),
        ("late", Source.CERT_MANAGER, "shop"),
    ):
        bench.claim(namespace, 1, namespace, source)
        await bench.settle()
        assert bench.outcome(holder, 1) is DONE
    assert bench.outcome("first", 1).reason is Reason.NAME_TAKEN


async def test_a_token_whose_removal_failed_is_still_work():
    bench = Bench()
    bench.claim("shop", 1, "a")
    await bench.settle()
    bench.refusing = True
    bench.keeper.follow("shop/1", None)
    await bench.settle()
    assert not bench.keeper.idle

    bench.refusing = False
    await bench.settle()
    assert bench.keeper.idle


async def test_a_bridge_whose_removal_waits_for_a_retry_is_still_work(monkeypatch):
    bench = Bench()
    bench.term.cluster.services.get.return_value = None
    for step in (Failing(Reason.ACCESS_DENIED, ""), DONE):
        monkeypatch.setattr(bridge, "next_step", lambda *_, step=step: step)
        bench.keeper.follow("key", journal(Way.SHARED, BRIDGE))
        bench.keeper.follow("key", None)
        await bench.settle()
        assert bench.keeper.idle is (step is DONE)
