"""Keeps the responder's ConfigMaps equal to the wanted tokens, many changes to a write."""

import math
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from solvers.controller.responder.upkeep_queue import upkeep_queue
from solvers.controller.term import Term
from solvers.kube.errors import ApiError, Conflict
from solvers.model import limits
from solvers.model.outcomes import DONE, Failing, Outcome, Waiting
from solvers.model.reasons import Reason
from solvers.rules import backoff
from solvers.rules.observed import outcome_of
from solvers.rules.token_pages import Bid, allot, plan_pages

_UNDER_WAY = Waiting(Reason.PRESENTING, "The token is on its way to the responder.", math.inf)
_TAKEN = Failing(
    Reason.NAME_TAKEN,
    "A challenge in another namespace has the same name and token, and another key. Delete one.",
)
_NO_ROOM = Failing(
    Reason.RESPONDER_UNAVAILABLE,
    "The responder's ConfigMaps acme-solver-tokens-* are missing or full. Install the chart again, "
    "or lower --max-concurrent-http01.",
)
_OVER_SHARE = Failing(
    Reason.RESPONDER_UNAVAILABLE,
    "This namespace has used up its share of the responder's room for tokens. Delete the "
    "challenges that it no longer needs, or wait for them to end.",
)
_REVERTED = Failing(
    Reason.CHANGE_REVERTED,
    "Tokens keep being removed from the ConfigMaps acme-solver-tokens-*. Make the client that "
    "does so ignore their data.",
)


class TokenWriter:
    def __init__(self, term: Term) -> None:
        self.queue = upkeep_queue(self._converge, term.clock)
        self._api, self._clock, self._wake = term.api, term.clock, term.wake
        self._pages, self._namespace = term.cluster.responder.pages, term.settings.lease_namespace
        self._in_doubt: set[str] = set()
        """The pages whose last write failed, and so may or may not have landed."""
        self._wanted: dict[str, dict[str, Bid]] = {}
        """For each token key, the answer that each challenge key wants there."""
        self._served: dict[str, str] = {}
        self._withdrawn: dict[str, float] = {}
        """For each token key that was just removed, until when a replica may not have heard."""
        self._over_share: set[str] = set()
        self._trouble: Waiting | Failing | None = None
        self._setbacks = 0
        self._not_before = self._set_back_at = -math.inf

    @property
    def idle(self) -> bool:
        """No token is left, not even one whose removal waits for a retry."""
        return self.queue.idle and not self._served and not self._in_doubt

    def want(self, key: str, token_key: str, bid: Bid | None) -> None:
        answers = self._wanted.setdefault(token_key, {})
        answers.pop(key, None)
        if bid is not None:
            answers[key] = bid
        elif not answers:
            del self._wanted[token_key]
        self.look()

    def look(self, *_: object) -> None:
        self.queue.add("")

    def outcome(self, token_key: str, answer: str) -> Outcome:
        if (served := self._served.get(token_key)) is None:
            return _OVER_SHARE if token_key in self._over_share else self._trouble or _UNDER_WAY
        if (left := self._withdrawn.get(token_key, 0.0) - self._clock.monotonic()) > 0:
            # A replica that still has it from before would pass the roll call, and then drop it.
            return replace(_UNDER_WAY, retry_after=left)
        return DONE if served == answer else _TAKEN

    async def _converge(self, _: str) -> float | None:
        if not self._in_doubt and self._take_stock():
            self._set_back(_REVERTED, backoff.after_losses)
        if (left := self._not_before - self._clock.monotonic()) > 0:
            return left
        try:
            wrote = await self._write()
        except Conflict:
            self._set_back(None, backoff.after_conflicts)
            return 0.0
        except ApiError as error:
            self._set_back(outcome_of(error), backoff.after_failures)
            return 0.0
        self._take_stock()
        if not wrote:
            unplaced = self._wanted.keys() - self._served.keys() - self._over_share
            self._report(_NO_ROOM if unplaced else None)
            return None
        self._report(None)
        self._not_before = self._clock.monotonic() + limits.BETWEEN_TOKEN_WRITES
        return limits.BETWEEN_TOKEN_WRITES

    async def _write(self) -> bool:
        for name in sorted(self._in_doubt):
            await self._pages[name].read(self._api, self._namespace, name)
            self._in_doubt.remove(name)
        held = {page.metadata.name: page for cache in self._pages.values() for page in cache}
        pages = {name: page.data for name, page in held.items()}
        wanted = allot(
            pages, {token_key: bids.values() for token_key, bids in self._wanted.items()}
        )
        before, self._over_share = self._over_share, self._wanted.keys() - wanted.keys()
        for token_key in sorted(before ^ self._over_share):
            for key in self._wanted.get(token_key, ()):
                self._wake(key)
        patches = plan_pages(pages, wanted)
        # Or a challenge could be accepted on a token that is being removed.
        for token_key in set().union(*patches.values()):
            self._served.pop(token_key, None)
        for name, data in patches.items():
            cache = self._pages[name]
            self._in_doubt.add(name)
            self._note_withdrawals(key for key, answer in data.items() if answer is None)
            cache.learn(await self._api.patch(cache.kind, held[name].metadata, {"data": data}))
            self._in_doubt.remove(name)
        return bool(patches)

    def _note_withdrawals(self, token_keys: Iterable[str]) -> None:
        now = self._clock.monotonic()
        self._withdrawn = {key: until for key, until in self._withdrawn.items() if until > now}
        self._withdrawn |= dict.fromkeys(token_keys, now + limits.REPLICA_LAG)

    def _take_stock(self) -> bool:
        """Wakes those whose token came or went. True if another client has removed one."""
        before = self._served
        pages = (page for cache in self._pages.values() for page in cache)
        self._served = {key: answer for page in pages for key, answer in page.data.items()}
        undone = False
        for token_key, answers in self._wanted.items():
            if before.get(token_key) != self._served.get(token_key):
                undone |= any(bid.answer == before.get(token_key) for bid in answers.values())
                for key in answers:
                    self._wake(key)
        return undone

    def _set_back(self, trouble: Waiting | Failing | None, pause: Callable[[int], float]) -> None:
        now = self._clock.monotonic()
        recent = now - self._set_back_at < limits.SETBACKS_COUNT_FOR
        self._setbacks, self._set_back_at = self._setbacks + 1 if recent else 1, now
        self._not_before = now + min(pause(self._setbacks), limits.LONGEST_RETRY)
        # The first loss is mended at once, and is no news.
        self._report(trouble if self._not_before > now else None)

    def _report(self, trouble: Waiting | Failing | None) -> None:
        if trouble != self._trouble:
            self._trouble = trouble
            for token_key in sorted(self._wanted.keys() - self._served.keys()):
                for key in self._wanted[token_key]:
                    self._wake(key)
