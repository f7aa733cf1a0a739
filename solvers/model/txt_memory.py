"""All that is known of one TXT value, as frozen data. Times are steady, so no jump ends a wait."""

import math
from collections.abc import Mapping
from enum import Enum, auto
from typing import Literal

from msgspec import Struct

from providers.api import Capabilities
from solvers.model import limits
from solvers.model.dns01_options import Dns01Settings
from solvers.model.journal import Choice, Entry
from solvers.model.outcomes import Failing, Waiting
from solvers.model.reasons import Reason

Verb = Literal["add", "remove"]


class Wanted(Struct, frozen=True):
    origin: str
    """The name that the CA asks for."""
    value: str
    settings: Dns01Settings
    realm: str = ""
    """The service that is written to. One's own takes no slot of another, and lengthens no wait."""
    uid: str = ""
    choice: Choice | None = None
    rehearsal: bool = False
    """No CA comes for it, so it neither waits for another value nor is waited for."""


class Access(Struct, frozen=True):
    """Credentials that are in hand, and what their provider can do."""

    identity: bytes
    capabilities: Capabilities
    writes_once: bool = False
    """Whether a repeated add may be refused, or stored twice."""


class Pause(Struct, frozen=True, gc=False):
    reason: Reason
    message: str
    until: float = -math.inf

    def outcome(self, now: float) -> Waiting | Failing | None:
        """None once it is over."""
        if self.until - now <= limits.TIMER_SLACK:
            return None
        ending = Failing if self.reason.is_fault else Waiting
        return ending(self.reason, self.message, self.until - now)


class Retry(Struct, frozen=True, gc=False):
    """A back-off, which only new credentials or settings shorten."""

    failure: Pause | None = None
    count: int = 0
    tried_at: float = -math.inf
    hopeless_since: float | None = None
    batch_limit: int | None = None
    under_way: bool = False
    """Whether the next try has begun. Until it ends, the last failure is all that is known."""


class Call(Struct, frozen=True, gc=False):
    """A write that is queued or under way."""

    verb: Verb
    heard_at: float
    slow: bool = False
    holdup: Failing | None = None


class Evidence(Enum):
    """How sure it is that the provider stored the value."""

    UNKNOWN = auto()
    """Only the journal tells of it."""
    NONE = auto()
    TAKEN = auto()
    """The provider said so, and DNS has never shown it."""
    SEEN = auto()


class Spread(Struct, frozen=True, gc=False):
    """From "the provider took the write" to "the CA may come"."""

    writes: int = 0
    checked_from: float = -math.inf
    signalled: bool = False
    """Whether the provider says when the last write is on all its servers."""
    in_sync: bool = False
    pause: Pause | None = None
    fault: Pause | None = None
    """What the last look found wrong. It stands until another look says otherwise."""
    missing_since: float | None = None
    denied_until: float = 0.0
    """On the wall clock, since it is shown."""
    seen_at: float | None = None
    last_seen_at: float = -math.inf
    ready_at: float | None = None
    """Since when every resolver that asks has been finding the value."""
    ttl: int | None = None
    """That of the set as it is served, which foreign values can make longer than ours."""


class Visit(Struct, frozen=True, gc=False):
    """The CA was sent to `name`. Its resolver may keep what it saw for `ttl`."""

    name: str
    began: float
    ended: float
    ttl: float


class Occupancy(Struct, frozen=True):
    """What a service that keeps few values holds at one name. The highest version is the truth."""

    name: str
    version: int = 0
    newer: Mapping[str, int] = {}
    """For each value in use, how many writes came after it."""
    in_doubt: str | None = None
    """A value whose write may or may not have landed."""
    next_write: float = -math.inf


class Shown(Struct, frozen=True):
    values: frozenset[str] | None
    """Those that any server shows at a name; None if none can be asked."""


class Removal(Struct, frozen=True, gc=False):
    since: float
    done: bool = False
    left_behind: Pause | None = None
    """The failure for which it was given up."""
    reported: bool = False
    moved_to: str = ""
    """The key of the Lease that is to finish it."""


class Dns01Memory(Struct, frozen=True):
    wanted: Wanted | None = None
    access: Access | None = None
    placed: Entry | None = None
    """Where the next write is to go."""
    entry: Entry | None = None
    """Where the journal says that it may be."""
    warning: Failing | None = None
    warned: bool = False
    call: Call | None = None
    retry: Retry = Retry()
    refusals: int = 0
    """How many adds were refused in a way that their place could explain."""
    touched: bool = False
    """Whether the value may be at the provider."""
    written: bool = False
    evidence: Evidence = Evidence.NONE
    late_until: float | None = None
    """Until when a write that was given up on, or a dead leader's, may still land."""
    timed_out: bool = False
    shown: Shown | None = None
    occupancy: Occupancy | None = None
    turn_until: float = -math.inf
    """Until when the next write to its slots is its own."""
    waits_for_slot: bool = False
    spread: Spread = Spread()
    checked_at: float | None = None
    sibling_wait: float | None = None
    """How long to expect a second value at this name, as for an apex and its wildcard."""
    visits: tuple[Visit, ...] = ()
    removal: Removal | None = None
    inheritable: bool | None = None

    @property
    def is_lost(self) -> bool:
        return bool(self.spread.writes) and not self.written

    @property
    def is_stalled(self) -> bool:
        return self.waits_for_slot or not (self.retry.failure is None or self.retry.under_way)

    @property
    def is_visited(self) -> bool:
        return bool(self.visits) and self.visits[-1].ended == math.inf

    @property
    def cached_until(self) -> float:
        return max((visit.ended + visit.ttl for visit in self.visits), default=-math.inf)

    def is_calling(self, verb: Verb, now: float) -> bool:
        call = self.call
        return bool(
            call and call.verb == verb and now - call.heard_at < limits.CALL_ABANDONED_AFTER
        )


class Around(Struct, frozen=True):
    """What a value must know of the others, across all accounts and namespaces."""

    peers: tuple[Dns01Memory, ...] = ()
    """Those at any of its names, with the finished ones that a resolver may still hold."""
    occupancy: Occupancy | None = None
    own: Dns01Memory | None = None
    """What the others know of it, which is at least what its journal says."""
    moved_aside: bool = False
    """Whether another Lease has taken on its removal."""
