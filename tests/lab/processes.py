"""A program started by a test: its log, its signals and its memory."""

import os
import re
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from tests.lab.waiting import eventually


def memory(pid, field="VmHWM"):
    """MiB resident: VmHWM is the peak, and VmRSS the present."""
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


class Process:
    def __init__(self, command, log_path, env=None):
        self.log_path = log_path
        with log_path.open("w") as log:
            # If the test run is killed, this must not live on in a lab that others use.
            self._process = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *map(str, command)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | (env or {}),
            )
        self.pid = self._process.pid

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    @property
    def exit_code(self):
        return self._process.poll()

    def check_running(self):
        if self.exit_code is not None:
            raise RuntimeError(f"It ended with code {self.exit_code}:\n{self.log[-4000:]}")

    def cpu_seconds(self):
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def pause(self):
        self._process.send_signal(signal.SIGSTOP)

    def resume(self):
        self._process.send_signal(signal.SIGCONT)

    def kill(self):
        self._process.kill()
        self._process.wait()

    async def terminate(self):
        """Send SIGTERM and return the exit code."""
        self._process.terminate()
        return await self.ended()

    async def ended(self, timeout=60):
        await eventually(lambda: self.exit_code is not None, timeout, what="the process to end")
        return self.exit_code


class Found(Process):
    """The one program of the lab with this text in its command line, such as a container's."""

    def __init__(self, text=None, pid=None):
        (self.pid,) = [pid] if pid else [each.pid for each in self.all(text)]

    @classmethod
    def all(cls, text):
        found = []
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            with suppress(OSError):
                if text.encode() in path.read_bytes():
                    found.append(cls(pid=int(path.parent.name)))
        return found

    def kill(self):
        os.kill(self.pid, signal.SIGKILL)
