"""Azure: Entra ID's token call, the instance metadata service, and record sets in ARM."""

import math
import secrets
import time
import uuid
from typing import NamedTuple

from aiohttp import web

from tests.fakes.json_service import JsonService, Refusal, zone_holding
from tests.lab.bind import quoted


class Kind(NamedTuple):
    version: str
    ttl: str
    records: str


KINDS = {
    "dnsZones": Kind("2018-05-01", "TTL", "TXTRecords"),
    "privateDnsZones": Kind("2024-06-01", "ttl", "txtRecords"),
}
JWT_BEARER = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"


def arm_error(status, code, message, headers=None):
    return Refusal(status, {"error": {"code": code, "message": message}}, headers)


def dns_error(status, code, message):
    return Refusal(status, {"code": code, "message": message})


def login_error(status, text):
    text += f" Trace ID: {uuid.uuid4()} Correlation ID: {uuid.uuid4()} Timestamp: {time.ctime()}"
    return Refusal(status, {"error": "invalid_client", "error_description": text})


class FakeAzure(JsonService):
    rate_limit = (200, 60)
    subscription, tenant, client_id, workload_id, node_id = (
        str(uuid.UUID(int=n)) for n in range(5)
    )
    resource_group = "dns_(prod)"
    node_resource_id = f"/subscriptions/{subscription}/resourceGroups/rg/userAssignedIdentities/id"
    client_secret = "s3cr~t+&=value"

    def __init__(self, bind, host="127.0.0.1"):
        super().__init__(bind, host)
        self.zones = {kind: {} for kind in KINDS}
        self.audience = "https://management.core.windows.net/"
        self.assertion = "a.service-account.token"
        self.token_lifetime = 3599
        self.contributors = {self.client_id, self.workload_id, self.node_id, "system"}
        self.tokens = {}
        """The identity behind each token that was given out."""

    @property
    def endpoints(self):
        return {
            f"azure-{part}": f"{self.url}/{part}" for part in ("login", "management", "metadata")
        }

    def add_zone(self, name, kind="dnsZones"):
        self.zones[kind][name] = {}

    def seed(self, name, values, ttl, kind="dnsZones", **more):
        """A value may be a list of strings."""
        zone, spelling = zone_holding(name, self.zones[kind]), KINDS[kind]
        entries = [{"value": [v] if isinstance(v, str) else v} for v in values]
        relative = "@" if name == zone else name.removesuffix(f".{zone}")
        self._store(kind, zone, relative, {spelling.ttl: ttl, spelling.records: entries, **more})

    def routes(self):
        record_set = (
            "/management/subscriptions/{subscription}/resourceGroups/{group}/providers"
            "/Microsoft.Network/{kind:dnsZones|privateDnsZones}/{zone}/TXT/{name}"
        )
        return [
            web.post("/login/{tenant}/oauth2/v2.0/token", self._login),
            web.get("/metadata/metadata/identity/oauth2/token", self._metadata),
            web.route("*", record_set, self._record_set),
        ]

    def counts(self, request):
        return request.path.startswith("/management") and request.method != "GET"

    def too_many(self, until):
        headers = {"Retry-After": str(math.ceil(until - time.time()))}
        return arm_error(429, "TooManyRequests", "The request is being throttled.", headers)

    def authenticate(self, request, body):
        if request.path.startswith("/management"):
            who = self.tokens.get(request.headers.get("Authorization", "").removeprefix("Bearer "))
            if not who:
                raise arm_error(401, "InvalidAuthenticationToken", "The access token is invalid.")
            if who not in self.contributors:
                message = f"The client '{who}' does not have authorization to perform this action."
                raise arm_error(403, "AuthorizationFailed", message)

    async def _login(self, request):
        form = await request.post()
        if request.match_info["tenant"] != self.tenant:
            raise login_error(400, "AADSTS90002: Tenant not found.")
        if form.get("grant_type") != "client_credentials":
            raise login_error(400, "AADSTS70003: Unsupported grant type.")
        if form.get("scope") != f"{self.audience}/.default":
            raise login_error(400, "AADSTS500011: The resource principal was not found.")
        who = form.get("client_id")
        if "client_secret" in form:
            if (who, form["client_secret"]) != (self.client_id, self.client_secret):
                raise login_error(401, "AADSTS7000215: Invalid client secret provided.")
        else:
            proof = who, form.get("client_assertion_type"), form.get("client_assertion")
            if proof != (self.workload_id, JWT_BEARER, self.assertion):
                raise login_error(401, "AADSTS700213: No matching federated identity record found.")
        return self._grant(who, self.token_lifetime)

    async def _metadata(self, request):
        query = dict(request.query)
        fixed = request.headers.get("Metadata"), query.pop("api-version"), query.pop("resource")
        known = [{}, {"client_id": self.node_id}, {"msi_res_id": self.node_resource_id}]
        if fixed != ("true", "2018-02-01", self.audience) or query not in known:
            body = {"error": "invalid_request", "error_description": "Identity not found"}
            raise Refusal(400, body)
        # This service sends its numbers as strings.
        return self._grant(self.node_id if query else "system", str(self.token_lifetime))

    def _grant(self, who, lifetime):
        token = secrets.token_urlsafe()
        self.tokens[token] = who
        return web.json_response(
            {"token_type": "Bearer", "access_token": token, "expires_in": lifetime}
        )

    async def _record_set(self, request):
        kind, zone, name = self._locate(request)
        properties = (await self.json_of(request))["properties"] if request.method == "PUT" else {}
        held = self.zones[kind][zone].get(name)
        if request.method == "GET":
            if not held:
                raise dns_error(404, "NotFound", f"The resource record '{name}' does not exist.")
            return web.json_response(held)
        etag = held["etag"] if held else None
        if request.headers.get("If-Match", etag) != etag or (
            held and request.headers.get("If-None-Match") == "*"
        ):
            raise dns_error(412, "PreconditionFailed", f"The record set {name} has been modified.")
        if request.method == "DELETE":
            self._store(kind, zone, name, None)
            return web.Response(status=200 if held else 204)
        self._validate(KINDS[kind], f"{name}.{zone}".removeprefix("@."), properties)
        self._store(kind, zone, name, properties)
        return web.json_response(self.zones[kind][zone][name], status=200 if held else 201)

    def _locate(self, request):
        at = request.match_info
        if request.query.get("api-version") != KINDS[at["kind"]].version:
            raise arm_error(400, "NoRegisteredProviderFound", "The api-version is not supported.")
        if at["subscription"] != self.subscription:
            raise arm_error(404, "SubscriptionNotFound", "The subscription could not be found.")
        if at["group"] != self.resource_group:
            raise arm_error(404, "ResourceGroupNotFound", "The resource group could not be found.")
        if at["zone"] not in self.zones[at["kind"]]:
            raise arm_error(404, "ParentResourceNotFound", "The parent resource was not found.")
        return at["kind"], at["zone"], at["name"]

    def _validate(self, spelling, name, properties):
        if set(properties) - {"metadata"} != {spelling.ttl, spelling.records}:
            raise dns_error(400, "BadRequest", "The record set's properties are invalid.")
        entries = [tuple(entry["value"]) for entry in properties[spelling.records]]
        if len(set(entries)) != len(entries):
            raise dns_error(400, "BadRequest", "The list of records may not hold duplicates.")
        if len(entries) > 20:
            raise dns_error(400, "BadRequest", "The record set may hold at most 20 records.")
        if self.has_cname(name):
            raise dns_error(409, "Conflict", "A CNAME record with the same name already exists.")

    def _store(self, kind, zone, name, properties):
        full_name, spelling = f"{name}.{zone}".removeprefix("@."), KINDS[kind]
        self.zones[kind][zone].pop(name, None)
        ttl, rdata = 0, []
        if properties:
            read_only = {"fqdn": f"{full_name}.", "provisioningState": "Succeeded"}
            stored = {"name": name, "etag": str(uuid.uuid4()), "properties": properties | read_only}
            self.zones[kind][zone][name] = stored
            ttl = properties[spelling.ttl]
            rdata = [" ".join(map(quoted, e["value"])) for e in properties[spelling.records]]
        self.publish(zone, full_name, ttl, rdata)
