"""Without a safeguard of one pod, nothing left, nothing of others' touched or never blocking."""

import itertools
import math

from msgspec.structs import replace

from solvers.controller.cluster import Cluster
from solvers.controller.leader import Election
from solvers.http01 import pod_status
from solvers.http01.objects import Blueprint
from solvers.kube.api import Api
from solvers.model import limits
from solvers.model.journal import Http01Entry, Slot
from solvers.model.outcomes import DONE
from solvers.model.reasons import Reason
from solvers.model.txt_actions import SaveEntry
from solvers.rules import cleanup, http01, pods, record, takeover
from tests.simulation import faults, meddling
from tests.simulation.guarantees import (
    CONVERGES,
    NEVER_BLOCKS,
    NOTHING_LEFT,
    NOTHING_TOUCHED,
    ONE_LEADER,
    ONE_POD,
)
from tests.simulation.mutants.register import always, around, mutant
from tests.simulation.schedules.blindness import lost_rights
from tests.simulation.schedules.lasting import outage
from tests.simulation.schedules.leftovers import inherited_finalizer
from tests.simulation.schedules.passing import skirmish
from tests.simulation.schedules.stage import DNS, HTTP


@mutant(ONE_POD, "two pods of our making", skirmish, types=HTTP, kinds=[faults.delay_request])
def generated_names(patch):
    numbers = itertools.count()

    def renamed(pod, *arguments):
        manifest = pod(*arguments)
        manifest["metadata"]["name"] += f"-{next(numbers)}"
        return manifest

    around(patch, Blueprint, "pod", renamed)


@mutant(
    ONE_POD,
    ".* no other journalled",
    skirmish,
    types=HTTP,
    kinds=[meddling.duplicate, meddling.duplicate, meddling.evict_pod, faults.pause],
    replicas=1,
)
def no_journal_of_the_survivor(patch):
    def plan_on(plan, work, wanted, own, slot):
        step = plan(work, wanted, own, slot)
        return plan(work, wanted, own, step) if isinstance(step, Slot) and step.uid else step

    around(patch, pods, "_plan", plan_on)


@mutant(CONVERGES, "", skirmish, types=HTTP, kinds=[meddling.strip_labels])
def no_live_read_before_a_create(patch):
    def from_the_cache(work, wanted, slot):
        cached = work.seen.objects.by_kind.get(wanted.kind, ())
        own = [obj for obj in cached if pods.belongs_to(obj.metadata, work.challenge.uid, slot)]
        return pods._plan(work, wanted, own, slot)

    patch.setattr(pods, "keep_one", from_the_cache)


@mutant(
    NOTHING_TOUCHED,
    "foreign .* was changed or deleted",
    skirmish,
    types=HTTP,
    kinds=[meddling.take_the_name, faults.hold_watches],
)
def no_uid_precondition(patch):
    def unconditional(write, api, method, path, body, **options):
        if method == "DELETE" and "/leases/" not in path:
            body = body | {"preconditions": {}}
        return write(api, method, path, body, **options)

    around(patch, Api, "_write", unconditional)


@mutant(NOTHING_TOUCHED, "foreign", skirmish, types=HTTP, kinds=[meddling.take_the_name])
def ownership_by_name(patch):
    always(patch, pods, "belongs_to", True)


@mutant(NOTHING_LEFT, ".* created before its Lease", skirmish, types=HTTP)
def objects_before_the_lease(patch):
    def as_if_journalled(present, work, settings, **facts):
        journal = replace(work.journal, http01=work.journal.http01 or Http01Entry())
        return present(replace(work, journal=journal), settings, **facts)

    around(patch, http01, "present", as_if_journalled)


@mutant(NOTHING_LEFT, ".* before it is journalled", skirmish, types=DNS, provider="settling")
def a_record_before_its_journal(patch):
    def write_first(publish, memory, stored, *rest):
        memory, step = publish(memory, stored if memory.written else memory.entry, *rest)
        if isinstance(step, SaveEntry) and not memory.written:
            return publish(memory, step.entry, *rest)
        return memory, step

    around(patch, record, "publish", write_first)


