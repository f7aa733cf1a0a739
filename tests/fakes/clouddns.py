"""Cloud DNS and Google's token service at one URL. A public zone is published into BIND."""

import base64
import json
import secrets
import time
from dataclasses import dataclass, field
from functools import cache, partial

import dns.exception
import dns.rdata
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from tests.fakes.service import Bucket, FakeService, Refusal

_SCOPE = "https://www.googleapis.com/auth/ndev.clouddns.readwrite"
_AUDIENCE = "https://oauth2.googleapis.com/token"
_STATUS_WORDS = {401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED", 429: "RESOURCE_EXHAUSTED"}


@dataclass
class Zone:
    name: str
    dns_name: str
    private: bool
    published: bool
    sets: dict = field(default_factory=dict)

    def at(self, name, rdtype="TXT"):
        return self.sets.get((f"{name}.", rdtype))


@cache
def private_key(number=0):
    return rsa.generate_private_key(65537, 2048)


class FakeCloudDns(FakeService):
    """Actions: token, managedZones.list, resourceRecordSets.list, changes.create.

    Google publishes neither its default page size nor its rates, so both are this fake's choice.
    """

    project = "acme-test"
    email = "solver@acme-test.iam.gserviceaccount.com"
    federated_token = "a.cluster.token"

    def __init__(self, bind=None, host="127.0.0.1", port=0, page_size=100):
        super().__init__(host, port)
        self.bind, self.page_size = bind, page_size
        self.token_url = f"{self.url}/token"
        self.endpoints = {"clouddns": self.url, "google-token": self.token_url}
        self.zones = {}
        self.denied = set()
        self.tokens = set()
        self.requests = Bucket(20, 600)

    @property
    def key_json(self):
        return self.key_file()

    def key_file(self, key=None, **overrides):
        pem = (key or private_key()).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        members = {
            "type": "service_account",
            "project_id": self.project,
            "private_key_id": "0123456789abcdef",
            "private_key": pem.decode(),
            "client_email": self.email,
            "token_uri": self.token_url,
        }
        return json.dumps(members | overrides)

    def add_zone(self, dns_name, private=False, publish=True):
        """Returns the Zone. One added first is listed first."""
        name = f"z{len(self.zones):04}-{dns_name.replace('.', '-')}"
        published = bool(self.bind) and publish and not private
        self.zones[name] = Zone(name, f"{dns_name}.", private, published)
        return self.zones[name]

    def seed(self, zone, name, rrdatas, ttl=300, rdtype="TXT"):
        """Create or replace a set as someone else. Values are as the API takes them."""
        with self.lock:
            old = zone.at(name, rdtype)
            new = {"name": f"{name}.", "type": rdtype, "ttl": ttl, "rrdatas": list(rrdatas)}
            self.apply(zone, [old] if old else [], [new] if rrdatas else [])

    def apply(self, zone, deletions, additions):
        if not (deletions or additions):
            raise Refusal(400, "required", "The 'entity.change' parameter is required.")
        size = sum(len(data) for one in deletions + additions for data in one["rrdatas"])
        if max(len(deletions), len(additions)) > 1000 or size > 100_000:
            raise Refusal(403, "quotaExceeded", "The change would exceed quota for its size.")
        draft = dict(zone.sets)
        for index, one in enumerate(map(_normal, deletions)):
            where = f"entity.change.deletions[{index}]"
            if (stored := draft.pop((one["name"], one["type"]), None)) is None:
                raise Refusal(404, "notFound", f"The '{where}' resource does not exist.")
            if stored != one:
                raise Refusal(412, "conditionNotMet", f"Precondition not met for '{where}'")
        for index, one in enumerate(map(_normal, additions)):
            _check(zone, draft, one, f"entity.change.additions[{index}]")
            draft[one["name"], one["type"]] = one
        zone.sets = draft
        if zone.published:
            names = {one["name"] for one in deletions + additions}
            sets = {name: draft.get((name, "TXT"), {"ttl": 0, "rrdatas": []}) for name in names}
            self.bind.replace_txt(
                zone.dns_name, {n: (s["ttl"], s["rrdatas"]) for n, s in sets.items()}
            )

    def route(self, request):
        match request.method, request.path.strip("/").split("/"):
            case "POST", ["token"]:
                return "token", partial(self._grant, request)
            case "GET", ["dns", "v1", "projects", project, "managedZones"]:
                action, handle = "managedZones.list", self._list_zones
            case "GET", ["dns", "v1", "projects", project, "managedZones", zone, "rrsets"]:
                action, handle = "resourceRecordSets.list", partial(self._list_sets, zone)
            case "POST", ["dns", "v1", "projects", project, "managedZones", zone, "changes"]:
                action, handle = "changes.create", partial(self._write, zone)
            case _:
                raise Refusal(404, "notFound", "Not Found")

        def admit():
            if request.headers.get("Authorization", "").removeprefix("Bearer ") not in self.tokens:
                raise Refusal(401, "authError", "Request had invalid authentication credentials.")
            if project != self.project or action in self.denied:
                raise Refusal(403, "forbidden", "Forbidden")
            if not self.requests.take():
                self.throttled += 1
                raise Refusal(429, "rateLimitExceeded", "Quota exceeded for requests per minute.")
            return 200, json.dumps(handle(request))

        return action, admit

    def spell(self, refusal, request):
        if request.path == "/token":
            return json.dumps({"error": refusal.code, "error_description": refusal.message})
        error = {"code": refusal.status, "message": refusal.message}
        if refusal.status in _STATUS_WORDS:
            error["status"] = _STATUS_WORDS[refusal.status]
        if refusal.status != 429:
            error["errors"] = [{"reason": refusal.code, "message": refusal.message}]
        return json.dumps({"error": error})

    def _grant(self, request):
        if "subject_token" in request.form:
            if request.form["subject_token"] != self.federated_token:
                raise Refusal(400, "invalid_grant", "The token is not the pool's.")
            return self.new_token(request.form.get("scope", "").split())
        signed, _, signature = request.form["assertion"].rpartition(".")
        public = private_key().public_key()
        try:
            public.verify(_decode(signature), signed.encode(), padding.PKCS1v15(), hashes.SHA256())
        except InvalidSignature:
            raise Refusal(400, "invalid_grant", "Invalid JWT Signature.") from None
        claims = json.loads(_decode(signed.partition(".")[2]))
        if (claims["iss"], claims["aud"]) != (self.email, _AUDIENCE) or claims["exp"] < time.time():
            raise Refusal(400, "invalid_grant", "Invalid grant: account not found")
        return self.new_token(claims.get("scope", "").split())

    def new_token(self, scopes):
        if _SCOPE not in scopes:
            raise Refusal(
                400, "invalid_scope", "Invalid OAuth scope or ID token audience provided."
            )
        token = f"ya29.{secrets.token_urlsafe()}"
        self.tokens.add(token)
        return 200, json.dumps({"access_token": token, "expires_in": 3599, "token_type": "Bearer"})

    def _zone(self, name):
        if name not in self.zones:
            message = f"The 'parameters.managedZone' resource named '{name}' does not exist."
            raise Refusal(404, "notFound", message)
        return self.zones[name]

    def _list_zones(self, request):
        zones = [
            {
                "name": zone.name,
                "dnsName": zone.dns_name,
                "visibility": "private" if zone.private else "public",
            }
            for zone in self.zones.values()
            if request.query.get("dnsName", zone.dns_name) == zone.dns_name
        ]
        return self._page("managedZones", zones, request.query)

    def _list_sets(self, zone, request):
        query = request.query
        if ("type" in query and "name" not in query) or not query.get("name", ".").endswith("."):
            raise Refusal(400, "invalid", "Invalid value for 'parameters.name'")
        sets = [
            one
            for key, one in sorted(self._zone(zone).sets.items())
            if key == (query.get("name", key[0]), query.get("type", key[1]))
        ]
        return self._page("rrsets", sets, query)

    def _page(self, member, items, query):
        start = int(query.get("pageToken", 0))
        end = start + min(self.page_size, int(query.get("maxResults", self.page_size)))
        return {member: items[start:end]} | ({"nextPageToken": str(end)} if items[end:] else {})

    def _write(self, zone, request):
        change = json.loads(request.body)
        self.apply(self._zone(zone), change.get("deletions", []), change.get("additions", []))
        return change | {"id": str(self.calls["changes.create"]), "status": "pending"}


class FakeMetadata(FakeService):
    """GKE's metadata server, with tokens for `google`. Actions: token, other."""

    def __init__(self, google, host):
        super().__init__(host)
        self._google, self.headers = google, {"Metadata-Flavor": "Google"}

    def route(self, request):
        if request.headers.get("Metadata-Flavor") != "Google":
            raise Refusal(403, "", "Missing Metadata-Flavor:Google header.")
        if request.path != "/computeMetadata/v1/instance/service-accounts/default/token":
            return "other", lambda: (404, "")
        return "token", lambda: self._google.new_token(request.query["scopes"].split(","))

    def spell(self, refusal, request):
        return refusal.message


def _normal(one):
    return one | {"ttl": int(one["ttl"])}


def _check(zone, draft, one, where):
    name, data = one["name"], one["rrdatas"]
    if not f".{name}".endswith(f".{zone.dns_name}"):
        raise Refusal(400, "invalid", f"Invalid value for '{where}.name': '{name}'")
    try:
        parsed = {dns.rdata.from_text("IN", one["type"], item) for item in data}
    except dns.exception.DNSException:
        parsed = set()
    if not data or len(parsed) < len(data):
        raise Refusal(400, "invalid", f"Invalid value for '{where}.rrdata'")
    if len(data) > 100:
        raise Refusal(403, "quotaExceeded", "The change would exceed quota for records per set.")
    if (name, one["type"]) in draft:
        raise Refusal(409, "alreadyExists", f"The resource '{where}' already exists")
    if (name, "CNAME") in draft:
        raise Refusal(400, "cnameResourceRecordSetConflict", f"'{where}' conflicts with a CNAME")


def _decode(text):
    return base64.urlsafe_b64decode(text + "==")
