"""Route 53 and STS at one URL, with the documented limits, atomicity, paging and throttling.

A public zone is published into BIND. The error texts are approximations; the codes are AWS's.
"""

import re
import secrets
import time
import uuid
from dataclasses import dataclass, field
from functools import partial
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from tests.fakes.service import Bucket, FakeService, Refusal
from tests.fakes.sts import Iam

_STRING = r'"((?:[^"\\]|\\.)*)"'
_ESCAPE = r"\\([0-7]{3}|.)"


@dataclass(frozen=True)
class RecordSet:
    name: str
    """Lower-case, with a final dot."""
    type: str
    ttl: int
    values: tuple
    identifier: str = ""
    multivalue: bool = False
    weight: int | None = None

    @property
    def key(self):
        return _position(self.name), self.type, self.identifier

    @property
    def style(self):
        return self.multivalue, self.weight is not None

    def __str__(self):
        return f"[name='{self.name}', type='{self.type}']"


@dataclass
class Zone:
    id: str
    name: str
    private: bool
    published: bool
    sets: dict = field(default_factory=dict)
    busy_until: float = 0.0

    def at(self, name, rdtype="TXT"):
        return [one for one in self.sets.values() if (one.name, one.type) == (f"{name}.", rdtype)]


class FakeRoute53(FakeService):
    """Actions are named as in the API: ChangeResourceRecordSets, GetChange, AssumeRole, ...

    sync_seconds   how long a change is PENDING
    busy_seconds   how long after a write a zone answers PriorRequestNotComplete
    lists_faults   whether a refused batch is spelt in the API's other form, which has no code
    """

    content_type = "text/xml"
    lists_faults = False

    def __init__(self, bind=None, host="127.0.0.1", port=0, sync_seconds=0.0, busy_seconds=0.0):
        super().__init__(host, port)
        self.bind, self.sync_seconds, self.busy_seconds = bind, sync_seconds, busy_seconds
        self.iam = Iam()
        self.user = self.iam.add_user("solver")
        self.access_key_id, self.secret_access_key = self.user.key_id, self.user.secret
        self.endpoints = {"route53": self.url, "sts": self.url}
        self.zones = {}
        self.requests, self.changes = Bucket(10, 50), Bucket(100, 1500)
        self._synced_at = {}

    def add_zone(self, name, private=False, publish=True):
        """Returns the Zone. IDs ascend, so a zone added first is listed first."""
        zone_id = f"Z{len(self.zones):06}{secrets.token_hex(4).upper()}"
        published = bool(self.bind) and publish and not private
        self.zones[zone_id] = Zone(zone_id, f"{name}.", private, published)
        return self.zones[zone_id]

    def seed(self, zone, name, values, ttl=300, rdtype="TXT", multivalue=False):
        """Write as someone else. Values are as the API takes them, with their quotes."""
        if multivalue:
            sets = [RecordSet(f"{name}.", rdtype, ttl, (v,), v, True) for v in values]
        else:
            sets = [RecordSet(f"{name}.", rdtype, ttl, tuple(values))]
        self.apply(zone, [("UPSERT", one) for one in sets])

    def apply(self, zone, changes):
        with self.lock:
            _check_batch(changes)
            draft = dict(zone.sets)
            for action, one in changes:
                _check_set(zone, one)
                _change(draft, action, one)
            touched = {one.name: [] for _, one in changes}
            for one in draft.values():
                if one.name in touched:
                    touched[one.name].append(one)
            for sets in touched.values():
                _check_neighbours(sets)
            if len(draft) > 10_000:
                raise _invalid("The hosted zone would have more than 10000 records")
            zone.sets = draft
            if zone.published:
                self.bind.replace_txt(zone.name, {n: _served(s) for n, s in touched.items()})

    def route(self, request):
        if request.path == "/":
            return request.form["Action"], lambda: _ok("Response", self.iam.assume(request))
        match request.method, request.path.strip("/").split("/")[1:]:
            case "GET", ["hostedzonesbyname"]:
                action, handle = "ListHostedZonesByName", self._list_zones
            case "GET", ["hostedzone", zone_id, "rrset"]:
                action, handle = "ListResourceRecordSets", partial(self._list_sets, zone_id)
            case "POST", ["hostedzone", zone_id, "rrset"]:
                action, handle = "ChangeResourceRecordSets", partial(self._write, zone_id)
            case "GET", ["change", change_id]:
                action, handle = "GetChange", partial(self._get_change, change_id)
            case _:
                raise Refusal(404, "UnknownOperationException")

        def admit():
            self.iam.authorize(request, "route53", action)
            self._take(self.requests, 1)
            return _ok(f"{action}Response", handle(request))

        return action, admit

    def spell(self, refusal, request):
        if self.lists_faults and refusal.code == "InvalidChangeBatch":
            messages = {"Message": refusal.message.split("; ")}
            return _xml(refusal.code, {"Messages": messages, "RequestId": uuid.uuid4()})
        error = {"Type": "Sender", "Code": refusal.code, "Message": refusal.message}
        return _xml("ErrorResponse", {"Error": error, "RequestId": uuid.uuid4()})

    def _take(self, bucket, amount):
        if not bucket.take(amount):
            self.throttled += 1
            raise Refusal(400, "Throttling", "Rate exceeded")

    def _zone(self, zone_id):
        if zone_id not in self.zones:
            raise Refusal(404, "NoSuchHostedZone", f"No hosted zone found with ID: {zone_id}")
        return self.zones[zone_id]

    def _list_zones(self, request):
        query = request.query
        start = _position(query.get("dnsname", "")), query.get("hostedzoneid", "")
        zones = sorted(((_position(z.name), z.id), z) for z in self.zones.values())
        page, following = _page(zones, start, query, 100)
        listed = [
            {
                "Id": f"/hostedzone/{zone.id}",
                "Name": zone.name,
                "CallerReference": zone.id,
                "Config": {"PrivateZone": zone.private},
            }
            for zone in page
        ]
        answer = {"HostedZones": {"HostedZone": listed}, "IsTruncated": bool(following)}
        if following:
            answer |= {"NextDNSName": following.name, "NextHostedZoneId": following.id}
        return answer

    def _list_sets(self, zone_id, request):
        query = request.query
        if ("type" in query and "name" not in query) or (
            "identifier" in query and "type" not in query
        ):
            raise Refusal(400, "InvalidInput", "The input is not valid")
        start = _position(query.get("name", "")), query.get("type", ""), query.get("identifier", "")
        page, following = _page(sorted(self._zone(zone_id).sets.items()), start, query, 300)
        listed = [
            {
                "Name": one.name,
                "Type": one.type,
                "SetIdentifier": one.identifier or None,
                "Weight": one.weight,
                "MultiValueAnswer": one.multivalue or None,
                "TTL": one.ttl,
                "ResourceRecords": {"ResourceRecord": [{"Value": v} for v in one.values]},
            }
            for one in page
        ]
        answer = {"ResourceRecordSets": {"ResourceRecordSet": listed}}
        if following:
            answer["NextRecordName"], answer["NextRecordType"] = following.name, following.type
            answer["NextRecordIdentifier"] = following.identifier or None
        return answer | {"IsTruncated": bool(following)}

    def _write(self, zone_id, request):
        zone = self._zone(zone_id)
        changes = [_parse(c) for c in ElementTree.fromstring(request.body).iterfind(".//{*}Change")]
        if time.monotonic() < zone.busy_until:
            self.throttled += 1
            raise Refusal(400, "PriorRequestNotComplete", "The previous request is in progress")
        self._take(self.changes, sum(1 + (action == "UPSERT") for action, _ in changes))
        self.apply(zone, changes)
        zone.busy_until = time.monotonic() + self.busy_seconds
        change_id = f"C{secrets.token_hex(10).upper()}"
        self._synced_at[change_id] = time.monotonic() + self.sync_seconds
        return _change_info(change_id, "PENDING")

    def _get_change(self, change_id, request):
        if change_id not in self._synced_at:
            raise Refusal(404, "NoSuchChange", f"Could not find resource with ID: {change_id}")
        synced = time.monotonic() >= self._synced_at[change_id]
        return _change_info(change_id, "INSYNC" if synced else "PENDING")


