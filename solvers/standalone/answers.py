"""Changing the tokens and TXT values that the server itself shows to the CA."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from solvers.clock import Clock
from solvers.model import limits
from solvers.standalone.audit import audit
from solvers.standalone.errors import Refused
from solvers.standalone.permissions import ApiClient
from solvers.standalone.store import Answer, AnswerKind, Store
from solvers.standalone.store.database import StoreFailed
from solvers.standalone.store.mirror import Mirror
from solvers.standalone.store.queries import Writes


class Answers:
    """Once a call has returned, every server answers accordingly."""

    def __init__(self, store: Store, mirror: Mirror, clock: Clock) -> None:
        self._store = store
        self._mirror = mirror
        self._clock = clock
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def put(
        self,
        kind: AnswerKind,
        answer: Answer,
        client: ApiClient,
        peer: str,
        limit: int,
        *,
        evict: bool = False,
    ) -> Answer | None:
        """Return what it renews. With `evict`, a full name drops its oldest value."""
        async with self._changing(client) as writes:
            known = self._mirror.sets[kind]
            neighbours = known.at(answer.key)
            renewed = next((one for one in neighbours if one.part == answer.part), None)
            evicted = []
            if (
                not renewed
                and kind is AnswerKind.TXT
                and len(neighbours) >= limits.MAX_VALUES_PER_NAME
            ):
                evicted = [min(neighbours, key=lambda one: one.expires)]
                if not evict:
                    raise name_is_full(answer.key)
            elif not renewed:
                what = "tokens" if kind is AnswerKind.TOKEN else "records"
                client.require_room(what, known.held[client.name], known.held.total(), limit)
            await writes.change_answers(kind, [answer], evicted)
        for old in evicted:
            _audit(kind, "expire", old, client=old.client)
        if not renewed or kind is AnswerKind.TOKEN:
            _audit(kind, "present", answer, client=client.name, peer=peer)
        return renewed

    async def remove(
        self, kind: AnswerKind, key: str, part: str, client: ApiClient, peer: str
    ) -> None:
        async with self._changing(client) as writes:
            gone = [one for one in self._mirror.sets[kind].at(key) if one.part == part]
            await writes.change_answers(kind, remove=gone)
        for answer in gone:
            _audit(kind, "cleanup", answer, client=client.name, peer=peer)

    async def expire_some(self, kind: AnswerKind) -> bool:
        """Return whether there were any."""
        async with self._store.reading() as reads:
            if not await reads.expired(kind, self._clock.now()):
                return False
        async with self._store.writing() as writes:
            # Another server may have removed them, or a client renewed them.
            expired = await writes.expired(kind, self._clock.now())
            await writes.change_answers(kind, remove=expired)
        await self._mirror.refresh()
        for answer in expired:
            _audit(kind, "expire", answer, client=answer.client)
        return True

    @asynccontextmanager
    async def _changing(self, client: ApiClient) -> AsyncIterator[Writes]:
        """Each client queues by itself first, so that a busy one delays another by one write."""
        turn = self._turns[client.name]
        try:
            async with (
                asyncio.timeout(2 * limits.STORE_QUERY_SECONDS),
                turn,
                self._store.writing() as writes,
            ):
                await self._mirror.refresh()
                yield writes
        except TimeoutError:
            raise StoreFailed("it did not get to this client's earlier requests") from None
        await self._mirror.show_everywhere()


def name_is_full(name: str) -> Refused:
    cause = f"{name} holds its limit of {limits.MAX_VALUES_PER_NAME} values. Clean some up."
    return Refused(507, "StoreFull", cause)


def _audit(kind: AnswerKind, verb: str, answer: Answer, **who: str) -> None:
    if kind is AnswerKind.TOKEN:
        audit(f"http01.{verb}", **who, domain=answer.part, token=answer.key[:8])
    else:
        audit(f"dns01.{verb}", **who, name=answer.detail, written_at=answer.key, value=answer.part)
