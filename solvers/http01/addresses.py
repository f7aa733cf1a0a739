"""The addresses of a name, from the system or from the operator's name servers."""

import asyncio
import socket
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import dns.asyncresolver
import dns.exception
import dns.nameserver

from solvers.model.challenge import is_ip_address

_LOOKUP_TIMEOUT = 10.0
# Its own threads, so that names which never resolve starve no other blocking call.
_THREADS = ThreadPoolExecutor(32, thread_name_prefix="resolve")


def parse_nameserver(text: str) -> tuple[str, int]:
    """Raises ValueError unless it is an IP address with an optional port."""
    if is_ip_address(text):
        return text, 53
    server = urlsplit(f"//{text}")
    if not is_ip_address(server.hostname or ""):
        raise ValueError(f"{text!r} is not an IP address with an optional port")
    return server.hostname or "", server.port or 53


class Resolver:
    def __init__(self, nameservers: Sequence[str] = ()) -> None:
        self._chosen = None
        if nameservers:
            self._chosen = dns.asyncresolver.Resolver(configure=False)
            self._chosen.nameservers = [
                dns.nameserver.Do53Nameserver(*parse_nameserver(server)) for server in nameservers
            ]

    async def addresses(self, name: str) -> list[str]:
        """Sorted, so that messages are stable. Empty if it does not resolve."""
        if is_ip_address(name):
            return [name]
        try:
            async with asyncio.timeout(_LOOKUP_TIMEOUT):
                if self._chosen:
                    answers = await self._chosen.resolve_name(name, search=False)
                    return sorted(set(answers.addresses()))
                # The system's resolver, since hostAliases is how many get round hairpin NAT.
                found = await asyncio.get_running_loop().run_in_executor(
                    _THREADS, socket.getaddrinfo, name, None, socket.AF_UNSPEC, socket.SOCK_STREAM
                )
                return sorted({str(entry[4][0]) for entry in found})
        except (OSError, UnicodeError, dns.exception.DNSException):
            return []
