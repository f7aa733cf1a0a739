"""Without a safeguard of a true status."""

from solvers.controller.cluster import Cluster
from solvers.kube.watch import Watch
from solvers.model import limits
from solvers.model.reasons import Reason
from solvers.rules import status
from tests.simulation.guarantees import CONVERGES, TRUE_STATUS
from tests.simulation.mutants.register import always, around, mutant
from tests.simulation.schedules.blindness import dead_watches, lost_api_server, restored_backup
from tests.simulation.schedules.lasting import siege
from tests.simulation.schedules.neighbours import freed_slots
from tests.simulation.schedules.restraint import contended_quota
from tests.simulation.schedules.stage import HTTP

_NO_IMAGE = {"types": HTTP, "name": "missing_image", "seconds": 300}


@mutant(TRUE_STATUS, ".* is ready a minute after", lost_api_server)
def ready_while_blind(patch):
    patch.setattr(Cluster, "synced", Cluster.filled)


@mutant(TRUE_STATUS, ".* a watch went silent", dead_watches)
def a_silent_watch_is_trusted(patch):
    always(patch, Watch, "_interrupt", None)


@mutant(CONVERGES, "new work is not seen .* a restore", restored_backup)
def versions_are_trusted_to_grow(patch):
    async def nothing(watch):
        pass

    patch.setattr(Watch, "_check_version", nothing)


@mutant(TRUE_STATUS, ".* is held up by missing_image", siege, **_NO_IMAGE)
def faults_are_not_written(patch):
    def never_a_fault(delay, challenge, memory, outcome, display, report):
        due = delay(challenge, memory, outcome, display, report)
        return 1e9 if report.reason.is_fault else due

    around(patch, status, "_delay", never_a_fault)


@mutant(TRUE_STATUS, ".* and no Event does", siege, **_NO_IMAGE)
def no_event_for_a_fault(patch):
    always(patch, status, "_event_for", None)


@mutant(TRUE_STATUS, "the statuses say .* and the metrics", siege, **_NO_IMAGE)
def metrics_with_a_source_of_their_own(patch):
    def stale(unfinished, *arguments):
        return (each._replace(reason=Reason.POD_STARTING) for each in unfinished(*arguments))

    around(patch, status, "unfinished", stale)


@mutant(TRUE_STATUS, "nothing is wrong with", freed_slots, lags=(2,), types=HTTP, name="no_node")
def a_new_routes_first_faults_are_news(patch):
    patch.setattr(limits, "BENEFIT_OF_DOUBT", 0.0)


@mutant(TRUE_STATUS, ".* is held up by", contended_quota)
def every_conflict_is_routine(patch):
    patch.setattr(limits, "ROUTINE_CONFLICTS", 10**6)
