"""Names as people write them, and the patterns that say who may prove which.

Each check raises ValueError with the cause.
"""

import ipaddress
import re
from collections.abc import Collection, Iterator

import idna

from solvers.model import limits
from solvers.model.text import printable

_LABEL = re.compile(r"[a-z0-9_-]{1,63}")


def dns_name(text: str) -> str:
    """Lower-case ASCII with no final dot."""
    name = text.strip().lower().removesuffix(".")
    if not name.isascii() and len(name) <= limits.MAX_NAME_LENGTH:
        name = ".".join(map(_a_label, name.split(".")))
    if len(name) > limits.MAX_NAME_LENGTH or not all(map(_LABEL.fullmatch, name.split("."))):
        raise ValueError(f"'{printable(text, 80)}' is not a DNS name")
    return name


def _a_label(label: str) -> str:
    try:
        return label if label.isascii() else idna.encode(label, uts46=True).decode()
    except UnicodeError:
        return label


def identifier(text: str) -> str:
    """A DNS name or an IP address, in the form in which a Host header is compared."""
    try:
        return str(ipaddress.ip_address(text.strip().strip("[]").replace("%", " ")))
    except ValueError:
        return dns_name(text)


def pattern(text: str) -> str:
    """An identifier, `*.name` for every name below `name`, or `*` for all."""
    text = text.strip()
    if text == "*":
        return text
    return "*." + dns_name(text[2:]) if text.startswith("*.") else identifier(text)


def patterns_covering(name: str) -> Iterator[str]:
    """Every pattern that matches `name`, the most specific first."""
    yield name
    if len(name) <= limits.MAX_NAME_LENGTH:
        while name := name.partition(".")[2]:
            yield "*." + name
    yield "*"


def covers(patterns: Collection[str], name: str) -> bool:
    return any(candidate in patterns for candidate in patterns_covering(name))
