"""Every journal that the first release wrote is read with nothing lost."""

import json

import msgspec
import pytest

from solvers.model import journal
from solvers.model.resources import Lease
from tests.released.scenarios import SCENARIOS, recorded


def read_and_written(text):
    metadata = {"name": "a", "namespace": "b", "annotations": {journal.ANNOTATION: text}}
    lease = msgspec.convert({"metadata": metadata}, Lease)
    return json.loads(journal.encode(journal.decode(lease)))


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_journal_of_each_phase_is_read_whole(scenario):
    leases = [phase["lease"] for phase in recorded(scenario)["phases"] if phase["lease"]]
    texts = [lease["metadata"]["annotations"][journal.ANNOTATION] for lease in leases]
    assert {json.loads(text)["phase"] for text in texts} == {*journal.Phase}
    assert [read_and_written(text) for text in texts] == [json.loads(text) for text in texts]


def test_a_journal_with_every_optional_field_is_read_whole():
    stored = recorded("every-field")
    assert read_and_written(json.dumps(stored)) == stored
