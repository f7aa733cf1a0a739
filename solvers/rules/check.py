"""Guarantee 3 for HTTP-01: when a self-check counts.

It counts while it is fresh and the chain is as it was when it began. An ingress controller acts on
a change a moment late, so none begins right after a repair, or after a duplicate came or went.
"""

import dataclasses
import math
from itertools import takewhile

from msgspec import Struct
from msgspec.structs import replace

from solvers.http01 import pod_status
from solvers.model import limits
from solvers.model.actions import (
    AddPath,
    Announce,
    Delete,
    Diagnose,
    Probe,
    Relabel,
    RemovePath,
    WriteJournal,
)
from solvers.model.http01_options import Http01Settings
from solvers.model.journal import Http01Entry
from solvers.model.outcomes import DONE, Failing, Instant, Waiting
from solvers.model.reasons import CheckFailed, Fault, Reason
from solvers.model.text import timestamp
from solvers.rules import pods, responder
from solvers.rules.http01 import Chain
from solvers.rules.observed import Next, Result, Work

CHECK_AGAIN = Waiting(Reason.PRESENTING, "Checking again, as the last check no longer counts.", 0.0)


class CheckMemory(Struct, frozen=True):
    """Times are steady."""

    repairs: int = 0
    moved_at: float | None = None
    """As in the journal."""
    repaired_at: float = -math.inf
    other_pods: frozenset[tuple[str, bool, bool]] = frozenset()
    disturbed_at: float = -math.inf
    disturbed_since: float = -math.inf
    failing_since: float | None = None
    failures_after_a_pass: int = 0
    passing_since: Instant | None = None


def learn(memory: CheckMemory, result: Result, now: Instant) -> CheckMemory:
    match result.action, result.error:
        case RemovePath() | Delete(kind="Ingress" | "HTTPRoute", duplicates=False), _:
            # The route answers until the ingress drops it, even if it is put back at once.
            return replace(memory, repaired_at=now.steady)
        case Delete(), _:
            return _disturbed(memory, now.steady)
        case Relabel(), _:
            # A pod without its labels is no endpoint, though it answers until the ingress drops it.
            return replace(memory, repaired_at=now.steady)
        case Probe(), None:
            return replace(memory, failing_since=None, passing_since=memory.passing_since or now)
        case Probe(), CheckFailed(after_a_pass=after_a_pass):
            return replace(
                memory,
                passing_since=None,
                failing_since=now.steady if memory.failing_since is None else memory.failing_since,
                failures_after_a_pass=memory.failures_after_a_pass + after_a_pass,
            )
    return memory


def notice(memory: CheckMemory, work: Work, chain: Chain) -> CheckMemory:
    """Takes in the repairs, and the pods that the Service selects beside ours."""
    entry, now = work.journal.http01 or Http01Entry(), work.now.steady
    if entry.moved_at != memory.moved_at:
        # The way that it has left answers for a moment longer.
        memory = replace(memory, moved_at=entry.moved_at, repaired_at=now)
    if chain.route is None:
        return memory
    if (added := work.seen.last(AddPath)) and not _follows_its_journal(work, added):
        # An earlier try may have put it there, and another leader taken it out a moment ago.
        memory = replace(memory, repaired_at=max(memory.repaired_at, added.ended))
    if (repairs := entry.service.losses + entry.route.losses) > memory.repairs:
        memory = replace(memory, repairs=repairs, repaired_at=now)
    others = frozenset(
        (pod.metadata.uid, pod_status.is_ready(pod), pod.metadata.deletion_timestamp is None)
        for pod in work.seen.objects.selected
        if pod.metadata.uid != entry.pod.uid
    )
    if others != memory.other_pods:
        memory = replace(_disturbed(memory, now), other_pods=others)
    if chain.pod and not pod_status.is_ready(chain.pod):
        memory = replace(memory, failing_since=None)
    return memory


def require_calm(work: Work, memory: CheckMemory) -> Next:
    entry, now = work.journal.http01 or Http01Entry(), work.now.steady
    if (left := memory.repaired_at + limits.INGRESS_LAG - now) > 0:
        route = f"path in Ingress {entry.edit.name}" if entry.edit else "route"
        for what, slot in ((route, entry.route), ("Service", entry.service)):
            if slot.losses > 1:
                return pods.keeps_losing(what, slot, left)
        return Waiting(Reason.PRESENTING, "A solver object was repaired.", left)
    ends = min(
        memory.disturbed_at + limits.INGRESS_LAG,
        memory.disturbed_since + limits.LONGEST_WAIT_FOR_DUPLICATES,
    )
    if now < ends:
        message = "A duplicate came or went. Waiting for the ingress controller to notice."
        return Waiting(Reason.PRESENTING, message, ends - now)
    return DONE


def require_pass(
    work: Work, settings: Http01Settings, chain: Chain, memory: CheckMemory, *, warned: bool
) -> Next:
    now, grounds = work.now.steady, _grounds(chain)
    since = memory.passing_since if work.journal.accepted_at is None else None
    if since and (left := since.steady + settings.settle_time - now) > 0:
        until = timestamp(since.wall + settings.settle_time)
        message = f"The self-check passed. http01-settle-time holds it until {until}."
        return Waiting(Reason.SETTLING, message, left)
    overdue = memory.failing_since is not None and (
        now - memory.failing_since >= limits.DIAGNOSE_AFTER
    )
    if (probe := work.seen.last(Probe)) is None:
        paced = overdue and memory.failures_after_a_pass >= limits.PACE_PROBES_AFTER
        return Probe(work.challenge, dataclasses.replace(settings.detour, paced=paced), grounds)
    if isinstance(probe.error, CheckFailed) and overdue:
        return _diagnose(work, chain, probe.error)
    if probe.error:
        return probe.action
    if probe.value and not warned:
        return Announce(probe.value.reason, probe.value.message)
    assert isinstance(probe.action, Probe)
    if probe.action.grounds != grounds or now - probe.ended > limits.CHECK_COUNTS_FOR:
        return CHECK_AGAIN
    return DONE


def _diagnose(work: Work, chain: Chain, failure: CheckFailed) -> Next:
    """The cluster's objects often say why better than the probe can."""
    fault: Fault = failure
    if chain.route:
        if not (found := work.seen.last(Diagnose)) or found.error:
            return Diagnose(failure, work.challenge.dns_name, chain.route)
        fault = found.value
    if chain.pod and fault is failure:
        return Failing(fault.reason, f"The pod is ready, but the route fails: {fault.message}")
    return responder.explain(work, chain.responder, fault) if chain.responder else Failing.of(fault)


def _follows_its_journal(work: Work, added: Result) -> bool:
    earlier = takewhile(lambda result: result is not added, work.seen.results)
    return any(isinstance(result.action, WriteJournal) for result in earlier)


def _grounds(chain: Chain) -> object:
    objects = (obj for obj in (chain.pod, chain.service, chain.route) if obj)
    # Others' paths come and go in a shared Ingress. Ours is looked for after each check.
    return [(o.metadata.uid, o.metadata.controller and getattr(o, "spec", None)) for o in objects]


def _disturbed(memory: CheckMemory, now: float) -> CheckMemory:
    was_calm = now - memory.disturbed_at >= limits.INGRESS_LAG
    return replace(
        memory, disturbed_at=now, disturbed_since=now if was_calm else memory.disturbed_since
    )
