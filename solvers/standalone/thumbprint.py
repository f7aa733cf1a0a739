"""The thumbprint of an ACME account's key (RFC 7638), which lego and dehydrated never print."""

import base64
import json
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import load_pem_private_key, load_pem_public_key

from solvers.standalone.errors import SetupError
from solvers.standalone.identifiers import digest_of

_MEMBERS = {"RSA": ("e", "kty", "n"), "EC": ("crv", "kty", "x", "y")}


def of_key_file(path: Path) -> str:
    """The file holds an RSA or EC key, private or public, as PEM or as certbot's JSON."""
    try:
        saved = path.read_bytes()
        jwk = _jwk_of(saved) if b"-----BEGIN" in saved else json.loads(saved)
        members = {name: jwk[name] for name in _MEMBERS[jwk["kty"]]}
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, LookupError, TypeError, RecursionError, UnsupportedAlgorithm):
        raise SetupError(f"{path} is not an unencrypted RSA or EC key, as PEM or JSON.") from None
    return digest_of(json.dumps(members, separators=(",", ":")))


def _jwk_of(pem: bytes) -> dict[str, str]:
    is_private = b"PRIVATE KEY" in pem
    key = load_pem_private_key(pem, None).public_key() if is_private else load_pem_public_key(pem)
    if isinstance(key, rsa.RSAPublicKey):
        modulus, exponent = key.public_numbers().n, key.public_numbers().e
        return {
            "kty": "RSA",
            "n": _encode(modulus, modulus.bit_length()),
            "e": _encode(exponent, exponent.bit_length()),
        }
    if isinstance(key, ec.EllipticCurvePublicKey):
        point, bits = key.public_numbers(), key.curve.key_size
        return {
            "kty": "EC",
            "crv": f"P-{bits}",
            "x": _encode(point.x, bits),
            "y": _encode(point.y, bits),
        }
    raise ValueError("another type of key")


def _encode(number: int, bits: int) -> str:
    return base64.urlsafe_b64encode(number.to_bytes((bits + 7) // 8)).rstrip(b"=").decode()
