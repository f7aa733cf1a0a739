"""Akamai's Edge DNS v2 API for single record sets, behind an EdgeGrid gateway.

Like the real one, it takes no precondition on a write, and refuses one that overlaps another.
"""

import asyncio
import base64
import hashlib
import hmac
import re
import time
from datetime import UTC, datetime

from aiohttp import web

from tests.fakes.json_service import JsonService, Refusal, zone_holding
from tests.lab.bind import quoted

HEADER = re.compile(
    r"(EG1-HMAC-SHA256 client_token=(.+);access_token=(.+);timestamp=(.+);nonce=(.+);)"
    r"signature=(.+)"
)
GATEWAY = "-/pep-authn"


def problem(status, kind, detail, headers=None, service="authoritative-dns"):
    kind = f"https://problems.luna.akamaiapis.net/{service}/{kind}"
    return Refusal(status, {"type": kind, "status": status, "detail": detail}, headers)


def sign(key, message):
    return base64.b64encode(hmac.new(key, message, hashlib.sha256).digest())


class FakeAkamai(JsonService):
    rate_limit = (1000, 60)
    """Not documented; it is here to show the form of the refusal."""
    domain = "akab-test.luna.akamaiapis.net"
    client_token, access_token, client_secret = "akab-client", "akab-access", "c2VjcmV0IGtleQ=="

    def __init__(self, bind, host="127.0.0.1"):
        super().__init__(bind, host)
        self.zones = {}
        self.clock_skew = 0
        self.late_rivals = []
        """Functions to run, one just after each coming write."""
        self._nonces, self._busy = set(), set()

    @property
    def endpoints(self):
        return {"akamai": self.url}

    def add_zone(self, name):
        self.zones[name] = {}

    def seed(self, name, values, ttl):
        self.store(name, ttl, [quoted(value) for value in values])

    def store(self, name, ttl, rdata):
        zone = zone_holding(name, self.zones)
        self.zones[zone][name] = {"name": name, "type": "TXT", "ttl": ttl, "rdata": rdata}
        if not rdata:
            del self.zones[zone][name]
        self.publish(zone, name, ttl, rdata)

    def routes(self):
        return [web.route("*", "/config-dns/v2/zones/{zone}/names/{name}/types/TXT", self._handle)]

    def authenticate(self, request, body):
        match = HEADER.fullmatch(request.headers.get("Authorization", ""))
        if not match or match.group(2, 3) != (self.client_token, self.access_token):
            raise problem(401, "deny", "Invalid authorization client token", service=GATEWAY)
        unsigned, _, _, timestamp, nonce, signature = match.groups()
        sent = datetime.strptime(timestamp, "%Y%m%dT%H:%M:%S%z").timestamp()
        if abs(time.time() + self.clock_skew - sent) > 60:
            raise problem(400, "request-error", "Invalid timestamp", service=GATEWAY)
        hashed = base64.b64encode(hashlib.sha256(body).digest()).decode()
        content = hashed if request.method == "POST" and body else ""
        text = (
            f"{request.method}\thttp\t{request.host}\t{request.raw_path}\t\t{content}\t{unsigned}"
        )
        expected = sign(sign(self.client_secret.encode(), timestamp.encode()), text.encode())
        if signature.encode() != expected or nonce in self._nonces:
            raise problem(401, "deny", "The signature does not match", service=GATEWAY)
        self._nonces.add(nonce)

    def too_many(self, until):
        headers = {"Akamai-RateLimit-Next": datetime.fromtimestamp(until, UTC).isoformat()}
        return problem(429, "tooManyRequests", "Rate limit exceeded", headers)

    async def _handle(self, request):
        zone, name = request.match_info["zone"], request.match_info["name"]
        if zone not in self.zones:
            raise problem(404, "notFound", f"Zone {zone} does not exist")
        held = self.zones[zone].get(name)
        if request.method in ("GET", "DELETE") and not held:
            raise problem(404, "notFound", f"Record set {name} TXT does not exist")
        if request.method == "GET":
            return web.json_response(held)
        if zone in self._busy:
            raise problem(409, "concurrentZoneModification", "Please try your request again")
        body = {"ttl": 0, "rdata": []}
        if request.method != "DELETE":
            body = await self.json_of(request)
            self._validate(request.method, name, held, body)
        self._busy.add(zone)
        await asyncio.sleep(0.002)
        self._busy.remove(zone)
        self.store(name, body["ttl"], body["rdata"])
        if self.late_rivals:
            self.late_rivals.pop(0)()
        if request.method == "DELETE":
            return web.Response(status=204)
        return web.json_response(body, status=201 if request.method == "POST" else 200)

    def _validate(self, method, name, held, body):
        if set(body) != {"name", "type", "ttl", "rdata"} or body["name"] != name:
            raise problem(400, "badRequest", "The body does not match the URL")
        rdata = body["rdata"]
        if not rdata or len(set(rdata)) != len(rdata) or not all(r[0] == '"' for r in rdata):
            raise problem(400, "badRequest", "Invalid rdata")
        if self.has_cname(name):
            raise problem(409, "conflict", "A CNAME cannot share its name with other records")
        if method == "POST" and held:
            raise problem(409, "duplicateRecordSet", f"Duplicate record set found with name {name}")
        if method == "PUT" and not held:
            raise problem(400, "badRequest", "Record does not exist")
