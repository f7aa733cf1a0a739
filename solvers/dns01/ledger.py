"""Each value's memory, by name, so that the values at one name can see each other."""

from collections.abc import Hashable

from msgspec.structs import replace

from solvers.clock import Clock
from solvers.model.txt_memory import Around, Dns01Memory, Occupancy
from solvers.rules import record


class Ledger:
    """It has no capacity, so nobody can push another out. An entry goes when its use is over."""

    def __init__(self, clock: Clock) -> None:
        self.memories: dict[Hashable, Dns01Memory] = {}
        self._clock = clock
        self._keys_at: dict[str, tuple[Hashable, ...]] = {}
        self._occupancy: dict[str, dict[str, Occupancy]] = {}

    def around(self, key: Hashable, memory: Dns01Memory) -> Around:
        keys = [k for name in _names(memory) for k in self._keys_at.get(name, ()) if k != key]
        peers = tuple(map(self.memories.__getitem__, dict.fromkeys(keys))) if keys else ()
        occupancy = None
        if memory.wanted and memory.placed and memory.placed.slot:
            occupancy = self._occupancy.get(memory.placed.slot, {}).get(memory.wanted.realm)
        return Around(peers, occupancy, self.memories.get(key))

    def note(self, key: Hashable, memory: Dns01Memory) -> None:
        if memory is (before := self.memories.get(key)) or not memory.wanted:
            return
        self.memories[key] = memory
        names, former = _names(memory), _names(before) if before else ()
        if names != former:
            for name in set(names).difference(former):
                self._keys_at[name] = (*self._keys_at.get(name, ()), key)
            for name in set(former).difference(names):
                self._leave(name, key)
        if (held := memory.occupancy) and held.name in names:
            by_realm = self._occupancy.setdefault(held.name, {})
            if held.version > by_realm.setdefault(memory.wanted.realm, held).version:
                by_realm[memory.wanted.realm] = held

    def forget(self, key: Hashable) -> None:
        """What it leaves in the CA's cache, or in a slot, stays known for as long as it matters."""
        if not (memory := self.memories.get(key)):
            return
        now = self._clock.monotonic()
        trace = replace(record.leave(memory, now), touched=False, call=None, late_until=None)
        until = max(trace.cached_until, trace.occupancy.next_write if trace.occupancy else now)
        if until > now:
            self.note(nameless := object(), trace)
            self._clock.call_later(until - now, lambda: self._drop(nameless))
        self._drop(key)

    def _drop(self, key: Hashable) -> None:
        for name in _names(self.memories.pop(key)):
            self._leave(name, key)

    def _leave(self, name: str, key: Hashable) -> None:
        self._keys_at[name] = tuple(other for other in self._keys_at[name] if other != key)
        if not self._keys_at[name]:
            del self._keys_at[name]
            self._occupancy.pop(name, None)


def _names(memory: Dns01Memory) -> tuple[str, ...]:
    names: tuple[str, ...] = (memory.wanted.origin,) if memory.wanted else ()
    for entry in (memory.entry, memory.placed):
        if entry and entry.name not in names:
            names += (entry.name,)
    return names
