"""For a service that keeps only the last few values: which write would evict one still in use.

Eviction goes by age. A newer value that has finished frees nothing, so each live value carries a
count of the writes that came after it.
"""

from collections.abc import Collection

from solvers.model.reasons import Fault, Reason

# acme-dns keeps ages in whole seconds, and cannot order two writes within one.
SPACING = 1.1


class Slots:
    def __init__(self, name: str) -> None:
        self.name = name
        self.next_write = 0.0
        self._newer: dict[str, int] = {}
        self._recalled: dict[str, Collection[str]] = {}
        self._writer: str | None = None

    @property
    def values(self) -> set[str]:
        return {*self._newer, *self._recalled}

    @property
    def is_empty(self) -> bool:
        return not self.values and self._writer is None

    @property
    def needs_look(self) -> bool:
        return bool(self._recalled)

    def holds(self, value: str) -> bool:
        return value in self._newer

    def recall(self, value: str, older: Collection[str]) -> None:
        self._recalled[value] = older

    def look(self, shown: Collection[str] | None, capacity: int) -> None:
        """Place the values from before a restart: whatever is not older than one came after it."""
        for value, older in self._recalled.items():
            if shown is None:
                self._newer[value] = capacity - 1
            elif value in shown:
                self._newer[value] = len(set(shown) - {value, *older})
        self._recalled.clear()

    def require_room(self, value: str, capacity: int) -> None:
        if any(newer >= capacity - 1 for newer in self._newer.values()):
            kept = f"its last {capacity} values" if capacity > 1 else "one value"
            raise Fault(
                Reason.WAITING_FOR_SLOT,
                f"{self.name} keeps only {kept}, and a write would evict one that is in use. "
                "This one is written when that challenge has finished.",
                retry_after=1.0,
            )
        if self._writer is not None or value in self._newer:
            message = f"Waiting for another write to {self.name} to end."
            raise Fault(Reason.PRESENTING, message, retry_after=0.5)

    def begin(self, value: str, capacity: int) -> None:
        """One write at a time, until it is known to have landed or not: else the order is lost."""
        self.require_room(value, capacity)
        self._writer = value

    def is_writing(self, value: str) -> bool:
        return self._writer == value

    def end(self, value: str, landed: bool, now: float) -> None:
        if self._writer != value:
            return
        self._writer = None
        if landed:
            self._newer = {other: newer + 1 for other, newer in self._newer.items()} | {value: 0}
            self.next_write = now + SPACING

    def release(self, value: str) -> None:
        self._newer.pop(value, None)
        self._recalled.pop(value, None)
