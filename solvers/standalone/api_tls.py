"""TLS for the API, with a certificate that is read again when it is renewed."""

import asyncio
import ssl
from pathlib import Path
from typing import Any

import structlog

from solvers.http01.listener import Listener
from solvers.model import limits
from solvers.standalone.errors import SetupError

log = structlog.get_logger()


class ApiCertificate:
    def __init__(self, chain: Path, key: Path) -> None:
        self._files = chain, key
        self._loaded = self._versions()
        self.context = self._load()

    def refresh(self) -> None:
        if (versions := self._versions()) == self._loaded:
            return
        self._loaded = versions
        try:
            self.context = self._load()
        except SetupError as error:
            log.warning("Keeping the previous certificate", cause=str(error))

    def _versions(self) -> list[int]:
        try:
            return [file.stat().st_ctime_ns for file in self._files]
        except OSError:
            return []

    def _load(self) -> ssl.SSLContext:
        chain, key = self._files
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            # Without a password OpenSSL would prompt for an encrypted key's.
            context.load_cert_chain(chain, key, password="")
        except OSError as error:
            raise SetupError(
                f"Cannot load the certificate {chain} and key {key}: {error.strerror}. "
                "They must be readable PEM files that belong together, and the key unencrypted."
            ) from None
        return context


class Handshake(asyncio.Protocol):
    """Holds a connection until TLS is up, so that it counts against the listener's limit."""

    def __init__(self, listener: Listener, certificate: ApiCertificate) -> None:
        self._listener = listener
        self._context = certificate.context
        self._early = b""

    def connection_made(self, transport: Any) -> None:
        transport.pause_reading()
        self._listener.admit(self, transport)
        self._task = asyncio.create_task(self._shake(transport))

    def data_received(self, data: bytes) -> None:
        self._early += data

    async def _shake(self, plain: asyncio.Transport) -> None:
        try:
            if plain.is_closing():
                return
            secured = await asyncio.get_running_loop().start_tls(
                plain,
                self,
                self._context,
                server_side=True,
                ssl_handshake_timeout=limits.CONNECTION_IDLE_SECONDS,
            )
        except OSError:
            return
        finally:
            self._listener.forget(self)
        if secured is None or plain.is_closing():
            return
        connection = self._listener()
        secured.set_protocol(connection)
        connection.connection_made(secured)
        connection.data_received(self._early)
