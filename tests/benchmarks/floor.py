"""What no controller can beat: solver pods, Services and Ingresses made directly."""

import asyncio
import secrets
import time
from contextlib import aclosing

import aiohttp

from solvers.http01.objects import Blueprint, challenge_path
from solvers.model.challenge import Challenge, Source, Type, challenge_key
from solvers.model.http01_options import PodDefaults, read_http01_settings
from solvers.model.journal import Http01Entry
from tests.benchmarks.harness import until_machine_is_idle
from tests.lab.install import assert_nothing_left
from tests.lab.issuer import http01
from tests.lab.layout import CERT_MANAGER_IMAGE, NODE_IP
from tests.lab.tenant import has_condition
from tests.lab.waiting import eventually

_DEADLINE = 300


def _challenge(tenant, host):
    token = secrets.token_urlsafe(32)
    key = challenge_key(tenant.namespace, Type.HTTP01, host, token)
    identity = (Source.NATIVE, tenant.namespace, key, key, 0.0, key)
    return Challenge(*identity, Type.HTTP01, host, token, f"{token}.key", http01())


async def _create(tenant, challenge, image):
    settings = read_http01_settings(challenge.solver_config, {})
    defaults = PodDefaults(image, cert_manager_image=image == CERT_MANAGER_IMAGE)
    blueprint = Blueprint(challenge, settings, defaults, "floor")
    pod = blueprint.pod(settings.routing, Http01Entry())
    for kind, manifest in {
        "Pod": pod,
        "Service": blueprint.service(settings.routing, Http01Entry()),
        "Ingress": blueprint.ingress(settings.routing, pod["metadata"]["name"], Http01Entry()),
    }.items():
        del manifest["metadata"]["ownerReferences"]
        await tenant.create({"kind": kind, **manifest})


async def _all_ready(tenant, count):
    ready = set()
    while True:
        async with aclosing(tenant.watch("pods")) as events:
            async for _, pod in events:
                if has_condition(pod, "Ready"):
                    ready.add(pod["metadata"]["name"])
                if len(ready) == count:
                    return


async def _answers(challenge):
    async def right():
        url = f"http://{NODE_IP}{challenge_path(challenge.token)}"
        async with aiohttp.request("GET", url, headers={"Host": challenge.dns_name}) as reply:
            return await reply.text() == challenge.answer

    await eventually(right, _DEADLINE, longest_pause=0.2)


async def floor(bench, count, image):
    """Seconds until each has given one right answer through Traefik."""
    async with bench.tenant() as tenant, asyncio.timeout(_DEADLINE):
        challenges = [_challenge(tenant, host) for host in tenant.hosts(count)]
        await until_machine_is_idle()
        start = time.monotonic()
        await asyncio.gather(*(_create(tenant, challenge, image) for challenge in challenges))
        await _all_ready(tenant, count)
        for challenge in challenges:
            await _answers(challenge)
        seconds = time.monotonic() - start
        for resource in ("ingresses", "services", "pods"):
            await tenant.delete(resource)
        await assert_nothing_left(None, tenant, leases=False, timeout=_DEADLINE)
    return seconds
