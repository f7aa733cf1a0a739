"""DigitalOcean's v2 API for domain records. Like the real one, it lets duplicates in."""

import itertools
import math
import time

from aiohttp import web

from tests.fakes.json_service import JsonService, Refusal, zone_holding
from tests.lab.bind import quoted

# Any one of a method's scopes will do.
SCOPES = {
    "GET": {"domain:read"},
    "POST": {"domain:create", "domain:update"},
    "DELETE": {"domain:delete", "domain:update"},
}


def refusal(status, kind, message, headers=None):
    return Refusal(status, {"id": kind, "message": message}, headers)


def not_found():
    return refusal(404, "not_found", "The resource you were accessing could not be found.")


def rate_limited(reset, more=None):
    headers = {"ratelimit-remaining": "0", "ratelimit-reset": str(math.ceil(reset))}
    return refusal(429, "too_many_requests", "API Rate limit exceeded.", headers | (more or {}))


def full_name(zone, name):
    return zone if name == "@" else f"{name}.{zone}"


class FakeDigitalOcean(JsonService):
    rate_limit = (250, 60)
    token = "dop_v1_" + "a" * 64

    def __init__(self, bind, host="127.0.0.1"):
        super().__init__(bind, host)
        self.zones = {}
        self.scopes = {"domain:read", "domain:update"}
        self.hourly_reset = None
        """When the oldest of 5,000 requests leaves the hour, if the token has made that many."""
        self._ids = itertools.count(1_700_000_000)

    @property
    def endpoints(self):
        return {"digitalocean": self.url}

    def add_zone(self, name):
        self.zones[name] = []

    def seed(self, name, values, ttl):
        zone = zone_holding(name, self.zones)
        self._store(zone, "@" if name == zone else name.removesuffix(f".{zone}"), values, ttl)

    def routes(self):
        return [
            web.get("/v2/domains/{zone}/records", self._list),
            web.post("/v2/domains/{zone}/records", self._create),
            web.delete(r"/v2/domains/{zone}/records/{id:\d+}", self._delete),
        ]

    def authenticate(self, request, body):
        if request.headers.get("Authorization") != f"Bearer {self.token}":
            raise refusal(401, "unauthorized", "Unable to authenticate you")
        if not self.scopes & SCOPES[request.method]:
            raise refusal(403, "forbidden", "You are not authorized to perform this operation")
        if self.hourly_reset:
            raise rate_limited(self.hourly_reset)

    def too_many(self, until):
        # The reset time is the hour's even when it is the minute's limit that was reached.
        oldest = until - self.rate_limit[1]
        return rate_limited(oldest + 3600, {"retry-after": str(math.ceil(until - time.time()))})

    async def _list(self, request):
        zone, query = self._zone(request), request.query
        size, page = min(int(query.get("per_page", 20)), 200), int(query.get("page", 1))
        found = [
            record
            for record in self.zones[zone]
            if query.get("type", "TXT") == "TXT"
            # The filter takes a full name, although records show a relative one.
            and query.get("name") in (None, full_name(zone, record["name"]))
        ]
        following = {"pages": {"next": str(request.url.update_query(page=page + 1))}}
        body = {
            "domain_records": found[(page - 1) * size : page * size],
            "links": following if page * size < len(found) else {},
            "meta": {"total": len(found)},
        }
        return web.json_response(body)

    async def _create(self, request):
        zone, body = self._zone(request), await self.json_of(request)
        if set(body) != {"type", "name", "data", "ttl"} or body["type"] != "TXT":
            raise refusal(422, "unprocessable_entity", "Record is invalid")
        if body["ttl"] < 30:
            raise refusal(422, "unprocessable_entity", "record ttl must be greater than 30")
        if self.has_cname(full_name(zone, body["name"])):
            message = "CNAME records cannot share a name with other records."
            raise refusal(422, "unprocessable_entity", message)
        self._store(zone, body["name"], [body["data"]], body["ttl"])
        return web.json_response({"domain_record": self.zones[zone][-1]}, status=201)

    async def _delete(self, request):
        self.delete(self._zone(request), int(request.match_info["id"]))
        return web.Response(status=204)

    def delete(self, zone, record_id):
        record = next((r for r in self.zones[zone] if r["id"] == record_id), None)
        if not record:
            raise not_found()
        self.zones[zone].remove(record)
        self._set_ttl_and_publish(zone, record["name"], record["ttl"])

    def _store(self, zone, name, values, ttl):
        for value in values:
            record = {"id": next(self._ids), "type": "TXT", "name": name, "data": value}
            self.zones[zone].append(record)
        self._set_ttl_and_publish(zone, name, ttl)

    def _set_ttl_and_publish(self, zone, name, ttl):
        held = [record for record in self.zones[zone] if record["name"] == name]
        for record in held:
            record["ttl"] = ttl
        self.publish(zone, full_name(zone, name), ttl, [quoted(r["data"]) for r in held])

    def _zone(self, request):
        if request.match_info["zone"] not in self.zones:
            raise not_found()
        return request.match_info["zone"]