@mutant(
    NOTHING_TOUCHED,
    "the work of the live .* is torn down",
    skirmish,
    types=HTTP,
    kinds=[faults.hand_over_to_a_laggard],
    replicas=2,
)
def no_live_read_before_cleanup(patch):
    always(patch, cleanup, "confirm_finished", DONE)


@mutant(NOTHING_TOUCHED, "the work of the live .* is torn down", lost_rights)
def forbidden_means_gone(patch):
    def is_refused(cluster, namespace):
        return any(cache.refusal_in(namespace) for cache in cluster.challenges.values())

    patch.setattr(Cluster, "is_gone", is_refused)


@mutant(NOTHING_LEFT, ".* stays in site", skirmish, types=HTTP)
def no_removal_of_the_path(patch):
    always(patch, cleanup, "_remove_path", DONE)


@mutant(
    NOTHING_LEFT,
    r"\w+ uid-\d+ stays",
    skirmish,
    types=HTTP,
    kinds=[faults.delay_request, meddling.duplicate],
)
def no_removal_of_strays(patch):
    always(patch, cleanup, "remove_strays", DONE)


@mutant(NOTHING_LEFT, ".* stays at .*reported", outage, service="provider", provider="settling")
def a_record_is_given_up_in_an_outage(patch):
    passing = {Reason.PROVIDER_FAILED, Reason.PROVIDER_TIMEOUT}
    patch.setattr(record, "_HOPELESS", record._HOPELESS | passing)


@mutant(
    NOTHING_LEFT,
    ".* stays at",
    skirmish,
    types=DNS,
    kinds=[faults.upset_next_outside_write, faults.delay_request],
    provider="settling",
)
def no_second_cleanup_after_a_late_write(patch):
    around(patch, record, "withdraw", lambda f, m, *a, **o: f(replace(m, late_until=None), *a, **o))


@mutant(
    NOTHING_TOUCHED,
    ".* is removed from under a Challenge",
    skirmish,
    types=DNS,
    kinds=[meddling.share_token, meddling.delete_challenge],
    provider="settling",
)
def a_shared_value_is_removed(patch):
    always(patch, record, "_leave_to_sharers", None)


@mutant(NOTHING_LEFT, ".* stays at", inherited_finalizer, name="unanswered_names")
def no_journal_of_what_cert_manager_presented(patch):
    patch.setattr(takeover, "_inherit", lambda work, memory: (memory, DONE))


@mutant(NEVER_BLOCKS, ".* keeps cert-manager's finalizer", inherited_finalizer, name="no_leases")
def the_finalizer_waits_for_the_journal(patch):
    patch.setattr(limits, "FINALIZER_PATIENCE", math.inf)


@mutant(
    ONE_LEADER,
    ".* while it does not lead",
    skirmish,
    types=HTTP,
    kinds=[faults.pause_while_sending],
    replicas=2,
)
def no_look_at_the_leader_lease(patch):
    always(patch, Election, "require", None)


@mutant(CONVERGES, "", skirmish, types=HTTP, kinds=[meddling.lose_node, meddling.evict_pod])
def a_dead_pod_is_kept(patch):
    always(patch, pod_status, "cause_of_death", "")


@mutant(CONVERGES, ".* to go", skirmish, types=HTTP, kinds=[meddling.lose_node])
def a_pod_on_a_lost_node_is_never_forced(patch):
    patch.setattr(limits, "TERMINATION_PATIENCE", 1e6)


@mutant(CONVERGES, "", skirmish, types=HTTP, kinds=[meddling.misdirect])
def a_misdirected_object_is_kept(patch):
    def blind(keep_one, work, wanted, slot):
        sound = replace(wanted, defect=lambda obj: "")
        return keep_one(work, wanted if wanted.kind == "Pod" else sound, slot)

    around(patch, pods, "keep_one", blind)
