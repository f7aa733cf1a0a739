"""An event loop on virtual time, with no threads and no sockets, that can freeze one process.

A task or callback belongs to the process in the `PROCESS` variable of its context.
"""

import asyncio
from collections import deque
from contextvars import ContextVar, copy_context
from heapq import heappop, heappush

PROCESS = ContextVar("process", default=None)
EPOCH = 1_800_000_000.0
"""The true wall time when the loop's clock reads zero."""

# As on a real clock, even the shortest wait ends at a later time than it began.
_TICK = 1e-6
_STEPS_A_MINUTE = 500_000
_LONGEST_RUN = 3 * 86_400


class Stalled(Exception):
    """The run spins, never ends, or has nothing left to wait for."""


class _Handle:
    __slots__ = ("arguments", "callback", "context")

    def __init__(self, callback, arguments, context):
        self.callback, self.arguments, self.context = callback, arguments, context

    def cancel(self):
        self.callback = self.arguments = None


class VirtualLoop(asyncio.AbstractEventLoop):
    def __init__(self):
        self.now = 0.0
        self.interrupted = False
        self._ready = deque()
        self._timers = []
        self._timers_made = 0
        self._frozen = {}
        self._tasks = {}
        self._prune_at = 1000

    def run(self, script):
        """Until the coroutine ends or `interrupted` is set. All other tasks are then unwound."""
        asyncio._set_running_loop(self)
        try:
            main = self.create_task(script)
            main.add_done_callback(lambda _: setattr(self, "interrupted", True))
            self._spin()
            if main.done():
                main.result()
        finally:
            self._unwind()
            asyncio._set_running_loop(None)

    def after(self, delay, callback, *arguments):
        """Something that happens outside every process."""
        return self._push(self.now + delay, _Handle(callback, arguments, None))

    def freeze(self, process):
        self._frozen.setdefault(process, [])

    def is_frozen(self, process):
        return process in self._frozen

    def thaw(self, process):
        self._ready.extend(self._frozen.pop(process, ()))

    def kill(self, process):
        self.thaw(process)
        for task, owner in self._tasks.items():
            if owner is process:
                task.cancel()

    def time(self):
        return self.now

    def call_soon(self, callback, *arguments, context=None):
        handle = _Handle(callback, arguments, copy_context() if context is None else context)
        self._ready.append(handle)
        return handle

    def call_later(self, delay, callback, *arguments, context=None):
        return self.call_at(self.now + delay, callback, *arguments, context=context)

    def call_at(self, when, callback, *arguments, context=None):
        handle = _Handle(callback, arguments, copy_context() if context is None else context)
        return self._push(max(when, self.now + _TICK), handle)

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coro, *, name=None, context=None):
        task = asyncio.Task(coro, loop=self, name=name, context=context)
        if len(self._tasks) > self._prune_at:
            self._tasks = {task: owner for task, owner in self._tasks.items() if not task.done()}
            self._prune_at = 1000 + 2 * len(self._tasks)
        self._tasks[task] = PROCESS.get() if context is None else context.get(PROCESS)
        return task

    def run_in_executor(self, executor, function, *arguments):
        future = self.create_future()
        future.set_result(function(*arguments))
        return future

    def get_debug(self):
        return False

    def call_exception_handler(self, context):
        """Only finalizers come here, at times that the garbage collector chooses."""

    def _push(self, when, handle):
        self._timers_made += 1
        heappush(self._timers, (when, self._timers_made, handle))
        return handle

    def _spin(self):
        while not self.interrupted:
            began = self.now
            self._take_steps()
            if not self.interrupted and self.now < began + 60:
                raise Stalled(f"{_STEPS_A_MINUTE} steps in less than a minute")

    def _take_steps(self):
        ready, timers, frozen = self._ready, self._timers, self._frozen
        for _ in range(_STEPS_A_MINUTE):
            if self.interrupted:
                return
            if ready:
                handle = ready.popleft()
            elif timers and self.now < _LONGEST_RUN:
                self.now, _, handle = heappop(timers)
            else:
                raise Stalled("the script waits for something that never happens")
            if handle.callback is None:
                continue
            if handle.context is None:
                handle.callback(*handle.arguments)
            elif frozen and (process := handle.context.get(PROCESS)) in frozen:
                frozen[process].append(handle)
            else:
                handle.context.run(handle.callback, *handle.arguments)

    def _unwind(self):
        for process in list(self._frozen):
            self.thaw(process)
        while unfinished := [task for task in self._tasks if not task.done()]:
            for task in unfinished:
                task.cancel()
            while self._ready:
                handle = self._ready.popleft()
                if handle.callback:
                    handle.context.run(handle.callback, *handle.arguments)
