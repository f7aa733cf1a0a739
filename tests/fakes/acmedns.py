"""An acme-dns server's API. Its two slots an account are published into a zone of BIND."""

import ipaddress
import json
import re
import secrets
import time
import uuid
from dataclasses import dataclass
from functools import partial

from tests.fakes.service import FakeService, Refusal


@dataclass
class Slot:
    value: str = ""
    written: int = 0
    """In whole seconds, as the real server keeps it: a tie goes to the first slot."""


class FakeAcmeDns(FakeService):
    """Actions: register, update, health. `writes` lists (fulldomain, value, evicted value)."""

    def __init__(self, bind=None, zone="auth.example.test", host="127.0.0.1", port=0):
        super().__init__(host, port)
        self.bind, self.zone = bind, zone
        self.writes = []
        self._accounts, self._slots = {}, {}

    def register(self, allowfrom=()):
        subdomain = str(uuid.uuid4())
        account = {
            "username": str(uuid.uuid4()),
            "password": secrets.token_urlsafe(30),
            "fulldomain": f"{subdomain}.{self.zone}",
            "subdomain": subdomain,
            "allowfrom": list(allowfrom),
        }
        self._accounts[account["username"]] = account
        self._slots[account["fulldomain"]] = [Slot(), Slot()]
        return dict(account)

    def values(self, fulldomain):
        return sorted(slot.value for slot in self._slots[fulldomain] if slot.value)

    def write(self, fulldomain, value):
        slot = min(self._slots[fulldomain], key=lambda slot: slot.written)
        self.writes.append((fulldomain, value, slot.value))
        slot.value, slot.written = value, int(time.time())
        if self.bind:
            data = [f'"{value}"' for value in self.values(fulldomain)]
            self.bind.replace_txt(self.bind.zone_of(self.zone), {fulldomain: (1, data)})

    def route(self, request):
        match request.method, request.path:
            case "POST", "/register":
                return "register", partial(self._register, request)
            case "POST", "/update":
                return "update", partial(self._update, request)
            case "GET", "/health":
                return "health", lambda: (200, "")
        raise Refusal(404, "not_found")

    def spell(self, refusal, request):
        return json.dumps({"error": refusal.code})

    def _register(self, request):
        try:
            allowfrom = json.loads(request.body or "{}").get("allowfrom", [])
        except ValueError:
            raise Refusal(400, "malformed_json_payload") from None
        try:
            networks = [str(ipaddress.ip_network(cidr, strict=False)) for cidr in allowfrom]
        except ValueError:
            raise Refusal(400, "invalid_allowfrom_cidr") from None
        return 201, json.dumps(self.register(networks))

    def _update(self, request):
        account = self._accounts.get(request.headers.get("X-Api-User"))
        try:
            body = json.loads(request.body)
        except ValueError:
            body = {}
        peer = ipaddress.ip_address(request.peer)
        if not (
            account
            and request.headers.get("X-Api-Key") == account["password"]
            and body.get("subdomain") == account["subdomain"]
            and any(peer in ipaddress.ip_network(n) for n in account["allowfrom"] or [peer])
        ):
            raise Refusal(401, "forbidden")
        if not re.fullmatch(r"[-_A-Za-z0-9]{43}", body.get("txt", "")):
            raise Refusal(400, "bad_txt")
        self.write(account["fulldomain"], body["txt"])
        return 200, json.dumps({"txt": body["txt"]})
