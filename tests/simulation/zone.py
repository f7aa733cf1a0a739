"""A model DNS zone, and the questions that the controller asks of it.

The zone has three sites. The controller can ask two of them. The third stands for the far side of
an anycast network, which only the CA sees and only the provider can vouch for.
"""

import asyncio
from collections import defaultdict
from functools import lru_cache

import dns.exception
import dns.flags
import dns.message
import dns.rrset
from dns.rdatatype import NS, TXT, A

from tests.simulation.loop import PROCESS

APEX = "example.test"
RESOLVER = "192.0.2.53"
SERVERS = ("192.0.2.1", "192.0.2.2")
TTL = 30
FOREIGN = "foreign"
SETTLE = 4.0
_QUESTION_TIMEOUT = 3.0


class Zone:
    def __init__(self, world):
        self.ever_added = set()
        self.lags = (0, world.random.choice((0, 0, 0, 0.3, 3)), world.random.choice((0, SETTLE)))
        self.reachable_in = 0.002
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


async def exchange(transport, server, name, rdtype, flags, signatures):
    """In place of the one exchange of `solvers.dns01.transport.DnsTransport`."""
    replica = PROCESS.get()
    world, zone = replica.world, replica.world.zone
    unanswered = world.obstructs("unanswered_names", name.removeprefix("_acme-challenge."))
    if unanswered or world.faults.is_down("dns"):
        await asyncio.sleep(_QUESTION_TIMEOUT)
        raise dns.exception.Timeout
    if rdtype != TXT:
        return _reply(name, rdtype, ())
    asked_at = world.loop.now
    values = zone.values(name, zone.lags[SERVERS.index(server.host)])
    await asyncio.sleep(zone.reachable_in)
    world.accepts.on_txt_answer(replica, server.host, name, values, asked_at)
    return _reply(name, rdtype, values)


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
