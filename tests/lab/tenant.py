"""A namespace and a DNS domain of a test's own. A Tenant is an `Api` whose default it is."""

import asyncio
from contextlib import suppress

from tests.lab.api import Api, ApiError, write_kubeconfig
from tests.lab.layout import ZONE, next_number
from tests.lab.light_node import MANUAL
from tests.lab.waiting import eventually
from tests.lab.zones import Zones

SOLVER_OBJECTS = ("pods", "services", "ingresses", "httproutes")
_EMPTIED = (
    *("certificates", "orders", "challenges", "solverchallenges", "issuers", "secrets", "gateways"),
    *("rehearsals", "deployments", "jobs", *SOLVER_OBJECTS),
)


class Tenant(Api):
    def __init__(self, api):
        vars(self).update(vars(api))
        self.namespace = f"tenant-{next_number()}"
        self.domain = f"{self.namespace}.{ZONE}"

    async def open(self, labels=None):
        metadata = {"name": self.namespace, "labels": labels}
        await self.create({"kind": "Namespace", "metadata": metadata})
        # A TXT record below the domain would otherwise hide it from the zone's own wildcard.
        await Zones().point(self.domain)
        await Zones().point(self.host("*"))
        await eventually(lambda: self.get("serviceaccounts", "default"))
        return self

    def host(self, label):
        """A name of this tenant's that points at Traefik."""
        return f"{label}.{self.domain}"

    def hosts(self, count):
        return [self.host(f"host{number}") for number in range(count)]

    async def editors_kubeconfig(self, folder):
        """For someone with the `edit` role here, who may also read what cert-manager makes."""
        groups = ["cert-manager.io", "acme.cert-manager.io"]
        rules = [{"apiGroups": groups, "resources": ["*"], "verbs": ["get", "list", "watch"]}]
        await self.apply({"kind": "Role", "metadata": {"name": "reader"}, "rules": rules})
        for kind, name in (("Role", "reader"), ("ClusterRole", "edit")):
            binding = {
                "roleRef": {"kind": kind, "name": name},
                "subjects": [{"kind": "ServiceAccount", "name": "default"}],
            }
            await self.apply({"kind": "RoleBinding", "metadata": {"name": name}, **binding})
        token = await self.token("default")
        return write_kubeconfig(folder / self.namespace, token, namespace=self.namespace)

    async def leave_pods_alone(self, manual=True, pod=None):
        """Make the light node ignore one pod or all of this namespace's, or tend them again."""
        patch = {"metadata": {"annotations": {MANUAL: "true" if manual else None}}}
        await self.patch("pods" if pod else "namespaces", pod or self.namespace, patch)

    async def ready_pods(self, other_than=None):
        old = other_than and other_than["metadata"]["uid"]
        pods = [pod for pod in await self.list("pods") if pod["metadata"]["uid"] != old]
        live = [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]
        return [pod for pod in live if has_condition(pod, "Ready")]

    async def events(self, reason=None):
        return [e for e in await self.list("events") if reason in (None, e.get("reason"))]

    async def empty(self):
        """Delete what would keep the lab busy. Deleting the namespace costs ten times as much."""

        async def delete(resource):
            with suppress(ApiError):
                await self.delete(resource, grace=0, propagationPolicy="Background")

        await asyncio.gather(*map(delete, _EMPTIED))


def has_condition(thing, kind, status="True"):
    conditions = (thing or {}).get("status", {}).get("conditions", [])
    return any(each["type"] == kind and each["status"] == status for each in conditions)
