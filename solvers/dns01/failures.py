"""Provider errors as stable reasons, and the jitter of a retry."""

import random
import re

from providers.errors import ProviderError
from solvers.model import limits
from solvers.model.reasons import Fault, Reason

_VOLATILE = re.compile(
    r"""
      (?P<label>\b(?:request|trace|correlation|ray|incident|event)[ _-]?id\b["']?\s*[:=]?\s*["']?)
      (?=[\w+/=-]*\d)[\w+/=-]{6,}
    | (?P<owner>\b(?:subscription|tenant|client|application|object|directory|identifier)s?
        (?:[ _-]?id)?[ /:='"]{1,4}[0-9a-f-]{36}\b)
    | \b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b(?!\.\w)
    | \b(?:0x[0-9a-f]{6,}|[0-9a-f]{16,})\b(?!\.\w)
    | \b\d{4}-?\d\d-?\d\d[T ]\d\d:?\d\d:?\d\d(?:\.\d+)?(?:Z|[+-]\d\d:?\d\d)?
    | (?<=:)\d{5}(?=->)
    """,
    re.IGNORECASE | re.VERBOSE,
)


def stable(text: str) -> str:
    """Drop what differs on every try: request IDs, times, source ports. Account IDs stay."""
    return _VOLATILE.sub(lambda match: match["owner"] or (match["label"] or "") + "<varies>", text)


def blocked_by(error: ProviderError, retry_after: float | None = None) -> Fault:
    return Fault(Reason(error.reason), stable(str(error)), retry_after)


def jitter() -> float:
    return random.uniform(1.0, limits.MOST_PROVIDER_JITTER)
