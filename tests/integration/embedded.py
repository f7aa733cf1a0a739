"""The real controller in the test's own process, on a clock that can skip long waits.

running = await embed("--max-parked=5", via=api_proxy)     # leading when this returns
await running.pass_time(600)                               # each timer fires in its turn
await running.until(lambda: ...)                           # skips until that is true
await running.stop()                                       # as SIGTERM; .crash() as kill -9
"""

import asyncio
import inspect
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import pytest

from solvers.cli.controller import command
from solvers.cli.controller_flags import build_settings
from solvers.clock import Clock
from solvers.controller.app import Controller
from solvers.kube.connection import connect, load_credentials
from tests.clocks import SkippingClock
from tests.lab.waiting import eventually


class Embedded:
    def __init__(self, controller, clock):
        self.controller, self.clock = controller, clock
        self._task = asyncio.create_task(controller.run())

    async def idle(self):
        def rests():
            if self._task.done():
                self._task.result()
            return self.controller.idle

        await asyncio.sleep(0.005)
        await eventually(rests, what="the controller to rest", longest_pause=0.03)

    async def pass_time(self, seconds, step=2.0):
        """Waits for the controller to rest between steps, so none of its tries is skipped."""
        end = self.clock.monotonic() + seconds
        while (left := end - self.clock.monotonic()) > 0:
            await self.idle()
            self.clock.skip(min(step, left))
        await self.idle()

    async def until(self, check, step=2.0, timeout=90):
        """Like `eventually`, but time skips on between the looks."""

        async def skip_unless_true():
            try:
                result = check()
                result = await result if inspect.isawaitable(result) else result
                assert result, f"it returned {result!r}"
            except AssertionError:
                await self.pass_time(step, step)
                raise
            return result

        return await eventually(skip_unless_true, timeout, what=check, longest_pause=0.05)

    async def reason(self, order, text, **options):
        """Skip until some Challenge of the order has this text in its reason, and return that."""

        async def matching():
            reasons = [status.get("reason", "") for status in await order.statuses()]
            assert any(text in reason for reason in reasons), reasons
            return next(reason for reason in reasons if text in reason)

        return await self.until(matching, **options)

    async def valid(self, order, **options):
        async def all_ended():
            statuses = await order.statuses()
            assert all(s.get("state", "pending") != "pending" for s in statuses), statuses[:12]
            return True

        await self.until(all_ended, **options)
        await order.valid()

    def metric(self, name, **labels):
        return sum(
            sample.value
            for family in self.controller.metrics.registry.collect()
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    async def stop(self):
        self.controller.stop()
        await self._task

    async def crash(self):
        self._task.cancel()
        with suppress(asyncio.CancelledError):
            await self._task


@pytest.fixture
async def embed(install):
    async with embedding(install) as start:
        yield start


@asynccontextmanager
async def embedding(install):
    """Its replicas share one clock. The election, if `elect`, runs in real time."""
    shared_clock = SkippingClock()
    async with AsyncExitStack() as stack:

        async def start(*flags, via=None, of=install, elect=False, outside=None):
            arguments = [*of.flags(via), f"--leader-elect={elect}", *flags]
            parsed = command.make_context("controller", arguments).params
            credentials = await load_credentials(parsed["kubeconfig"])
            controller = Controller(
                build_settings(parsed, credentials.namespace),
                await stack.enter_async_context(connect(credentials)),
                await stack.enter_async_context(connect(credentials)),
                shared_clock,
                election_clock=Clock(),
                outside=outside,
            )
            running = Embedded(controller, shared_clock)
            stack.push_async_callback(running.crash)
            await running.idle()
            return running

        yield start
