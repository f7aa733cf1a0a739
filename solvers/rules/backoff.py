"""How long the controller waits before it tries or looks again."""

from solvers.model import limits


def doubling(first: float, count: int, longest: float = limits.LONGEST_PAUSE) -> float:
    """The `count`th pause."""
    return min(longest, first * 2.0 ** min(count - 1, 40))


def after_failures(count: int) -> float:
    """2, 4, 8 ... seconds: at most 15 tries in ten minutes."""
    return doubling(limits.FIRST_RETRY, count, limits.LONGEST_RETRY)


def after_losses(count: int) -> float:
    """The first replacement is immediate, and then each waits as long as all before it."""
    return 0.0 if count <= 1 else doubling(limits.FIRST_RETRY, count)


def after_conflicts(count: int) -> float:
    return min(limits.LONGEST_RETRY, limits.FIRST_CONFLICT_RETRY * 1.5 ** min(count, 30))


def while_waiting(elapsed: float) -> float:
    """In proportion to the wait so far, so a change is noticed within a fifth of that."""
    return min(limits.LONGEST_RETRY, max(limits.QUICKEST_POLL, elapsed / 5))
