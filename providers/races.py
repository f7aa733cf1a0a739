"""Pacing a read-modify-write that other writers may spoil. It is not part of the plugin API."""

import random

from providers import limits


def pauses() -> list[float]:
    """The seconds to wait before each attempt. Rivals that retry in step would collide again."""
    return [random.uniform(0, 0.02 * (2**attempt - 1)) for attempt in range(limits.RACE_ATTEMPTS)]
