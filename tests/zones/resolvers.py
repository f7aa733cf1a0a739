"""Unbound as a CA runs it: it starts at the root, and chooses among a zone's servers by chance."""

import asyncio

import dns.asyncquery
import dns.exception
import dns.message
from dns.rdatatype import TXT

from tests.lab.unbound import Unbound

# For each of two tries, so that a busy machine does not pass for a dead zone.
_PATIENCE = 10


class Resolver(Unbound):
    def __init__(self, folder, internet, host, validating):
        self._control = folder / f"{host}.control"
        options = f"""
            root-hints: "{internet.hints}"
            trust-anchor: "{internet.trust_anchor}"
            module-config: "{"validator " * validating}iterator"
            trust-anchor-signaling: no
            do-ip6: yes
            verbosity: 0
            outgoing-num-tcp: 100
            logfile: "{folder / host}.log"
            local-zone: "test." nodefault
            remote-control:
                control-enable: yes
                control-interface: "{self._control}"
        """
        super().__init__(folder, None, host, 53, options)

    async def gives(self, case):
        reply = await self._ask(case.origin, "TXT")
        if reply is None:
            reply = await self._ask(case.origin, "TXT")
        records = (
            r for rrset in (reply.answer if reply else ()) if rrset.rdtype == TXT for r in rrset
        )
        return any(b"".join(record.strings).decode() == case.value for record in records)

    async def gives_afresh(self, case, knows_zones):
        """One that `knows_zones` has their own lists of servers. Any other has the parents'."""
        for zone in case.zones:
            if not zone.parent:
                await self._forget(zone.name)
        for zone in case.zones if knows_zones else ():
            await self._ask(zone.name, "NS")
            for host in zone.in_zone:
                if host.glue != host.server or host not in zone.in_parent:
                    await self._ask(host.name, "AAAA" if "ipv6" in host.server else "A")
        return await self.gives(case)

    async def _ask(self, name, kind):
        try:
            query = dns.message.make_query(name, kind, use_edns=0, payload=4096)
            reply, _ = await dns.asyncquery.udp_with_fallback(query, self.host, _PATIENCE)
        except dns.exception.Timeout:
            return None
        return reply

    async def _forget(self, zone):
        reader, writer = await asyncio.open_unix_connection(self._control)
        writer.write(f"UBCT1 flush_zone {zone}\n".encode())
        assert (await reader.read()).startswith(b"ok")
        writer.close()
