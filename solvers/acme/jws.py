"""An account key, and the signed form of a request (RFC 8555, section 6.2)."""

import base64
import hashlib

import msgspec
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from solvers.acme import thumbprints
from solvers.model import limits
from solvers.model.text import base64url


class AccountKey:
    def __init__(self, pem: bytes) -> None:
        """It takes tens of milliseconds. The ValueError never quotes the key."""
        if len(pem) > limits.ACCOUNT_KEY_BYTES:
            raise ValueError(f"is larger than {limits.ACCOUNT_KEY_BYTES} bytes")
        try:
            key = serialization.load_pem_private_key(pem, password=None)
        except (ValueError, TypeError, UnsupportedAlgorithm):
            raise ValueError("is not an unencrypted PEM private key") from None
        if not isinstance(key, rsa.RSAPrivateKey):
            raise ValueError("is not an RSA key, the only kind that cert-manager registers")
        self._key = key

    @property
    def digest(self) -> str:
        """As in an issuer's `status.acme.lastPrivateKeyHash`."""
        der = self._key.private_bytes(
            serialization.Encoding.DER,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        return base64.b64encode(hashlib.sha256(der).digest()).decode()

    @property
    def thumbprint(self) -> str:
        return thumbprints.of_public_key(self._key.public_key())

    def sign(self, account_url: str, url: str, nonce: str, payload: bytes) -> bytes:
        header = {"alg": "RS256", "kid": account_url, "nonce": nonce, "url": url}
        protected, body = base64url(msgspec.json.encode(header)), base64url(payload)
        signed = f"{protected}.{body}".encode()
        signature = base64url(self._key.sign(signed, padding.PKCS1v15(), hashes.SHA256()))
        return msgspec.json.encode(
            {"protected": protected, "payload": body, "signature": signature}
        )
