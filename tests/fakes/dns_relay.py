"""A DNS server that passes questions to a real one, records them, and can misbehave."""

import asyncio
from contextlib import suppress

import dns.asyncquery
import dns.flags
import dns.message
import dns.rcode


class Relay(asyncio.DatagramProtocol):
    """`fault` is None, "silent", "refused", "servfail", "lame", "truncated" or "garbled".

    With "only TXT", it denies a name that has no record of the type asked for, as acme-dns does.
    """

    def __init__(self, upstream, host, port):
        self.upstream, self.host, self.port = upstream, host, port
        self.address = f"{host}:{port}"
        self.fault = None
        self.questions = []
        self._tasks = set()

    async def __aenter__(self):
        loop = asyncio.get_running_loop()
        self._udp, _ = await loop.create_datagram_endpoint(lambda: self, (self.host, self.port))
        self._tcp = await asyncio.start_server(self._stream, self.host, self.port)
        return self

    async def __aexit__(self, *_):
        self._udp.close()
        self._tcp.close()
        for task in self._tasks:
            task.cancel()

    async def answer(self, wire, udp=False):
        query = dns.message.from_wire(wire)
        question = query.question[0]
        self.questions.append((question.name.to_text(True), question.rdtype.name))
        reply = dns.message.make_response(query)
        if self.fault == "silent":
            return None
        if self.fault == "garbled":
            return wire[:2] + b"\x80 not a DNS message"
        if self.fault in ("refused", "servfail"):
            reply.set_rcode(dns.rcode.from_text(self.fault))
        elif self.fault == "truncated" and udp:
            reply.flags |= dns.flags.TC
        elif self.fault != "lame":
            reply = await dns.asyncquery.tcp(query, self.upstream.host, 30, self.upstream.port)
        if self.fault == "only TXT" and not reply.answer:
            reply.set_rcode(dns.rcode.NXDOMAIN)
        return reply.to_wire(max_size=65535)

    def datagram_received(self, data, address):
        async def respond():
            if reply := await self.answer(data, udp=True):
                self._udp.sendto(reply, address)

        task = asyncio.create_task(respond())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _stream(self, reader, writer):
        with suppress(OSError, EOFError):
            size = int.from_bytes(await reader.readexactly(2))
            if reply := await self.answer(await reader.readexactly(size)):
                writer.write(len(reply).to_bytes(2) + reply)
        writer.close()
