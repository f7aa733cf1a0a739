"""DNS names as the engine holds them: lower-case ASCII with no final dot."""

import re
from contextlib import suppress
from functools import lru_cache

import dns.exception
import dns.name

from solvers.model.text import printable

PREFIX = "_acme-challenge."
_LABEL = r"[A-Za-z0-9]([-_A-Za-z0-9]{0,61}[A-Za-z0-9])?"
PATH_SEGMENT = re.compile(rf"(?=.{{1,253}}\Z){_LABEL}(\.{_LABEL})*")
"""A name that is safe in the path of an API call."""
_HOST_CHARACTERS = re.compile(r"[a-z0-9_.-]+")


def canonical(name: str) -> str:
    """Raises ValueError for what is not a DNS name. An internationalised one becomes A-labels."""
    try:
        text = text_of(dns.name.from_text(name, idna_codec=dns.name.IDNA_2008_Practical))
    except (dns.exception.DNSException, UnicodeError):
        text = ""
    if text == "." or not _HOST_CHARACTERS.fullmatch(text):
        raise ValueError(f"{printable(name, 80)!r} is not a DNS name")
    return text


@lru_cache(256)
def require_askable(name: str) -> None:
    """Raises ValueError unless it fits in a question. A CNAME can lead to any such name."""
    with suppress(dns.exception.DNSException, ValueError):
        if name.isascii() and text_of(dns.name.from_text(name)) == name:
            return
    raise ValueError(f"{printable(name, 80)!r} is not a DNS name")


def challenge_name(domain: str) -> str:
    """Where the CA looks for the value of `domain`. A wildcard shares the name of its base."""
    return canonical(PREFIX + canonical(domain.removeprefix("*.")))


def text_of(name: dns.name.Name) -> str:
    return name.to_text(omit_final_dot=True).lower()


def parent(name: str) -> str:
    return name.partition(".")[2]


def is_within(name: str, zone: str) -> bool:
    return name == zone or name.endswith("." + zone)
