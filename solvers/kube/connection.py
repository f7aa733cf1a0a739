"""The connection to an API server. kubernetes-asyncio finds the address and the credentials.

Its models, watch and retries are not used: they have no timeouts, never relist, and cost a
hundred times the CPU of decoding into slim structs.
"""

import asyncio
import math
import os
import ssl
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from providers.net import tls
from providers.net.proxies import proxy_for
from providers.net.sessions import PROXY_ERRORS, open_session, proxy_fault
from solvers.kube import kubeconfig, login
from solvers.kube.api import refusal
from solvers.kube.errors import ApiError, ConfigUnusable
from solvers.kube.slim_import import without_generated_classes
from solvers.model import limits
from solvers.model.resources import FIELD_MANAGER
from solvers.model.text import printable

with without_generated_classes():
    from kubernetes_asyncio import config
    from kubernetes_asyncio.client import Configuration
    from kubernetes_asyncio.config.kube_config import KubeConfigLoader

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_WATCH_TIMEOUT = aiohttp.ClientTimeout(sock_connect=limits.API_CONNECT_TIMEOUT)
_REQUEST_TIMEOUT = aiohttp.ClientTimeout(
    limits.API_TIMEOUT, sock_connect=limits.API_CONNECT_TIMEOUT
)
_SLOW_TIMEOUT = aiohttp.ClientTimeout(
    limits.SLOW_CALL_SECONDS + limits.API_CONNECT_TIMEOUT, sock_connect=limits.API_CONNECT_TIMEOUT
)


class Credentials:
    """Where the API server is, and who we are there."""

    namespace: str
    """The pod's own namespace, or that of the kubeconfig's context."""
    server: str
    proxy: str | None
    tls: ssl.SSLContext

    def __init__(self, paths: str | None, context: str | None) -> None:
        """No `paths` means the pod's identity."""
        self.configuration = Configuration()
        self.in_cluster = paths is None
        self._paths, self._context = paths, context
        self._impersonation: list[tuple[str, str]] = []
        self._login: asyncio.Task[None] | None = None
        self._logged_in_at = -math.inf

    async def load(self) -> None:
        with self._as_unusable():
            found = await self._find()
            self.server = _server_url(str(found.host))
            self.proxy = found.proxy or proxy_for(self.server)
            if self.proxy and not self.proxy.startswith(("http://", "https://")):
                raise ValueError("its proxy is not http:// or https://; SOCKS is not supported")
            self.tls = _trust(found)
            self._adopt(found)

    async def headers(self) -> CIMultiDict[str]:
        settings = await self.configuration.auth_settings()
        own = [(item["key"], item["value"].strip()) for item in settings.values() if item["value"]]
        return CIMultiDict(own + self._impersonation)

    async def renew(self) -> None:
        """Read the kubeconfig and log in again. Raises `ConfigUnusable`."""
        if self.in_cluster:
            return
        idle = self._login is None or self._login.done()
        if self._login is None or (
            idle and time.monotonic() > self._logged_in_at + limits.RELOGIN_SECONDS
        ):
            self._login = asyncio.create_task(self._log_in_again())
        # A plugin that is prompting must outlive the timeout of the call that started it.
        await asyncio.shield(self._login)

    async def _log_in_again(self) -> None:
        try:
            with self._as_unusable():
                self._adopt(await self._find())
        finally:
            self._logged_in_at = time.monotonic()

    async def _find(self) -> Configuration:
        found = Configuration()
        if self._paths is None:
            config.load_incluster_config(found)
            self.namespace = _own_namespace()
            return found
        # Kept, so that a later `kubectl config use-context` sends no other cluster's token here.
        selection = kubeconfig.select(self._paths, self._context)
        self.namespace, self._context = selection.namespace, selection.context
        self._impersonation = login.impersonation(selection.user)
        only = {
            "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
            "clusters": [{"name": "only", "cluster": selection.cluster}],
            "users": [{"name": "only", "user": await login.logged_in(selection)}],
        }
        await KubeConfigLoader(only, "only").load_and_set(found)
        return found

    def _adopt(self, found: Configuration) -> None:
        if found.cert_file:
            try:
                self.tls.load_cert_chain(found.cert_file, found.key_file, password="")
            except ssl.SSLError:
                raise ValueError("its client certificate and key are not a PEM pair") from None
        self.configuration = found

    @contextmanager
    def _as_unusable(self) -> Iterator[None]:
        try:
            yield
        except (config.ConfigException, OSError, ValueError, TypeError, LookupError) as error:
            raise ConfigUnusable(
                f"Cannot use {self._paths or 'the ServiceAccount of this pod'}: "
                f"{printable(str(error), 500)}. Name a kubeconfig with --kubeconfig or $KUBECONFIG."
            ) from None


