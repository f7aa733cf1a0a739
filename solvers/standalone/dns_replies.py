"""The reply to a DNS query for a built-in zone: authoritative, and nothing else.

dnspython reads the query and renders each zone's fixed records. A reply only joins those bytes,
since building a `Message` for each would take several times as long.
"""

import math
import struct
import time
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import dns.exception
import dns.name
import dns.rdata
import dns.wire
from dns import flags, opcode
from dns.rcode import Rcode
from dns.rdataclass import IN
from dns.rdatatype import AAAA, ANY, AXFR, IXFR, NS, OPT, SOA, TXT, A, RdataType

from solvers.clock import Clock
from solvers.model import limits
from solvers.standalone.builtin_zones import BuiltinZones, ttl_of
from solvers.standalone.server_config import ZoneEntry
from solvers.standalone.store import AnswerKind
from solvers.standalone.store.mirror import Mirror

_PLAIN_UDP_BYTES = 512
_HEADER = struct.Struct("!6H")
# The owner is a pointer into the question, which also keeps its letter case.
_RECORD = struct.Struct("!HHHIH")
_OPT = struct.Struct("!BHHIH")
_POINTER = 0xC000 | _HEADER.size
_QR, _AA, _TC, _RD, _DO = map(int, (flags.QR, flags.AA, flags.TC, flags.RD, flags.DO))
_OPCODE = opcode.to_flags(opcode.Opcode.make(15))


class _Query(NamedTuple):
    question: bytes
    name: str
    rdtype: int
    rdclass: int
    edns: tuple[int, int] | None
    """The largest UDP reply that the sender takes, and its version and flags."""


class _Result(NamedTuple):
    rcode: Rcode
    answer: tuple[bytes, ...] = ()
    authority: tuple[bytes, ...] = ()


