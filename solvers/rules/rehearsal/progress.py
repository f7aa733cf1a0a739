"""One step of one Rehearsal: which trials should run now, and what its status should say."""

import math
from collections.abc import Mapping
from datetime import UTC, datetime
from enum import Enum, auto

from msgspec import Struct, field
from msgspec.structs import replace

from solvers.model import limits
from solvers.model.actions import Place
from solvers.model.challenge import Challenge, Type
from solvers.model.outcomes import Failing, Instant, Waiting
from solvers.model.reasons import Fault, Reason
from solvers.model.rehearsal import (
    COMMAND_LABEL,
    Finding,
    NameFinding,
    Prospect,
    Rehearsal,
    RehearsalStatus,
)
from solvers.model.settings import Settings
from solvers.model.text import parse_duration, printable
from solvers.rules.rehearsal.plan import WOULD_HARM, Facts, Part, finding_of, times_of

# No retry ends these, so they are the verdict at once.
_LASTING = frozenset(
    {
        Reason.INVALID_CHALLENGE,
        Reason.INVALID_SETTING,
        Reason.UNKNOWN_SOLVER,
        Reason.SECRET_MISSING,
        Reason.POD_SECURITY_DENIED,
        Reason.ADMISSION_DENIED,
        Reason.ACCESS_DENIED,
        Reason.INGRESS_NOT_FOUND,
        Reason.INGRESS_CLASS_UNKNOWN,
        Reason.GATEWAY_API_MISSING,
        Reason.CHALLENGE_TYPE_DISABLED,
        Reason.RESPONDER_NOT_INSTALLED,
        Reason.STANDING_NOT_ALLOWED,
        Reason.CNAME_LOOP,
        Reason.DELEGATION_MISSING,
        Reason.PROVIDER_CONFIG_INVALID,
        Reason.PROVIDER_NOT_ALLOWED,
        Reason.CREDENTIALS_REFUSED,
        Reason.AMBIENT_CREDENTIALS_DENIED,
        Reason.ZONE_NOT_FOUND,
        Reason.RECORD_REJECTED,
    }
)
_QUEUED = Finding(None, Reason.QUEUED, "Waiting for its turn.")
_BEGUN = Finding(None, Reason.PRESENTING, "Putting the answer in place.")
_DRAINING = finding_of(Reason.DRAINING, "acme-solver runs with --drain, and starts nothing.")


class TrialSight(Struct, frozen=True):
    outcome: Waiting | Failing | None = None
    warning: Failing | None = None
    contested: str = ""
    """What it shares with a real challenge."""


class Surroundings(Struct, frozen=True):
    rehearsal: Rehearsal
    settings: Settings
    place: Place = Place.NONE
    trials: Mapping[str, TrialSight] = {}
    """By key."""
    crowded: bool = False
    """Whether other trials hold room in the namespace that they are about to free."""
    blind: Fault | None = None
    """Why real challenges cannot be seen."""


class Attempt(Struct, frozen=True):
    """At one name. Times are steady."""

    finding: Finding = field(default_factory=lambda: _QUEUED)
    running_since: float | None = None
    failing_since: float | None = None
    fault: Reason | None = None
    """The last one seen, which `failing_since` is about."""
    hurried_at: float = -math.inf
    contested_since: float | None = None
    withdrawals: int = 0


class Run(Struct, frozen=True):
    """All that is remembered. Without it, the rehearsal starts again with the same tokens."""

    number: int
    shown_at: float
    shown: RehearsalStatus | None = None
    facts: Facts | None = None
    parts: tuple[Part, ...] = ()
    attempts: Mapping[str, Attempt] = {}

    @property
    def open_trials(self) -> list[Challenge]:
        """Those with no verdict yet, begun or not."""
        ended = {name for name, attempt in self.attempts.items() if attempt.finding.verdict}
        return [part.trial for part in self.parts if part.trial and part.name not in ended]


class Chore(Enum):
    GATHER_FACTS = auto()
    DELETE = auto()


class Progress(Struct, frozen=True):
    run: Run | None
    place: Place = Place.NONE
    trials: tuple[Challenge, ...] = ()
    """Any other of this Rehearsal's is withdrawn, and cleaned up by its journal."""
    hurry: tuple[str, ...] = ()
    """The keys whose back-off is to end."""
    action: Chore | RehearsalStatus | None = None
    wake_at: float = math.inf


