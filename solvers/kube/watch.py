"""Keeps a cache filled: list, watch from there, and list again when the watch cannot resume."""

import asyncio
import random
from contextlib import aclosing
from typing import Generic, NoReturn, TypeVar

import structlog

from solvers.clock import Clock
from solvers.kube.api import Api
from solvers.kube.cache import Cache
from solvers.kube.errors import ApiError
from solvers.model.resources import Object

T = TypeVar("T", bound=Object)
log = structlog.get_logger()

_FIRST_RETRY = 0.1
_LONGEST_RETRY = 5.0
_ABSENT_RETRY = 10.0
# An API server that restarts or sheds load is not worth a warning.
_FAILURES_BEFORE_WARNING = 6


class Watch(Generic[T]):
    """Feeds one scope of a cache: a namespace, or the whole cluster."""

    def __init__(
        self, api: Api, cache: Cache[T], scope: str, clock: Clock, *, may_be_forbidden: bool
    ) -> None:
        self.synced = asyncio.Event()
        self._api = api
        self._cache = cache
        self._scope = scope
        self._clock = clock
        self._may_be_forbidden = may_be_forbidden
        self._version: str | None = None
        self._reached = 0
        self._failures = 0

    async def run(self) -> NoReturn:
        while True:
            try:
                await self._follow()
                pause = _FIRST_RETRY
            except ApiError as error:
                pause = self._recover(error)
            await self._clock.sleep(pause)

    async def _follow(self) -> None:
        cache = self._cache
        if self._version is None:
            listed, version = await self._api.list_with_version(
                cache.kind, self._scope, cache.selector
            )
            cache.served, cache.refusal = True, None
            if int(version) < self._reached:
                # The cluster was restored from a backup, so nothing that we hold is newer.
                cache.replace(self._scope, (), None)
            self._reached = int(version)
            cache.replace(self._scope, listed, version)
            del listed
            self._version = version
            self.synced.set()
        watch = self._api.watch(cache.kind, self._scope, cache.selector, self._version)
        async with aclosing(watch) as events:
            async for event, obj in events:
                self._failures = 0
                self._version = obj.metadata.resource_version
                self._reached = int(self._version)
                cache.apply(self._scope, event, obj)

    def _recover(self, error: ApiError) -> float:
        """Returns the pause before the next try."""
        self._failures += 1
        warn_at = 1 if error.status in (401, 403) else _FAILURES_BEFORE_WARNING
        loud = self._failures == warn_at and error.status != 404
        (log.warning if loud else log.debug)(
            "Cannot watch", kind=self._cache.kind.name, namespace=self._scope, cause=error.message
        )
        listing = self._version is None
        if error.status in (403, 404, 410, 504):
            self._version = None
        if listing and (error.status == 404 or (error.status == 403 and self._may_be_forbidden)):
            self._cache.served = error.status != 404
            if error.status == 403 and len(self._cache.scopes) == 1:
                self._cache.refusal = ApiError(error.status, error.message)
            self._cache.replace(self._scope, (), None)
            self.synced.set()
            return _ABSENT_RETRY
        pause = min(_LONGEST_RETRY, _FIRST_RETRY * 2.0 ** min(self._failures, 10))
        return pause * random.uniform(0.5, 1)
