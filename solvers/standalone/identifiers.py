"""Checking the names and values that clients send.

Each check raises ValueError with the cause. None quotes a token or a TXT value.
"""

import ipaddress
import re
from collections.abc import Collection, Mapping
from typing import TypeVar

from solvers.model.text import printable

CHALLENGE_LABEL = "_acme-challenge"

# RFC 8555 asks for 128 bits of entropy, which is 22 characters of base64url.
is_token = re.compile(r"[A-Za-z0-9_-]{22,128}").fullmatch
is_digest = re.compile(r"[A-Za-z0-9_-]{43}").fullmatch
is_client_name = re.compile(r"[a-z0-9][a-z0-9._-]{0,63}").fullmatch

_CHALLENGE_NAME = re.compile(rf"(?:_[a-z0-9-]+\.)?{CHALLENGE_LABEL}\.(.+)")

Z = TypeVar("Z")


def client_name(text: str) -> str:
    if not is_client_name(text):
        raise ValueError(
            f"'{printable(text, 80)}' cannot name a client. Use at most 64 lower-case letters, "
            "digits, dots, hyphens and underscores"
        )
    return text


def is_in_networks(peer: str, networks: Collection[str]) -> bool:
    address = ipaddress.ip_address(peer)
    # A socket that takes both families shows an IPv4 peer as ::ffff:a.b.c.d.
    address = getattr(address, "ipv4_mapped", None) or address
    return any(address in ipaddress.ip_network(network) for network in networks)


def validated_domain(record_name: str) -> str | None:
    """The domain that a TXT record proves control of, if it has a challenge's name."""
    match = _CHALLENGE_NAME.fullmatch(record_name)
    return match[1] if match else None


def closest_zone(name: str, zones: Mapping[str, Z]) -> Z | None:
    while name and name not in zones:
        name = name.partition(".")[2]
    return zones.get(name)


def check_key_authorization(token: str, key_authorization: str) -> None:
    if not is_token(token):
        raise ValueError("token must be 22 to 128 base64url characters")
    prefix, _, thumbprint = key_authorization.partition(".")
    if prefix != token or not is_digest(thumbprint):
        raise ValueError("keyAuth must be the token, a dot and the account key's thumbprint")
