"""Waiting for a condition, with deadlines generous enough for a loaded machine."""

import asyncio
import inspect
import time


async def _call(check):
    result = check()
    return await result if inspect.isawaitable(result) else result


async def eventually(check, timeout=90, *, what=None, retry_on=AssertionError, longest_pause=0.4):
    """Call `check` (plain or async) until it returns something true, and return that.

    A failed `assert` inside it counts as "not yet", and is shown if the deadline passes.
    """
    deadline, pause = time.monotonic() + timeout, 0.03
    while True:
        try:
            if result := await _call(check):
                return result
            last = f"it returned {result!r}"
        except retry_on as error:
            last = f"{type(error).__name__}: {error}"
        if time.monotonic() > deadline:
            what = what or getattr(check, "__qualname__", check)
            raise AssertionError(f"Waited {timeout} s for {what}; {last}")
        await asyncio.sleep(pause)
        pause = min(pause * 1.4, longest_pause)


async def consistently(check, seconds=2.0):
    """Fail unless `check` returns something true every time it is called, for this long."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        result = await _call(check)
        assert result, f"{getattr(check, '__qualname__', check)} returned {result!r}"
        await asyncio.sleep(0.2)


async def rolled_out(api, name):
    """Wait until each replica of a Deployment is current and ready."""

    async def done():
        deployment = await api.get("deployments", name)
        status = deployment["status"]
        counts = {status.get(key, 0) for key in ("replicas", "updatedReplicas", "readyReplicas")}
        assert status.get("observedGeneration") == deployment["metadata"]["generation"]
        assert counts == {deployment["spec"]["replicas"]}, status
        return True

    await eventually(done, 120, what=f"Deployment {name}")
