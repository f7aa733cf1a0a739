"""The addresses of a site, as the CA finds them: the name is absolute, whatever `ndots` says.

Tenants choose these names, and there can be thousands. So they are asked for over DNS, where a
look-up that gets no answer holds no thread.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import dns.asyncresolver
import dns.exception
import dns.nameserver

from providers.net.names import server_addresses
from solvers.model import limits
from solvers.model.challenge import is_ip_address

_HOSTS = Path("/etc/hosts")

Nameserver = tuple[str, int]


def parse_nameserver(text: str) -> Nameserver:
    """Raises ValueError unless it is an IP address with an optional port."""
    if is_ip_address(text):
        return text, 53
    server = urlsplit(f"//{text}")
    if not is_ip_address(server.hostname or ""):
        raise ValueError(f"{text!r} is not an IP address with an optional port")
    return server.hostname or "", server.port or 53


class Resolver:
    def __init__(self, nameservers: Sequence[str] = ()) -> None:
        self._chosen = [parse_nameserver(server) for server in nameservers]

    async def addresses(self, name: str, *, local: bool = False) -> list[str]:
        """Sorted, so that messages are stable. Empty if it does not resolve.

        A `local` name is one that the CA never sees, such as a Service's. It may be a short one.
        """
        if is_ip_address(name):
            return [name]
        with suppress(OSError):
            async with asyncio.timeout(limits.SITE_LOOKUP_TIMEOUT):
                found = await look_up(name, self._chosen) if self._chosen or not local else []
                return sorted(set(found or (await server_addresses(name) if local else ())))
        return []


async def look_up(name: str, nameservers: Sequence[Nameserver]) -> list[str]:
    """With no `nameservers`, from the hosts file and then those of resolv.conf."""
    # hostAliases is how many get round hairpin NAT.
    if not nameservers and (aliased := _in_hosts_file(name)):
        return aliased
    try:
        resolver = dns.asyncresolver.Resolver(configure=not nameservers)
    except dns.exception.DNSException:
        return []
    if nameservers:
        resolver.nameservers = [dns.nameserver.Do53Nameserver(*server) for server in nameservers]
    # If only one family gets no answer, the other's must still be in time.
    resolver.lifetime = limits.SITE_LOOKUP_TIMEOUT - 2

    async def of_type(rdtype: str) -> list[str]:
        try:
            answer = await resolver.resolve(f"{name.removesuffix('.')}.", rdtype)
        except (dns.exception.DNSException, ValueError):
            return []
        return [record.address for record in answer]

    ipv4, ipv6 = await asyncio.gather(of_type("A"), of_type("AAAA"))
    return ipv4 + ipv6


def _in_hosts_file(name: str) -> list[str]:
    try:
        lines = _HOSTS.read_text(errors="replace").lower().splitlines()
    except OSError:
        return []
    entries = (line.partition("#")[0].split() for line in lines)
    name = name.lower().removesuffix(".")
    return [
        words[0]
        for words in entries
        if (name in words[1:] or f"{name}." in words[1:]) and is_ip_address(words[0])
    ]
