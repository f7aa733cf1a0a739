"""cert-manager's finalizer never holds a deletion for long."""

from solvers.kube.errors import ApiError
from solvers.model.actions import WriteJournal
from solvers.model.reasons import Fault, Reason
from solvers.rules import takeover
from solvers.rules.memory import Memory, Takeover
from tests.unit.rules.given import NOW, challenge, did, gist, journal, observed, table, work

EDITS = {"solver": {"http01": {"ingress": {"name": "site"}}}, "held_by_cert_manager": True}
LIVE, DELETED = challenge(**EDITS), challenge(**EDITS, deleting=True)
QUOTA = {"results": (did(WriteJournal(journal()), error=ApiError(403, "exceeded quota: leases")),)}
DAMAGED = {"lease_fault": Fault(Reason.JOURNAL_UNREADABLE, "")}
LONG = Takeover(failing_since=NOW.steady - 30)
REPORTED = Takeover(failing_since=NOW.steady - 30, reported=True)


@table(
    {
        "its edit is journalled first": (DELETED, {}, Takeover(), "WriteJournal"),
        "then the finalizer goes": (
            DELETED,
            {"journal": journal()},
            Takeover(),
            "RemoveFinalizers",
        ),
        "owned objects need no journal": (challenge(), {}, Takeover(), "RemoveFinalizers"),
        "a quota is named": (DELETED, QUOTA, Takeover(), "Failing QuotaExceeded"),
        "and holds a live one": (LIVE, QUOTA, LONG, "Failing QuotaExceeded"),
        "of a deleted one, what is left is named": (DELETED, QUOTA, LONG, "Announce"),
        "and it goes": (DELETED, QUOTA, REPORTED, "RemoveFinalizers"),
        "also past a damaged Lease": (DELETED, DAMAGED, REPORTED, "RemoveFinalizers"),
    }
)
def test_the_next_step(case):
    held, facts, memory, expected = case
    assert gist(takeover.take_over(work(held, **facts), Memory(takeover=memory))[1]) == expected


@table(
    {
        "at once": (LIVE, {}, None, True),
        "not again and again": (LIVE, {}, NOW.steady - 29, False),
        "unless it holds a deletion": (DELETED, {}, NOW.steady, True),
        "and never under cert-manager's hands": (DELETED, {"rival": True}, None, False),
    }
)
def test_when_a_finalizer_is_removed(case):
    held, facts, removed_at, expected = case
    due = takeover.due(observed(held, **facts), Takeover(removed_at=removed_at), NOW)
    assert (due is held) == expected
