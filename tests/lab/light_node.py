"""A kubelet without containers. It registers the nodes `lab` and `lab-tainted`.

The real scheduler binds pods to them; `light_pod` runs each. Only a pod with the node selector
TAINTED_POOL and a toleration of the key TAINT lands on the second node.

The annotation MANUAL, on a pod or on its namespace, makes the node leave the pod as it is: it
starts and stops nothing and writes no status, so a test can write its own, or have the pod stay
Terminating. A program that already runs goes on until the Pod object is gone.
"""

import asyncio
import itertools
from contextlib import suppress
from datetime import UTC, datetime

import aiohttp

from tests.lab.api import Api, ApiError
from tests.lab.layout import NODE_IP, lab_file
from tests.lab.light_pod import LightPod, timestamp

MANUAL = "lab.test/manual"
TAINT = "lab.test/dedicated"
TAINTED_POOL = {"lab.test/pool": "tainted"}
_NODES = {"lab": ({}, []), "lab-tainted": (TAINTED_POOL, [{"key": TAINT, "effect": "NoSchedule"}])}
_API_TROUBLE = (ApiError, aiohttp.ClientError, OSError)


def _is_manual(thing):
    return MANUAL in thing["metadata"].get("annotations", {})


async def serve():
    lab_file("log/pods").mkdir(exist_ok=True)
    async with Api("node") as api, asyncio.TaskGroup() as tasks:
        node = _Node(api, tasks)
        await node.register()
        tasks.create_task(node.keep_alive())
        tasks.create_task(node.follow("namespaces", node.on_namespace))
        tasks.create_task(node.follow("pods", node.on_pod))


class _Node:
    def __init__(self, api, tasks):
        self._api, self._tasks = api, tasks
        self._pods = {}
        self._manual_namespaces = set()
        self._addresses = itertools.cycle(
            f"10.244.{high}.{low}" for high in range(1, 255) for low in range(1, 255)
        )

    async def register(self):
        room = {"cpu": "20000", "memory": "20Ti", "ephemeral-storage": "20Ti", "pods": "20000"}
        ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": timestamp()}
        status = {
            "capacity": room,
            "allocatable": room,
            "conditions": [ready],
            "addresses": [{"type": "InternalIP", "address": NODE_IP}],
        }
        for name, (labels, taints) in _NODES.items():
            labels = labels | {"kubernetes.io/os": "linux", "kubernetes.io/hostname": name}
            metadata = {"name": name, "labels": labels}
            await self._api.apply(
                {"kind": "Node", "metadata": metadata, "spec": {"taints": taints}}
            )
            await self._api.patch("nodes", name, {"status": status}, subresource="status")

    async def keep_alive(self):
        while True:
            now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
            for name in _NODES:
                metadata = {"name": name, "namespace": "kube-node-lease"}
                spec = {"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": now}
                with suppress(*_API_TROUBLE):
                    await self._api.apply({"kind": "Lease", "metadata": metadata, "spec": spec})
                    node = await self._api.get("nodes", name)
                    if node["status"]["conditions"][0]["status"] != "True":
                        await self.register()
            await asyncio.sleep(10)

    async def follow(self, resource, handle):
        while True:
            with suppress(*_API_TROUBLE):
                async for event, thing in self._api.watch(resource):
                    handle(event == "DELETED", thing)
            await asyncio.sleep(0.5)
            with suppress(*_API_TROUBLE):
                await self._forget_vanished_pods()

    async def _forget_vanished_pods(self):
        known = set(self._pods)
        for uid in known - {pod["metadata"]["uid"] for pod in await self._api.list("pods")}:
            if pod := self._pods.pop(uid, None):
                pod.update(None)

    def on_namespace(self, deleted, namespace):
        name = namespace["metadata"]["name"]
        if _is_manual(namespace) and not deleted:
            self._manual_namespaces.add(name)
        elif name in self._manual_namespaces:
            self._manual_namespaces.remove(name)
            for pod in self._pods.values():
                pod.changed.set()

    def on_pod(self, deleted, pod):
        uid = pod["metadata"]["uid"]
        if uid in self._pods:
            (self._pods.pop(uid) if deleted else self._pods[uid]).update(None if deleted else pod)
        elif not deleted and pod["spec"].get("nodeName") in _NODES:
            self._pods[uid] = LightPod(self._api, pod, next(self._addresses))
            self._tasks.create_task(self._tend(self._pods[uid]))

    async def _tend(self, pod):
        while thing := pod.latest:
            pod.changed.clear()
            delay = None
            if not (_is_manual(thing) or thing["metadata"]["namespace"] in self._manual_namespaces):
                try:
                    delay = await pod.step(thing)
                except _API_TROUBLE:
                    delay = 0.5
            with suppress(TimeoutError):
                await asyncio.wait_for(pod.changed.wait(), delay)
        await pod.stop(grace=0)
