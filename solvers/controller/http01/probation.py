"""The pause before a check counts, after a change to what lies behind a challenge's route.

An ingress controller acts on a change a moment late. A check made at once would pass on what it
had before, and the CA would then meet a pod that has gone, or one that does not listen yet.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from solvers.controller.http01.keeper import keeps_losing
from solvers.http01 import pods
from solvers.model.journal import Http01Entry
from solvers.model.reasons import Fault, Reason
from solvers.model.resources import Pod

SECONDS = 3.0
# Duplicates that never stop coming must not keep the certificate from being tried for.
LONGEST_FOR_DUPLICATES = 30.0


@dataclass(slots=True)
class Probation:
    _repairs: int = 0
    _repaired_at: float = -math.inf
    _other_pods: frozenset[tuple[str, bool, bool]] = frozenset()
    _disturbed_at: float = -math.inf
    _disturbed_since: float = -math.inf

    def note_duplicates(self, now: float, other_pods: Iterable[Pod], *, deleted: bool) -> None:
        """`other_pods` are those that the Service selects beside ours, whoever owns them."""
        states = frozenset(
            (pod.metadata.uid, pods.is_ready(pod), pod.metadata.deletion_timestamp is None)
            for pod in other_pods
        )
        if deleted or states != self._other_pods:
            if now - self._disturbed_at >= SECONDS:
                self._disturbed_since = now
            self._other_pods, self._disturbed_at = states, now

    def require_over(self, now: float, entry: Http01Entry) -> None:
        if (repairs := entry.service.losses + entry.route.losses) > self._repairs:
            self._repairs, self._repaired_at = repairs, now
        if (left := self._repaired_at + SECONDS - now) > 0:
            route = f"path in Ingress {entry.edit.name}" if entry.edit else "route"
            for what, slot in ((route, entry.route), ("Service", entry.service)):
                if slot.losses > 1:
                    raise keeps_losing(what, slot, left)
            raise Fault(Reason.PRESENTING, "The Service or route was put back.", left)
        ends = min(self._disturbed_at + SECONDS, self._disturbed_since + LONGEST_FOR_DUPLICATES)
        if now < ends:
            message = "A duplicate came or went. Waiting for the ingress controller to notice."
            raise Fault(Reason.PRESENTING, message, ends - now)
