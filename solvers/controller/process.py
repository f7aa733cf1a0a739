"""The controller as a process: its connections, health and metrics endpoints, and signals."""

import asyncio
import gc
import signal
from contextlib import AsyncExitStack
from functools import partial

from aiohttp.web_request import BaseRequest
from aiohttp.web_response import Response
from prometheus_client import CONTENT_TYPE_LATEST, ProcessCollector, generate_latest

from solvers.clock import Clock
from solvers.controller.app import Controller
from solvers.controller.cluster import Cluster
from solvers.http01.listener import Listener
from solvers.http01.sockets import listen
from solvers.kube.connection import Credentials, connect
from solvers.model import limits
from solvers.model.settings import Settings
from solvers.net import open_files


async def run(settings: Settings, credentials: Credentials, host: str, port: int) -> None:
    open_files.raise_limit()
    async with AsyncExitStack() as stack:
        transport = await stack.enter_async_context(connect(credentials))
        election_transport = await stack.enter_async_context(connect(credentials))
        controller = Controller(settings, transport, election_transport, Clock())
        ProcessCollector(registry=controller.metrics.registry)
        if port:
            listener = Listener(partial(_answer, controller), limits.METRICS_CONNECTIONS)
            stack.push_async_callback(listener.stop, 0.1)
            await listener.start(listen(host, port))
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, controller.stop)
        # A Deployment would only restart it, so in a pod it stays, idle.
        if not credentials.in_cluster:
            draining = asyncio.create_task(controller.drained.wait())
            draining.add_done_callback(lambda _: controller.stop())
            stack.callback(draining.cancel)
        # What the imports made lives for ever; collections need not walk it, nor come so often.
        gc.freeze()
        gc.set_threshold(20_000, 20, 20)
        gc.enable()
        await controller.run()


async def _answer(controller: Controller, request: BaseRequest) -> Response:
    if request.path not in ("/healthz", "/readyz", "/metrics"):
        return Response(status=404, text="there is only /healthz, /readyz and /metrics\n")
    if request.method not in ("GET", "HEAD"):
        return Response(status=405, text="use GET\n", headers={"Allow": "GET, HEAD"})
    if request.path == "/metrics":
        body = generate_latest(controller.metrics.registry)
        return Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})
    if request.path == "/readyz" and not controller.ready:
        return Response(status=503, text=_unready(controller.cluster))
    return Response(text="ok\n")


def _unready(cluster: Cluster) -> str:
    # The causes name namespaces, and this port asks for no credentials.
    kinds = ", ".join(sorted({watch.cache.kind.plural for watch in cluster.blind_watches}))
    return f"cannot watch {kinds}; the log says why\n" if kinds else "not ready; the log says why\n"
