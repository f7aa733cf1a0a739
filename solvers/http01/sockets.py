"""Listening sockets. This imports no HTTP library, so a port can be open before one is loaded."""

import errno
import socket

from solvers.model import limits

_REMEDIES = {
    errno.EADDRINUSE: " Stop what listens there, or choose another address.",
    errno.EACCES: " Ports under 1024 need root or CAP_NET_BIND_SERVICE.",
    errno.EADDRNOTAVAIL: " Choose an address that this machine has.",
}


class ListenError(Exception):
    """A port cannot be bound. The message names the address."""


def host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def listen(host: str, port: int) -> list[socket.socket]:
    """Bind every address of `host`. An empty host is all addresses, IPv4 and IPv6."""
    sockets: list[socket.socket] = []
    try:
        if host in ("", "::") and socket.has_dualstack_ipv6():
            return [
                socket.create_server(
                    ("", port),
                    family=socket.AF_INET6,
                    backlog=limits.LISTEN_BACKLOG,
                    dualstack_ipv6=True,
                )
            ]
        # Given text, it would first load the IDNA codec.
        found = socket.getaddrinfo(host or b"0.0.0.0", port, type=socket.SOCK_STREAM)
        for family, _, _, _, address in dict.fromkeys(found):
            try:
                sockets.append(
                    socket.create_server(address, family=family, backlog=limits.LISTEN_BACKLOG)
                )
            except OSError as error:
                # `localhost` names ::1 even where IPv6 is turned off.
                if error.errno not in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
                    raise
                absent = error
        if not sockets:
            raise absent
    except (OSError, UnicodeError) as error:
        for bound in sockets:
            bound.close()
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        number = getattr(error, "errno", 0)
        if number == errno.EADDRINUSE and host in ("", "::"):
            host = "0.0.0.0" if _is_taken_on_ipv4(port) else "::"
        named = host_and_port(host or "*", port)
        raise ListenError(
            f"Cannot listen on {named}: {cause}.{_REMEDIES.get(number, '')}"
        ) from None
    return sockets


def _is_taken_on_ipv4(port: int) -> bool:
    try:
        socket.create_server(("0.0.0.0", port)).close()
    except OSError:
        return True
    return False
