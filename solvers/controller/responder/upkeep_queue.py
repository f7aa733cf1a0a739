"""A work queue whose handler may raise: the key is then tried again."""

from collections.abc import Awaitable, Callable

import structlog

from solvers.clock import Clock
from solvers.controller.leader import NotLeader
from solvers.kube.queue import WorkQueue
from solvers.model import limits

log = structlog.get_logger()


def upkeep_queue(converge: Callable[[str], Awaitable[float | None]], clock: Clock) -> WorkQueue:
    async def handle(key: str) -> float | None:
        try:
            return await converge(key)
        except NotLeader:
            return limits.STRAY_POLL
        except Exception:
            log.exception("Unexpected error", key=key)
            return limits.LONGEST_RETRY

    return WorkQueue(handle, clock)
