"""Configuration, authentication and transport, from kubernetes-asyncio.

Its models, watch and retries are not used: they have no timeouts, never relist, and cost a
hundred times the CPU of decoding into slim structs.
"""

import os
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.request import getproxies_environment

import aiohttp
import yaml

from solvers.kube.api import SLOW_CALL_SECONDS, refusal
from solvers.kube.errors import ApiError
from solvers.kube.slim_import import without_generated_classes
from solvers.model.resources import FIELD_MANAGER

with without_generated_classes():
    from kubernetes_asyncio import config
    from kubernetes_asyncio.client import Configuration
    from kubernetes_asyncio.client.rest import RESTClientObject
    from kubernetes_asyncio.config.kube_config import KubeConfigLoader

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_REQUEST_TIMEOUT = aiohttp.ClientTimeout(total=35, sock_connect=5)
_SLOW_TIMEOUT = aiohttp.ClientTimeout(total=SLOW_CALL_SECONDS + 5, sock_connect=5)
_WATCH_TIMEOUT = aiohttp.ClientTimeout(sock_connect=5)
_RELOGIN_SECONDS = 10


class ConfigUnusable(Exception):
    """There is no way to reach a cluster. The message says what to change."""


@dataclass
class Credentials:
    configuration: Configuration
    namespace: str
    """The pod's own namespace, or that of the kubeconfig's context."""
    loader: KubeConfigLoader | None = None
    _loaded_at: float = 0.0

    @property
    def in_cluster(self) -> bool:
        return self.loader is None

    async def headers(self) -> dict[str, str]:
        settings = await self.configuration.auth_settings()
        return {item["key"]: item["value"] for item in settings.values() if item["value"]}

    async def renew(self) -> None:
        """Run the kubeconfig's login again; the library does so only once."""
        if self.loader and time.monotonic() - self._loaded_at > _RELOGIN_SECONDS:
            self._loaded_at = time.monotonic()
            await self.loader.load_and_set(self.configuration)


async def load_credentials(kubeconfig: str | None, context: str | None = None) -> Credentials:
    """From the given file, else $KUBECONFIG, else the pod's identity, else ~/.kube/config."""
    configuration = Configuration()
    # Limited by the transport instead, where watches do not count.
    configuration.connection_pool_maxsize = 0
    # When on, it costs each request a trip to a thread.
    configuration.trust_env = "https" in getproxies_environment()
    path = kubeconfig or os.environ.get("KUBECONFIG")
    try:
        if not path and not context and "KUBERNETES_SERVICE_HOST" in os.environ:
            config.load_incluster_config(configuration)
            return Credentials(configuration, _own_namespace())
        path = path or "~/.kube/config"
        loader = await config.load_kube_config(path, context, configuration, persist_config=False)
    except (config.ConfigException, yaml.YAMLError, OSError, ValueError, TypeError) as error:
        # A YAML error quotes the line, which may hold a token.
        cause = "it is not valid YAML" if isinstance(error, yaml.YAMLError) else error
        raise ConfigUnusable(
            f"Cannot use {path or 'the ServiceAccount of this pod'}: {cause}. "
            "Name a kubeconfig with --kubeconfig or $KUBECONFIG."
        ) from None
    namespace = (loader.current_context or {}).get("context", {}).get("namespace", "default")
    return Credentials(configuration, namespace, loader)


def _own_namespace() -> str:
    return _OWN_NAMESPACE.read_text().strip()


class HttpTransport:
    def __init__(self, credentials: Credentials, client: RESTClientObject) -> None:
        self._credentials = credentials
        self._client = client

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
        configuration = self._credentials.configuration
        headers = await self._credentials.headers() | {
            "Accept": "application/json",
            "Content-Type": f"application/{'merge-patch+' if method == 'PATCH' else ''}json",
            "User-Agent": FIELD_MANAGER,
        }
        # The library's own request() would encode the body a second time.
        reply = await self._client.pool_manager.request(
            method,
            str(configuration.host).rstrip("/") + path,
            params=query,
            data=body,
            headers=headers,
            timeout=timeout,
            proxy=configuration.proxy,
            server_hostname=configuration.tls_server_name,
            allow_redirects=False,
        )
        if reply.status < 300:
            return reply
        async with reply:
            error = refusal(reply.status, await reply.read())
        if reply.status == 401:
            await self._credentials.renew()
        raise error


@asynccontextmanager
async def connect(credentials: Credentials) -> AsyncIterator[HttpTransport]:
    """A transport with a connection pool of its own."""
    client = RESTClientObject(credentials.configuration)
    try:
        yield HttpTransport(credentials, client)
    finally:
        await client.close()


@contextmanager
def _as_api_error() -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        raise ApiError(0, "the API server did not answer in time") from None
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
        raise ApiError(0, f"no answer from the API server: {error}") from None
