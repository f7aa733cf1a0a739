"""The controller as a process: its connections, health and metrics endpoints, and signals."""

import asyncio
import gc
import signal
from contextlib import AsyncExitStack

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, ProcessCollector, generate_latest

from solvers.clock import Clock
from solvers.controller.app import Controller
from solvers.controller.settings import Settings
from solvers.http01.sockets import listen
from solvers.kube.connection import Credentials, connect


async def run(settings: Settings, credentials: Credentials, host: str, port: int) -> None:
    async with AsyncExitStack() as stack:
        transport = await stack.enter_async_context(connect(credentials))
        election_transport = await stack.enter_async_context(connect(credentials))
        controller = Controller(settings, transport, election_transport, Clock())
        ProcessCollector(registry=controller.metrics.registry)
        if port:
            runner = web.AppRunner(endpoints(controller), access_log=None, shutdown_timeout=0.1)
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            for socket in listen(host, port):
                await web.SockSite(runner, socket).start()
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
        await controller.run()


def endpoints(controller: Controller) -> web.Application:
    async def healthy(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def ready(_: web.Request) -> web.Response:
        if controller.ready:
            return web.Response(text="ok\n")
        return web.Response(status=503, text="the caches are not filled yet\n")

    async def metrics(_: web.Request) -> web.Response:
        body = generate_latest(controller.metrics.registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    app = web.Application()
    app.add_routes(
        [web.get("/healthz", healthy), web.get("/readyz", ready), web.get("/metrics", metrics)]
    )
    return app
