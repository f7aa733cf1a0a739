"""How long the controller waits before it tries or looks again."""

CAP = 60.0


def after_failures(count: int) -> float:
    """2, 4, 8 ... seconds: at most 15 tries in ten minutes."""
    return min(CAP, 2.0 ** min(count, 16))


def while_waiting(elapsed: float) -> float:
    """In proportion to the wait so far, so a change is noticed within a fifth of that."""
    return min(CAP, max(0.1, elapsed / 5))
