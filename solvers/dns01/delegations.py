"""The zone that holds a name, each server that a resolver may ask about it, and its keys."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress
from types import MappingProxyType
from typing import NamedTuple

from dns.message import Message
from dns.rdatatype import AAAA, CNAME, DNSKEY, DS, NS, SOA, A, RdataType
from dns.rrset import RRset

from solvers.clock import Clock
from solvers.dns01 import dnssec
from solvers.dns01.replies import (
    alias_of,
    closest,
    hosts_of,
    is_authoritative,
    is_believed,
    rrset_in,
    told,
)
from solvers.dns01.transport import DnsTransport, NoAnswer
from solvers.model import limits
from solvers.model.dns01_options import Server
from solvers.model.dns_names import is_within, parent, text_of
from solvers.model.reasons import Fault, Reason
from solvers.net.memo import Memo

PROBE = "_p."
"""A label that nobody uses. Only a wildcard answers for it."""


class Delegation(NamedTuple):
    own: Sequence[Server]
    """Those that the zone lists."""
    others: Sequence[Server] = ()
    """Those that only the parent leads to, and the parent's that answer in the zone's place."""
    first: Sequence[Server] = ()
    """Those that the parent refers to. A resolver learns of the rest only from one of these."""
    lame_above: Sequence[Server] = ()
    """Those of zones above that give no referral, so that a resolver never gets this far."""
    keys: dnssec.Keys = MappingProxyType({})
    """Of the zone and of those above it. Empty unless its answers must be signed."""
    bogus: str = ""
    """The zone, this one or one above, whose keys a validating resolver refuses."""

    @property
    def servers(self) -> list[Server]:
        return [*self.own, *self.others]


class Delegations:
    def __init__(
        self, transport: DnsTransport, clock: Clock, resolvers: Sequence[Server], port: int
    ) -> None:
        self._transport, self._clock = transport, clock
        self._resolvers, self._port = resolvers, port
        self._zones: Memo[str] = Memo(clock)
        self._own: Memo[list[Server]] = Memo(clock)
        self._delegations: Memo[Delegation] = Memo(clock)

    async def resolve(self, name: str, rdtype: RdataType, *, validated: bool = False) -> Message:
        """Not `validated`, as a resolver finds name servers: a bogus zone may hold their names."""
        failures = []
        for server in sorted(self._resolvers, key=self._transport.is_silent):
            try:
                return await self._transport.ask(
                    server, name, rdtype, recurse=True, validated=validated
                )
            except NoAnswer as failure:
                failures.append(str(failure))
        raise unanswered("resolver", name.removeprefix(PROBE), failures)

    async def zone_of(self, name: str) -> str:
        candidate = name
        while candidate:
            if zone := await self.zone_shown_at(candidate):
                return zone
            candidate = parent(candidate)
        raise Fault(
            Reason.ZONE_NOT_FOUND,
            f"The resolvers know no zone that holds {name}. "
            "Check its delegation, choose other name servers, or set the zone by hand.",
        )

    async def zone_shown_at(self, name: str) -> str:
        async def load() -> tuple[str, float]:
            try:
                reply = await self.resolve(name, SOA)
            except Fault:
                # The fault may be that of an alias's target, which this question does not visit.
                if not alias_of(reply := await self.resolve(name, CNAME), name):
                    raise
            # Beside a CNAME, the SOA is that of the target's zone.
            if alias_of(reply, name):
                return "", limits.DELEGATION_REMEMBERED
            zone = closest(reply, name, SOA) or closest(reply, name, NS)
            return zone, limits.DELEGATION_REMEMBERED if zone else 0

        return await self._zones.get(name, load)

    async def own_servers(self, zone: str) -> list[Server]:
        """Those that the resolvers name, which may be none."""

        async def load() -> tuple[list[Server], float]:
            with suppress(Fault):
                reply = await self.resolve(zone, NS)
                if listed := told(reply, zone, NS):
                    servers = await self._listed_in([reply], zone, glue_first=False)
                    return servers, min(listed.ttl, limits.DELEGATION_REMEMBERED) * bool(servers)
            return [], 0

        return await self._own.get(zone, load)

    async def of(self, zone: str) -> Delegation:
        async def load() -> tuple[Delegation, float]:
            found = await self._trace(zone)
            return found, limits.DELEGATION_REMEMBERED * bool(found.servers)

        return await self._delegations.get(zone, load)

    async def hosts(self, zone: str, *, ask_parent: bool) -> list[str]:
        """The parent's list comes first, since a resolver may show a private zone of that name."""
        replies = (await self._ask_parent(zone))[1].values() if ask_parent else ()
        listed = {host for reply in replies for host in hosts_of(reply, zone)}
        return sorted(listed) or hosts_of(await self.resolve(zone, NS), zone)

    def forget(self, zone: str) -> None:
        self._own.forget(zone)
        self._delegations.forget(zone)

    async def _trace(self, zone: str) -> Delegation:
        own = await self.own_servers(zone)
        above, replies = await self._ask_parent(zone)
        referrals = [reply for reply in replies.values() if not is_authoritative(reply)]
        first = await self._listed_in(referrals, zone, glue_first=True)
        listed = first + [server for server, reply in replies.items() if is_authoritative(reply)]
        others = [server for server in dict.fromkeys(listed) if server not in own]
        if own and set(own).isdisjoint(listed) and not await self._is_public(zone, own, others):
            return Delegation(own)
        found = Delegation(own, others[: limits.MAX_NS_ADDRESSES], first)
        if above:
            found = found._replace(lame_above=above.lame_above, bogus=above.bogus)
        if above and not above.keys:
            return found
        return await self._with_keys(zone, found, replies, above.keys if above else {})

    async def _ask_parent(self, zone: str) -> tuple[Delegation | None, dict[Server, Message]]:
        """The parent's own delegation, unless it is a TLD, and what its servers say of `zone`."""
        try:
            async with asyncio.timeout(limits.PARENT_ZONE_PATIENCE):
                name = await self.zone_of(parent(zone))
                servers = await self.own_servers(name)
        except (Fault, TimeoutError):
            return None, {}
        while True:
            above = await self.of(name) if parent(name) else None
            asked = above.servers if above else servers[: limits.SERVERS_SAMPLED]
            replies = await self._ask_each(asked, zone, NS)
            # The resolver may have met a server that does not know of a zone in between yet.
            closer = (closest(reply, parent(zone), NS) for reply in replies.values())
            if (between := max(name, *closer, "", key=len)) == name:
                lame = [
                    server
                    for server, reply in replies.items()
                    if not (is_authoritative(reply) or told(reply, zone, NS))
                    and is_believed(reply, zone, name)
                ]
                return above and above._replace(lame_above=[*above.lame_above, *lame]), replies
            name = between

    async def _is_public(self, zone: str, own: list[Server], listed: list[Server]) -> bool:
        """Whether the resolvers have `own` from a server that the parent lists.

        If not, they show a private zone of the same name, of which the parent says nothing.
        """
        with suppress(Fault):
            hosts = hosts_of(await self.resolve(zone, NS), zone)
            replies = await self._ask_each(listed, zone, NS)
            agreeing = [
                s for s, r in replies.items() if is_authoritative(r) and hosts_of(r, zone) == hosts
            ]
            inside = next((host for host in hosts if is_within(host, zone)), None)
            if not inside:
                return bool(agreeing)
            # The two sides of a split horizon often give the same host different addresses.
            for rdtype in (A, AAAA):
                for reply in (await self._ask_each(agreeing, inside, rdtype)).values():
                    records = rrset_in(reply.answer, inside, rdtype) or ()
                    if any(Server(record.address, self._port) in own for record in records):
                        return True
        return False

    async def _with_keys(
        self, zone: str, found: Delegation, replies: dict[Server, Message], above: dnssec.Keys
    ) -> Delegation:
        # A server that holds both zones answers for the child, which has no DS.
        both = [server for server, reply in replies.items() if is_authoritative(reply)]
        digests = set()
        for reply in (*replies.values(), *(await self._ask_each(both, zone, DS)).values()):
            if (given := dnssec.digests_in(reply, zone)) is None:
                return found
            digests |= given
        if not digests:
            return found
        for reply in (await self._ask_each(found.servers, zone, DNSKEY)).values():
            if is_authoritative(reply):
                if keys := dnssec.keys_in(reply, zone, digests, self._clock.now()):
                    return found._replace(keys={**above, **keys}, bogus="")
                found = found._replace(bogus=zone)
        return found

    async def _ask_each(
        self, servers: Sequence[Server], name: str, rdtype: RdataType
    ) -> dict[Server, Message]:
        async def ask(server: Server) -> Message | None:
            with suppress(NoAnswer, TimeoutError):
                async with asyncio.timeout(limits.PARENT_ZONE_PATIENCE):
                    return await self._transport.ask(
                        server, name, rdtype, recurse=False, signatures=True
                    )
            return None

        replies = await asyncio.gather(*map(ask, servers))
        return {server: reply for server, reply in zip(servers, replies, strict=True) if reply}

    async def _listed_in(
        self, replies: Sequence[Message], zone: str, *, glue_first: bool
    ) -> list[Server]:
        async def addresses(host: str) -> set[str]:
            glue = _addresses(
                r for one in replies for r in one.additional if text_of(r.name) == host
            )
            found: set[str] = set()
            for rdtype in () if glue_first and glue and is_within(host, zone) else (A, AAAA):
                with suppress(Fault):
                    found |= _addresses((await self.resolve(host, rdtype)).answer)
            return found or glue

        hosts = sorted({host for reply in replies for host in hosts_of(reply, zone)})
        found = await asyncio.gather(*map(addresses, hosts[: limits.MAX_NS_HOSTS]))
        ipv4_first = sorted(set().union(*found), key=lambda address: (":" in address, address))
        return [Server(address, self._port) for address in ipv4_first[: limits.MAX_NS_ADDRESSES]]


def _addresses(rrsets: Iterable[RRset]) -> set[str]:
    return {record.address for rrset in rrsets if rrset.rdtype in (A, AAAA) for record in rrset}


def unanswered(kind: str, name: str, failures: Sequence[str]) -> Fault:
    if kind != "resolver":
        remedy = "Check the delegation; if port 53 is closed from here, use recursive-only mode."
    elif any(failure.endswith("SERVFAIL") for failure in failures):
        remedy = "Check the zone's delegation and DNSSEC, and the name servers set for DNS-01."
    else:
        remedy = "Check the name servers that are set for DNS-01."
    none = "none is configured" if kind == "resolver" else "none has an address"
    detail = "; ".join(sorted(failures)[:3]) or none
    return Fault(Reason.DNS_LOOKUP_FAILED, f"No {kind} answers for {name} ({detail}). {remedy}")
