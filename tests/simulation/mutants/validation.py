"""Without a safeguard of no wasted validation."""

import math

from msgspec.structs import replace

from solvers.acme.client import AcmeClient
from solvers.controller.observe import Observer
from solvers.http01.probe import SelfCheck
from solvers.model import limits
from solvers.model.actions import Accept, Probe, Relabel
from solvers.model.outcomes import DONE
from solvers.rules import accept, ca_cache, check, propagation, slots
from tests.simulation import faults, meddling
from tests.simulation.guarantees import CONVERGES, NO_WASTED_VALIDATION
from tests.simulation.mutants.register import always, around, mutant
from tests.simulation.schedules.passing import skirmish
from tests.simulation.schedules.stage import DNS, HTTP

_KNOWN_CHANGE = ".* cannot have met a known change: "
_OWN_DOING = ".* failed by our own doing"
_IN_THE_CHECK = {"types": HTTP, "kinds": [faults.upset_next_check], "replicas": 1}


@mutant(NO_WASTED_VALIDATION, ".* with no check", skirmish, types=HTTP)
def no_self_check(patch):
    always(patch, check, "require_pass", DONE)


@mutant(NO_WASTED_VALIDATION, ".* with no check", skirmish, types=HTTP)
def a_single_probe(patch):
    async def nothing(*arguments):
        pass

    patch.setattr(SelfCheck, "_probe_many", nothing)


@mutant(NO_WASTED_VALIDATION, ".* with no check", skirmish, types=DNS)
def no_look_at_dns(patch):
    patch.setattr(propagation, "confirm", lambda memory, *rest: (memory, DONE))


@mutant(NO_WASTED_VALIDATION, ".* s old", skirmish, kinds=[faults.delay_reply], replicas=1)
def a_check_counts_for_ever(patch):
    patch.setattr(limits, "CHECK_COUNTS_FOR", math.inf)


@mutant(
    NO_WASTED_VALIDATION,
    ".* s old",
    skirmish,
    kinds=[faults.refuse_nonces, faults.slow_down_a_service],
    replicas=1,
)
def no_last_look_before_sending(patch):
    around(patch, AcmeClient, "accept", lambda f, client, url, _: f(client, url, lambda: None))


@mutant(NO_WASTED_VALIDATION, _KNOWN_CHANGE + "pods .* went", skirmish, **_IN_THE_CHECK)
def a_check_outlives_its_pod(patch):
    before = {}

    def as_before_the_check(observe, observer, key, *rest, **options):
        seen = observe(observer, key, *rest, **options)
        if not seen.last(Probe):
            before[key] = seen.objects
        return replace(seen, objects=before[key])

    around(patch, Observer, "observe", as_before_the_check)


@mutant(NO_WASTED_VALIDATION, _KNOWN_CHANGE + ".* went", skirmish, lags=(2,), **_IN_THE_CHECK)
def no_wait_after_a_repair(patch):
    around(patch, check, "require_calm", lambda f, w, m: f(w, replace(m, repaired_at=-math.inf)))


@mutant(NO_WASTED_VALIDATION, _KNOWN_CHANGE, skirmish, lags=(2,), **_IN_THE_CHECK)
def no_wait_after_duplicates(patch):
    patch.setattr(check, "_disturbed", lambda memory, now: memory)


@mutant(NO_WASTED_VALIDATION, ".* unjournalled", skirmish, types=HTTP)
def an_accept_before_its_journal(patch):
    patch.setattr(accept, "accept", lambda work, ca: Accept(work.challenge, work.issuer, ca.again))


@mutant(
    NO_WASTED_VALIDATION,
    ".* accepted twice",
    skirmish,
    kinds=[faults.lose_reply_to_accept],
    replicas=1,
)
def an_unanswered_accept_is_taken_for_lost(patch):
    patch.setattr(limits, "ACCEPT_IN_DOUBT", 0.0)


@mutant(CONVERGES, ".*Validating", skirmish, types=HTTP, kinds=[faults.lose_verdict])
def a_lost_verdict_is_awaited_for_ever(patch):
    patch.setattr(limits, "VERDICT_LOST_AFTER", math.inf)


_MORE_ORDERS = {"types": DNS, "kinds": [meddling.order_another], "replicas": 1}


@mutant(NO_WASTED_VALIDATION, _OWN_DOING, skirmish, provider="settling", **_MORE_ORDERS)
def no_wait_for_the_far_sites(patch):
    def seen_long_ago(wait, memory, *rest):
        return wait(replace(memory, spread=replace(memory.spread, seen_at=-math.inf)), *rest)

    around(patch, propagation, "_wait", seen_long_ago)


@mutant(NO_WASTED_VALIDATION, _OWN_DOING, skirmish, provider="syncing", **_MORE_ORDERS)
def no_wait_for_the_cas_cache(patch):
    always(patch, ca_cache, "wait", None)


@mutant(NO_WASTED_VALIDATION, _OWN_DOING, skirmish, provider="two-slots", **_MORE_ORDERS)
def a_write_evicts_a_value_in_use(patch):
    patch.setattr(
        slots, "take_turn", lambda memory, entry, *rest: (memory, slots.Turn(entry.older))
    )


@mutant(NO_WASTED_VALIDATION, _KNOWN_CHANGE + "pods", skirmish, lags=(2,), **_IN_THE_CHECK)
def no_wait_after_a_pod_is_relabelled(patch):
    def unless_relabel(learn, memory, result, now):
        return memory if isinstance(result.action, Relabel) else learn(memory, result, now)

    around(patch, check, "learn", unless_relabel)
