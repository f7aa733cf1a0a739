"""One accept, and only the CA's word ends a challenge."""

from msgspec.structs import replace

from solvers.model.actions import Accept, ReadAuthorization, SayReady, Withdrawn
from solvers.model.authorization import Authorization, CaError
from solvers.model.challenge import Source, Verdict
from solvers.model.journal import Phase
from solvers.model.outcomes import DONE, Failing, Instant
from solvers.model.reasons import Reason
from solvers.model.resources import Condition
from solvers.rules import accept
from solvers.rules.accept import CaMemory
from solvers.rules.check import CHECK_AGAIN
from tests.unit.rules.given import (
    CHALLENGE,
    ISSUER,
    NOW,
    challenge,
    did,
    gist,
    journal,
    table,
    work,
)

READ, ACCEPT = ReadAuthorization(CHALLENGE, ISSUER), Accept(CHALLENGE, ISSUER)
PENDING = CaMemory(Authorization(None), read_at=NOW.steady)
UNSENT = replace(PENDING, unsent=True)
ACCEPTING = {"phase": Phase.ACCEPTING, "accepted_at": NOW.wall}


def polled(seconds, **fields):
    return replace(PENDING, polling_since=NOW.steady - seconds, **fields)


def refusal(reason=Reason.CA_UNAVAILABLE, retry_after=None, **flags):
    error = CaError(reason, "no", retry_after)
    vars(error).update(flags)
    return error


def once_checked(ca, entry, results=()):
    now = work(journal=journal(**entry), results=tuple(results))
    for result in results:
        ca = accept.learn(ca, result, NOW)
    ca = accept.notice(ca, now.journal, NOW)
    steps = (rule(now, ca) for rule in (accept.follow, accept.await_verdict, accept.accept))
    return accept.take_back(now, ca, next(step for step in steps if step is not DONE))


@table(
    {
        "the authorization is read first": (CaMemory(), {}, [], "ReadAuthorization"),
        "and again if that was long ago": (
            replace(PENDING, read_at=NOW.steady - 61),
            {},
            [],
            "ReadAuthorization",
        ),
        "the journal comes before the accept": (PENDING, {}, [], "JournalAccept"),
        "then the accept": (UNSENT, ACCEPTING, [], "Accept"),
        "then the verdict is awaited": (UNSENT, ACCEPTING, [did(ACCEPT)], "Waiting Validating"),
        "one that was withdrawn needs a new check": (
            UNSENT,
            ACCEPTING,
            [did(ACCEPT, error=Withdrawn())],
            "Waiting Presenting",
        ),
        "one that cannot have landed leaves the journal": (
            UNSENT,
            ACCEPTING,
            [did(ACCEPT, error=refusal())],
            "WriteJournal",
        ),
        "one that may have stays in it": (
            UNSENT,
            ACCEPTING,
            [did(ACCEPT, error=refusal(may_have_landed=True))],
            "Failing CaUnavailable",
        ),
        "one that is refused may have come too late": (
            UNSENT,
            ACCEPTING,
            [did(ACCEPT, error=refusal(Reason.CA_REFUSED))],
            "ReadAuthorization",
        ),
        "another leader's is not repeated": (polled(29), ACCEPTING, [], "Waiting Validating"),
        "until the CA has shown no sign of it": (polled(30), ACCEPTING, [], "JournalRetry"),
        "an acknowledged one is given far longer": (
            polled(599),
            ACCEPTING | {"accept_confirmed": True},
            [],
            "Waiting Validating",
        ),
        "but a verdict can be lost": (
            polled(600),
            ACCEPTING | {"accept_confirmed": True},
            [],
            "JournalRetry",
        ),
        "a CA that says it is validating is never asked again": (
            polled(9000, last=Authorization(None, started=True)),
            ACCEPTING | {"accept_confirmed": True},
            [],
            "Waiting Validating",
        ),
        "a verdict ends it": (CaMemory(Authorization(Verdict.INVALID)), {}, [], "Conclude"),
        "a long pause is journalled": (
            CaMemory(),
            {},
            [did(READ, error=refusal(Reason.CA_RATE_LIMITED, 900))],
            "WriteJournal",
        ),
        "and kept after a restart": (
            CaMemory(),
            {"ca_retry_at": NOW.wall + 1},
            [],
            "Failing CaRateLimited",
        ),
    }
)
def test_the_next_step_once_the_check_has_passed(case):
    *situation, expected = case
    assert gist(once_checked(*situation)) == expected


def test_the_journal_is_taken_back_unless_the_accept_follows_at_once():
    now = work(journal=journal(**ACCEPTING))
    assert accept.take_back(now, UNSENT, CHECK_AGAIN) is CHECK_AGAIN
    assert accept.take_back(now, UNSENT, Failing(Reason.WRONG_ANSWER, "")).journal == journal()


def test_a_404_ends_the_challenge_only_once_it_has_lasted():
    def ending_after(*seconds):
        ca = CaMemory()
        for second in seconds:
            ca = accept.learn(ca, did(READ, error=refusal(missing=True)), Instant(0, second))
        return ca.last and ca.last.outcome

    assert (ending_after(0, 119), ending_after(0, 60, 120)) == (None, Verdict.EXPIRED)


NATIVE = challenge(source=Source.NATIVE)
IS_READY = challenge({"conditions": (Condition("Ready", "True", "Ready"),)}, source=Source.NATIVE)


@table(
    {
        "the journal comes first": (NATIVE, {}, [], "JournalAccept"),
        "then Ready": (NATIVE, ACCEPTING, [], "SayReady"),
        "which is not written twice": (IS_READY, ACCEPTING, [], "Waiting Ready"),
        "one that was withdrawn needs a new check": (
            NATIVE,
            ACCEPTING,
            [did(SayReady(NATIVE, None, True), error=Withdrawn())],
            "Waiting Presenting",
        ),
    }
)
def test_ready_is_an_accept(case):
    native, entry, results, expected = case
    now = work(native, journal=journal(**entry), results=tuple(results))
    assert gist(accept.say_ready(now, CaMemory(), None)) == expected
