"""Run seeded schedules of faults against the real controller. Exits 1 if any breaks a guarantee."""

import argparse
import gc
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tests.simulation.schedule import schedule
from tests.simulation.stand_ins import stand_ins
from tests.simulation.world import Violation, World

_BATCH = 100


def run_batch(seeds, trace=False):
    """The violations, and how often each fault struck."""
    violations, struck = [], Counter()
    with stand_ins():
        for seed in seeds:
            world = World(seed)
            try:
                world.run(schedule)
            except Violation as violation:
                violations.append(str(violation))
            except Exception as error:
                error.add_note(f"in the schedule of seed {seed}")
                raise
            struck.update(world.faults.struck)
            if trace:
                print(world.story())
    return violations, struck


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--schedules", type=int, default=1)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--trace", action="store_true", help="print every step, in one process")
    options = parser.parse_args()
    if options.schedules < 1 or options.jobs < 1:
        parser.error("--schedules and --jobs must be at least 1")
    seeds = range(options.first_seed, options.first_seed + options.schedules)
    batches = [seeds[start : start + _BATCH] for start in range(0, len(seeds), _BATCH)]
    # Each world is one large cycle, so frequent collections would only walk it again and again.
    gc.freeze()
    gc.set_threshold(50_000)

    started, broken, struck = time.monotonic(), 0, Counter()
    with ProcessPoolExecutor(options.jobs) as pool:
        if options.trace or options.jobs == 1:
            results = (run_batch(batch, options.trace) for batch in batches)
        else:
            results = pool.map(run_batch, batches)
        for violations, faults in results:
            broken += len(violations)
            struck += faults
            for violation in violations:
                print(violation, flush=True)
    print(
        f"{len(seeds)} schedules from seed {seeds[0]}, {struck.total()} faults of {len(struck)} "
        f"kinds, {time.monotonic() - started:.0f} s: {broken} broke a guarantee."
    )
    if broken:
        print(f"Replay one with: {parser.prog} --trace --first-seed SEED")
    return 1 if broken else 0


if __name__ == "__main__":
    sys.exit(main())
