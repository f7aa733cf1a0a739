"""Reading what a CA answers. Fields that we do not need may be anything, or absent."""

from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

import msgspec

from solvers.acme.wire import Reply
from solvers.model import limits
from solvers.model.authorization import Authorization
from solvers.model.challenge import Verdict
from solvers.model.text import printable

_ERROR_PREFIX = "urn:ietf:params:acme:error:"
_OUTCOMES = {
    "valid": Verdict.VALID,
    "invalid": Verdict.INVALID,
    "expired": Verdict.EXPIRED,
    "deactivated": Verdict.EXPIRED,
    "revoked": Verdict.EXPIRED,
}


@dataclass(frozen=True, slots=True)
class Problem:
    kind: str = ""
    """Such as `rateLimited`; empty unless it is an ACME problem document."""
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.kind}: {self.detail}" if self.detail else self.kind


class _Entry(msgspec.Struct):
    url: Any = None
    status: Any = None
    error: Any = None


class _Authorization(msgspec.Struct):
    status: str
    expires: Any = None
    challenges: list[_Entry] | None = None


def read_authorization(reply: Reply, challenge_url: str, now: float) -> Authorization:
    """Raises ValueError if the body is no authorization."""
    try:
        parsed = msgspec.json.decode(reply.body, type=_Authorization)
    except (msgspec.DecodeError, RecursionError):
        raise ValueError("its answer is not a JSON authorization") from None
    entries = parsed.challenges or []
    ours = next((entry for entry in entries if entry.url == challenge_url), None)
    outcome = _OUTCOMES.get(parsed.status)
    errors = (str(_problem(entry.error)) for entry in ([ours] if ours else []) + entries)
    words = next(filter(None, errors), f"the authorization is {printable(parsed.status, 20)}")

    # Expiry goes by the CA's own clock: a wrong one of ours must not end a good challenge.
    ca_now, expires = _http_date(reply.headers.get("Date")), _rfc3339(parsed.expires)
    if outcome is None and ca_now and expires and ca_now > expires:
        outcome, words = Verdict.EXPIRED, "the authorization is past its expiry time"
    miss = str(_problem(ours.error)) if ours else ""
    return Authorization(
        outcome,
        words,
        listed=ours is not None,
        started=parsed.status == "processing"
        or (ours is not None and ours.status in ("processing", "valid", "invalid")),
        miss=miss,
        awaits_retry=bool(miss and ours and ours.status == "pending"),
        given_up=bool(ours and ours.status == "invalid"),
        lifetime_left=expires - (ca_now or now) if expires else None,
        retry_after=read_retry_after(reply, now),
    )


def read_problem(reply: Reply) -> Problem:
    try:
        return _problem(msgspec.json.decode(reply.body))
    except (ValueError, RecursionError):
        return Problem()


def read_retry_after(reply: Reply, now: float) -> float | None:
    """Seconds from now. The header holds either seconds or a date."""
    text = reply.headers.get("Retry-After", "").strip()
    if text.isascii() and text.isdigit():
        return min(float(text), limits.LONGEST_RETRY_AFTER)
    if (date := _http_date(text)) is None:
        return None
    ca_now = _http_date(reply.headers.get("Date")) or now
    return min(max(date - ca_now, 0.0), limits.LONGEST_RETRY_AFTER)


def _problem(document: object) -> Problem:
    # Only an ACME problem is quoted: the server may be any host that a tenant names.
    if not isinstance(document, dict) or not str(document.get("type")).startswith(_ERROR_PREFIX):
        return Problem()
    kind = printable(document["type"].removeprefix(_ERROR_PREFIX), 40)
    return Problem(kind, printable(str(document.get("detail") or "")))


def _http_date(text: str | None) -> float | None:
    try:
        return _seconds(parsedate_to_datetime(text or ""))
    except (ValueError, OverflowError):
        return None


def _rfc3339(value: object) -> float | None:
    try:
        return _seconds(datetime.fromisoformat(str(value)))
    except (ValueError, OverflowError):
        return None


def _seconds(moment: datetime) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
