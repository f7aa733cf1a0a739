"""Run seeded schedules of faults against `serve`. Exits 1 if any breaks a promise."""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path
from unittest.mock import patch

from solvers.standalone import record_keeper
from solvers.standalone.server_config import load
from tests.simulation.guarantees import Violation
from tests.simulation.serve.fleet import Fleet
from tests.simulation.stand_ins import stand_ins
from tests.simulation.zone import APEX, RESOLVER

_CONFIG = f"""
dns01_recursive_nameservers = "{RESOLVER}"
[[zones]]
name = "{APEX}"
config.apiKey.file = "key"
"""


def run_batch(seeds, trace=False):
    """The violations, and how often each fault struck."""
    violations, struck = [], Counter()
    with tempfile.TemporaryDirectory() as folder, stand_ins(), patch.object(record_keeper, "audit"):
        configs = list(_configs(Path(folder)))
        for seed in seeds:
            fleet = Fleet(seed, configs)
            try:
                fleet.run(Fleet.schedule)
            except Violation as violation:
                violations.append(violation)
            finally:
                fleet.db.close()
            struck += fleet.faults.struck
            if trace:
                print(fleet.story())
    return violations, struck


def _configs(folder):
    (folder / "key").write_text("simulated")
    for provider in ("settling", "syncing"):
        (file := folder / f"{provider}.toml").write_text(f'{_CONFIG}provider = "{provider}"')
        yield from (load(file, {"lifetime": lifetime}) for lifetime in ("1m", "1h"))


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation.serve", description=__doc__)
    parser.add_argument("--schedules", type=int, default=1)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--trace", action="store_true", help="print every step")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.schedules)
    violations, struck = run_batch(seeds, options.trace)
    print(*violations, sep="\n")
    print(f"{len(seeds)} schedules, {struck.total()} faults: {len(violations)} broke a promise.")
    return 1 if violations else 0


if __name__ == "__main__":
    sys.exit(main())
