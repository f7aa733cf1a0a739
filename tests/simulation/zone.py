"""A model DNS zone, and the providers that write to it.

The zone has three sites. The controller can ask two of them. The third stands for the far side of
an anycast network, which only the CA sees and only the provider can vouch for.
"""

from collections import defaultdict
from functools import lru_cache, partial

import dns.flags
import dns.message
import dns.rrset
from dns.rdatatype import NS, TXT, A

from providers import Capabilities, Config, Provider, Secret
from providers.errors import CredentialsRefused, ProviderError, ProviderTimeout, Throttled
from solvers.dns01.transport import NoAnswer
from tests.simulation.loop import PROCESS

APEX = "example.test"
RESOLVER = "192.0.2.53"
SERVERS = ("192.0.2.1", "192.0.2.2")
TTL = 30
FOREIGN = "foreign"
_SETTLE = 4.0


class Zone:
    def __init__(self, world):
        self.refuses_credentials = False
        self.takes_records = True
        self.ever_added = set()
        self.lags = (0, world.random.choice((0, 0, 0, 0.3, 3)), world.random.choice((0, _SETTLE)))
        self.history = defaultdict(list)
        """For each name, its values (oldest first) from each time on."""
        self._world = world

    def values(self, name, lag=0):
        then = self._world.loop.now - lag
        return next((values for at, values in reversed(self.history[name]) if at <= then), ())

    def everywhere(self, name):
        """What the CA finds at whichever site it asks."""
        return set.intersection(*(set(self.values(name, lag)) for lag in self.lags))

    def add(self, name, value, slots=None):
        self.ever_added.add(value)
        values = self.values(name)
        if slots or value not in values:
            self._set(name, (*values, value)[-slots if slots else 0 :])

    def remove(self, name, value):
        self._set(name, tuple(other for other in self.values(name) if other != value))

    def _set(self, name, values):
        self._world.note("zone", name, values)
        self.history[name].append((self._world.loop.now, values))


class Questions:
    """In place of `solvers.dns01.transport.Transport`."""

    def __init__(self, clock):
        self._replica = PROCESS.get()

    def is_silent(self, server):
        return False

    async def ask(self, server, name, rdtype, *, recurse):
        replica = self._replica
        if replica.world.faults.is_down("dns"):
            raise NoAnswer(f"{server} does not answer")
        if rdtype != TXT:
            return _reply(name, rdtype, ())
        zone = replica.world.zone
        values = zone.values(name, zone.lags[SERVERS.index(server.host)])
        for value in values:
            replica.sightings[value, server.host] = replica.world.loop.now
        await replica.clock.sleep(0.002)
        return _reply(name, rdtype, values)

    async def close(self):
        pass


@lru_cache(4096)
def _reply(name, rdtype, values):
    def rrset(owner, type_, *texts):
        return dns.rrset.from_text(f"{owner}.", TTL, "IN", type_, *texts)

    reply = dns.message.Message(id=0)
    reply.flags = dns.flags.QR | dns.flags.AA
    if values:
        reply.answer.append(rrset(name, TXT, *values))
    elif (name, rdtype) == (APEX, NS):
        reply.answer.append(rrset(name, NS, f"ns.{APEX}."))
    elif (name, rdtype) == (f"ns.{APEX}", A):
        reply.answer.append(rrset(name, A, *SERVERS))
    else:
        reply.authority.append(rrset(APEX, "SOA", f"ns.{APEX}. admin.{APEX}. 1 1 1 1 {TTL}"))
    return reply


class _Config(Config):
    api_key: Secret


class Settling(Provider[_Config]):
    capabilities = Capabilities(batch_size=10, settle_seconds=_SETTLE, ttl=TTL)

    async def add(self, zone, records):
        return await self._call("add", records)

    async def remove(self, zone, records):
        await self._call("remove", records)

    async def _call(self, action, records):
        replica = PROCESS.get()
        world = replica.world
        if world.zone.refuses_credentials:
            raise CredentialsRefused("The key was revoked.")
        world.guarantees.on_provider_call(replica, action, records)
        failures = {
            "refused": partial(Throttled, "Slow down.", 7.0),
            "lost": partial(ProviderError, "HTTP 502"),
            "silent": partial(ProviderTimeout, "No answer."),
        }
        effect = partial(self._apply, world, world.loop.now, action, records)
        return await replica.call("provider", action, effect, failures)

    def _apply(self, world, sent_at, action, records):
        for record in records:
            if action == "remove":
                world.zone.remove(record.name, record.value)
            elif world.zone.takes_records:
                world.zone.add(record.name, record.value, self.capabilities.values_per_name)
            else:
                world.zone.ever_added.add(record.value)
            world.guarantees.on_provider_write(action, record, sent_at)
        return str(world.loop.now)


class Syncing(Settling):
    capabilities = Capabilities(batch_size=10, calls_per_second=5, ttl=TTL)

    async def in_sync(self, zone, change_id):
        world = PROCESS.get().world
        return world.loop.now >= float(change_id) + max(world.zone.lags)


class TwoSlots(Settling):
    capabilities = Capabilities(
        values_per_name=2, can_delete=False, settle_seconds=_SETTLE, ttl=TTL
    )


PROVIDERS = {"settling": Settling, "syncing": Syncing, "two-slots": TwoSlots}
