"""DNS as one set of resolvers shows it. Each view has its own caches, for split horizons.

A resolver that is asked for a record too early remembers "no such name", and the CA may use the
same resolver. So resolvers are asked for the zone and its servers, and the record's own name goes
to those servers. Only in recursive-only mode does it go to the resolvers.
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import dns.rcode
from dns.message import Message
from dns.rdatatype import CNAME, NS, SOA, TXT, A, RdataType

from solvers.clock import Clock
from solvers.dns01 import dnssec
from solvers.dns01.delegations import PROBE, Delegation, Delegations, unanswered
from solvers.dns01.replies import alias_of, closest, is_authoritative, is_believed, rrset_in
from solvers.dns01.transport import DnsTransport, NoAnswer
from solvers.model import limits
from solvers.model.dns01_options import Server
from solvers.model.dns_names import PREFIX, is_within, parent
from solvers.model.reasons import Fault, Reason
from solvers.net.memo import Memo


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
    remark: str = ""
    """What is odd about a server that shows no value."""


class View:
    def __init__(
        self,
        transport: DnsTransport,
        clock: Clock,
        resolvers: Sequence[Server],
        recursive_only: bool,
        authoritative_port: int,
    ) -> None:
        self.recursive_only = recursive_only
        self._transport = transport
        self._resolvers = resolvers
        self._clock = clock
        self._delegations = Delegations(transport, clock, resolvers, authoritative_port)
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
            reply = await self._delegations.resolve(name, CNAME)
            alias, answered = alias_of(reply, name), reply.rcode() == dns.rcode.NOERROR
        if alias or is_last:
            zone = await self._delegations.zone_of(parent(name))
        elif name.startswith(PREFIX):
            zone = await self._delegations.zone_shown_at(
                PROBE + name
            ) or await self._delegations.zone_of(parent(name))
        else:
            zone = await self._delegations.zone_of(name)
        return Node(zone, alias, answered, intercepted)

    async def is_wildcard_alias(self, name: str, node: Node) -> bool:
        """A wildcard answers for the names below a missing name too, but never below a real one."""
        below = PROBE + name
        return alias_of(await self._ask_about(below, CNAME, node.zone), below) == node.alias

    async def rests_on_wildcard(self, domain: str, zone: str) -> bool:
        """Whether `domain` has an address only until some name below it exists."""

        async def answer_at(name: str) -> frozenset[str]:
            reply = await self._ask_about(name, A, zone)
            return frozenset(map(str, reply.answer[0] if reply.answer else ()))

        async def load() -> tuple[frozenset[str], float]:
            return await answer_at(PROBE + parent(domain)), limits.DELEGATION_REMEMBERED

        if not is_within(parent(domain), zone):
            return False
        wildcard = await self._wildcards.get(parent(domain), load)
        # If the name exists, nothing answers below `*.name`, not even a wildcard of its own.
        return bool(wildcard and wildcard & await answer_at(f"{PROBE}*.{domain}"))

    async def read(self, name: str, *, validated: bool = True) -> list[Sighting]:
        """Ask every server. Like a resolver, it passes over dead and badly signed ones."""
        if not self.recursive_only:
            try:
                return await self._read_from_zone(name, validated)
            except Fault:
                if not await self._is_intercepted(name):
                    raise
        replies = await self._ask_all(self._resolvers, name, None)
        return [_sighting(server, reply, name, True) for server, reply in replies.items()]

    async def values(self, name: str) -> frozenset[str] | None:
        """Those that any server shows at exactly this name; None if none can be asked."""
        with suppress(Fault):
            return frozenset().union(*(s.values for s in await self.read(name, validated=False)))
        return None

    async def name_servers(self, zone: str) -> list[str]:
        """The hosts that a zone is delegated to; none if DNS does not say."""
        with suppress(Fault):
            return await self._delegations.hosts(zone, ask_parent=not self.recursive_only)
        return []

    async def resolve(self, name: str, rdtype: RdataType) -> Message:
        """What the resolvers would tell the CA."""
        return await self._delegations.resolve(name, rdtype, validated=True)

    async def _read_from_zone(self, name: str, validated: bool) -> list[Sighting]:
        zone = (await self._authoritative_node(name)).zone
        try:
            delegation = await self._delegations.of(zone)
            if validated and (bogus := delegation.bogus):
                raise _bogus(f"No key that the DS of {bogus} names has validly signed its keys")
            keys = delegation.keys if validated else {}
            replies = await self._ask_all(delegation.servers, name, zone, signatures=bool(keys))
            sightings = [
                _sighting(server, reply, name, False, is_listed=server in delegation.own)
                for server, reply in replies.items()
                if not (keys and dnssec.is_bogus(reply, name, keys, self._clock.now()))
            ]
            if not sightings:
                raise _bogus(f"No server of {zone} has a valid signature for {name}")
            if validated:
                self._require_way_in(name, zone, delegation, sightings)
                remark = "which is listed for a zone above, but does not serve it"
                sightings += [
                    Sighting(s, frozenset(), None, 0, 0, remark=remark)
                    for s in delegation.lame_above
                ]
        except Fault:
            self._nodes.forget(name)
            self._delegations.forget(zone)
            raise
        return sightings

    def _require_way_in(
        self, name: str, zone: str, delegation: Delegation, sightings: list[Sighting]
    ) -> None:
        """A resolver may know only the parent's list of servers, or only the zone's."""
        first, own = delegation.first, delegation.own
        if first and not any(sighting.server in first for sighting in sightings):
            failures = [f"{server} gives no usable answer" for server in first]
            raise unanswered(f"server that the parent lists for {zone}", name, failures)
        # It goes back to the parent's after refusals, but silence outlasts the CA's patience.
        if own and all(map(self._transport.is_silent, own)):
            failures = [f"{server} does not answer" for server in own]
            raise unanswered(f"server that {zone} lists", name, failures)

    async def _is_intercepted(self, name: str) -> bool:
        """Some routers send all DNS traffic to their own resolver, which a lame server is not."""

        async def load() -> tuple[bool, float]:
            servers = await self._delegations.own_servers(zone)
            for server in servers[: limits.SERVERS_SAMPLED]:
                if self._transport.is_silent(server):
                    return False, 0
                reply = await self._transport.ask(server, zone, SOA, recurse=True)
                if is_authoritative(reply) or not rrset_in(reply.answer, zone, SOA):
                    return False, 0
            return bool(servers), limits.DELEGATION_REMEMBERED

        with suppress(Fault, NoAnswer):
            zone = await self._delegations.zone_of(parent(name) or name)
            return await self._intercepted.get(zone, load)
        return False

    async def _ask_all(
        self, servers: Sequence[Server], name: str, zone: str | None, signatures: bool = False
    ) -> dict[Server, Message]:
        """The servers of `zone`, or with none, resolvers."""
        recurse = zone is None
        replies, failures = {}, []

        async def ask(server: Server) -> None:
            try:
                reply = await self._transport.ask(
                    server, name, TXT, recurse=recurse, signatures=signatures
                )
            except NoAnswer as failure:
                failures.append(str(failure))
                return
            if not (recurse or is_authoritative(reply)):
                failures.append(f"{server} is not authoritative")
            if zone is None or is_believed(reply, name, zone):
                replies[server] = reply

        await asyncio.gather(*map(ask, servers))
        if len(failures) == len(servers):
            raise unanswered("resolver" if recurse else f"server of {zone}", name, failures)
        return {server: replies[server] for server in servers if server in replies}

    async def _authoritative_node(self, name: str) -> Node:
        async def load() -> tuple[Node, float]:
            try:
                zone = await self._delegations.zone_of(parent(name) or name)
            except Fault:
                # The resolver may serve nothing but a zone that was delegated at this very name.
                zone = await self._delegations.zone_of(name)
            for _ in range(limits.MAX_REFERRALS):
                # For any other type a server chases CNAMEs, and fails on a loop.
                reply = await self._ask_zone(zone, name, CNAME)
                if is_authoritative(reply):
                    alias = alias_of(reply, name)
                    zone = (not alias and closest(reply, name, SOA)) or zone
                    return Node(
                        zone, alias, reply.rcode() == dns.rcode.NOERROR
                    ), limits.DELEGATION_REMEMBERED
                zone = closest(reply, name, NS)
            raise Fault(Reason.DNS_LOOKUP_FAILED, f"{name} is delegated too many times.")

        return await self._nodes.get(name, load)

    async def _ask_about(self, name: str, rdtype: RdataType, zone: str) -> Message:
        if not self.recursive_only:
            with suppress(Fault):
                return await self._ask_zone(zone, name, rdtype)
        return await self._delegations.resolve(name, rdtype)

    async def _ask_zone(self, zone: str, name: str, rdtype: RdataType) -> Message:
        """The first authoritative answer, or referral to a zone further down."""
        failures = []
        async for server in self._in_turn(zone):
            try:
                reply = await self._transport.ask(server, name, rdtype, recurse=False)
            except NoAnswer as failure:
                failures.append(str(failure))
                continue
            if is_authoritative(reply) or len(closest(reply, name, NS)) > len(zone):
                return reply
            failures.append(f"{server} is not authoritative")
        self._delegations.forget(zone)
        raise unanswered(f"server of {zone}", name, failures)

    async def _in_turn(self, zone: str) -> AsyncIterator[Server]:
        """Where a zone's own list is of no use, a resolver goes back to the parent's."""
        own = await self._delegations.own_servers(zone)
        for server in sorted(own, key=self._transport.is_silent):
            yield server
        others = (await self._delegations.of(zone)).others
        for server in sorted(others, key=self._transport.is_silent):
            yield server


def _bogus(cause: str) -> Fault:
    return Fault(
        Reason.DNS_LOOKUP_FAILED,
        f"{cause}, so a CA that validates DNSSEC would fail the challenge. Sign the zone again, "
        "or correct or remove its DS record in the parent zone.",
    )


def _sighting(
    server: Server, reply: Message, name: str, from_resolver: bool, is_listed: bool = True
) -> Sighting:
    if txt := rrset_in(reply.answer, name, TXT):
        values = frozenset(b"".join(record.strings).decode("latin-1") for record in txt)
        return Sighting(server, values, None, txt.ttl, 0, from_resolver)
    cached = from_resolver and not is_authoritative(reply)
    denied_for = next((r.ttl for r in reply.authority if cached and r.rdtype == SOA), 0)
    remark = "" if is_listed else "which only the parent zone still lists"
    if not (from_resolver or is_authoritative(reply)):
        remark = "which is listed for the zone, but does not serve it"
    return Sighting(
        server, frozenset(), alias_of(reply, name), 0, denied_for, from_resolver, remark
    )
