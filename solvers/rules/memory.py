"""All that is known of one key between passes. Losing it costs repeated reads and shorter waits."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from solvers.model import limits
from solvers.model.actions import Announce, LetGo, Move, Place, RemoveFinalizers, WriteStatus
from solvers.model.outcomes import Instant
from solvers.model.reasons import Reason
from solvers.model.stage import Report
from solvers.model.txt_actions import Dns01Action
from solvers.model.txt_memory import Dns01Memory
from solvers.rules import accept, check, dns01
from solvers.rules.accept import CaMemory
from solvers.rules.check import CheckMemory
from solvers.rules.cleanup import Removed
from solvers.rules.observed import Next, Result
from solvers.rules.pace import Pace

LEASE = ""
"""Stands for the Lease among the UIDs of `Memory.displays`."""


class Display(Struct, frozen=True):
    """What one challenge should show, and what was written of that. Times are steady."""

    report: Report | None = None
    behind_since: float | None = None
    written: Report | None = None
    rewrites: int = 0
    announced: frozenset[Reason] = frozenset()


class Takeover(Struct, frozen=True):
    failing_since: float | None = None
    reported: bool = False
    removed_at: float | None = None


class Memory(Struct, frozen=True):
    learned: int = 0
    """How many of this round's results it has taken in."""
    situation: object = None
    """Which challenges there are. Any change to that ends a back-off."""
    pace: Pace = Pace()
    takeover: Takeover = Takeover()
    displays: Mapping[str, Display] = {}
    failed_writes: int = 0

    subject: str = ""
    """The UID of the challenge whose work the fields below are about."""
    crowd: int = 0
    """How many were ahead of it when it asked for a slot."""
    admitted_at: float | None = None
    presented_at: float | None = None
    """By the wall clock, as the status has it."""
    ca: CaMemory = CaMemory()
    check: CheckMemory = CheckMemory()
    removed: Removed = frozenset()
    dns01: Dns01Memory = Dns01Memory()

    @property
    def in_burst(self) -> bool:
        return self.crowd >= limits.BURST

    def with_display(self, uid: str, display: Display) -> "Memory":
        return replace(self, displays={**self.displays, uid: display})


Step = tuple[Memory, Next]


def learn(memory: Memory, result: Result, now: Instant) -> Memory:
    action = result.action
    if isinstance(action, Dns01Action):
        found = result.error or result.value
        return replace(memory, dns01=dns01.learn(memory.dns01, action, found, now))
    match action:
        case Move(place=Place.QUEUED):
            return replace(memory, crowd=result.value or 0)
        case LetGo(keep_record):
            kept = Memory(memory.learned, memory.situation, memory.pace, memory.takeover)
            record = memory.dns01 if keep_record else kept.dns01
            lag = CheckMemory(repaired_at=memory.check.repaired_at)
            return replace(kept, displays=memory.displays, dns01=record, check=lag)
        case RemoveFinalizers() if not result.error:
            return replace(memory, takeover=Takeover(removed_at=now.steady))
        case WriteStatus(challenge, report) if not result.error:
            old = memory.displays.get(challenge.uid, Display())
            rewrites = old.rewrites + 1 if old.written == report else 0
            shown = replace(old, written=report, rewrites=rewrites, behind_since=None)
            return memory.with_display(challenge.uid, shown)
        case Announce(reason, challenge=challenge):
            uid = challenge.uid if challenge else LEASE
            old = memory.displays.get(uid, Display())
            return memory.with_display(uid, replace(old, announced=old.announced | {reason}))
    return replace(
        memory,
        ca=accept.learn(memory.ca, result, now),
        check=check.learn(memory.check, result, now),
    )
