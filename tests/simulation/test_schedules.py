"""Random schedules keep the guarantees, replay exactly, and expose each safeguard's removal."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.simulation.__main__ import run_batch


@pytest.mark.parametrize("first", range(0, 300, 50))
def test_fifty_random_schedules_keep_the_guarantees_and_end_in_silence(first):
    violations, struck, _ = run_batch(range(first, first + 50))
    assert violations == []
    assert len(struck) > 20


def test_a_seed_gives_the_same_steps_in_any_process_and_after_any_other_seed():
    def trace(first, hash_seed):
        options = ["--trace", f"--first-seed={first}", f"--schedules={12 - first}"]
        return subprocess.run(
            [sys.executable, "-m", "tests.simulation", *options],
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
            cwd=Path(__file__).parents[2],
            capture_output=True,
            check=True,
        ).stdout.splitlines()[:-1]

    longer, shorter = trace(0, "1"), trace(2, "2")
    assert len(shorter) > 500
    assert longer[-len(shorter) :] == shorter
