"""DNS as one set of resolvers shows it. Each view has its own caches, for split horizons.

A resolver that is asked for a record too early remembers "no such name", and the CA may use the
same resolver. So resolvers are asked for the zone and its servers, and the record's own name goes
to those servers. Only in recursive-only mode does it go to the resolvers.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import dns.flags
import dns.rcode
from dns.message import Message
from dns.rdatatype import AAAA, CNAME, NS, SOA, TXT, A, RdataType
from dns.rrset import RRset

from solvers.clock import Clock
from solvers.dns01.transport import NoAnswer, Transport
from solvers.model import limits
from solvers.model.dns01_options import Server
from solvers.model.dns_names import PREFIX, is_within, parent, text_of
from solvers.model.reasons import Fault, Reason
from solvers.net.memo import Memo

# A label that nobody uses. Only a wildcard answers for it.
_PROBE = "_p."


class Node(NamedTuple):
    zone: str
    alias: str | None
    answered: bool
    """Whether the name exists or a wildcard covers it."""
    intercepted: bool = False
    """Whether a resolver answers in place of the zone's servers."""


class Sighting(NamedTuple):
    """What one server shows at a name."""

    server: Server
    values: frozenset[str]
    alias: str | None
    ttl: int
    denied_for: int
    """How much longer a resolver will repeat that there is no record."""
    from_resolver: bool = False
    retired: bool = False
    """Whether only the parent zone lists the server."""


