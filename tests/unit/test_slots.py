"""What is shared stays bounded, and no tenant can keep it from another."""

import asyncio
import resource
import subprocess
import sys

import pytest

from solvers.net.fair_share import Slots


class Crowd:
    def __init__(self, **limits):
        self.slots, self.inside, self.tasks = Slots(**limits), [], {}

    async def come(self, *callers, urgent=False):
        """A caller's first letter is its tenant."""
        for caller in callers:
            self.tasks[caller] = asyncio.create_task(self._stay(caller, urgent))
        await asyncio.sleep(0)

    async def leave(self, *callers):
        for caller in callers:
            self.tasks[caller].cancel()
        for _ in range(4):
            await asyncio.sleep(0)

    async def _stay(self, caller, urgent):
        async with self.slots.slot(caller[0], urgent=urgent):
            self.inside.append(caller)
            try:
                await asyncio.Event().wait()
            finally:
                self.inside.remove(caller)


async def test_the_reserve_is_for_tenants_that_hold_little():
    crowd = Crowd(shared=2, own=1, most=4)
    await crowd.come("a1", "a2", "a3", "b1", "b2", "c1", "d1")
    assert crowd.inside == ["a1", "a2", "b1", "c1"]
    await crowd.leave("a1")
    assert crowd.inside == ["a2", "b1", "c1", "d1"]


async def test_waiting_tenants_take_turns_and_the_urgent_go_first():
    crowd, order = Crowd(shared=1, own=1, most=1), []
    await crowd.come("a1", "a2", "a3", "b1", "b2")
    await crowd.come("a4", urgent=True)
    while crowd.inside:
        order += crowd.inside
        await crowd.leave(*crowd.inside)
    assert order == ["a1", "a4", "a2", "b1", "a3", "b2"]


@pytest.mark.parametrize("turns_between", [0, 1, 2])
async def test_a_waiter_that_gives_up_takes_no_slot_with_it(turns_between):
    crowd = Crowd(shared=1, own=1, most=1)
    await crowd.come("a1", "a2", "a3")
    crowd.tasks["a1"].cancel()
    for _ in range(turns_between):
        await asyncio.sleep(0)
    await crowd.leave("a2")
    assert crowd.inside == ["a3"]


def test_the_soft_limit_of_open_files_is_raised():
    script = """
from resource import *
from solvers.net import open_files
setrlimit(RLIMIT_NOFILE, (256, getrlimit(RLIMIT_NOFILE)[1]))
open_files.raise_limit()
print(getrlimit(RLIMIT_NOFILE)[0])
"""
    output = subprocess.check_output([sys.executable, "-c", script])
    assert int(output) == resource.getrlimit(resource.RLIMIT_NOFILE)[1] > 256
