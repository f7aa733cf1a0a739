"""Running several things until the first of them ends."""

import asyncio
from collections.abc import Awaitable
from typing import Any


async def race(*work: Awaitable[Any]) -> Any:
    """The result of whichever ends first. The others are cancelled."""
    tasks = [asyncio.ensure_future(item) for item in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    return next(task for task in tasks if task in done).result()
