"""Situations that many HTTP-01 tests start from."""

import asyncio
import json
import zlib
from contextlib import asynccontextmanager, suppress

import aiohttp
from aiohttp import web

from solvers.http01.objects import SOLVER_LABEL, challenge_path
from solvers.model.challenge import challenge_key, object_name
from solvers.model.journal import ANNOTATION
from tests.lab import pki
from tests.lab.api import owner_reference
from tests.lab.layout import IMAGE, NODE_IP, next_number, spare_address
from tests.lab.waiting import eventually
from tests.lab.zones import Zones


def uid(thing):
    return thing["metadata"]["uid"]


def name_for(challenge):
    namespace, spec = challenge["metadata"]["namespace"], challenge["spec"]
    return object_name(challenge_key(namespace, spec["type"], spec["dnsName"], spec["token"]))


def solver_name(order):
    return name_for(order.challenge)


async def stalled(issuer, count=1, address=None, **options):
    """An order whose names point at a closed port, so that it waits until `mend`."""
    tenant = options.get("tenant", issuer.tenant)
    group = f"stalled{next_number()}"
    await Zones().point(tenant.host(f"*.{group}"), address or spare_address())
    return await issuer.order(*(tenant.host(f"n{n}.{group}") for n in range(count)), **options)


async def mend(order):
    await Zones().point("*." + order.names[0].partition(".")[2])


async def ready_pod(tenant, other_than=None):
    """Waits until the namespace has exactly one pod, and that is ready."""

    async def only_one():
        pods, ready = await tenant.list("pods"), await tenant.ready_pods()
        assert len(pods) == len(ready) == 1, [pod["metadata"]["name"] for pod in pods]
        return (not other_than or uid(ready[0]) != uid(other_than)) and ready[0]

    return await eventually(only_one)


async def routed(order):
    """Waits until Traefik gives the answer. Skipped time does not hurry it, so call this first."""
    spec = order.challenge["spec"]

    async def answers():
        url = f"http://{NODE_IP}{challenge_path(spec['token'])}"
        async with aiohttp.request("GET", url, headers={"Host": spec["dnsName"]}) as reply:
            return await reply.text() == spec["key"]

    await eventually(answers)


async def journal(install):
    (lease,) = await install.leases()
    return json.loads(lease["metadata"]["annotations"][ANNOTATION])


def foreign_pod(challenge, name, image=IMAGE, **metadata):
    """A solver pod for this Challenge as cert-manager would make it."""
    spec = challenge["spec"]
    labels = {
        "acme.cert-manager.io/http-domain": str(zlib.adler32(spec["dnsName"].encode())),
        "acme.cert-manager.io/http-token": str(zlib.adler32(spec["token"].encode())),
        SOLVER_LABEL: "true",
    }
    flags = [f"--domain={spec['dnsName']}", f"--token={spec['token']}", f"--key={spec['key']}"]
    container = {"name": "acmesolver", "image": image, "args": ["respond", *flags]}
    owned = {"name": name, "labels": labels, "ownerReferences": [owner_reference(challenge)]}
    return {"kind": "Pod", "metadata": owned | metadata, "spec": {"containers": [container]}}


@asynccontextmanager
async def website(handler, address=None, port=80, tls=False):
    """A web server at an address of the lab's. Yields the address."""
    address = address or spare_address()
    runner = web.ServerRunner(web.Server(handler), shutdown_timeout=0.05)
    await runner.setup()
    try:
        context = pki.server_context("some-other-name.test") if tls else None
        await web.TCPSite(runner, address, port, ssl_context=context).start()
        yield address
    finally:
        await runner.cleanup()


async def through_traefik(request):
    url, host = f"http://{NODE_IP}{request.path}", request.host.removesuffix(":80")
    async with aiohttp.request("GET", url, headers={"Host": host}) as reply:
        return web.Response(status=reply.status, body=await reply.read())


@asynccontextmanager
async def load_balancer(backend_for):
    """Passes a connection on to `await backend_for(reader)`, or drops it. Yields its address."""

    async def pipe(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def serve(reader, writer):
        with suppress(OSError, asyncio.IncompleteReadError):
            if backend := await backend_for(reader):
                back_reader, back_writer = await asyncio.open_connection(backend, 80)
                await asyncio.gather(pipe(reader, back_writer), pipe(back_reader, writer))
        writer.close()

    address = spare_address()
    server = await asyncio.start_server(serve, address, 80)
    try:
        yield address
    finally:
        server.close()
