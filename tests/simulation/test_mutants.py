"""The checks can fail: each safeguard's removal is caught, on a seed that passes with it."""

import re

import pytest

from tests.simulation.guarantees import Violation
from tests.simulation.mutants import neighbours, ownership, pace, truth, validation, ways  # noqa: F401
from tests.simulation.mutants.register import MUTANTS
from tests.simulation.stand_ins import stand_ins
from tests.simulation.world import World

# A change to the controller gives each seed other steps, so the search goes on past the first.
_SEEDS = 400


def catch(mutant):
    for seed in range(mutant.first_seed, mutant.first_seed + _SEEDS):
        try:
            World(seed).run(mutant.script)
        except Violation as violation:
            print(violation)
            if re.search(mutant.report, str(violation)):
                return seed
    pytest.fail(f"None of {_SEEDS} schedules reports: {mutant.report}")


@pytest.mark.parametrize("mutant", MUTANTS.values(), ids=list(MUTANTS))
def test_a_controller_that_lacks_a_safeguard_is_caught(mutant, monkeypatch):
    with stand_ins():
        with monkeypatch.context() as patch:
            mutant.apply(patch)
            seed = catch(mutant)
        World(seed).run(mutant.script)
