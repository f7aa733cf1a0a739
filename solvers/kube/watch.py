"""Keeps a cache filled, and knows when it cannot.

A connection that has died looks like a quiet cluster, and so does a watch from a resourceVersion
that a restored cluster has yet to reach. So each watch is brief and must be ended by the server on
time, and after a quiet one the server is asked where it stands.
"""

import asyncio
import math
import random
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Generic, NoReturn, TypeVar

import structlog

from solvers.clock import Clock
from solvers.kube import kinds
from solvers.kube.api import Api
from solvers.kube.cache import Cache
from solvers.kube.errors import ApiError
from solvers.model import limits
from solvers.model.resources import Object

T = TypeVar("T", bound=Object)
log = structlog.get_logger()


class Watch(Generic[T]):
    """Feeds one scope of a cache: a namespace, or the whole cluster."""

    def __init__(
        self, api: Api, cache: Cache[T], scope: str, clock: Clock, *, may_be_forbidden: bool
    ) -> None:
        self.cache = cache
        self.answered = asyncio.Event()
        """Set by the first list, or by its refusal if `may_be_forbidden`."""
        self.blind: ApiError | None = ApiError(0, "it has not been listed yet")
        """Why the cache may be far behind."""
        self._api = api
        self._scope = scope
        self._clock = clock
        self._may_be_forbidden = may_be_forbidden
        self._version = ""
        self._must_list = True
        self._on_trial = False
        self._failures = 0
        self._heard_at = -math.inf
        self._deadline: asyncio.Timeout | None = None
        cache.on_rewind[scope] = self._start_over

    async def run(self) -> NoReturn:
        while True:
            try:
                await self._follow()
            except ApiError as error:
                await self._clock.sleep(await self._recover(error))

    async def _follow(self) -> None:
        if self._must_list:
            self._version = await self.cache.relist(self._api, self._scope)
            self._must_list = False
            self.answered.set()
        if self._on_trial:
            async with _in_time():
                await self._stream(limits.TRIAL_WATCH_SECONDS)
            await self._check_version()
        self.blind, self._failures = None, 0
        self.cache.set_refusal(self._scope, None)
        if self._must_list:
            return
        # One that is overdue proves nothing yet, since the clock may have jumped.
        self._on_trial = not await self._ends_on_time()
        if not self._on_trial and self._clock.monotonic() - self._heard_at > limits.WATCH_LEEWAY:
            await self._check_version()

    async def _ends_on_time(self) -> bool:
        began = self._clock.monotonic()
        overdue = self._clock.call_later(
            limits.WATCH_SECONDS + limits.WATCH_LEEWAY, self._interrupt
        )
        try:
            async with asyncio.timeout(None) as self._deadline:
                await self._stream(limits.WATCH_SECONDS)
        except TimeoutError:
            return False
        finally:
            self._deadline = None
            overdue.cancel()
        if self._clock.monotonic() - began < limits.TRIAL_WATCH_SECONDS:
            await self._clock.sleep(limits.FIRST_WATCH_RETRY)
        return True

    async def _stream(self, seconds: int) -> None:
        cache = self.cache
        watch = self._api.watch(cache.kind, self._scope, cache.selector, self._version, seconds)
        async with aclosing(watch) as events:
            async for event, obj in events:
                if self._must_list:
                    return
                self._heard_at = self._clock.monotonic()
                self._version = obj.metadata.resource_version
                cache.apply(self._scope, event, obj)

    async def _check_version(self) -> None:
        async with _in_time():
            current = await self._api.current_version(self.cache.kind, self._scope)
        if int(current) < int(self._version):
            self.cache.rewind(self._scope)

    def _start_over(self) -> None:
        log.warning("resourceVersions went back, as after a restore", kind=self.cache.kind.name)
        self._must_list = True
        self._interrupt()

    def _interrupt(self) -> None:
        if self._deadline and not self._deadline.expired():
            self._deadline.reschedule(asyncio.get_running_loop().time())

    async def _recover(self, error: ApiError) -> float:
        """Returns the pause before the next try."""
        cache, scope = self.cache, self._scope
        was_listing, self._on_trial = self._must_list, True
        self._failures += 1
        if self._failures > 1 or error.status in (403, 404, 410, 504):
            # After an outage too: a restored cluster may have passed our version meanwhile.
            self._must_list = True
        deleted = error.status == 403 and await self._namespace_is_gone()
        if deleted or (error.status == 404 and was_listing):
            self.blind = None
            cache.set_absent(scope, namespace_gone=deleted)
            self.answered.set()
            return limits.ABSENT_KIND_RETRY
        if self._failures > 1 or error.status == 403:
            self._go_blind(error)
        if error.status == 403:
            cache.set_refusal(scope, self.blind)
            if self._may_be_forbidden:
                self.answered.set()
                return limits.ABSENT_KIND_RETRY
        pause = min(
            limits.LONGEST_WATCH_RETRY, limits.FIRST_WATCH_RETRY * 2.0 ** min(self._failures, 10)
        )
        return pause * random.uniform(0.5, 1)

    def _go_blind(self, error: ApiError) -> None:
        if error.status in (401, 403):
            loud = self.blind is None or self.blind.status != error.status
        else:
            loud = self._failures == limits.WATCH_FAILURES_BEFORE_WARNING
        (log.warning if loud else log.debug)(
            "Cannot watch", kind=self.cache.kind.name, namespace=self._scope, cause=error.message
        )
        # A copy, since the traceback holds on to a whole list.
        self.blind = ApiError(error.status, error.message)

    async def _namespace_is_gone(self) -> bool:
        """A namespace takes its RoleBinding with it, so its end looks like any other refusal."""
        if not self._scope:
            return False
        with suppress(ApiError):
            found = await self._api.get(kinds.NAMESPACE, "", self._scope)
            return found is None or found.metadata.deletion_timestamp is not None
        return self._scope in self.cache.gone_namespaces


@asynccontextmanager
async def _in_time() -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(limits.SIGHT_TIMEOUT):
            yield
    except TimeoutError:
        raise ApiError(0, "the API server has gone silent") from None
