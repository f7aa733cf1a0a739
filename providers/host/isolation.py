"""Where a provider's code runs, so that one that hangs or raises hurts only its own callers.

Every thread here is a daemon, since Python cannot stop a thread and would wait for it at exit.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from inspect import isawaitable
from typing import Any, ParamSpec, TypeVar
from weakref import WeakSet, WeakValueDictionary, finalize

from providers import limits

P = ParamSpec("P")
T = TypeVar("T")

_THREADS: ContextVar["_DaemonThreads"] = ContextVar("threads")


@dataclass(frozen=True, slots=True)
class CallResult:
    """A result or an exception, as data: SystemExit would stop an event loop that it crossed."""

    value: Any = None
    error: BaseException | None = None


class Lanes:
    """The lanes of one provider. With `own_loops`, its async code runs off the caller's loop.

    That contains a plugin that blocks inside `async def` or ignores cancellation.
    """

    def __init__(self, name: str, own_loops: bool) -> None:
        self._name = f"provider-{name}"
        self._own_loops = own_loops
        # A thread that is stuck keeps its entry alive, so opening a config again gains nothing.
        self._threads: WeakValueDictionary[tuple[str, str], _DaemonThreads] = WeakValueDictionary()
        self._loops: WeakValueDictionary[str, _OwnLoop] = WeakValueDictionary()
        self.for_import = self.lane("", "")

    def lane(self, tenant: str, settings: str) -> "Lane":
        """A tenant has one set of threads however many configs it writes.

        The operator's configs serve different tenants, so each has a set of its own.
        """
        key = tenant, "" if tenant else settings
        threads = self._threads.setdefault(key, _DaemonThreads(self._name))
        if not self._own_loops:
            return Lane(threads, None)
        return Lane(threads, self._loops.setdefault(tenant, _OwnLoop(self._name)))

    def close(self) -> None:
        for loop in list(self._loops.values()):
            loop.stop()


class Lane:
    """Where the calls of one configured provider run."""

    def __init__(self, threads: "_DaemonThreads", loop: "_OwnLoop | None") -> None:
        self._threads, self._loop = threads, loop
        if loop:
            loop.keep_for(self)

    async def run(self, call: Callable[[], object], blocking: bool) -> CallResult:
        """Run `call`, and await what it returns. If cancelled before it starts, it never does."""
        if not blocking:
            return await self._on_loop(call)
        outcome = await asyncio.wrap_future(self._threads.submit(_attempt, call))
        if isawaitable(outcome.value):
            return await self._on_loop(lambda: outcome.value)
        return outcome

    async def _on_loop(self, call: Callable[[], object]) -> CallResult:
        if not self._loop:
            return await _attempt_async(call)
        abandoned = threading.Event()

        def unless_abandoned() -> object:
            _THREADS.set(self._threads)
            # A blocked loop starts its queued tasks before it sees that they were cancelled.
            return None if abandoned.is_set() else call()

        loop = self._loop.started()
        future = asyncio.run_coroutine_threadsafe(_attempt_async(unless_abandoned), loop)
        try:
            return await asyncio.wrap_future(future)
        finally:
            abandoned.set()


class _OwnLoop:
    """An event loop in a thread, from its first use until its last lane is gone."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._lock = threading.Lock()
        self._lanes: WeakSet[Lane] = WeakSet()
        self._loop: asyncio.AbstractEventLoop | None = None

    def keep_for(self, lane: Lane) -> None:
        with self._lock:
            self._lanes.add(lane)
        finalize(lane, self._soon, self._stop_if_unused).atexit = False

    def started(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._loop is None:
                loop = self._loop = asyncio.new_event_loop()
                loop.set_default_executor(_ThreadsOfTheCall(self._name))
                threading.Thread(
                    target=self._spin, args=[loop], name=self._name, daemon=True
                ).start()
            return self._loop

    def stop(self) -> None:
        if loop := self._loop:
            self._loop = None
            loop.call_soon_threadsafe(loop.stop)

    def _soon(self, callback: Callable[[], None]) -> None:
        """On the loop itself, so that one that is blocked stays in use and is not replaced."""
        if loop := self._loop:
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(callback)

    def _stop_if_unused(self) -> None:
        with self._lock:
            if not list(self._lanes):
                self.stop()

    def _spin(self, loop: asyncio.AbstractEventLoop) -> None:
        with closing(loop):
            # A background task of the plugin's that raises SystemExit ends `run_forever` too.
            while _attempt(loop.run_forever).error:
                pass
            for task in asyncio.all_tasks(loop):
                task.cancel()
            loop.run_until_complete(asyncio.sleep(0))


def _attempt(call: Callable[[], object]) -> CallResult:
    try:
        return CallResult(call())
    except BaseException as error:
        return CallResult(error=error)


async def _attempt_async(call: Callable[[], object | Awaitable[object]]) -> CallResult:
    try:
        result = call()
        return CallResult(await result if isawaitable(result) else result)
    except asyncio.CancelledError as error:
        task = asyncio.current_task()
        if task and task.cancelling():
            raise
        return CallResult(error=error)
    except KeyboardInterrupt as error:
        # Only the main thread gets the user's Ctrl-C.
        if threading.current_thread() is threading.main_thread():
            raise
        return CallResult(error=error)
    except (Exception, SystemExit) as error:
        return CallResult(error=error)


class _ThreadsOfTheCall(ThreadPoolExecutor):
    """Sends `to_thread` and name look-ups to the lane whose call made them.

    It uses nothing of its base class, which asyncio demands of a loop's default executor.
    """

    def __init__(self, name: str) -> None:
        super().__init__(max_workers=1)
        self._outside_calls = _DaemonThreads(name)

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        return _THREADS.get(self._outside_calls).submit(fn, *args, **kwargs)


class _DaemonThreads:
    """At most limits.MAX_THREADS at a time, and none while idle."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._lock = threading.Lock()
        self._waiting: deque[tuple[Future[Any], Callable[[], object]]] = deque()
        self._running = 0

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()
        with self._lock:
            # With every thread stuck, nothing else would drop the calls that were given up.
            while self._waiting and self._waiting[0][0].cancelled():
                self._waiting.popleft()
            self._waiting.append((future, partial(fn, *args, **kwargs)))
            if self._running < limits.MAX_THREADS:
                threading.Thread(target=self._work, name=self._name, daemon=True).start()
                self._running += 1
        return future

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    self._running -= 1
                    return
                future, call = self._waiting.popleft()
            if future.set_running_or_notify_cancel():
                outcome = _attempt(call)
                if outcome.error is None:
                    future.set_result(outcome.value)
                else:
                    future.set_exception(outcome.error)
