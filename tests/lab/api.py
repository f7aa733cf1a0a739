"""A small Kubernetes client with the administrator's rights. Objects are plain dicts.

    await api.create({"kind": "ConfigMap", "metadata": {"name": "a"}})   # apiVersion is optional
    await api.get("pods", "a")                 # None if absent
    await api.list("pods", labels="a=b")
    await api.patch("pods", "a", {"status": {"phase": "Failed"}}, subresource="status")
    await api.delete("pods", "a", grace=0)

Calls use the client's own namespace unless given `namespace=`; a client with none lists them all.
It shares no code with the product, so that it can judge it.
"""

import asyncio
import base64
import copy
import json

import aiohttp

from tests.lab import pki
from tests.lab.layout import API_URL, lab_file

_GROUPS = {
    "v1": "pods services secrets configmaps serviceaccounts events resourcequotas limitranges "
    "endpoints *namespaces *nodes",
    "apps/v1": "deployments replicasets",
    "batch/v1": "jobs",
    "policy/v1": "poddisruptionbudgets",
    "coordination.k8s.io/v1": "leases",
    "discovery.k8s.io/v1": "endpointslices",
    "networking.k8s.io/v1": "ingresses networkpolicies *ingressclasses",
    "node.k8s.io/v1": "*runtimeclasses",
    "scheduling.k8s.io/v1": "*priorityclasses",
    "rbac.authorization.k8s.io/v1": "roles rolebindings *clusterroles *clusterrolebindings",
    "authorization.k8s.io/v1": "*subjectaccessreviews",
    "apiextensions.k8s.io/v1": "*customresourcedefinitions",
    "apiregistration.k8s.io/v1": "*apiservices",
    "admissionregistration.k8s.io/v1": "*validatingwebhookconfigurations "
    "*mutatingwebhookconfigurations *validatingadmissionpolicies "
    "*validatingadmissionpolicybindings",
    "gateway.networking.k8s.io/v1": "httproutes gateways referencegrants *gatewayclasses",
    "acme.cert-manager.io/v1": "challenges orders",
    "cert-manager.io/v1": "issuers certificates certificaterequests *clusterissuers",
    "acme-solver.io/v1alpha1": "solverchallenges rehearsals",
}
_VERSIONS = {word.lstrip("*"): group for group, words in _GROUPS.items() for word in words.split()}
_CLUSTER_WIDE = {word[1:] for words in _GROUPS.values() for word in words.split() if word[0] == "*"}


class ApiError(Exception):
    def __init__(self, status, message):
        super().__init__(f"{status}: {message}")
        self.status = status


def b64(data):
    return base64.b64encode(data.encode() if isinstance(data, str) else data).decode()


def plural(kind):
    kind = kind.lower()
    if kind.endswith("cy"):
        return kind[:-1] + "ies"
    return kind if kind in _VERSIONS else kind + ("es" if kind.endswith("s") else "s")


def owner_reference(owner):
    return {
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": owner["metadata"]["name"],
        "uid": owner["metadata"]["uid"],
        "controller": True,
        "blockOwnerDeletion": True,
    }


def write_kubeconfig(path, token, server=API_URL, namespace="default"):
    cluster = {"server": server, "certificate-authority-data": b64(pki.ca_pem())}
    context = {"cluster": "lab", "user": "lab", "namespace": namespace}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "lab",
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "lab", "user": {"token": token}}],
        "contexts": [{"name": "lab", "context": context}],
    }
    path.touch(0o600)
    path.write_text(json.dumps(config))
    return path


