"""A cert-manager webhook solver, registered with the lab's API server as a real APIService.

Like many in use, it keeps one value at a name: Present replaces the set, and CleanUp deletes it.
"""

import ssl

from aiohttp import web

from tests.lab import pki
from tests.lab.api import b64
from tests.lab.layout import lab_file, next_number, spare_address
from tests.lab.tenant import has_condition
from tests.lab.waiting import eventually
from tests.lab.zones import Zones


class WebhookSolver:
    """`calls` are (user, request). While `failure` is set, it answers with that."""

    name = "bind"

    def __init__(self, api):
        self.group = f"acme{next_number()}.example.test"
        self.calls = []
        self.failure = None
        self._api = api

    def solver(self, **fields):
        return {"dns01": {"webhook": {"groupName": self.group, "solverName": self.name} | fields}}

    async def __aenter__(self):
        app, host = web.Application(), spare_address()
        app.router.add_get(f"/apis/{self.group}/v1alpha1", self._discovery)
        app.router.add_post(f"/apis/{self.group}/v1alpha1/{self.name}", self._solve)
        tls = pki.server_context(f"webhook.{self._api.namespace}.svc")
        tls.load_verify_locations(lab_file("front-proxy-ca.crt"))
        tls.verify_mode = ssl.CERT_REQUIRED
        self._runner = web.AppRunner(app, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, host, 8443, ssl_context=tls).start()
        await self._register(host)
        return self

    async def __aexit__(self, *_):
        # A dead APIService would stall the deletion of every namespace.
        await self._api.delete("apiservices", f"v1alpha1.{self.group}")
        await self._runner.cleanup()

    async def _register(self, host):
        api, name = self._api, f"v1alpha1.{self.group}"
        ports = [{"name": "https", "port": 443, "targetPort": 8443}]
        await api.create(
            {"kind": "Service", "metadata": {"name": "webhook"}, "spec": {"ports": ports}}
        )
        # Older API servers read only Endpoints. Newer ones read the slice that mirrors them.
        subset = {"addresses": [{"ip": host}], "ports": [{"name": "https", "port": 8443}]}
        await api.create(
            {"kind": "Endpoints", "metadata": {"name": "webhook"}, "subsets": [subset]}
        )
        spec = {
            "group": self.group,
            "version": "v1alpha1",
            "groupPriorityMinimum": 1000,
            "versionPriority": 15,
            "caBundle": b64(pki.ca_pem()),
            "service": {"namespace": api.namespace, "name": "webhook"},
        }
        await api.create({"kind": "APIService", "metadata": {"name": name}, "spec": spec})

        async def available():
            service = await api.get("apiservices", name)
            assert has_condition(service, "Available"), service["status"]
            return True

        await eventually(available)

    async def _discovery(self, request):
        resource = {"name": self.name, "singularName": self.name, "namespaced": False}
        return web.json_response(
            {
                "kind": "APIResourceList",
                "apiVersion": "v1",
                "groupVersion": f"{self.group}/v1alpha1",
                "resources": [resource | {"kind": "ChallengePayload", "verbs": ["create"]}],
            }
        )

    async def _solve(self, request):
        payload = await request.json()
        assert payload["apiVersion"] == "webhook.acme.cert-manager.io/v1alpha1"
        call = payload["request"]
        self.calls.append((request.headers["X-Remote-User"], call))
        response = {"uid": call["uid"], "success": not self.failure}
        if self.failure:
            response["status"] = {"status": "Failed", "message": self.failure}
        else:
            values = {"Present": [f'"{call["key"]}"'], "CleanUp": []}[call["action"]]
            await Zones().set(
                call["resolvedFQDN"], "TXT", *values, ttl=1, zone=call["resolvedZone"]
            )
        return web.json_response(payload | {"response": response}, status=201)
