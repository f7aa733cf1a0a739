"""Where a provider's code runs, so that one that hangs or raises hurts only its own callers.

Every thread here is a daemon, since Python cannot stop a thread and would wait for it at exit.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from inspect import isawaitable
from typing import Any, ParamSpec, TypeVar

MAX_THREADS = 16

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class CallResult:
    """A result or an exception, as data: SystemExit would stop an event loop that it crossed."""

    value: Any = None
    error: BaseException | None = None


class Lane:
    """One provider's threads and, if `own_loop`, its event loop.

    A loop of its own contains a plugin that blocks inside `async def` or ignores cancellation.
    """

    def __init__(self, name: str, own_loop: bool) -> None:
        self._name = f"provider-{name}"
        self._threads = _DaemonThreads(self._name)
        self._own_loop = own_loop
        self._loop: asyncio.AbstractEventLoop | None = None

    async def run(self, call: Callable[[], object], blocking: bool) -> CallResult:
        """Run `call`, and await what it returns. If cancelled before it starts, it never does."""
        if not blocking:
            return await self._on_loop(call)
        outcome = await asyncio.wrap_future(self._threads.submit(_attempt, call))
        if isawaitable(outcome.value):
            return await self._on_loop(lambda: outcome.value)
        return outcome

    def close(self) -> None:
        if loop := self._loop:
            self._loop = None
            loop.call_soon_threadsafe(loop.stop)

    async def _on_loop(self, call: Callable[[], object]) -> CallResult:
        if not self._own_loop:
            return await _attempt_async(call)
        if self._loop is None:
            self._loop = asyncio.new_event_loop()
            self._loop.set_default_executor(self._threads)
            threading.Thread(target=_spin, args=[self._loop], name=self._name, daemon=True).start()
        abandoned = threading.Event()

        def unless_abandoned() -> object:
            # A blocked loop starts its queued tasks before it sees that they were cancelled.
            return None if abandoned.is_set() else call()

        future = asyncio.run_coroutine_threadsafe(_attempt_async(unless_abandoned), self._loop)
        try:
            return await asyncio.wrap_future(future)
        finally:
            abandoned.set()


def _spin(loop: asyncio.AbstractEventLoop) -> None:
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


class _DaemonThreads(ThreadPoolExecutor):
    """At most MAX_THREADS at a time, and none while idle.

    It uses nothing of its base class, which asyncio demands of a loop's default executor.
    """

    def __init__(self, name: str) -> None:
        super().__init__(max_workers=1)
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
            if self._running < MAX_THREADS:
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
