"""Run seeded schedules of faults against the real controller. Exits 1 if any breaks a guarantee."""

import argparse
import gc
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from tests.simulation.guarantees import Violation
from tests.simulation.schedules import SCHEDULES, schedule
from tests.simulation.stand_ins import stand_ins
from tests.simulation.world import World

_BATCH = 50
_BY_NAME = {each.__name__: each for each in SCHEDULES}


def run_batch(seeds, only=None, trace=False):
    """The violations, how often each fault struck, and the CPU time of each kind of schedule."""
    violations, struck, cost = [], Counter(), Counter()
    with stand_ins():
        for seed in seeds:
            began, world = time.process_time(), World(seed)
            try:
                world.run(partial(schedule, chosen=_BY_NAME.get(only)))
            except Violation as violation:
                violations.append(str(violation))
            except Exception as error:
                error.add_note(f"in the schedule of seed {seed}")
                raise
            struck.update(world.faults.struck)
            cost[world.title.split()[0]] += time.process_time() - began
            if trace:
                print(world.story())
    return violations, struck, cost


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--schedules", type=int, default=1)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--only", choices=_BY_NAME, help="one kind of schedule for every seed")
    parser.add_argument("--trace", action="store_true", help="print every step, in one process")
    options = parser.parse_args()
    if options.schedules < 1 or options.jobs < 1:
        parser.error("--schedules and --jobs must be at least 1")
    seeds = range(options.first_seed, options.first_seed + options.schedules)
    batches = [seeds[start : start + _BATCH] for start in range(0, len(seeds), _BATCH)]
    # Each world is one large cycle, so frequent collections would only walk it again and again.
    gc.freeze()
    gc.set_threshold(50_000)

    broken, struck, cost = 0, Counter(), Counter()
    run = partial(run_batch, only=options.only, trace=options.trace)
    with ProcessPoolExecutor(options.jobs) as pool:
        spread = map if options.trace or options.jobs == 1 else pool.map
        for violations, faults, seconds in spread(run, batches):
            broken += len(violations)
            struck += faults
            cost += seconds
            for violation in violations:
                print(violation, flush=True)
    shares = ", ".join(f"{kind} {seconds:.0f}" for kind, seconds in cost.most_common())
    print(
        f"{len(seeds)} schedules from seed {seeds[0]}, {struck.total()} faults of {len(struck)} "
        f"kinds, {cost.total():.0f} s of CPU ({shares}): {broken} broke a guarantee."
    )
    if broken:
        only = f" --only {options.only}" if options.only else ""
        print(f"Replay one with: {parser.prog}{only} --trace --first-seed SEED")
    return 1 if broken else 0


if __name__ == "__main__":
    sys.exit(main())
