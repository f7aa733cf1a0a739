"""Without a safeguard of unharmed neighbours."""

from solvers.acme.client import AcmeClient
from solvers.controller import app, places, rival
from solvers.model import journal, limits
from solvers.model.actions import Place
from solvers.model.authorization import CaError
from solvers.model.outcomes import DONE
from solvers.net.fair_share import Slots
from solvers.rules import admission
from tests.simulation.guarantees import NEIGHBOURS_UNHARMED, TRUE_STATUS
from tests.simulation.mutants.register import always, around, mutant
from tests.simulation.schedules.leftovers import impossible_journal
from tests.simulation.schedules.neighbours import (
    bad_neighbour,
    contested_slots,
    freed_slots,
    parked_neighbour,
)
from tests.simulation.schedules.stage import DNS, HTTP

_SLOW = "a healthy challenge takes"


@mutant(NEIGHBOURS_UNHARMED, _SLOW, freed_slots, types=HTTP, name="no_node")
def no_parking(patch):
    always(patch, admission, "give_way", DONE)


@mutant(NEIGHBOURS_UNHARMED, _SLOW, freed_slots, types=DNS, name="long_settle_time")
def waiting_holds_a_slot(patch):
    def only_failures(give_way, *arguments):
        move = give_way(*arguments)
        return DONE if getattr(move, "place", None) is Place.ASIDE else move

    around(patch, admission, "give_way", only_failures)


@mutant(NEIGHBOURS_UNHARMED, _SLOW, freed_slots, types=HTTP, name="no_node")
def a_restart_forgets_parking(patch):
    around(patch, app, "inherited_place", lambda place, journal, age: place(journal, 0.0))


@mutant(NEIGHBOURS_UNHARMED, _SLOW, bad_neighbour, types=HTTP, name="no_node", count=12, slots=2)
def slots_go_by_arrival(patch):
    always(patch, places.Places, "_load", 1)


@mutant(NEIGHBOURS_UNHARMED, ".* has taken its place", parked_neighbour)
def the_oldest_parked_gives_way_whoever_has_most(patch):
    patch.setattr(places, "_heaviest", lambda keys: min(keys, key=lambda n: min(keys[n].values())))


@mutant(NEIGHBOURS_UNHARMED, _SLOW, bad_neighbour, name="forged_field_manager", count=4)
def a_forged_field_manager_stops_every_namespace(patch):
    def credulous(self, old, new):
        for namespace in ("red", "blue") if rival.last_status_write(new) else ():
            self._stand_down(namespace)

    patch.setattr(rival.Rival, "observe", credulous)


def _one_queue_for_all(patch):
    around(
        patch, Slots, "slot", lambda slot, slots, *_, **options: slot(slots, "anyone", **options)
    )


@mutant(NEIGHBOURS_UNHARMED, _SLOW, bad_neighbour, name="hanging_ca", count=12, slots=60)
def calls_to_the_ca_share_one_queue(patch):
    _one_queue_for_all(patch)


@mutant(
    NEIGHBOURS_UNHARMED,
    _SLOW,
    bad_neighbour,
    types=DNS,
    name="hanging_provider",
    count=40,
    slots=60,
)
def calls_to_a_webhook_share_one_queue(patch):
    _one_queue_for_all(patch)


@mutant(TRUE_STATUS, "nothing is wrong with", bad_neighbour, name="failing_ca", count=4)
def a_500_pauses_the_account(patch):
    async def pausing(send, client, *arguments, **options):
        try:
            return await send(client, *arguments, **options)
        except CaError as error:
            ends = client._clock.monotonic() + (error.retry_after or 0)
            client._pause = max(client._pause or (), (ends, error.reason, error.message))
            raise

    around(patch, AcmeClient, "_send", pausing)


@mutant(TRUE_STATUS, ".*JournalUnreadable", impossible_journal, flaw="a label too long")
def a_journal_is_trusted(patch):
    always(patch, journal.Entry, "validate", None)
    patch.setattr(journal, "_read", journal._read.__wrapped__)


@mutant(NEIGHBOURS_UNHARMED, _SLOW, contested_slots)
def a_slot_is_never_yielded(patch):
    patch.setattr(limits, "SLOT_CONTESTED_AFTER", 1e6)
