"""Cloudflare's v4 API: listing zones and records, and the batch call."""

import math
import re
import secrets
import time

from aiohttp import web

from tests.fakes.json_service import JsonService, Refusal, zone_holding
from tests.lab.bind import quoted

# New credentials have a prefix and a checksum. Those made before stay valid.
TOKEN_FORM = re.compile(r"[-\w]{40}|cf[ua]t_\w{41,}")
KEY_FORM = re.compile(r"[0-9a-f]{37}|cfk_\w{41,}")


def refusal(status, code, message, headers=None, cause=None):
    errors = [{"code": code, "message": message} | ({"error_chain": [cause]} if cause else {})]
    return Refusal(status, {"success": False, "errors": errors, "result": None}, headers)


def as_rdata(content):
    return content if content.startswith('"') else quoted(content)


class FakeCloudflare(JsonService):
    rate_limit = (1200, 300)
    token, read_only_token = "t" * 40, "r" * 40
    email, key = "admin@example.test", "0123456789abcdef0123456789abcdef01234"

    def __init__(self, bind, host="127.0.0.1"):
        super().__init__(bind, host)
        self.zones = {}
        self.records = {}
        self.max_page_size = 5_000_000
        self.record_quota = 200
        """That of a Free zone made since September 2024."""

    @property
    def endpoints(self):
        return {"cloudflare": f"{self.url}/client/v4"}

    def add_zone(self, name, status="active", type="full"):
        zone_id = secrets.token_hex(16)
        self.zones[zone_id] = {"id": zone_id, "name": name, "status": status, "type": type}
        self.records[zone_id] = []
        return zone_id

    def seed(self, name, values, ttl):
        """Unquoted, as cert-manager and older clients write them."""
        served = {zone["name"]: key for key, zone in self.zones.items() if self._served(key)}
        zone_id = served[zone_holding(name, served)]
        posts = [{"type": "TXT", "name": name, "content": v, "ttl": ttl} for v in values]
        self.apply(zone_id, {"posts": posts})

    def routes(self):
        return [
            web.get("/client/v4/zones", self._list_zones),
            web.get("/client/v4/zones/{zone}/dns_records", self._list_records),
            web.post("/client/v4/zones/{zone}/dns_records/batch", self._batch),
        ]

    def authenticate(self, request, body):
        if "Authorization" in request.headers:
            token = request.headers["Authorization"].removeprefix("Bearer ")
            if not TOKEN_FORM.fullmatch(token):
                cause = {"code": 6111, "message": "Invalid format for Authorization header"}
                raise refusal(400, 6003, "Invalid request headers", cause=cause)
            if token not in (self.token, self.read_only_token):
                raise refusal(403, 9109, "Invalid access token")
            if token == self.read_only_token and request.method != "GET":
                raise refusal(403, 10000, "Authentication error")
            return
        pair = request.headers.get("X-Auth-Email"), request.headers.get("X-Auth-Key", "")
        if not KEY_FORM.fullmatch(pair[1]):
            raise refusal(400, 6003, "Invalid request headers")
        if pair != (self.email, self.key):
            raise refusal(403, 9103, "Unknown X-Auth-Key or X-Auth-Email")

    def too_many(self, until):
        headers = {"Retry-After": str(math.ceil(until - time.time()))}
        return refusal(429, 971, "Please wait and consider throttling your request speed", headers)

    async def _list_zones(self, request):
        return self._page(request, self.zones.values(), default=20, sizes=range(5, 51))

    async def _list_records(self, request):
        records = self.records[self._zone_id(request)]
        return self._page(request, records, default=100, sizes=range(1, 5_000_001))

    def _page(self, request, items, default, sizes):
        query = dict(request.query)
        size, page = int(query.pop("per_page", default)), int(query.pop("page", 1))
        if size not in sizes or page < 1 or set(query) - {"name", "type"}:
            raise refusal(400, 1004, "Invalid query")
        size = min(size, self.max_page_size)
        items = [item for item in items if query.items() <= item.items()]
        info = {"page": page, "per_page": size, "total_pages": math.ceil(len(items) / size)}
        result = items[(page - 1) * size : page * size]
        body = {"success": True, "errors": [], "result": result, "result_info": info}
        return web.json_response(body)

    async def _batch(self, request):
        result = self.apply(self._zone_id(request), await self.json_of(request))
        return web.json_response({"success": True, "errors": [], "result": result})

    def apply(self, zone_id, batch):
        """All or nothing, deletes first."""
        deletes, posts = batch.get("deletes", []), batch.get("posts", [])
        if set(batch) - {"deletes", "posts"} or not 0 < len(deletes) + len(posts) <= 200:
            raise refusal(400, 1004, "Invalid batch")
        records, zone = list(self.records[zone_id]), self.zones[zone_id]["name"]
        result = {"deletes": [], "posts": []}
        for delete in deletes:
            record = next((r for r in records if r["id"] == delete["id"]), None)
            if not record:
                raise refusal(404, 81044, "Record does not exist.")
            records.remove(record)
            result["deletes"].append(record)
        for post in posts:
            record = self._validated(post, zone, records)
            records.append(record)
            result["posts"].append(record)
        if posts and len(records) > self.record_quota:
            raise refusal(400, 81045, "Record quota exceeded.")
        self.records[zone_id] = records
        if self._served(zone_id):
            for name in {record["name"] for record in result["deletes"] + result["posts"]}:
                held = [record for record in records if record["name"] == name]
                ttl = min((300 if r["ttl"] == 1 else r["ttl"] for r in held), default=0)
                self.publish(zone, name, ttl, [as_rdata(record["content"]) for record in held])
        return result

    def _validated(self, post, zone, records):
        if set(post) != {"type", "name", "content", "ttl"} or post["type"] != "TXT":
            raise refusal(400, 1004, "DNS Validation Error")
        if post["ttl"] != 1 and not 60 <= post["ttl"] <= 86400:
            raise refusal(
                400, 9021, "TTL must be between 60 and 86400 seconds, or 1 for Automatic."
            )
        name = post["name"] if f".{post['name']}".endswith(f".{zone}") else f"{post['name']}.{zone}"
        if self.has_cname(name):
            raise refusal(400, 81054, "A CNAME record with that host already exists.")
        held = [as_rdata(record["content"]) for record in records if record["name"] == name]
        if as_rdata(post["content"]) in held:
            raise refusal(400, 81058, "An identical record already exists.")
        # Records have carried no zone_id since November 2024.
        return {**post, "name": name, "id": secrets.token_hex(16), "proxied": False}

    def _zone_id(self, request):
        if request.match_info["zone"] not in self.zones:
            raise refusal(403, 10000, "Authentication error")
        return request.match_info["zone"]

    def _served(self, zone_id):
        zone = self.zones[zone_id]
        return zone["status"] == "active" and zone["type"] != "internal"