async def load_credentials(path: str | None, context: str | None = None) -> Credentials:
    """From the given file, else $KUBECONFIG, else the pod's identity, else ~/.kube/config."""
    path = path or os.environ.get("KUBECONFIG")
    in_pod = not context and "KUBERNETES_SERVICE_HOST" in os.environ
    credentials = Credentials(path or (None if in_pod else "~/.kube/config"), context)
    await credentials.load()
    return credentials


def _own_namespace() -> str:
    return _OWN_NAMESPACE.read_text().strip()


def _server_url(host: str) -> str:
    with suppress(ValueError):
        if (url := URL(host)).host and url.scheme in ("http", "https"):
            return host.rstrip("/")
    raise ValueError("its server is not a URL that begins with https:// or http://")


def _trust(found: Configuration) -> ssl.SSLContext:
    if not found.verify_ssl:
        return tls.unverified()
    if not found.ssl_ca_cert:
        return tls.trusting()
    try:
        return tls.trusting(Path(found.ssl_ca_cert).read_bytes())
    except ValueError:
        raise ValueError("its certificate-authority holds no PEM certificate") from None


class HttpTransport:
    def __init__(self, credentials: Credentials, session: aiohttp.ClientSession) -> None:
        self._credentials = credentials
        self._session = session

    async def request(
        self, method: str, path: str, query: Mapping[str, str], body: bytes | None = None
    ) -> bytes:
        timeout = _SLOW_TIMEOUT if "timeout" in query else _REQUEST_TIMEOUT
        with _as_api_error():
            async with await self._send(method, path, query, body, timeout) as reply:
                return await reply.read()

    async def stream(self, path: str, query: Mapping[str, str]) -> AsyncGenerator[bytes, None]:
        with _as_api_error():
            async with await self._send("GET", path, query, None, _WATCH_TIMEOUT) as reply:
                # aiohttp's own lines end at 4 MiB, which an object full of escapes can pass.
                pending = bytearray()
                async for chunk in reply.content.iter_any():
                    *ends, rest = chunk.split(b"\n")
                    for end in ends:
                        yield bytes(pending + end) if pending else end
                        pending.clear()
                    pending += rest

    async def _send(
        self,
        method: str,
        path: str,
        query: Mapping[str, str],
        body: bytes | None,
        timeout: aiohttp.ClientTimeout,
    ) -> aiohttp.ClientResponse:
        credentials = self._credentials
        headers = await credentials.headers()
        headers["Content-Type"] = f"application/{'merge-patch+' if method == 'PATCH' else ''}json"
        reply = await self._session.request(
            method,
            credentials.server + path,
            params=query,
            data=body,
            headers=headers,
            timeout=timeout,
            proxy=credentials.proxy,
            server_hostname=credentials.configuration.tls_server_name,
            allow_redirects=False,
        )
        if reply.status < 300:
            return reply
        async with reply:
            error = refusal(reply.status, await reply.read())
        if reply.status == 401:
            try:
                await credentials.renew()
            except ConfigUnusable as cause:
                raise ApiError(401, f"{error.message}. {cause}") from None
        raise error


@asynccontextmanager
async def connect(credentials: Credentials) -> AsyncIterator[HttpTransport]:
    """A transport with a connection pool of its own."""
    headers = {"Accept": "application/json", "User-Agent": FIELD_MANAGER}
    async with open_session(credentials.tls, headers=headers) as session:
        yield HttpTransport(credentials, session)


@contextmanager
def _as_api_error() -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        raise ApiError(0, "the API server did not answer in time") from None
    except PROXY_ERRORS as error:
        raise ApiError(0, f"no answer from the API server: {proxy_fault(error)}") from None
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
        raise ApiError(0, f"no answer from the API server: {error}") from None