class Authority:
    def __init__(
        self, zones: Sequence[ZoneEntry], mirror: Mirror, clock: Clock, counts: Counter[str]
    ) -> None:
        """`counts` tallies replies by their code, for metrics."""
        self._zones = BuiltinZones(zones)
        self._mirror = mirror
        self._clock = clock
        self._counts = counts
        self._fixed: dict[str, dict[int, list[bytes]]] = {}
        self._second, self._large_replies = -math.inf, 0
        for zone in zones:
            self._add_fixed_records(zone)

    def reply_to(self, wire: bytes, over_udp: bool) -> bytes | None:
        """None for what is not a query: answering a reply could start an endless exchange."""
        if len(wire) < _HEADER.size:
            return None
        number, asked, *counts = _HEADER.unpack_from(wire)
        if asked & _QR:
            return None
        bits = _QR | asked & (_OPCODE | _RD)
        query = _read(wire, *counts)
        if asked & _OPCODE or not query:
            rcode = Rcode.REFUSED if asked & _OPCODE else Rcode.FORMERR
            self._counts[rcode.name] += 1
            return _HEADER.pack(number, bits | rcode, 0, 0, 0, 0)
        rcode, answer, authority = self._look_up(query)
        self._counts[rcode.name] += 1
        bits |= rcode & 15 | (_AA if answer or authority else 0)
        opt, room = b"", _PLAIN_UDP_BYTES
        if query.edns:
            opt = _OPT.pack(
                0, OPT, limits.DNS_UDP_REPLY_BYTES, rcode >> 4 << 24 | query.edns[1] & _DO, 0
            )
            room = max(room, min(query.edns[0], limits.DNS_UDP_REPLY_BYTES))
        head = _HEADER.pack(number, bits, 1, len(answer), len(authority), bool(opt))
        reply = b"".join((head, query.question, *answer, *authority, opt))
        if over_udp and (len(reply) > room or self._would_amplify(len(reply) / len(wire))):
            return _HEADER.pack(number, bits | _TC, 1, 0, 0, bool(opt)) + query.question + opt
        return reply

    def _look_up(self, query: _Query) -> _Result:
        name, rdtype = query.name, query.rdtype
        if query.edns and query.edns[1] >> 16 & 255:
            return _Result(Rcode.BADVERS)
        zone = self._zones.holding(name)
        if not zone or query.rdclass != IN or rdtype in (AXFR, IXFR):
            return _Result(Rcode.REFUSED)
        stored, now, ttl = self._mirror.sets[AnswerKind.TXT], self._clock.now(), ttl_of(zone)
        values = [one.part.encode() for one in stored.at(name) if one.expires > now]
        if rdtype == ANY:
            # RFC 8482: one set is answer enough.
            rdtype = TXT if values else next(iter(self._fixed.get(name, ())), ANY)
        if values and rdtype == TXT:
            texts = (_record(TXT, ttl, bytes([len(value)]) + value) for value in values)
            return _Result(Rcode.NOERROR, tuple(texts))
        if fixed := self._fixed.get(name, {}).get(rdtype):
            # A resolver may take the time for which "no such record" holds from this SOA too.
            seconds = ttl if rdtype == SOA else limits.BUILTIN_FIXED_TTL
            return _Result(Rcode.NOERROR, tuple(_record(rdtype, seconds, one) for one in fixed))
        if rdtype == TXT and self._mirror.is_cut_off:
            # Another server may have the value, and this sends the resolver there.
            return _Result(Rcode.SERVFAIL)
        exists = values or name in self._fixed or stored.has_keys_below(name)
        soa = _record(SOA, ttl, self._fixed[zone.name][SOA][0], len(name) - len(zone.name))
        return _Result(Rcode.NOERROR if exists else Rcode.NXDOMAIN, (), (soa,))

    def _would_amplify(self, factor: float) -> bool:
        if factor <= limits.MAX_AMPLIFICATION:
            return False
        if (now := time.monotonic()) - self._second >= 1:
            self._second, self._large_replies = now, 0
        self._large_replies += 1
        return self._large_replies > limits.LARGE_UDP_REPLIES_A_SECOND

    def _add_fixed_records(self, zone: ZoneEntry) -> None:
        if not zone.builtin:
            return

        def add(name: str, rdtype: RdataType, text: str) -> None:
            data = dns.rdata.from_text(IN, rdtype, text).to_digestable()
            if data not in (known := self._fixed.setdefault(name, {}).setdefault(rdtype, [])):
                known.append(data)

        servers = zone.builtin.nameservers
        # There are no secondaries, so only the last number matters: the TTL of an empty answer.
        times = f"1 3600 3600 604800 {ttl_of(zone)}"
        add(zone.name, SOA, f"{servers[0]}. {zone.name}. {times}")
        for server in servers:
            add(zone.name, NS, f"{server}.")
        for host in (zone.name, *(s for s in servers if self._zones.holding(s) is zone)):
            for address in zone.builtin.addresses:
                add(host, AAAA if ":" in address else A, address)
            while host != zone.name:
                self._fixed.setdefault(host, {})
                host = host.partition(".")[2]


def _read(wire: bytes, questions: int, *others: int) -> _Query | None:
    if questions != 1 or sum(others) > limits.DNS_QUERY_RECORDS:
        return None
    parser, edns = dns.wire.Parser(wire, _HEADER.size), None
    try:
        labels = parser.get_name().labels
        rdtype, rdclass = parser.get_struct("!HH")
        question = wire[_HEADER.size : parser.current]
        for _ in range(sum(others)):
            owner = parser.get_name()
            kind, size, options, length = parser.get_struct("!HHIH")
            parser.get_bytes(length)
            if kind == OPT:
                if edns or len(owner) > 1:
                    return None
                edns = size, options
    except dns.exception.DNSException:
        return None
    # A dot inside a label must not pass for the end of one.
    name = b".".join([label.replace(b".", b"\0") for label in labels[:-1]])
    if len(question) != sum(map(len, labels)) + len(labels) + 4:
        # It is compressed, so the reply's pointers into it would be wrong.
        return None
    return _Query(question, name.lower().decode("latin-1"), rdtype, rdclass, edns)


def _record(rdtype: int, ttl: int, data: bytes, skip: int = 0) -> bytes:
    """Its owner is the name asked for, less the first `skip` characters."""
    return _RECORD.pack(_POINTER + skip, rdtype, IN, ttl, len(data)) + data
