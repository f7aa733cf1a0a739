"""--rehearse-before: which Certificates are due for a rehearsal, and in which order."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from itertools import zip_longest
from typing import NamedTuple

from solvers.model import limits
from solvers.model.rehearsal import SCHEDULED_LABEL, Certificate, Prospect, Rehearsal
from solvers.model.resources import Manifest
from solvers.rules import backoff


class Start(NamedTuple):
    certificate: Certificate
    earlier: Rehearsal | None
    """The one to run again, if there is one."""


class Agenda(NamedTuple):
    starts: list[Start]
    outdated: list[Rehearsal]


def due_at(certificate: Certificate, before: float) -> float | None:
    """Spread, since Certificates that were made together renew together."""
    if not (renewal := certificate.status.renewal_time):
        return None
    share = zlib.crc32(certificate.metadata.uid.encode()) / 2**32
    return renewal.timestamp() - before - share * min(before / 10, limits.REHEARSAL_SPREAD)


def name_for(certificate: Certificate) -> str:
    meta = certificate.metadata
    return f"{meta.name[:200].rstrip('.-')}-{meta.uid[:8]}"


def manifest_for(certificate: Certificate) -> Manifest:
    meta = certificate.metadata
    owner = {"apiVersion": "cert-manager.io/v1", "kind": "Certificate", "name": meta.name}
    return {
        "metadata": {
            "name": name_for(certificate),
            "namespace": meta.namespace,
            "labels": {SCHEDULED_LABEL: "true"},
            "ownerReferences": [owner | {"uid": meta.uid}],
        },
        "spec": {"certificateName": meta.name, "patience": f"{limits.SCHEDULED_PATIENCE:g}s"},
    }


def agenda(
    certificates: Iterable[Certificate],
    rehearsals: Iterable[Rehearsal],
    before: float,
    now: float,
    *,
    held_back: Collection[str] = (),
    mended: Collection[tuple[str, str]] = (),
) -> Agenda:
    """`held_back` has UIDs. `mended` has the namespaces and names that have passed by hand."""
    unclaimed = {(r.metadata.namespace, r.metadata.name): r for r in rehearsals if r.scheduled}
    running = Counter(r.metadata.namespace for r in unclaimed.values() if not r.finished)
    waiting: dict[str, list[Start]] = defaultdict(list)
    for certificate in certificates:
        meta = certificate.metadata
        if (due := due_at(certificate, before)) is None or now < due:
            continue
        earlier = unclaimed.get(place := (meta.namespace, name_for(certificate)))
        if earlier and _is_of_another_renewal(earlier, certificate):
            continue
        unclaimed.pop(place, None)
        is_mended = (meta.namespace, meta.name) in mended
        if meta.uid not in held_back and (not earlier or _runs_again(earlier, now, is_mended)):
            waiting[meta.namespace].append(Start(certificate, earlier))
    starts = _in_turns(waiting, running)
    # A tenant can label its own, and must not use up the others' room with them.
    taken = sum(min(count, limits.SCHEDULED_A_NAMESPACE) for count in running.values())
    is_owed = bool(starts) and not running[starts[0].certificate.metadata.namespace]
    outdated = (r for r in unclaimed.values() if r.metadata.uid not in held_back)
    return Agenda(
        starts[: max(is_owed, limits.SCHEDULED_AT_ONCE - taken)], _a_few_of_each(outdated)
    )


def _a_few_of_each(rehearsals: Iterable[Rehearsal]) -> list[Rehearsal]:
    lines: dict[str, list[Rehearsal]] = defaultdict(list)
    for rehearsal in rehearsals:
        lines[rehearsal.metadata.namespace].append(rehearsal)
    few = [each for line in lines.values() for each in line[: limits.SCHEDULED_A_NAMESPACE]]
    return few[: limits.SCHEDULED_AT_ONCE]


def _is_of_another_renewal(rehearsal: Rehearsal, certificate: Certificate) -> bool:
    return rehearsal.status.renewal_time not in (None, certificate.status.renewal_time)


def _runs_again(rehearsal: Rehearsal, now: float, is_mended: bool) -> bool:
    if not rehearsal.finished or rehearsal.status.verdict is Prospect.WILL_RENEW:
        return False
    pause = backoff.doubling(limits.FIRST_REHEARSAL_REPEAT, rehearsal.status.misses)
    return is_mended or now >= rehearsal.finished_at + pause


def _in_turns(waiting: dict[str, list[Start]], running: Counter[str]) -> list[Start]:
    """The namespace with least under way first. In each, first runs and then soonest renewals."""

    def urgency(start: Start) -> tuple[bool, float]:
        return start.earlier is not None, due_at(start.certificate, 0.0) or 0.0

    lines = [
        sorted(starts, key=urgency)[: max(0, limits.SCHEDULED_A_NAMESPACE - running[namespace])]
        for namespace, starts in waiting.items()
    ]
    lines.sort(
        key=lambda line: [(running[s.certificate.metadata.namespace], urgency(s)) for s in line[:1]]
    )
    return [start for turn in zip_longest(*lines) for start in turn if start]
