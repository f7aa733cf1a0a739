"""Turning other people's text into values, and into text that is safe to show."""

import base64
import hashlib
import math
import re
from datetime import UTC, datetime

from solvers.model import limits

_UNIT_SECONDS = {
    "ns": 1e-9,
    "us": 1e-6,
    "µs": 1e-6,
    "μs": 1e-6,
    "ms": 1e-3,
    "s": 1,
    "m": 60,
    "h": 3600,
}
_TERM = r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h)"


def parse_duration(text: str) -> float:
    """Seconds from a Go duration such as `1m30s`. A negative one is refused."""
    terms = text.strip().removeprefix("+")
    if terms == "0":
        return 0.0
    if len(terms) > limits.MAX_DURATION_LENGTH or not re.fullmatch(f"(?:{_TERM})+", terms):
        raise ValueError(f"{printable(text, 40)!r} is not a duration such as 30s or 1m30s")
    return math.fsum(float(n) * _UNIT_SECONDS[unit] for n, unit in re.findall(_TERM, terms))


def parse_seconds(given: object, least: float = 0, most: float = math.inf) -> float:
    """A duration in any letter case and spacing, or a bare number of seconds."""
    text = str(given).replace(" ", "").lower()
    seconds = parse_duration(text + "s" if text[-1:].isdigit() else text)
    if not least <= seconds <= most:
        raise ValueError(f"expected from {least:.10g} to {most:.10g} seconds")
    return seconds


def parse_boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ValueError("it must be true or false")
    return text.lower() == "true"


def timestamp(seconds: float) -> str:
    """RFC 3339 in UTC, to the second."""
    return datetime.fromtimestamp(int(seconds), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def base64url(data: bytes) -> str:
    """Without padding, as ACME has it."""
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def digest_of(text: str) -> str:
    """The SHA-256 of a key authorization or of a key, as ACME spells it."""
    return base64url(hashlib.sha256(text.encode()).digest())


def printable(text: str, limit: int = 400) -> str:
    """One line of at most `limit` characters that cannot steer a terminal or forge a log line."""
    text = text[: limit * 4]
    if not text.isprintable():
        text = "".join(c if c.isprintable() else " " for c in text)
    line = " ".join(text.split())
    return line if len(line) <= limit else line[: limit - 3] + "..."
