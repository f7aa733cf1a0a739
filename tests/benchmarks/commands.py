"""How soon the commands answer --help and --version."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

PROGRAM = Path(sys.executable).with_name("acme-solver")
RUNS = 11


def seconds(arguments):
    start = time.monotonic()
    subprocess.run([PROGRAM, *arguments.split()], check=True, stdout=subprocess.DEVNULL)
    return time.monotonic() - start


if __name__ == "__main__":
    for each in ("--help", "--version", "status --help", "explain --help", "check --help"):
        median = statistics.median(seconds(each) for _ in range(RUNS))
        print(f"  {each:16}{median * 1000:4.0f} ms (median of {RUNS})")
