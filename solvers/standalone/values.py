"""The kinds of value that a setting has. Each reads a flag's text or a TOML value.

Each raises ValueError with what it expected.
"""

import ipaddress
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from solvers.model import name_patterns
from solvers.standalone import identifiers


class Address(NamedTuple):
    host: str
    """Empty for all addresses."""
    port: int


def text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("expected text in quotes")
    if not value.strip() or "\0" in value:
        raise ValueError("expected text that is not empty and has no NUL")
    return value.strip()


def texts(value: object) -> tuple[str, ...]:
    items = value if isinstance(value, list | tuple) else [value]
    return tuple(word for item in items for word in text(item).replace(",", " ").split())


def path(value: object) -> Path:
    try:
        return Path(text(value)).expanduser()
    except RuntimeError:
        raise ValueError("the path names an unknown user's home") from None


def boolean(value: object) -> bool:
    if (word := str(value).strip().lower()) not in ("true", "false"):
        raise ValueError("expected true or false")
    return word == "true"


def one_of(choices: Iterable[str]) -> Callable[[object], str]:
    def choice(value: object) -> str:
        if (word := str(value).strip().lower()) not in choices:
            raise ValueError(f"expected one of {', '.join(choices)}")
        return word

    return choice


def count(value: object) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", digits := str(value).strip()) or not int(digits):
        raise ValueError("expected a whole number from 1 to 999999999")
    return int(digits)


def address(value: object) -> Address:
    form = r"(?:\[([0-9a-f:.]+(?:%\w+)?)\]|([a-z0-9._-]*)|\*) *: *([0-9]{1,5})"
    match = re.fullmatch(form, str(value).strip().lower())
    if not match or int(match[3]) > 65535:
        raise ValueError("expected HOST:PORT, such as 127.0.0.1:8090, [::1]:8090 or :80")
    return Address(match[1] or match[2] or "", int(match[3]))


def address_or_off(value: object) -> Address | None:
    return None if str(value).strip().lower() == "off" else address(value)


def networks(value: object) -> tuple[str, ...]:
    try:
        return tuple(str(ipaddress.ip_network(word, strict=False)) for word in texts(value))
    except ValueError:
        raise ValueError("expected networks such as 192.0.2.0/24 or 2001:db8::/32") from None


def ip_addresses(value: object) -> tuple[str, ...]:
    return tuple(str(ipaddress.ip_address(word.replace("%", " "))) for word in texts(value))


def store_url(value: object) -> str:
    if not (url := text(value)).startswith(("postgresql://", "postgres://")):
        raise ValueError("expected a postgresql:// URL; leave it out for SQLite")
    return url


def client_name(value: object) -> str:
    return identifiers.client_name(text(value))


def sha256_digests(value: object) -> tuple[bytes, ...]:
    words = texts(value)
    if not words or not all(re.fullmatch("[0-9a-fA-F]{64}", word) for word in words):
        raise ValueError("expected the password's SHA-256: 64 hexadecimal digits")
    return tuple(map(bytes.fromhex, words))


def names(value: object) -> tuple[str, ...]:
    if not (found := tuple(map(name_patterns.dns_name, texts(value)))):
        raise ValueError("expected at least one name")
    return found


def name(value: object) -> str:
    return name_patterns.dns_name(text(value))


def any_patterns(value: object) -> tuple[str, ...]:
    return tuple(map(name_patterns.pattern, texts(value)))


def patterns(value: object) -> tuple[str, ...]:
    if not (found := any_patterns(value)):
        raise ValueError("expected at least one domain")
    return found


def thumbprint(value: object) -> str:
    if not identifiers.is_digest(digest := text(value).removesuffix("=")):
        raise ValueError("expected the account key's thumbprint: 43 base64url characters")
    return digest


def nameservers(value: object) -> tuple[str, ...]:
    # Imported late: a server with no zones never loads the DNS engine.
    from solvers.dns01 import Dns01Settings

    return Dns01Settings(nameservers=texts(value)).nameservers


def endpoints(value: object) -> dict[str, str]:
    pairs = [item.partition("=") for item in texts(value)]
    if not all(service and url.startswith(("http://", "https://")) for service, _, url in pairs):
        raise ValueError("expected NAME=URL")
    return {service: url for service, _, url in pairs}


def table(value: object) -> dict[str, object]:
    if not isinstance(value, dict):
        raise ValueError("expected a table of keys and values")
    return value
