"""A model CA. It validates once, never retries, and looks names up through a caching resolver."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from msgspec.json import encode

from solvers.acme.wire import NoReply, Reply
from tests.simulation.zone import TTL

URL = "https://ca.test"
_NONCE = {"Replay-Nonce": "nonce"}
_FAILURES = {
    "refused": partial(NoReply, "no connection could be made", sent=False),
    "lost": partial(NoReply, "the connection broke"),
    "silent": partial(NoReply, "it did not answer in time"),
}


@dataclass(eq=False)
class Authorization:
    token: str
    type: str
    host: str
    status: str = "pending"
    started: bool = False

    @property
    def answer(self):
        return f"{self.token}.key"

    @property
    def record(self):
        return f"_acme-challenge.{self.host}"


class Lookup(NamedTuple):
    at: float
    values: set
    made_for: Authorization


class Ca:
    def __init__(self, world):
        self.authorizations = {}
        self.limited_until = 0.0
        self._world = world
        self._says_processing = world.random.random() < 0.5
        self._cache = {}

    def authorize(self, type_, host):
        token = f"token{len(self.authorizations)}"
        self.authorizations[token] = Authorization(token, type_, host)
        return self.authorizations[token]

    def accept(self, authorization, grounds):
        """`grounds` is handed back to the checker with the verdict."""
        if not authorization.started:
            authorization.started = True
            delay = self._world.random.choice((0.01, 0.01, 0.1, 1, 8))
            self._world.loop.after(delay, self._validate, authorization, grounds)

    def would_find(self, authorization):
        if authorization.type == "DNS-01":
            return authorization.answer in self._world.zone.everywhere(authorization.record)
        return self._world.cluster.serves(
            authorization.host, authorization.token, authorization.answer
        )

    def answer(self, resource, authorization, grounds):
        if (wait := self.limited_until - self._world.loop.now) > 0:
            return Reply(429, _NONCE | {"Retry-After": str(int(wait) + 1)}, b"")
        if resource == "challenge":
            self._world.guarantees.on_accept_arrived(authorization, grounds)
            self.accept(authorization, grounds)
        status = authorization.status
        busy = status == "pending" and authorization.started and self._says_processing
        url = f"{URL}/challenge/{authorization.token}"
        challenge = {"url": url, "status": "processing" if busy else status}
        return Reply(200, _NONCE, encode({"status": status, "challenges": [challenge]}))

    def _validate(self, authorization, grounds):
        world, lookup = self._world, None
        if authorization.type == "DNS-01":
            name, now = authorization.record, world.loop.now
            if name not in self._cache or now >= self._cache[name].at + TTL:
                self._cache[name] = Lookup(now, world.zone.everywhere(name), authorization)
            lookup = self._cache[name]
        found = authorization.answer in lookup.values if lookup else self.would_find(authorization)
        authorization.status = "valid" if found else "invalid"
        world.note("ca", authorization.token, authorization.status)
        world.guarantees.on_verdict(authorization, grounds, lookup)
        world.issuers.on_verdict(authorization)


class CaWire:
    def __init__(self, replica):
        self._replica = replica

    async def send(self, method, url, body=None):
        replica, world = self._replica, self._replica.world
        if method != "POST":
            return Reply(200, _NONCE, encode({"newNonce": f"{URL}/nonce"}))
        *_, resource, token = url.split("/")
        authorization, grounds = world.ca.authorizations[token], None
        if resource == "challenge":
            grounds = world.guarantees.on_accept(replica, authorization)
        effect = partial(world.ca.answer, resource, authorization, grounds)
        verb = "accept" if resource == "challenge" else "GET"
        return await replica.call("ca", f"{verb} {token}", effect, _FAILURES)

    async def close(self):
        pass
