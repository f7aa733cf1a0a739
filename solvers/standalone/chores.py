"""Background work. No failure ends it, and one chore that is stuck holds up no other."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress

import structlog

from solvers.clock import Clock
from solvers.model import limits
from solvers.standalone.store import StoreFailed

log = structlog.get_logger()


class Background:
    """Tasks that nobody awaits, and that end with their owner."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[None, None, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)


async def repeat(what: str, chore: Callable[[], Awaitable[object]], clock: Clock) -> None:
    """A chore that returns something true has more to do. A lasting failure is logged once."""
    reported = None
    while True:
        has_more = False
        try:
            has_more, reported = bool(await chore()), None
        except Exception as error:
            if repr(error) != reported:
                reported = repr(error)
                # The log itself may be what failed.
                with suppress(Exception):
                    is_bug = not isinstance(error, StoreFailed)
                    log.error(f"Cannot {what}", cause=str(error), exc_info=is_bug)
        await clock.sleep(limits.BETWEEN_STEPS_OF_A_CHORE if has_more else limits.BETWEEN_CHORES)
