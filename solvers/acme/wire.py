"""HTTP to a CA: verified, bounded in size and time, and through the proxy if one is set."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Protocol
from urllib.parse import urlsplit

import aiohttp
from aiohttp.connector import Connection

from providers.net import tls
from providers.net.proxies import proxy_for
from providers.net.sessions import PROXY_ERRORS, open_session, proxy_fault
from solvers.model import limits

Check = Callable[[], None]

_BEFORE_SENDING: ContextVar[Check | None] = ContextVar("before_sending")
_TIMEOUT = aiohttp.ClientTimeout(total=limits.CA_TIMEOUT, sock_connect=limits.CA_CONNECT_TIMEOUT)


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
    async def send(
        self, method: str, url: str, body: bytes | None = None, before_sending: Check | None = None
    ) -> Reply:
        """`before_sending` is called once there is a connection. If it raises, nothing is sent."""

    async def close(self) -> None: ...


class _CheckedRequest(aiohttp.ClientRequest):
    async def send(self, conn: Connection) -> aiohttp.ClientResponse:
        if before_sending := _BEFORE_SENDING.get():
            try:
                before_sending()
            except Exception:
                # Kept open, or a set-up that is always slow would outlast every check.
                conn.release()
                raise
        return await super().send(conn)


class HttpsWire:
    def __init__(self, ca_bundle: bytes, skip_verify: bool) -> None:
        """A bundle replaces the system's roots. Raises ValueError if it is not PEM."""
        self._session = open_session(
            tls.unverified() if skip_verify else tls.trusting(ca_bundle) if ca_bundle else None,
            timeout=_TIMEOUT,
            headers={"User-Agent": "acme-solver", "Accept-Encoding": "identity"},
            auto_decompress=False,
            request_class=_CheckedRequest,
        )

    async def send(
        self, method: str, url: str, body: bytes | None = None, before_sending: Check | None = None
    ) -> Reply:
        if not url.startswith(("https://", "http://")) or self._session.closed:
            raise NoReply("its address is not an https:// or http:// URL", sent=False)
        _BEFORE_SENDING.set(before_sending)
        headers = {"Content-Type": "application/jose+json"} if body else {}
        try:
            # step-ca compares it with the signed URL, and aiohttp would drop `:443` and capitals.
            headers["Host"] = urlsplit(url).netloc.rpartition("@")[2]
            async with self._session.request(
                method, url, data=body, headers=headers, allow_redirects=False, proxy=proxy_for(url)
            ) as reply:
                content = bytearray()
                async for chunk in reply.content.iter_any():
                    content += chunk
                    if len(content) > limits.CA_REPLY_BYTES:
                        raise NoReply("its answer is larger than 1 MiB")
                return Reply(reply.status, reply.headers, bytes(content))
        except PROXY_ERRORS as error:
            raise NoReply(proxy_fault(error), sent=False) from None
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
        finally:
            _BEFORE_SENDING.set(None)

    async def close(self) -> None:
        await self._session.close()
