"""The next step towards exactly one object of a kind. Pure: observed state in, one step out.

A step either deletes or creates, never both, and what it keeps is journalled before the rest go.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from solvers import backoff
from solvers.model.journal import Slot
from solvers.model.resources import Meta

# Past its own grace period. Solver objects hold no state, so nothing is lost by force.
TERMINATION_PATIENCE = 10.0
DELETED = "another client deleted it"


@dataclass(frozen=True, slots=True)
class Seen:
    """One object that belongs to the challenge."""

    meta: Meta
    canonical: bool = True
    ready: bool = True
    defect: str = ""
    """Why it must be replaced, if it must."""
    labelled: bool = True
    settings: str = ""
    replaceable: bool = True
    """Whether a changed setting is reason enough to replace it."""

    @property
    def terminating(self) -> bool:
        return self.meta.deletion_timestamp is not None

    def force_at(self) -> float:
        deadline = self.meta.deletion_timestamp
        return deadline.timestamp() + TERMINATION_PATIENCE if deadline else 0.0


@dataclass(frozen=True, slots=True)
class Settled:
    survivor: Seen


@dataclass(frozen=True, slots=True)
class Record:
    slot: Slot


@dataclass(frozen=True, slots=True)
class Delete:
    doomed: tuple[Seen, ...]
    force: bool = False


@dataclass(frozen=True, slots=True)
class Relabel:
    target: Seen
    slot: Slot
    """To be journalled first."""


@dataclass(frozen=True, slots=True)
class Create:
    pass


@dataclass(frozen=True, slots=True)
class AwaitExit:
    leaving: Seen


@dataclass(frozen=True, slots=True)
class BackOff:
    until: float


Step = Settled | Record | Delete | Relabel | Create | AwaitExit | BackOff


def plan_one(
    seen: Sequence[Seen], slot: Slot, settings: str, now: float, farewell: str = ""
) -> Step:
    """`settings` is the digest of what is wanted; `farewell` is why the journalled one went."""
    kept = next((one for one in seen if one.meta.uid == slot.uid), None)
    if kept and not kept.terminating and _outdated(kept, slot, settings):
        # No loss: the replacement is wanted, so it meets no back-off.
        return Delete((kept,))
    living = [one for one in seen if not one.terminating and not one.defect]
    if slot.uid and kept not in living:
        if slot.settings not in ("", settings):
            return Record(Slot())
        return Record(record_loss(slot, (kept and kept.defect) or farewell or DELETED, now))
    if not living:
        return plan_none(seen, now) or (
            BackOff(slot.not_before) if is_held(slot, now) else Create()
        )

    if kept is None:
        kept = min(
            living, key=lambda s: (not s.ready, not s.canonical, s.meta.created, s.meta.name)
        )
        return Record(replace(slot, name=kept.meta.name, uid=kept.meta.uid, settings=kept.settings))
    if isinstance(surplus := plan_none([s for s in seen if s is not kept], now), Delete):
        return surplus
    if kept.labelled:
        return Settled(kept)
    if is_held(slot, now):
        return BackOff(slot.not_before)
    # This is the repair, not the loss, so the back-off that it starts is for the next one.
    losses = slot.losses + 1
    held_to = now + _delay(losses + 1)
    return Relabel(
        kept, replace(slot, losses=losses, cause="its labels were removed", not_before=held_to)
    )


def plan_none(seen: Sequence[Seen], now: float) -> Delete | AwaitExit | None:
    """The next step towards none of these; None when they are gone."""
    if present := tuple(one for one in seen if not one.terminating):
        return Delete(present)
    overdue = (s for s in seen if s.meta.deletion_grace_period_seconds and now >= s.force_at())
    if doomed := tuple(overdue):
        return Delete(doomed, force=True)
    return AwaitExit(min(seen, key=Seen.force_at)) if seen else None


def record_loss(slot: Slot, cause: str, now: float) -> Slot:
    losses = slot.losses + 1
    return Slot(losses=losses, cause=cause, not_before=now + _delay(losses))


def _delay(losses: int) -> float:
    """The first replacement is immediate."""
    return 0.0 if losses == 1 else backoff.after_failures(losses)


def is_held(slot: Slot, now: float) -> bool:
    # A time further off than any back-off was written before the clock jumped.
    return now < slot.not_before <= now + backoff.CAP


def _outdated(kept: Seen, slot: Slot, settings: str) -> bool:
    return kept.replaceable and slot.settings not in ("", settings)