def _parse(change):
    def text(tag):
        return change.findtext(f".//{{*}}{tag}")

    return text("Action"), RecordSet(
        text("Name").lower().rstrip(".").replace("*", "\\052") + ".",
        text("Type"),
        int(text("TTL")),
        tuple(value.text for value in change.iterfind(".//{*}Value")),
        text("SetIdentifier") or "",
        text("MultiValueAnswer") == "true",
        int(text("Weight")) if text("Weight") else None,
    )


def _check_batch(changes):
    values = [v for action, one in changes for v in one.values * (1 + (action == "UPSERT"))]
    if not changes:
        raise Refusal(400, "InvalidInput", "Invalid XML: Changes is not complete")
    if len(values) > 1000:
        raise _invalid("Number of records limit of 1000 exceeded.")
    if sum(map(len, values)) > 32_000:
        raise _invalid("RDATA character limit of 32000 exceeded.")
    if len({(action, one.key) for action, one in changes}) < len(changes):
        raise _invalid("The request contains an invalid set of changes for a resource record set")


def _check_set(zone, one):
    if not f".{one.name}".endswith(f".{zone.name}"):
        raise _invalid(f"RRSet with DNS name {one.name} is not permitted in zone {zone.name}")
    if bool(one.identifier) != any(one.style) or len(one.identifier) > 128:
        raise Refusal(400, "InvalidInput", "Invalid request: SetIdentifier")
    if not 1 <= len(one.values) <= (1 if one.multivalue else 400):
        raise _invalid(f"{one} has too few or too many values")
    if len(set(one.values)) < len(one.values):
        raise _invalid("Duplicate Resource Record")
    for value in one.values if one.type == "TXT" else ():
        if not re.fullmatch(f"{_STRING}(?: {_STRING})*", value):
            raise _invalid("InvalidCharacterString (Value should be enclosed in quotation marks)")
        strings = [re.sub(_ESCAPE, "x", string) for string in re.findall(_STRING, value)]
        if len(value) > 4000 or max(map(len, strings)) > 255:
            raise _invalid("CharacterStringTooLong (Value is too long)")