class View:
    def __init__(
        self,
        transport: Transport,
        clock: Clock,
        resolvers: Sequence[Server],
        recursive_only: bool,
        authoritative_port: int,
    ) -> None:
        self.recursive_only = recursive_only
        self._transport = transport
        self._resolvers = resolvers
        self._authoritative_port = authoritative_port
        self._zones: Memo[str] = Memo(clock)
        self._servers: Memo[list[Server]] = Memo(clock)
        self._retired: Memo[list[Server]] = Memo(clock)
        self._intercepted: Memo[bool] = Memo(clock)
        self._nodes: Memo[Node] = Memo(clock)
        self._wildcards: Memo[frozenset[str]] = Memo(clock)

    async def node(self, name: str, *, need_alias: bool, is_last: bool = False) -> Node:
        """The zone that holds `name` now, and where its CNAME points.

        No resolver is asked about a name that `is_last`: a server that knows only TXT denies the
        whole name to any other question, and the resolver would repeat that to the CA.
        """
        intercepted = False
        if not self.recursive_only:
            self._nodes.forget(name)
            # Port 53 may be closed to us. The check will say so, if there is one.
            with suppress(Fault):
                return await self._authoritative_node(name)
            intercepted = await self._is_intercepted(name)
        alias, answered = None, True
        if need_alias and not is_last:
            reply = await self.resolve(name, CNAME)
            alias, answered = _alias(reply, name), reply.rcode() == dns.rcode.NOERROR
        if alias or is_last:
            zone = await self._zone_of(parent(name))
        elif name.startswith(PREFIX):
            zone = await self._zone_shown_at(_PROBE + name) or await self._zone_of(parent(name))
        else:
            zone = await self._zone_of(name)
        return Node(zone, alias, answered, intercepted)

    async def is_wildcard_alias(self, name: str, node: Node) -> bool:
        """A wildcard answers for the names below a missing name too, but never below a real one."""
        below = _PROBE + name
        return _alias(await self._ask_about(below, CNAME, node.zone), below) == node.alias

    async def rests_on_wildcard(self, domain: str, zone: str) -> bool:
        """Whether `domain` has an address only until some name below it exists."""

        async def answer_at(name: str) -> frozenset[str]:
            reply = await self._ask_about(name, A, zone)
            return frozenset(map(str, reply.answer[0] if reply.answer else ()))

        async def load() -> tuple[frozenset[str], float]:
            return await answer_at(_PROBE + parent(domain)), limits.DELEGATION_REMEMBERED

        if not is_within(parent(domain), zone):
            return False
        wildcard = await self._wildcards.get(parent(domain), load)
        # If the name exists, nothing answers below `*.name`, not even a wildcard of its own.
        return bool(wildcard and wildcard & await answer_at(f"{_PROBE}*.{domain}"))

    async def read(self, name: str) -> list[Sighting]:
        """Ask every server. Dead and lame ones are left out, as a resolver would pass them over."""
        if not self.recursive_only:
            try:
                return await self._read_from_zone(name)
            except Fault:
                if not await self._is_intercepted(name):
                    raise
        return await self._read_from(self._resolvers, name, "resolver", recurse=True)

    async def values(self, name: str) -> frozenset[str] | None:
        """Those that any server shows at exactly this name; None if none can be asked."""
        with suppress(Fault):
            return frozenset().union(*(sighting.values for sighting in await self.read(name)))
        return None

    async def _read_from_zone(self, name: str) -> list[Sighting]:
        zone = (await self._authoritative_node(name)).zone
        try:
            own = await self._servers_of(zone)
            retired = await self._retired_servers(zone, own)
            sightings = await self._read_from([*own, *retired], name, f"server of {zone}")
        except Fault:
            self._nodes.forget(name)
            self._servers.forget(zone)
            raise
        return [s._replace(retired=True) if s.server not in own else s for s in sightings]

    async def _retired_servers(self, zone: str, own: list[Server]) -> list[Server]:
        """Those that only the parent lists. A resolver that starts at the parent may ask them."""

        async def load() -> tuple[list[Server], float]:
            listed: list[Server] = []
            with suppress(Fault, TimeoutError):
                async with asyncio.timeout(limits.PARENT_ZONE_PATIENCE):
                    referral = await self._referral_to(zone)
                # Mostly the parent agrees with the zone, and no address need be looked up.
                if referral and _hosts(referral, zone) != _hosts(
                    await self.resolve(zone, NS), zone
                ):
                    listed = await self._listed_in(referral, zone)
            # With no server in common, the resolvers show a private zone of the same name.
            retired = [s for s in listed if s not in own] if set(listed) & set(own) else []
            return retired, limits.DELEGATION_REMEMBERED

        return await self._retired.get(zone, load)

    async def _referral_to(self, zone: str) -> Message | None:
        above = await self._zone_of(parent(zone))
        reply = await self.resolve(above, NS)
        for host in _hosts(reply, above)[: limits.SERVERS_SAMPLED]:
            for address in sorted(await self._addresses(host, reply), key=_ipv4_first)[:1]:
                with suppress(NoAnswer):
                    server = Server(address, self._authoritative_port)
                    return await self._transport.ask(server, zone, NS, recurse=False)
        return None

    async def _is_intercepted(self, name: str) -> bool:
        """Some routers send all DNS traffic to their own resolver, which a lame server is not."""

        async def load() -> tuple[bool, float]:
            servers = await self._servers_of(zone)
            for server in servers[: limits.SERVERS_SAMPLED]:
                if self._transport.is_silent(server):
                    return False, 0
                reply = await self._transport.ask(server, zone, SOA, recurse=True)
                if reply.flags & dns.flags.AA or not _rrset(reply.answer, zone, SOA):
                    return False, 0
            return True, limits.DELEGATION_REMEMBERED

        with suppress(Fault, NoAnswer):
            zone = await self._zone_of(parent(name) or name)
            return await self._intercepted.get(zone, load)
        return False

    async def _read_from(
        self, servers: Sequence[Server], name: str, kind: str, *, recurse: bool = False
    ) -> list[Sighting]:
        async def sight(server: Server) -> Sighting | str:
            try:
                reply = await self._transport.ask(server, name, TXT, recurse=recurse)
            except NoAnswer as failure:
                return str(failure)
            if recurse or reply.flags & dns.flags.AA:
                return _sighting(server, reply, name, recurse)
            return f"{server} is not authoritative"

        results = await asyncio.gather(*map(sight, servers))
        if sightings := [result for result in results if isinstance(result, Sighting)]:
            return sightings
        raise self._unanswered(kind, name, [str(result) for result in results])

    async def _authoritative_node(self, name: str) -> Node:
        async def load() -> tuple[Node, float]:
            try:
                zone = await self._zone_of(parent(name) or name)
            except Fault:
                # The resolver may serve nothing but a zone that was delegated at this very name.
                zone = await self._zone_of(name)
            referral = None
            for _ in range(limits.MAX_REFERRALS):
                # For any other type a server chases CNAMEs, and fails on a loop.
                reply = await self._ask_zone(zone, name, CNAME, referral)
                if reply.flags & dns.flags.AA:
                    alias = _alias(reply, name)
                    zone = (not alias and _closest(reply, name, SOA)) or zone
                    return Node(
                        zone, alias, reply.rcode() == dns.rcode.NOERROR
                    ), limits.DELEGATION_REMEMBERED
                zone, referral = _closest(reply, name, NS), reply
            raise Fault(Reason.DNS_LOOKUP_FAILED, f"{name} is delegated too many times.")

        return await self._nodes.get(name, load)

    async def _ask_about(self, name: str, rdtype: RdataType, zone: str) -> Message:
        if not self.recursive_only:
            with suppress(Fault):
                return await self._ask_zone(zone, name, rdtype)
        return await self.resolve(name, rdtype)

    async def _ask_zone(
        self, zone: str, name: str, rdtype: RdataType, referral: Message | None = None
    ) -> Message:
        """The first authoritative answer, or referral to a zone further down."""
        failures = []
        servers = await self._servers_of(zone, referral)
        for server in sorted(servers, key=self._transport.is_silent):
            try:
                reply = await self._transport.ask(server, name, rdtype, recurse=False)
            except NoAnswer as failure:
                failures.append(str(failure))
                continue
            if reply.flags & dns.flags.AA or len(_closest(reply, name, NS)) > len(zone):
                return reply
            failures.append(f"{server} is not authoritative")
        self._servers.forget(zone)
        raise self._unanswered(f"server of {zone}", name, failures)

    async def _servers_of(self, zone: str, referral: Message | None = None) -> list[Server]:
        async def load() -> tuple[list[Server], float]:
            replies = [referral] if referral else []
            try:
                replies.insert(0, await self.resolve(zone, NS))
            except Fault:
                if not referral:
                    raise
            for reply in replies:
                if (delegation := _delegation(reply, zone)) and (
                    servers := await self._listed_in(reply, zone)
                ):
                    return servers, min(delegation.ttl, limits.DELEGATION_REMEMBERED)
            raise self._unanswered(f"server of {zone}", zone, ["none has an address"])

        return await self._servers.get(zone, load)

    async def _listed_in(self, reply: Message, zone: str) -> list[Server]:
        found = await asyncio.gather(*(self._addresses(h, reply) for h in _hosts(reply, zone)))
        addresses = sorted(set().union(*found), key=_ipv4_first)[: limits.MAX_NS_ADDRESSES]
        return [Server(address, self._authoritative_port) for address in addresses]

    async def _addresses(self, host: str, delegation: Message) -> set[str]:
        rrsets = []
        for rdtype in (A, AAAA):
            with suppress(Fault):
                rrsets += [
                    r for r in (await self.resolve(host, rdtype)).answer if r.rdtype == rdtype
                ]
        glue = [r for rdtype in (A, AAAA) if (r := _rrset(delegation.additional, host, rdtype))]
        return {record.address for rrset in rrsets or glue for record in rrset}

    async def _zone_of(self, name: str) -> str:
        candidate = name
        while candidate:
            if zone := await self._zone_shown_at(candidate):
                return zone
            candidate = parent(candidate)
        raise Fault(
            Reason.ZONE_NOT_FOUND,
            f"The resolvers know no zone that holds {name}. "
            "Check its delegation, choose other name servers, or set the zone by hand.",
        )

    async def _zone_shown_at(self, name: str) -> str:
        async def load() -> tuple[str, float]:
            reply = await self.resolve(name, SOA)
            # Beside a CNAME, the SOA is that of the target's zone.
            if _alias(reply, name):
                return "", limits.DELEGATION_REMEMBERED
            zone = _closest(reply, name, SOA) or _closest(reply, name, NS)
            return zone, limits.DELEGATION_REMEMBERED if zone else 0

        return await self._zones.get(name, load)

    async def resolve(self, name: str, rdtype: RdataType) -> Message:
        failures = []
        for server in sorted(self._resolvers, key=self._transport.is_silent):
            try:
                return await self._transport.ask(server, name, rdtype, recurse=True)
            except NoAnswer as failure:
                failures.append(str(failure))
        raise self._unanswered("resolver", name.removeprefix(_PROBE), failures)

    @staticmethod
    def _unanswered(kind: str, name: str, failures: list[str]) -> Fault:
        remedy = (
            "Check the name servers that are set for DNS-01."
            if kind == "resolver"
            else "Check the delegation; if port 53 is closed from here, use recursive-only mode."
        )
        detail = "; ".join(sorted(failures)[:3]) or "none is configured"
        return Fault(Reason.DNS_LOOKUP_FAILED, f"No {kind} answers for {name} ({detail}). {remedy}")


