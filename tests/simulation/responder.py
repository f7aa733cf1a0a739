"""A model of the responder's Deployment, with the product's own look-up in each replica."""

import asyncio
from dataclasses import dataclass

import msgspec

from solvers.http01.fetch import Failure, FetchFailed, Page
from solvers.http01.replica import LiveTokens
from solvers.model.resources import ConfigMap
from solvers.model.ways import RESPONDER, RESPONDER_PORTS, TOKEN_PAGES, Way
from tests.simulation.checks.journals import LEASE_NAMESPACE
from tests.simulation.cluster import PATH, is_bridge, owner, uid
from tests.simulation.loop import PROCESS

# The manual's limit on how long a replica answers after it is told to stop.
_FAREWELL = 45
_WAYS = {port: way for way, port in RESPONDER_PORTS.items()}


@dataclass(eq=False)
class Pod:
    address: str
    tokens: LiveTokens
    ready: bool = False
    deaf_until: float = 0.0


class Responder:
    def __init__(self, world):
        self.pods = {}
        """Those that answer, by address."""
        self._world, self._api = world, world.api
        self._made = 0
        self._slice = None
        self._told_at = {}

    def install(self):
        for name in TOKEN_PAGES:
            self._api.create(
                "configmaps", {"metadata": {"namespace": LEASE_NAMESPACE, "name": name}}
            )
        labels = {"kubernetes.io/service-name": RESPONDER}
        metadata = {"namespace": LEASE_NAMESPACE, "name": RESPONDER, "labels": labels}
        self._slice = self._api.create("endpointslices", {"metadata": metadata})
        self._api.observers.append(self._on_change)
        for _ in range(2):
            self.set_ready(self.start(), True)

    def start(self):
        self._made += 1
        address = f"10.0.0.{self._made}"
        pod = self.pods[address] = Pod(address, LiveTokens(None))
        for page in self._api.all("configmaps"):
            self._deliver(pod, page)
        self._publish()
        return pod

    def set_ready(self, pod, ready):
        pod.ready = ready
        self._publish()

    def ready(self):
        return [pod for pod in self.pods.values() if pod.ready]

    def stop(self, pod):
        self.set_ready(pod, False)
        self._world.faults.later(_FAREWELL, self.kill, pod, "outstayed by a route")

    def kill(self, pod, how="killed"):
        if self.pods.pop(pod.address, None):
            if self._world.ingress.leads_to(pod.address):
                self.disturb(f"a replica is {how}")
            self._world.faults.later(1, self._publish)

    def disturb(self, what):
        for authorization in self._world.ca.authorizations.values():
            self._world.disturbances.note(authorization, what, max(self._world.ingress.lags) + 3)

    def answer(self, address, port, host, token):
        if not (pod := self.pods.get(address)):
            return 502, ""
        found = pod.tokens.find(_WAYS[port], token, host)
        return (200, found[1].decode()) if found else (404, "")

    def tokens(self):
        return [
            each for page in self._api.all("configmaps") for each in page.get("data", {}).values()
        ]

    def _publish(self):
        endpoints = [
            {"addresses": [pod.address], "conditions": {"ready": pod.ready}}
            for pod in self.pods.values()
        ]
        ports = [{"port": RESPONDER_PORTS[Way.STANDING]}]
        self._api.change("endpointslices", self._slice, {"endpoints": endpoints, "ports": ports})

    def _deliver(self, pod, page):
        pod.tokens.take_in(None, msgspec.convert(page, ConfigMap))

    def _on_change(self, plural, old, new):
        world = self._world
        if plural == "configmaps":
            for pod in self.pods.values():
                # In order, as on one watch.
                due = max(world.loop.now + world.delay(0.002, 0.002, 0.3), pod.deaf_until)
                due = self._told_at[pod] = max(due, self._told_at.get(pod, 0)) + 1e-6
                world.loop.after(due - world.loop.now, self._deliver, pod, new)
        elif plural == "services" and not new and is_bridge(old):
            world.loop.after(world.delay(0.01, 1), self._collect)
        elif plural == "endpointslices" and not old:
            world.loop.after(1, self._collect)

    def _collect(self):
        services = set(map(uid, self._api.all("services")))
        for found in self._api.all("endpointslices"):
            if owner(found) and owner(found) not in services:
                self._api.delete("endpointslices", found)


async def fetch(url, dial, timeout):
    """In place of the one with which the controller asks each replica."""
    responder = PROCESS.get().world.responder
    await asyncio.sleep(0.001)
    status, body = responder.answer(dial.host, dial.port, url.hostname, url.path.removeprefix(PATH))
    if status == 502:
        raise FetchFailed(Failure.REFUSED)
    return Page(status, body=body.encode())
