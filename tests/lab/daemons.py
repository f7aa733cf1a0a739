"""Keeps the lab's programs running, and lets a test stop one for a while."""

import asyncio
import os
import signal
import subprocess
from contextlib import asynccontextmanager, suppress

import aiohttp

from tests.lab.api import ApiError
from tests.lab.layout import lab_file
from tests.lab.waiting import eventually


def shell(script):
    subprocess.run(["sh", "-ec", script], check=True)


class Supervisor:
    """The lab's first process. Each program logs to log/NAME.log and is restarted if it ends."""

    def __init__(self):
        self._commands = {}
        self._running = {}

    def start(self, name, *command, **environment):
        # The lab has more memory than CPU.
        environment.setdefault("GOGC", "400")
        self._commands[name] = command, environment
        with lab_file(f"log/{name}.log").open("a") as log:
            process = subprocess.Popen(
                command, stdout=log, stderr=log, env=os.environ | environment, process_group=0
            )
        self._running[name] = process
        lab_file(f"{name}.pid").write_text(str(process.pid))

    def check_running(self):
        """Until `supervise` runs, nothing restarts a program, so waiting for it would be futile."""
        for name, process in self._running.items():
            if (code := process.poll()) is not None:
                last_line = lab_file(f"log/{name}.log").read_text().strip().rpartition("\n")[2]
                raise RuntimeError(f"{name} ended with code {code}: {last_line}")

    async def supervise(self):
        while True:
            await asyncio.sleep(0.5)
            # Every orphan of the lab becomes this process's child, and must be reaped too.
            with suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
            for name, (command, environment) in self._commands.items():
                process = self._running[name]
                if process.poll() is not None and not lab_file(f"{name}.hold").exists():
                    print(f"{name} ended; starting it again", flush=True)
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
                    self.start(name, *command, **environment)


async def wait_for(name, check):
    what = f"{name} (see {lab_file('log')})"
    errors = (OSError, aiohttp.ClientError, ApiError, AssertionError)
    return await eventually(check, 240, what=what, retry_on=errors)


@asynccontextmanager
async def stopped(name):
    """Kill a program (kube-apiserver, traefik, ...); it starts again after the block.

    Others share it, so a test that does this is marked `exclusive`.
    """
    hold, pid = lab_file(f"{name}.hold"), lab_file(f"{name}.pid")
    old = pid.read_text()
    hold.touch()
    try:
        os.kill(int(old), signal.SIGKILL)
        yield
    finally:
        hold.unlink()
        await wait_for(name, lambda: pid.read_text() != old)


async def restart_api_server(api, down_for=0):
    async with stopped("kube-apiserver"):
        await asyncio.sleep(down_for)
    await wait_for("kube-apiserver", lambda: api.request("GET", "/readyz"))
