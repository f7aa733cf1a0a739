"""The seven guarantees by name. `checks/` holds the controller to them, from the outside.

The checks allow for nothing but the limits that docs/architecture.md states, and each says where.
"""

ONE_POD = "one pod"
NO_LOOPS = "no loops"
NO_WASTED_VALIDATION = "no wasted validation"
NOTHING_LEFT = "nothing left"
NOTHING_TOUCHED = "nothing of others' touched"
NEVER_BLOCKS = "never blocks a deletion"
TRUE_STATUS = "the status tells the truth"
NEIGHBOURS_UNHARMED = "neighbours are unharmed"

# What all of them rest on.
ONE_LEADER = "one leader"
RUNS = "runs"
CONVERGES = "converges"


class Violation(Exception):
    def __init__(self, world, guarantee, detail):
        super().__init__(f"seed {world.seed} ({world.title}) breaks '{guarantee}': {detail}")
        self.guarantee = guarantee
