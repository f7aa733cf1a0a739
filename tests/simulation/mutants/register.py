"""How a mutant is declared, and two ways to make one."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tests.simulation.schedules import schedule

MUTANTS = {}


class Mutant(NamedTuple):
    apply: Callable
    report: str
    script: Callable
    first_seed: int


def mutant(guarantee, detail, chosen, *, first_seed=0, lags=None, **narrowing):
    """Both the narrowing of the schedule and the first seed serve only to find it sooner."""

    def script(world):
        world.ingress.lags = lags or world.ingress.lags
        return schedule(world, chosen, **narrowing)

    def register(apply):
        MUTANTS[apply.__name__] = Mutant(apply, f"{guarantee}': {detail}", script, first_seed)
        return apply

    return register


def always(patch, owner, name, result):
    patch.setattr(owner, name, lambda *arguments, **options: result)


def around(patch, owner, name, wrapper):
    """`wrapper` gets the original first."""
    wrapped = partial(wrapper, getattr(owner, name))
    patch.setattr(owner, name, lambda *arguments, **options: wrapped(*arguments, **options))
