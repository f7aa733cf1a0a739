"""How soon the commands answer --help and --version, and what a solver pod's start costs."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from tests.lab.processes import memory

PROGRAM = Path(sys.executable).with_name("acme-solver")
RUNS = 11


def seconds(arguments):
    start = time.monotonic()
    subprocess.run([PROGRAM, *arguments.split()], check=True, stdout=subprocess.DEVNULL)
    return time.monotonic() - start


def solver_pod(prelude):
    """Milliseconds of CPU and MiB, once it listens."""
    program = f"{prelude}from solvers.cli import main; main()"
    flags = "respond --listen-host=127.0.0.1 --listen-port=0 --domain=a --token=t --key=k"
    command = [sys.executable, "-c", program, *flags.split()]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        assert process.stderr.readline().startswith(b"Answering")
        mib = memory(process.pid)
        process.terminate()
        usage = os.wait4(process.pid, 0)[2]
    return (usage.ru_utime + usage.ru_stime) * 1000, mib


if __name__ == "__main__":
    for each in ("--help", "--version", "status --help", "explain --help", "check --help"):
        median = statistics.median(seconds(each) for _ in range(RUNS))
        print(f"  {each:16}{median * 1000:4.0f} ms (median of {RUNS})")
    for label, prelude in {"A solver pod": "", "With all of aiohttp": "import aiohttp; "}.items():
        cpu, mib = map(
            statistics.median, zip(*(solver_pod(prelude) for _ in range(RUNS)), strict=True)
        )
        print(f"  {label:20}{cpu:4.0f} ms of CPU to start, {mib:.0f} MiB")
