"""One question over UDP.

dnspython's own call spends most of its time on names that are never looked at, which made lookups
half of the controller's work in a burst. So the query is packed here, and dnspython is given only
the sections of the reply that are read.
"""

import asyncio
import secrets
import socket
import struct
from collections.abc import Sequence
from contextlib import suppress

import dns.flags
import dns.inet
import dns.message
import dns.name
from dns.rdatatype import NS, OPT, RdataType

_HEADER = struct.Struct("!6H")
_PAYLOAD = 1232
_EDNS = b"\0" + struct.pack("!HHIH", OPT, _PAYLOAD, 0, 0)
_INTERNET = 1


async def ask(
    address: tuple[str, int], name: str, rdtype: RdataType, flags: int, timeouts: Sequence[float]
) -> dns.message.Message | None:
    """Send once for each timeout. None means that TCP must be tried."""
    question = (dns.name.from_text(name).to_wire() or b"") + struct.pack("!HH", rdtype, _INTERNET)
    query = _HEADER.pack(secrets.randbits(16), flags, 1, 0, 0, 1) + question + _EDNS
    loop = asyncio.get_running_loop()
    family = dns.inet.af_for_address(address[0])
    with suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as connection:
        connection.setblocking(False)
        connection.connect(address)
        for timeout in timeouts:
            connection.send(query)
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    while (reply := await loop.sock_recv(connection, 65_535))[:2] != query[:2]:
                        pass
                return _parse(reply, question, rdtype)
    return None


def _parse(reply: bytes, question: bytes, rdtype: RdataType) -> dns.message.Message | None:
    body = reply[_HEADER.size :]
    if body[: len(question)].lower() != question.lower():
        return None
    number, flags, questions, answers, authority, additional = _HEADER.unpack_from(reply)
    if flags & dns.flags.TC or not flags & dns.flags.QR:
        return None
    # Servers and their addresses matter only in a delegation, and the SOA only in a denial.
    if rdtype != NS and answers:
        authority = additional = 0
    elif rdtype != NS and flags & dns.flags.AA:
        additional = 0
    header = _HEADER.pack(number, flags, questions, answers, authority, additional)
    return dns.message.from_wire(header + body, ignore_trailing=True)
