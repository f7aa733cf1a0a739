"""Schedules keep the guarantees: a random sample, and one of each kind that a sample may miss."""

import asyncio
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from tests.simulation.__main__ import run_batch
from tests.simulation.cluster import owner
from tests.simulation.obstacles import OBSTACLES, obstacle
from tests.simulation.schedules import SCHEDULES, schedule
from tests.simulation.schedules.lasting import OUTAGES, outage, siege
from tests.simulation.schedules.leftovers import FLAWS, impossible_journal
from tests.simulation.schedules.neighbours import bad_neighbour, misdeeds
from tests.simulation.schedules.stage import HTTP, begin
from tests.simulation.stand_ins import stand_ins
from tests.simulation.world import World


def run(script, seed=0):
    world = World(seed)
    with stand_ins():
        world.run(script)


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_fifty_random_schedules_keep_the_guarantees_and_end_in_silence(first):
    violations, struck, _ = run_batch(range(first, first + 50))
    assert violations == []
    assert len(struck) > 20


@pytest.mark.parametrize("kind", SCHEDULES, ids=lambda kind: kind.__name__)
def test_each_kind_of_schedule_keeps_the_guarantees(kind):
    run(partial(schedule, chosen=kind))


@pytest.mark.parametrize(("type_", "name"), [(t, n) for t in OBSTACLES for n in OBSTACLES[t]])
def test_a_lasting_obstacle_is_named_and_met_with_few_writes(type_, name):
    run(partial(siege, types=(type_,), name=name, seconds=300))


@pytest.mark.parametrize(("type_", "name"), [(t, n) for t in OBSTACLES for n in misdeeds(t)])
def test_a_bad_neighbour_hardly_delays_a_healthy_tenant(type_, name):
    run(partial(bad_neighbour, types=(type_,), name=name, count=12, slots=60))


@pytest.mark.parametrize("service", sorted(set(OUTAGES)))
def test_work_ends_and_nothing_is_left_after_a_long_outage(service):
    run(partial(outage, service=service, provider="settling"))


@pytest.mark.parametrize("flaw", FLAWS)
def test_an_impossible_journal_stops_no_other_work(flaw):
    run(partial(impossible_journal, flaw=flaw))


def test_with_ten_times_as_many_as_may_be_parked_each_gets_ever_fewer_pods():
    made = []

    async def script(world):
        def note(plural, old, new):
            if plural == "pods" and not old:
                made.append((owner(new), world.loop.now // 1200))

        await begin(world, HTTP, 1, max_parked=2)
        world.api.observers.append(note)
        with obstacle(world, "no_node"):
            for number in range(20):
                world.order(f"h{number}", inherited=False)
            await asyncio.sleep(12 * 1200)

    run(script)
    for challenge in {challenge for challenge, _ in made}:
        periods = [period for whose, period in made if whose == challenge]
        assert periods.count(0) == 1
        assert periods.count(1) <= 1
        assert sum(period >= 2 for period in periods) <= 2
    assert len(made) > 20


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
