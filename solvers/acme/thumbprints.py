"""The thumbprint of an ACME account's key (RFC 7638)."""

import json
from collections.abc import Mapping

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import load_pem_private_key, load_pem_public_key

from solvers.model.text import base64url, digest_of

_MEMBERS = {"RSA": ("e", "kty", "n"), "EC": ("crv", "kty", "x", "y")}


def of_saved_key(saved: bytes) -> str:
    """Private or public, as PEM or as certbot's JSON. The ValueError never quotes the key."""
    try:
        if b"-----BEGIN" not in saved:
            return _of_jwk(json.loads(saved))
        if b"PRIVATE KEY" in saved:
            return of_public_key(load_pem_private_key(saved, None).public_key())
        return of_public_key(load_pem_public_key(saved))
    except (ValueError, LookupError, TypeError, RecursionError, UnsupportedAlgorithm):
        raise ValueError("is not an unencrypted RSA or EC key, as PEM or JSON") from None


def of_public_key(key: object) -> str:
    if isinstance(key, rsa.RSAPublicKey):
        numbers = key.public_numbers()
        n, e = (_encode(each, each.bit_length()) for each in (numbers.n, numbers.e))
        return _of_jwk({"kty": "RSA", "n": n, "e": e})
    if isinstance(key, ec.EllipticCurvePublicKey):
        point, bits = key.public_numbers(), key.curve.key_size
        x, y = _encode(point.x, bits), _encode(point.y, bits)
        return _of_jwk({"kty": "EC", "crv": f"P-{bits}", "x": x, "y": y})
    raise ValueError("another type of key")


def _of_jwk(jwk: Mapping[str, str]) -> str:
    members = {name: jwk[name] for name in _MEMBERS[jwk["kty"]]}
    return digest_of(json.dumps(members, separators=(",", ":")))


def _encode(number: int, bits: int) -> str:
    return base64url(number.to_bytes((bits + 7) // 8))
