"""The responder of an Install or a Release, on either node.

install = await new_install(tenant, http01=standing(tenant))    # or {"responder": "shared"}
await install.responder.ready()
await install.responder.answers(challenge, "standing")          # each replica's body or status
"""

import time

import aiohttp

from tests.lab.api import write_kubeconfig
from tests.lab.layout import INGRESS_CLASS, spare_address
from tests.lab.processes import Process
from tests.lab.waiting import eventually, rolled_out

NAME = "acme-solver-responder"
_PORTS = {"standing": 8089, "shared": 8090}
_LABELS = "app.kubernetes.io/component=responder"


def standing(tenant, **more):
    """Chart values: a standing Ingress for the tenant's names alone, and its right to use it."""
    names = [tenant.host("*")]
    return {
        "responder": "standing",
        "standing": [{"domains": names, "namespaces": [tenant.namespace]}],
        "standingIngress": {"enabled": True, "className": INGRESS_CLASS, "hosts": names},
    } | more


async def ask(address, challenge, host=None):
    """The body of the answer, or the status if it is not 200."""
    spec = challenge["spec"]
    url = f"http://{address}/.well-known/acme-challenge/{spec['token']}"
    async with aiohttp.request("GET", url, headers={"Host": host or spec["dnsName"]}) as reply:
        return await reply.text() if reply.status == 200 else reply.status


async def lead_to(api, service, address, port, port_name="", pod=None):
    """Give a Service one more ready endpoint."""
    endpoint = {"addresses": [address], "conditions": {"ready": True}}
    await api.create(
        {
            "kind": "EndpointSlice",
            "metadata": {"name": service, "labels": {"kubernetes.io/service-name": service}},
            "addressType": "IPv4",
            "ports": [{"name": port_name, "port": port}],
            "endpoints": [endpoint | ({"targetRef": {"kind": "Pod", "name": pod}} if pod else {})],
        }
    )


class Responder:
    def __init__(self, api):
        self._api = api
        self.user = f"system:serviceaccount:{api.namespace}:{NAME}"

    async def ready(self):
        await rolled_out(self._api, NAME)

    async def pods(self):
        """Those that are not leaving."""
        pods = await self._api.list("pods", labels=_LABELS)
        return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]

    async def restart(self):
        """Begin a rolling restart."""
        stamp = {"annotations": {"lab.test/restarted": str(time.time())}}
        await self._api.patch("deployments", NAME, {"spec": {"template": {"metadata": stamp}}})

    async def answers(self, challenge, way, host=None):
        addresses = [f"{pod['status']['podIP']}:{_PORTS[way]}" for pod in await self.pods()]
        return {await ask(address, challenge, host) for address in addresses}

    async def add_replica(self, via, folder):
        """A process that is counted as the ready pod `third`, and reaches the API through `via`."""
        token, host = await self._api.token(NAME), spare_address()
        kubeconfig = write_kubeconfig(folder / "third", token, via.url, self._api.namespace)
        command = [
            "acme-solver",
            "responder",
            f"--kubeconfig={kubeconfig}",
            f"--listen-host={host}",
        ]
        replica = Process(command, folder / "third.log")
        replica.address, replica.close = f"{host}:{_PORTS['standing']}", replica.kill
        await eventually(lambda: replica.check_running() or "Answering" in replica.log)
        await lead_to(self._api, NAME, host, _PORTS["standing"], "http", pod="third")
        return replica

    async def tokens(self):
        """The answers that its ConfigMaps hold."""
        pages = await self._api.list("configmaps", labels="app.kubernetes.io/name=acme-solver")
        return [answer for page in pages for answer in page.get("data", {}).values()]

    async def remove(self):
        for resource in ("deployments", "ingresses", "httproutes"):
            await self._api.delete(resource, NAME, propagationPolicy="Background")
        await self._api.delete("replicasets", propagationPolicy="Background")
        for pod in await self._api.list("pods", labels=_LABELS):
            await self._api.delete("pods", pod["metadata"]["name"], grace=0)
