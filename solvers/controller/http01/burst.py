"""While many solver pods start at once, their routes wait, and are then made together.

An ingress controller goes through all its routes at each change to any pod or Service, and a check
would only fail meanwhile. Both take CPU from the nodes that are starting the pods.
"""

from collections.abc import Callable

from solvers.clock import Clock

# Fewer are no burst, so a few slow pods hold up nobody.
SIZE = 10
LONGEST_WAIT = 30.0


class Burst:
    def __init__(self, clock: Clock, wake: Callable[[str], None]) -> None:
        self._clock = clock
        self._wake = wake
        self._deadlines: dict[str, float] = {}
        self._starting: set[str] = set()
        self._held: set[str] = set()

    def join(self, key: str) -> None:
        """Its first pod is about to be made."""
        if key not in self._deadlines:
            self._deadlines[key] = self._clock.monotonic() + LONGEST_WAIT
            self._starting.add(key)

    def pod_settled(self, key: str) -> None:
        """Its pod is ready, or will not be soon."""
        self._starting.discard(key)
        if self._held and self._ends() <= self._clock.monotonic():
            held, self._held = self._held, set()
            for other in sorted(held):
                self._wake(other)

    def hold(self, key: str) -> float:
        """For how long at most its route must wait. It is woken if the burst ends sooner."""
        left = min(self._deadlines.get(key, 0.0), self._ends()) - self._clock.monotonic()
        if left > 0:
            self._held.add(key)
        return max(0.0, left)

    def forget(self, key: str) -> None:
        self._held.discard(key)
        self.pod_settled(key)
        self._deadlines.pop(key, None)

    def _ends(self) -> float:
        deadlines = sorted(self._deadlines[key] for key in self._starting)
        return deadlines[-SIZE] if len(deadlines) >= SIZE else 0.0
