"""Taking a turn at a name with few slots: what must be read from DNS before a write is safe."""

from collections.abc import Callable

from solvers.clock import Clock
from solvers.dns01.slots import Slots
from solvers.dns01.view import View
from solvers.model.dns01_options import Dns01Settings
from solvers.model.reasons import Fault, Reason


class SlotUse:
    def __init__(
        self,
        clock: Clock,
        slots: Callable[[], Slots],
        view: View,
        settings: Dns01Settings,
        capacity: int,
    ) -> None:
        """`slots` is called anew after each wait, since idle ones are dropped."""
        self._clock, self._slots, self._view, self._settings = clock, slots, view, settings
        self._name, self._capacity = slots().name, capacity

    async def holds(self, value: str, may_be_written: bool) -> bool:
        """A repeated write takes a second slot, so one that may have landed is looked for first."""
        slots = self._slots()
        in_doubt = may_be_written and slots.is_writing(value)
        if self._capacity == 1:
            # A repeat can evict only itself.
            slots.look(None, 1)
            if may_be_written:
                slots.end(value, False, self._clock.monotonic())
                slots.release(value)
        elif slots.needs_look or in_doubt:
            shown = await self._view.values(self._name)
            if shown is None and self._settings.check:
                raise Fault(
                    Reason.DNS_LOOKUP_FAILED,
                    f"No server shows the values at {self._name}, and a write might evict one "
                    "that is in use. Check its delegation.",
                )
            slots.look(shown, self._capacity)
            if in_doubt:
                slots.end(value, value in (shown or ()), self._clock.monotonic())
        return slots.holds(value)

    async def take(self, value: str) -> tuple[str, ...]:
        """Reserve the next write. Returns the values that are older than this one."""
        self._slots().require_room(value, self._capacity)
        # A resolver that is asked before the write would cache the answer.
        looks = self._capacity > 1 and self._settings.check and not self._view.recursive_only
        shown = await self._view.values(self._name) if looks else None
        while (wait := self._slots().next_write - self._clock.monotonic()) > 0:
            await self._clock.sleep(wait)
        slots = self._slots()
        slots.begin(value, self._capacity)
        older = {other for other in shown or () if len(other) == len(value)} | slots.values
        return tuple(sorted(older - {value}))
