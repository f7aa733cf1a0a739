"""Without a safeguard of no loops."""

from msgspec.structs import replace

from solvers.model import limits
from solvers.model.journal import Http01Entry
from solvers.rules import admission, backoff, record
from tests.simulation.guarantees import NO_LOOPS
from tests.simulation.mutants.register import always, around, mutant
from tests.simulation.schedules.lasting import crowded_siege, siege
from tests.simulation.schedules.stage import DNS, HTTP

_LATER_HALF = ".* in the later half"
_TOO_MANY = {"count": 4, "parked": 1}


@mutant(NO_LOOPS, _LATER_HALF, siege, types=HTTP, name="pod_killer", seconds=2700)
def pauses_after_losses_stop_growing(patch):
    around(patch, backoff, "after_losses", lambda pause, count: min(pause(count), 256.0))


@mutant(NO_LOOPS, _LATER_HALF, siege, types=DNS, name="wrong_zone", seconds=1500)
def pauses_between_rewrites_stop_growing(patch):
    def forgetful(written, memory, *rest, **options):
        spread = replace(memory.spread, writes=min(memory.spread.writes, 4))
        return written(replace(memory, spread=spread), *rest, **options)

    around(patch, record, "_written", forgetful)


@mutant(NO_LOOPS, ".* writes in", siege, types=HTTP, name="full_quota", seconds=300)
def no_pause_after_a_refusal(patch):
    always(patch, backoff, "after_failures", 4.0)


@mutant(NO_LOOPS, ".* turns", crowded_siege, name="no_node", seconds=20_000, **_TOO_MANY)
def rests_do_not_grow(patch):
    always(patch, admission, "_length_of_rest", limits.FIRST_REST)


@mutant(NO_LOOPS, ".* pods", crowded_siege, name="pod_killer", seconds=7200, **_TOO_MANY)
def a_rest_forgets_the_losses(patch):
    patch.setattr(admission, "emptied", lambda journal: replace(journal, http01=Http01Entry()))


@mutant(NO_LOOPS, ".* hopeless pods stay", crowded_siege, name="no_node", count=12, parked=1)
def no_limit_on_parked_work(patch):
    always(patch, admission, "begin_rest", None)