def _change(draft, action, one):
    stored = draft.get(one.key)
    if action == "DELETE":
        if stored != one:
            fault = (
                "the values provided do not match the current values"
                if stored
                else "it was not found"
            )
            raise _invalid(f"Tried to delete resource record set {one} but {fault}")
        del draft[one.key]
    elif action == "CREATE" and stored:
        raise _invalid(f"Tried to create resource record set {one} but it already exists")
    else:
        draft[one.key] = one


def _check_neighbours(sets):
    types = {one.type for one in sets}
    if "CNAME" in types and len(types) > 1:
        raise _invalid(f"RRSet {sets[0]} is not permitted because a conflicting CNAME exists")
    if len({(one.type, one.style) for one in sets}) > len(types):
        raise _invalid(f"RRSet {sets[0]} cannot be created: a set with another policy exists")
    if len(sets) > 100:
        raise _invalid(f"More than 100 sets would share {sets[0]}")


def _served(sets):
    """An answer holds at most eight multivalue sets, or one weighted set."""
    sets = [one for one in sets if one.type == "TXT"]
    sets = sets[: 8 if all(one.multivalue for one in sets) else 1]

    def decimal(match):
        return f"\\{int(match[1], 8):03}" if len(match[1]) == 3 else match[0]

    data = [re.sub(_ESCAPE, decimal, value) for one in sets for value in one.values]
    return (sets[-1].ttl if sets else 0), data


def _invalid(message):
    return Refusal(400, "InvalidChangeBatch", f"[{message}]")


def _position(name):
    return ".".join(reversed(name.lower().rstrip(".").split("."))) + "." if name else ""


def _page(ordered, start, query, most):
    size = min(most, int(query.get("maxitems", most)))
    rest = [item for key, item in ordered if key >= start]
    return rest[:size], rest[size] if len(rest) > size else None


def _change_info(change_id, status):
    submitted = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    return {
        "ChangeInfo": {"Id": f"/change/{change_id}", "Status": status, "SubmittedAt": submitted}
    }


def _ok(tag, content):
    return 200, _xml(tag, content)


def _xml(tag, content):
    match content:
        case None:
            return ""
        case list():
            return "".join(_xml(tag, item) for item in content)
        case dict():
            inner = "".join(_xml(*item) for item in content.items())
        case bool():
            inner = str(content).lower()
        case _:
            inner = escape(str(content))
    return f"<{tag}>{inner}</{tag}>"