def advance(seen: Surroundings, run: Run | None, now: Instant) -> Progress:
    """Pure, like `decide`."""
    rehearsal = seen.rehearsal
    if rehearsal.metadata.deletion_timestamp:
        return Progress(None)
    if rehearsal.scheduled and seen.settings.rehearse_before is None:
        return Progress(None, action=Chore.DELETE)
    if rehearsal.finished:
        return _afterwards(rehearsal, now)
    if run is None or run.number != rehearsal.spec.run:
        run = Run(rehearsal.spec.run, now.steady)
    if obstacle := _obstacle(seen, run):
        return Progress(run, action=_final(rehearsal, _status(run, obstacle), now))
    if run.facts is None:
        if seen.place in (Place.ACTIVE, Place.ASIDE):
            return Progress(run, seen.place, action=Chore.GATHER_FACTS)
        return _showing(rehearsal, Progress(run, Place.QUEUED), _status(run, _QUEUED), now)

    attempts, hurry = dict(run.attempts), []
    for part in run.parts:
        before = attempts.get(part.name, Attempt())
        running = sum(each.running_since is not None for each in attempts.values())
        room = running < limits.NAMES_REHEARSED_AT_ONCE
        after = attempts[part.name] = _try(seen, part, before, now.steady, room=room)
        if part.trial and after.hurried_at > before.hurried_at:
            hurry.append(part.trial.key)
    run = replace(run, attempts=attempts)
    status = _status(run, min((attempts[part.name].finding for part in run.parts), key=_rank))
    if status.verdict:
        return Progress(run, action=_final(rehearsal, status, now))
    unfinished = [part for part in run.parts if not attempts[part.name].finding.verdict]
    trials = (p.trial for p in unfinished if attempts[p.name].running_since is not None)
    # A TXT value takes nothing of the cluster's while it spreads.
    light = all(part.type != Type.HTTP01 for part in unfinished)
    progress = Progress(
        run,
        Place.ASIDE if light else seen.place,
        tuple(filter(None, trials)),
        tuple(hurry),
        wake_at=now.steady + limits.REHEARSAL_POLL,
    )
    return _showing(rehearsal, progress, status, now)


def _afterwards(rehearsal: Rehearsal, now: Instant) -> Progress:
    """The command deletes its own, unless it was killed."""
    if COMMAND_LABEL not in rehearsal.metadata.labels:
        return Progress(None)
    left = rehearsal.finished_at + limits.ABANDONED_REHEARSAL_KEPT - now.wall
    return (
        Progress(None, wake_at=now.steady + left)
        if left > 0
        else Progress(None, action=Chore.DELETE)
    )


def _obstacle(seen: Surroundings, run: Run) -> Finding | None:
    if seen.settings.drain:
        return _DRAINING
    if seen.blind:
        message = f"It cannot see real challenges, so it might harm one. {seen.blind.message}"
        return Finding(Prospect.NOT_TESTED, seen.blind.reason, message)
    return run.facts.obstacle if run.facts else None