class Api:
    """Use as `async with Api() as api`. `user` is admin or node: the name in the audit log."""

    def __init__(self, user="admin"):
        self.namespace = None
        self.cluster_wide = []  # (resource, name) of what `create` made outside any namespace
        self._session = aiohttp.ClientSession(
            API_URL,
            headers={
                "Authorization": f"Bearer {lab_file(f'{user}.token').read_text()}",
                "User-Agent": f"lab-{user}",
            },
            connector=aiohttp.TCPConnector(ssl=pki.client_context(), limit=40),
            read_bufsize=2**21,
        )

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self._session.close()

    def within(self, namespace):
        """The same connection with another default namespace."""
        view = copy.copy(self)
        view.namespace = namespace
        return view

    def path(self, resource, name=None, namespace=None, subresource=None):
        version, namespace = _VERSIONS[resource], namespace or self.namespace
        scope = f"namespaces/{namespace}" if namespace and resource not in _CLUSTER_WIDE else None
        parts = [
            "/api" if version == "v1" else "/apis",
            version,
            scope,
            resource,
            name,
            subresource,
        ]
        return "/".join(filter(None, parts))

    async def request(self, method, path, body=None, content_type="application/json", **params):
        params = {key: value for key, value in params.items() if value is not None}
        data = None if body is None else json.dumps(body)
        headers = {"Content-Type": content_type}
        for _ in range(60):
            async with self._session.request(
                method, path, data=data, params=params, headers=headers
            ) as reply:
                result = await (reply.json() if "json" in reply.content_type else reply.text())
            # A new CRD answers 429 for a moment; an eviction that a budget forbids does for ever.
            if reply.status != 429 or path.endswith("/eviction"):
                break
            await asyncio.sleep(0.5)
        if reply.status >= 400:
            raise ApiError(reply.status, result["message"] if isinstance(result, dict) else result)
        return result

    async def _unless_absent(self, method, path, body=None, **params):
        try:
            return await self.request(method, path, body, **params)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def get(self, resource, name, namespace=None):
        return await self._unless_absent("GET", self.path(resource, name, namespace))

    async def list(self, resource, namespace=None, labels=None, fields=None):
        path = self.path(resource, namespace=namespace)
        found = await self.request("GET", path, labelSelector=labels, fieldSelector=fields)
        kind = {"apiVersion": found["apiVersion"], "kind": found["kind"].removesuffix("List")}
        return [kind | item for item in found["items"]]

    def _locate(self, body):
        resource = plural(body["kind"])
        body = {"apiVersion": _VERSIONS[resource], **body}
        return resource, body["metadata"].get("name"), body["metadata"].get("namespace"), body

    async def create(self, body, manager=None):
        """Create an object. A `status` in it is then written through the subresource."""
        resource, _, namespace, body = self._locate(body)
        path = self.path(resource, namespace=namespace)
        made = await self.request("POST", path, body, fieldManager=manager)
        name = made["metadata"].get("name")
        if name and resource in _CLUSTER_WIDE:
            self.cluster_wide.append((resource, name))
        if body.get("status"):
            status = {"status": body["status"]}
            return await self.patch(resource, name, status, namespace, "status", manager)
        return made

    async def apply(self, body, manager="lab"):
        resource, name, namespace, body = self._locate(body)
        path, style = self.path(resource, name, namespace), "application/apply-patch+yaml"
        return await self.request("PATCH", path, body, style, fieldManager=manager, force="true")

    async def replace(self, body, subresource=None, manager=None):
        resource, name, namespace, body = self._locate(body)
        path = self.path(resource, name, namespace, subresource)
        return await self.request("PUT", path, body, fieldManager=manager)

    async def patch(self, resource, name, patch, namespace=None, subresource=None, manager=None):
        """A dict is a merge patch, and a list a JSON patch."""
        style = f"application/{'json' if isinstance(patch, list) else 'merge'}-patch+json"
        path = self.path(resource, name, namespace, subresource)
        return await self.request("PATCH", path, patch, style, fieldManager=manager)

    async def delete(self, resource, name=None, namespace=None, grace=None, **options):
        """Delete one object, or with no name all in the namespace. Absence is no error."""
        assert name or (resource not in _CLUSTER_WIDE and (namespace or self.namespace))
        # Kubernetes 1.25 cannot delete a collection unless the options name their kind.
        options |= {"apiVersion": "v1", "kind": "DeleteOptions", "gracePeriodSeconds": grace}
        return await self._unless_absent("DELETE", self.path(resource, name, namespace), options)

    async def evict(self, pod, namespace=None):
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        await self.request("POST", self.path("pods", pod, namespace, "eviction"), body)

    async def secret(self, name, values, namespace=None):
        """Create or update a Secret from plain strings or bytes."""
        data = {key: b64(value) for key, value in values.items()}
        metadata = {"name": name, "namespace": namespace or self.namespace}
        return await self.apply({"kind": "Secret", "metadata": metadata, "data": data})

    async def token(self, service_account, namespace=None):
        path = self.path("serviceaccounts", service_account, namespace, "token")
        reply = await self.request("POST", path, {"spec": {"expirationSeconds": 86400}})
        return reply["status"]["token"]

    async def watch(self, resource, namespace=None, labels=None):
        """Yield (event type, object), first for what exists, until the server ends the watch."""
        async with self._session.get(
            self.path(resource, namespace=namespace),
            # With no version the server's cache must prove itself fresh, which Debian's etcd is too
            # old to help with.
            params={"watch": "1", "resourceVersion": "0", "labelSelector": labels or ""},
            timeout=aiohttp.ClientTimeout(),
        ) as reply:
            if reply.status != 200:
                raise ApiError(reply.status, await reply.text())
            async for line in reply.content:
                event = json.loads(line)
                if event["type"] == "ERROR":
                    raise ApiError(event["object"]["code"], event["object"]["message"])
                yield event["type"], event["object"]
