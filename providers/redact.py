"""Keeps secrets out of error text, which libraries and services fill with whatever they got."""

import base64
import json
import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote, quote_plus

from providers import limits

_SENSITIVE_MEMBER = re.compile(
    r'"[^"]{0,40}(?:password|secret|token|key)"\s*:\s*("(?:[^"\\]|\\.)*")', re.IGNORECASE
)


class Redactor:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._secrets = list(secrets)

    def clean(self, text: str) -> str:
        """One bounded, printable line with none of the secrets, in any common spelling."""
        spellings = {
            spelling
            for secret in self._secrets
            for part in _parts(secret)
            if len(part) >= limits.SHORTEST_REDACTED_SECRET
            for spelling in _spellings(part)
        }
        for spelling in sorted(spellings, key=len, reverse=True):
            text = text.replace(spelling, "<secret>")
        shown = "".join(c if c.isprintable() else " " for c in text[: limits.LONGEST_MESSAGE * 4])
        line = " ".join(shown.split())
        return (
            line
            if len(line) <= limits.LONGEST_MESSAGE
            else line[: limits.LONGEST_MESSAGE - 3] + "..."
        )


def excerpt(text: str) -> str:
    """The start of a service's message, in whole words: half of a secret would not be redacted."""
    if len(text) > limits.LONGEST_EXCERPT:
        text = text[: limits.LONGEST_EXCERPT + 1].rpartition(" ")[0]
    return "".join(c if c.isprintable() else " " for c in text).strip(" .")


def _parts(secret: str) -> Iterator[str]:
    """The secret, and the credentials inside it if it is a key file or an account file."""
    yield secret
    for quoted in _SENSITIVE_MEMBER.findall(secret):
        try:
            yield json.loads(quoted)
        except ValueError:
            yield quoted[1:-1]


def _spellings(secret: str) -> set[str]:
    raw = secret.encode(errors="replace")
    return {
        secret,
        repr(secret)[1:-1],
        repr(raw)[2:-1],
        json.dumps(secret)[1:-1],
        quote(raw),
        quote(raw, safe=""),
        quote_plus(raw),
        base64.b64encode(raw).decode(),
    }