def _try(seen: Surroundings, part: Part, attempt: Attempt, now: float, *, room: bool) -> Attempt:
    if attempt.finding.verdict:
        return attempt
    if part.trial is None:
        return Attempt(part.ending)
    sight = seen.trials.get(part.trial.key, TrialSight())
    if sight.contested:
        return _give_way(attempt, sight.contested, now)
    if attempt.running_since is None:
        begun = Attempt(_BEGUN, now, withdrawals=attempt.withdrawals)
        return begun if room else replace(attempt, contested_since=None)
    if (outcome := sight.outcome) is None:
        return attempt
    if outcome.reason is Reason.READY:
        return Attempt(_passed(part, sight.warning))
    if outcome.reason in WOULD_HARM:
        return Attempt(finding_of(outcome.reason, f"Nothing was written. {outcome.message}"))
    patience = min(parse_duration(seen.rehearsal.spec.patience), limits.LONGEST_PATIENCE)
    overdue = now - attempt.running_since >= patience + limits.LONGEST_TRIAL
    attempt = replace(attempt, finding=Finding(None, outcome.reason, outcome.message))
    if isinstance(outcome, Waiting):
        return Attempt(finding_of(outcome.reason, outcome.message)) if overdue else attempt
    since = attempt.failing_since
    if since is None or outcome.reason is not attempt.fault:
        since = now
    if outcome.reason is Reason.QUOTA_EXCEEDED:
        # Renewals do not all come at once, so what other trials take says nothing of them.
        since, patience = now if seen.crowded else since, limits.QUOTA_SETTLES_WITHIN
        if now - attempt.hurried_at >= limits.QUOTA_RETRY:
            attempt = replace(attempt, hurried_at=now)
        if overdue and seen.crowded:
            return Attempt(replace(attempt.finding, verdict=Prospect.NOT_TESTED))
    if outcome.reason in _LASTING or now - since >= patience or overdue:
        return Attempt(finding_of(outcome.reason, outcome.message))
    return replace(attempt, failing_since=since, fault=outcome.reason)


def _give_way(attempt: Attempt, shared: str, now: float) -> Attempt:
    since = now if attempt.contested_since is None else attempt.contested_since
    withdrawals = attempt.withdrawals + (attempt.running_since is not None)
    over = now - since >= limits.GIVES_WAY_FOR or withdrawals >= limits.MOST_WITHDRAWALS
    # It may be another tenant's, so it is not named.
    message = f"A real challenge uses {shared}, and comes first."
    finding = Finding(Prospect.NOT_TESTED if over else None, Reason.GAVE_WAY, message)
    return Attempt(finding, contested_since=since, withdrawals=withdrawals)


def _passed(part: Part, warning: Failing | None) -> Finding:
    if not warning or part.ending.verdict is not Prospect.WILL_RENEW:
        return part.ending
    unseen = warning.reason is Reason.ADDRESS_FAMILY_UNCHECKED
    verdict = Prospect.NOT_TESTED if unseen else Prospect.WILL_RENEW
    return Finding(verdict, warning.reason, warning.message)


def _rank(finding: Finding) -> tuple[int, bool]:
    """What is under way speaks for the whole, and after that the worst."""
    return [None, *Prospect].index(finding.verdict), finding.reason in ("", Reason.QUEUED)


def _status(run: Run, whole: Finding) -> RehearsalStatus:
    def words(finding: Finding) -> tuple[Prospect | None, str, str]:
        return finding.verdict, finding.reason, printable(finding.message, limits.LONGEST_MESSAGE)

    facts = run.facts or Facts()
    times, issuer = times_of(facts.certificate), facts.issuer
    return RehearsalStatus(
        *words(whole),
        run=run.number,
        issuer=f"{issuer.kind}/{printable(issuer.name, 253)}" if issuer else "",
        renewal_time=times.renewal_time,
        not_after=times.not_after,
        names=tuple(
            NameFinding(*words(run.attempts.get(p.name, Attempt()).finding), p.name, p.type)
            for p in run.parts
        ),
    )


def _final(rehearsal: Rehearsal, status: RehearsalStatus, now: Instant) -> RehearsalStatus:
    before = rehearsal.status
    if status.reason == Reason.GAVE_WAY and before.verdict is Prospect.WILL_FAIL:
        # The renewal that was predicted to fail has begun, which is no reason to end the alert.
        status = replace(before, run=status.run)
    return replace(
        status,
        finished_at=datetime.fromtimestamp(int(now.wall), UTC),
        misses=0 if status.verdict is Prospect.WILL_RENEW else before.misses + 1,
    )


def _showing(
    rehearsal: Rehearsal, progress: Progress, status: RehearsalStatus, now: Instant
) -> Progress:
    """A quick rehearsal costs one write. The last run's verdict stands until there is a new one."""
    run = progress.run
    assert run
    if rehearsal.status.verdict or status == run.shown:
        return progress
    due = run.shown_at + (
        limits.FURTHER_REHEARSAL_NEWS if run.shown else limits.FIRST_REHEARSAL_NEWS
    )
    if now.steady >= due:
        return replace(progress, action=status)
    return replace(progress, wake_at=min(progress.wake_at, due))