def _rrset(section: Sequence[RRset], name: str, rdtype: RdataType) -> RRset | None:
    return next((r for r in section if r.rdtype == rdtype and text_of(r.name) == name), None)


def _delegation(reply: Message, zone: str) -> RRset | None:
    return _rrset([*reply.answer, *reply.authority], zone, NS)


def _hosts(reply: Message, zone: str) -> list[str]:
    return sorted(text_of(ns.target) for ns in _delegation(reply, zone) or ())[
        : limits.MAX_NS_HOSTS
    ]


def _ipv4_first(address: str) -> tuple[bool, str]:
    return ":" in address, address


def _alias(reply: Message, name: str) -> str | None:
    cname = _rrset(reply.answer, name, CNAME)
    return text_of(cname[0].target) if cname else None


def _closest(reply: Message, name: str, rdtype: RdataType) -> str:
    """The longest owner of such a record at or above `name`, or an empty string."""
    owners = (text_of(r.name) for r in (*reply.answer, *reply.authority) if r.rdtype == rdtype)
    return max((owner for owner in owners if is_within(name, owner)), key=len, default="")


def _sighting(server: Server, reply: Message, name: str, from_resolver: bool) -> Sighting:
    if txt := _rrset(reply.answer, name, TXT):
        values = frozenset(b"".join(record.strings).decode("latin-1") for record in txt)
        return Sighting(server, values, None, txt.ttl, 0, from_resolver)
    cached = not reply.flags & dns.flags.AA
    denied_for = next((r.ttl for r in reply.authority if cached and r.rdtype == SOA), 0)
    return Sighting(server, frozenset(), _alias(reply, name), 0, denied_for, from_resolver)
