"""Random schedules keep the promises of `serve`, and expose each safeguard's removal."""

import pytest

from solvers.standalone.record_journal import RecordJournal
from solvers.standalone.record_keeper import RecordKeeper
from solvers.standalone.store.queries import Writes
from tests.simulation.guarantees import NOTHING_LEFT
from tests.simulation.serve.__main__ import run_batch
from tests.simulation.serve.checker import NEVER_LIES, NEVER_LOSES


def test_random_schedules_keep_the_promises():
    violations, struck = run_batch(range(100))
    assert [str(violation) for violation in violations] == []
    assert len(struck) == 14


def trusts_an_earlier_write(patch):
    real = RecordKeeper._publish
    patch(RecordKeeper, "_publish", lambda *a, confirm, afresh=False: real(*a, confirm=confirm))


def ignores_writes_that_may_still_land(patch):
    async def never(writes, row):
        return 0.0

    patch(Writes, "open_writes_land_by", never)


def gives_up_a_removal_that_failed(patch):
    patch(RecordJournal, "release", lambda journal, row, again_in: journal.drop(row))


def expires_values_early(patch):
    real = Writes.put_record
    patch(Writes, "put_record", lambda w, row: real(w, row._replace(expires=row.expires - 20)))


MUTANTS = {
    trusts_an_earlier_write: NEVER_LIES,
    ignores_writes_that_may_still_land: NOTHING_LEFT,
    gives_up_a_removal_that_failed: NOTHING_LEFT,
    expires_values_early: NEVER_LOSES,
}


@pytest.mark.parametrize("mutate", MUTANTS, ids=lambda mutate: mutate.__name__)
def test_a_server_without_a_safeguard_is_caught(mutate, monkeypatch):
    mutate(monkeypatch.setattr)
    violations = (violation for seed in range(300) for violation in run_batch([seed])[0])
    assert any(violation.guarantee == MUTANTS[mutate] for violation in violations)
