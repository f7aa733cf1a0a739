"""Without a safeguard of no loops."""

from msgspec.structs import replace

from solvers.model import limits
from solvers.model.journal import Http01Entry
from solvers.rules import admission, backoff, pods, record, status
from tests.simulation.guarantees import CONVERGES, NO_LOOPS, ONE_POD
from tests.simulation.mutants.register import always, around, mutant
from tests.simulation.schedules import restraint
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


@mutant(NO_LOOPS, _LATER_HALF, restraint.churning_parking)
def a_rest_ends_as_soon_as_there_is_room(patch):
    patch.setattr(limits, "SHORTEST_PART_OF_A_REST", 0.0)


@mutant(NO_LOOPS, ".* had asked it to wait", restraint.rate_limited)
def a_restart_forgets_the_cas_pause(patch):
    patch.setattr(limits, "WORTH_JOURNALLING", 1e6)


@mutant(NO_LOOPS, ".* writes in", restraint.overwritten_status)
def an_overwritten_status_is_restored_at_once(patch):
    always(patch, status, "_delay", 0.0)


@mutant(NO_LOOPS, ".* writes in", restraint.contended_quota)
def no_pause_after_conflicts(patch):
    always(patch, backoff, "after_conflicts", 1.0)


@mutant(ONE_POD, ".* beside cert-manager's", restraint.rival_left_on)
def no_standing_down(patch):
    always(patch, status, "is_rivals", False)


@mutant(CONVERGES, "", restraint.clock_far_ahead)
def a_journalled_pause_is_believed_however_long(patch):
    def held_back(what, slot, now):
        left = slot.not_before - now
        return pods.keeps_losing(what, slot, left) if left > 0 else None

    patch.setattr(pods, "held_back", held_back)


@mutant(CONVERGES, "", restraint.clock_far_ahead)
def a_journalled_rest_is_believed_however_long(patch):
    def rest(real, work, until, **options):
        if (left := until - work.now.wall) > limits.LONGEST_PAUSE:
            return admission.resting(work.journal, until, left)
        return real(work, until, **options)

    around(patch, admission, "rest", rest)
