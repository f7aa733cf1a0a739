"""HTTPS to a CA: verified, bounded in size and time, and through the proxy if one is set."""

import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Protocol
from urllib.parse import urlsplit
from urllib.request import getproxies_environment

import aiohttp

_MAX_BODY_BYTES = 1 << 20
_TIMEOUT = aiohttp.ClientTimeout(total=30, sock_connect=10)


@dataclass(frozen=True, slots=True)
class Reply:
    status: int
    headers: Mapping[str, str]
    body: bytes


class NoReply(Exception):
    """The text is stable, and holds nothing that the server sent."""

    def __init__(self, cause: str, *, sent: bool = True) -> None:
        super().__init__(cause)
        self.sent = sent


class Wire(Protocol):
    async def send(self, method: str, url: str, body: bytes | None = None) -> Reply: ...

    async def close(self) -> None: ...


@cache
def _system_roots() -> ssl.SSLContext:
    return ssl.create_default_context()


def _trusting(pem: str) -> ssl.SSLContext:
    """Accepts the bundles that cert-manager does, such as an intermediate alone."""
    context = ssl.create_default_context(cadata=pem)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


class HttpsWire:
    def __init__(self, ca_bundle: bytes, skip_verify: bool) -> None:
        """A bundle replaces the system's roots. Raises ValueError if it is not PEM."""
        tls: ssl.SSLContext | bool = False
        if not skip_verify:
            try:
                pem = ca_bundle.decode("ascii", "ignore")
                tls = _trusting(pem) if pem else _system_roots()
            except ssl.SSLError:
                raise ValueError("it holds no PEM certificate") from None
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls),
            timeout=_TIMEOUT,
            headers={"User-Agent": "acme-solver", "Accept-Encoding": "identity"},
            auto_decompress=False,
            cookie_jar=aiohttp.DummyCookieJar(),
            # When on, it costs each request a trip to a thread.
            trust_env="https" in getproxies_environment(),
        )

    async def send(self, method: str, url: str, body: bytes | None = None) -> Reply:
        if not url.startswith("https://") or self._session.closed:
            raise NoReply("its address is not an https:// URL", sent=False)
        headers = {"Content-Type": "application/jose+json"} if body else {}
        try:
            # step-ca compares it with the signed URL, and aiohttp would drop `:443` and capitals.
            headers["Host"] = urlsplit(url).netloc.rpartition("@")[2]
            async with self._session.request(
                method, url, data=body, headers=headers, allow_redirects=False
            ) as reply:
                content = bytearray()
                async for chunk in reply.content.iter_any():
                    content += chunk
                    if len(content) > _MAX_BODY_BYTES:
                        raise NoReply("its answer is larger than 1 MiB")
                return Reply(reply.status, reply.headers, bytes(content))
        except aiohttp.ClientConnectorCertificateError:
            cause = "its TLS certificate is not trusted; set spec.acme.caBundle on the issuer"
            raise NoReply(cause, sent=False) from None
        except aiohttp.ClientConnectorDNSError:
            raise NoReply("its name does not resolve", sent=False) from None
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, ValueError):
            raise NoReply("no connection could be made", sent=False) from None
        except TimeoutError:
            raise NoReply("it did not answer in time") from None
        except (aiohttp.ClientError, OSError):
            raise NoReply("the connection broke") from None

    async def close(self) -> None:
        await self._session.close()
