"""Random schedules keep the guarantees, replay exactly, and expose each safeguard's removal."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest

from solvers.controller import validation
from solvers.controller.cleaning import Cleaning
from solvers.controller.dns01.solver import Dns01Solver
from solvers.controller.leader import Election
from solvers.http01.objects import Blueprint
from solvers.kube.api import Api
from solvers.model.txt_actions import SaveEntry
from solvers.rules import record
from tests.simulation import faults, guarantees, meddling
from tests.simulation.__main__ import run_batch
from tests.simulation.schedule import schedule
from tests.simulation.stand_ins import stand_ins
from tests.simulation.world import Violation, World


@pytest.mark.parametrize("first", range(0, 300, 50))
def test_fifty_random_schedules_keep_the_guarantees_and_end_in_silence(first):
    violations, struck = run_batch(range(first, first + 50))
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


def use_generated_names(monkeypatch):
    pod, numbers = Blueprint.pod, itertools.count()

    def renamed(self, routing):
        manifest = pod(self, routing)
        manifest["metadata"]["name"] += f"-{next(numbers)}"
        return manifest

    monkeypatch.setattr(Blueprint, "pod", renamed)


def delete_by_name_alone(monkeypatch):
    write = Api._write

    def unconditional(self, method, path, body, **options):
        if method == "DELETE" and "/leases/" not in path:
            body = body | {"preconditions": {}}
        return write(self, method, path, body, **options)

    monkeypatch.setattr(Api, "_write", unconditional)


def journal_after_the_write(monkeypatch):
    publish = record.publish

    def write_first(memory, stored, *rest):
        memory, step = publish(memory, stored if memory.written else memory.entry, *rest)
        while isinstance(step, SaveEntry) and not memory.written:
            memory, step = publish(memory, step.entry, *rest)
        return memory, step

    monkeypatch.setattr(record, "publish", write_first)


async def _nothing(*arguments):
    pass


def trust_the_cache_before_cleanup(monkeypatch):
    monkeypatch.setattr(Cleaning, "_confirm_finished", _nothing)


def accept_without_a_check(monkeypatch):
    monkeypatch.setattr(Dns01Solver, "check", _nothing)


def take_an_unanswered_accept_for_lost(monkeypatch):
    monkeypatch.setattr(validation, "_ACCEPT_IN_DOUBT", 0.0)


def never_doubt_leadership(monkeypatch):
    monkeypatch.setattr(Election, "require", lambda self: None)


HTTP, DNS = ["HTTP-01"], ["DNS-01"]
# What must be reported, and the schedules to draw from: narrowed only to find one sooner.
REMOVALS = {
    use_generated_names: (
        f"{guarantees.ONE_POD}': two pods of our making",
        (HTTP, [faults.delay_request], 1),
    ),
    delete_by_name_alone: (
        f"{guarantees.NOTHING_TOUCHED}': foreign .* was changed or deleted",
        (HTTP, [meddling.take_the_name, faults.hold_watches], 1),
    ),
    journal_after_the_write: (
        f"{guarantees.NOTHING_LEFT}': .* before it is journalled",
        (DNS, [faults.crash_after_call], 1),
    ),
    trust_the_cache_before_cleanup: (
        f"{guarantees.NOTHING_TOUCHED}': the work of the live .* is torn down",
        (HTTP, [faults.hold_all_watches, meddling.order_another, faults.shut_down], 2),
    ),
    accept_without_a_check: (
        f"{guarantees.NO_WASTED_VALIDATION}': .* with no check",
        (DNS, [meddling.wipe_record], 1),
    ),
    take_an_unanswered_accept_for_lost: (
        f"{guarantees.NO_WASTED_VALIDATION}': .* is accepted twice",
        (HTTP, [faults.crash_after_call], 1),
    ),
    never_doubt_leadership: (
        f"{guarantees.ONE_LEADER}': .* while it does not lead",
        (HTTP, [faults.pause_while_sending], 2),
    ),
}


@pytest.mark.parametrize("remove", REMOVALS, ids=lambda remove: remove.__name__)
def test_the_checker_catches_a_controller_that_lacks_a_safeguard(remove, monkeypatch):
    report, narrowing = REMOVALS[remove]

    def narrowed(world):
        return schedule(world, *narrowing)

    with stand_ins():
        with monkeypatch.context() as removed, pytest.raises(Violation, match=report) as caught:
            remove(removed)
            for seed in range(400):
                World(seed).run(narrowed)
        print(caught.value)
        World(seed).run(narrowed)
