"""The addresses of a server that we call, from the system's resolver.

A look-up cannot be cancelled, and one that gets no answer lasts for tens of seconds. In an event
loop's pool a few of those would hold up all others, so each has a thread of its own.
"""

import asyncio
import socket
import threading
from concurrent.futures import Future
from contextlib import suppress
from ipaddress import ip_address

from providers.net.tenant import TENANT

# Each is a thread. Those that get an answer are over in moments, so only dead names add up to it.
_LOOKUPS_PER_TENANT = 32
# Names that have resolved are exempt from that bound, since tenants may share their server.
_GOOD_NAMES_REMEMBERED = 128

# Plugins call from event loops of their own.
_lock = threading.Lock()
_under_way: dict[str, tuple[str, Future[list[str]]]] = {}
_good_names: dict[str, None] = {}


async def server_addresses(host: str) -> list[str]:
    """In the system's order of preference. Raises OSError if there is none."""
    with suppress(ValueError):
        return [str(ip_address(host))]
    tenant = TENANT.get()
    with _lock:
        if host not in _under_way:
            held = sum(owner == tenant for owner, _ in _under_way.values())
            if held >= _LOOKUPS_PER_TENANT and host not in _good_names:
                raise socket.gaierror(socket.EAI_AGAIN, "too many look-ups get no answer")
            found: Future[list[str]] = Future()
            # Once it runs, a caller that gives up cannot cancel it for the others.
            found.set_running_or_notify_cancel()
            threading.Thread(target=_look_up, args=(host, found), daemon=True).start()
            _under_way[host] = tenant, found
        _, found = _under_way[host]
    if addresses := await asyncio.wrap_future(found):
        return list(addresses)
    raise socket.gaierror(socket.EAI_NONAME, "the name does not resolve")


def _look_up(host: str, found: Future[list[str]]) -> None:
    entries = []
    with suppress(OSError, ValueError):
        entries = list(socket.getaddrinfo(host, None, type=socket.SOCK_STREAM))
    with _lock:
        del _under_way[host]
        _good_names.pop(host, None)
        if entries:
            _good_names[host] = None
        if len(_good_names) > _GOOD_NAMES_REMEMBERED:
            del _good_names[next(iter(_good_names))]
    found.set_result(list(dict.fromkeys(str(entry[4][0]) for entry in entries)))
