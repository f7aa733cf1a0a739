"""A model CA. It validates once, never retries, and looks names up through a caching resolver."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from msgspec.json import encode

from solvers.acme.wire import NoReply, Reply
from tests.simulation.zone import TTL

URL = "https://ca.test"
_NONCE = {"Replay-Nonce": "nonce"}
_BAD_NONCE = Reply(400, _NONCE, encode({"type": "urn:ietf:params:acme:error:badNonce"}))
# Let's Encrypt puts this header on every 500.
_INTERNAL_ERROR = Reply(500, _NONCE | {"Retry-After": "60"}, b"")
_TIMEOUT = 30.0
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
    started_at: float | None = None

    @property
    def started(self):
        return self.started_at is not None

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
        self.hosts = set()
        self.limited_until = 0.0
        self.reply_takes = 0.0
        self.nonces_to_refuse = 0
        self.verdicts_to_lose = 0
        self.says_processing = world.random.random() < 0.5
        self._world = world
        self._cache = {}

    def authorize(self, type_, host):
        self.hosts.add(host)
        token = f"token{len(self.authorizations)}"
        self.authorizations[token] = Authorization(token, type_, host)
        return self.authorizations[token]

    def accept(self, authorization, grounds):
        """`grounds` is handed back to the checker with the verdict."""
        if not authorization.started:
            authorization.started_at = self._world.loop.now
            delay = self._world.delay(0.1, 0.01, 0.01, 1, 2, 8)
            self._world.loop.after(delay, self._validate, authorization, grounds)

    def would_find(self, authorization):
        if authorization.type == "DNS-01":
            return authorization.answer in self._world.zone.everywhere(authorization.record)
        return self._world.network.serves(authorization)

    def answer(self, authorization, grounds):
        """To a read of the authorization or, with the grounds for it, to an accept."""
        if (wait := self.limited_until - self._world.loop.now) > 0:
            return Reply(429, _NONCE | {"Retry-After": str(int(wait) + 1)}, b"")
        if self._world.obstructs("failing_ca", authorization.host):
            return _INTERNAL_ERROR
        if self.nonces_to_refuse and grounds:
            self.nonces_to_refuse -= 1
            return _BAD_NONCE
        if grounds and self.verdicts_to_lose and not authorization.started:
            self.verdicts_to_lose -= 1
            self._world.note("ca loses", authorization.token)
        elif grounds:
            self._world.accepts.on_accept_arrived(authorization, grounds)
            self.accept(authorization, grounds)
        status = authorization.status
        busy = status == "pending" and authorization.started and self.says_processing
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
        world.accepts.on_verdict(authorization, grounds, lookup)
        world.issuers.on_verdict(authorization)


class CaWire:
    def __init__(self, replica):
        self._replica = replica

    async def send(self, method, url, body=None, before_sending=None):
        replica, world = self._replica, self._replica.world
        call = partial(replica.call, "ca", failures=_FAILURES, way_back=world.ca.reply_takes)
        if before_sending:
            before_sending()
        if method != "POST":
            directory = encode({"newNonce": f"{URL}/nonce"})
            return await call(f"GET {url}", lambda: Reply(200, _NONCE, directory))
        *_, resource, token = url.split("/")
        authorization, grounds = world.ca.authorizations[token], None
        if resource == "challenge" and replica.alive:
            grounds = world.accepts.on_accept(replica, authorization)
        return await call(
            f"{'accept' if resource == 'challenge' else 'GET'} {token}",
            partial(world.ca.answer, authorization, grounds),
            hangs_for=_TIMEOUT * world.obstructs("hanging_ca", authorization.host),
        )

    async def close(self):
        pass
