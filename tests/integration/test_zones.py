"""The DNS check beside a validating Unbound. It is here because it needs to make a namespace."""

import re
import subprocess
import sys

from tests.lab.layout import REPO


def test_the_check_passes_where_unbound_always_gives_the_value_and_nowhere_else():
    command = [sys.executable, "-m", "tests.zones", "--sample"]
    run = subprocess.run(command, cwd=REPO, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    for outcome in ("passed, Unbound: always", "waited, Unbound: not always"):
        assert int(re.search(rf"(\d+) direct: the check {outcome}", run.stdout)[1]) >= 10
