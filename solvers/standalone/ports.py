"""Opening the server's ports."""

import socket
from contextlib import ExitStack

from solvers.http01.sockets import ListenError, host_and_port, listen
from solvers.standalone.dns_listener import udp_twin
from solvers.standalone.errors import SetupError
from solvers.standalone.server_config import ServerConfig

LISTEN_KEYS = ("http_listen", "api_listen", "dns_listen")


def bind(stack: ExitStack, config: ServerConfig, key: str) -> list[socket.socket]:
    """The sockets of one of `LISTEN_KEYS`, which `stack` will close. None if it is off."""
    if not (address := getattr(config, key)):
        return []
    remedy = f"The address is set by --{key.replace('_', '-')}."
    try:
        sockets = [stack.enter_context(bound) for bound in listen(*address)]
    except ListenError as error:
        raise SetupError(f"{error} {remedy}") from None
    for tcp in list(sockets) if key == "dns_listen" else ():
        try:
            sockets.append(stack.enter_context(udp_twin(tcp)))
        except OSError as error:
            cause = f"Cannot listen on {address_of(tcp)} for UDP: {error.strerror}."
            raise SetupError(f"{cause} {remedy}") from None
    return sockets


def address_of(listening: socket.socket) -> str:
    return host_and_port(*listening.getsockname()[:2])
