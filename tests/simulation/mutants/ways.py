"""Without a safeguard of `shared` or `standing`."""

from solvers.controller.responder import tokens
from solvers.model.outcomes import DONE
from solvers.model.ways import Ways
from solvers.rules import backoff, responder
from tests.simulation.guarantees import NO_LOOPS, NO_WASTED_VALIDATION, NOTHING_LEFT, TRUE_STATUS
from tests.simulation.mutants.register import always, around, mutant
from tests.simulation.schedules.ways import cut_off_replica, responder_siege, responder_skirmish


@mutant(NO_WASTED_VALIDATION, ".* our own doing", responder_skirmish, kinds=[cut_off_replica])
def no_roll_call(patch):
    always(patch, responder, "require_every_replica", DONE)


@mutant(NOTHING_LEFT, "the responder still has", responder_skirmish)
def tokens_are_never_taken_back(patch):
    def keep_all(plan, pages, wanted):
        held = {key: answer for page in pages.values() for key, answer in page.items()}
        return plan(pages, held | wanted)

    around(patch, tokens, "plan_pages", keep_all)


@mutant(NO_LOOPS, "", responder_siege)
def a_bridge_is_put_back_at_a_steady_rate(patch):
    always(patch, backoff, "after_losses", 60.0)


@mutant(TRUE_STATUS, ".* is not refused", responder_siege)
def every_name_is_granted(patch):
    always(patch, Ways, "refusal", None)
