"""The process of a solver pod, written to start quickly: its start is most of a challenge's time.

Nearly all of that time goes to imports, so they are few and come as late as they can.
"""

import gc
import os
import signal
import sys

from solvers.model import limits

DEFAULTS = {
    "listen_host": "",
    "listen_port": "8089",
    "domain": "",
    "token": "",
    "key": "",
    "host_check": "host",
}
HOST_CHECKS = ("host", "forwarded", "redirect", "off")


def run_if_plain(arguments: list[str]) -> None:
    """Run without loading click. Return if it is needed, for help or to explain a mistake."""
    flags = {
        name: os.environ.get(f"ACME_SOLVER_{name.upper()}") or default
        for name, default in DEFAULTS.items()
    }
    names = {"--" + name.replace("_", "-"): name for name in DEFAULTS}
    remaining = iter(arguments)
    for argument in remaining:
        flag, equals, inline = argument.partition("=")
        value = inline if equals else next(remaining, None)
        if flag not in names or value is None:
            return
        flags[names[flag]] = value
    port = flags.pop("listen_port")
    if (
        port.isdecimal()
        and len(port) <= 5
        and int(port) <= 65535
        and flags["host_check"] in HOST_CHECKS
        and all(flags[name] for name in ("domain", "token", "key"))
    ):
        run(int(port), **flags)


def run(
    listen_port: int, listen_host: str, domain: str, token: str, key: str, host_check: str
) -> None:
    """Answer one challenge until a signal ends the process."""
    # The kernel drops a signal that process 1 has no handler for. There is no state to save.
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda *_: os._exit(0))
    gc.disable()

    from solvers.cli import quick_start
    from solvers.http01.sockets import ListenError, host_and_port, listen

    try:
        # Bound first, so that an early request waits for its answer and is not refused.
        sockets = listen(listen_host.strip("[]"), listen_port)
    except ListenError as error:
        sys.exit(f"Error: {error}")
    with quick_start.without("ssl"):
        quick_start.import_only_the_server_of_aiohttp()

    import asyncio

    from solvers.http01.listener import Listener
    from solvers.http01.responder import HostCheck, Responder, canonical_host

    answer = canonical_host(domain), os.fsencode(key)
    responder = Responder(
        lambda asked, _host: answer if asked == token else None,
        HostCheck(host_check),
        health_paths=("/", "/healthz"),
    )

    async def serve() -> None:
        await Listener(responder.handle, limits.SOLVER_POD_CONNECTIONS).start(sockets)
        address = host_and_port(*sockets[0].getsockname()[:2])
        print(f"Answering for {domain!a} on {address}", file=sys.stderr, flush=True)
        await asyncio.Event().wait()

    gc.freeze()
    gc.enable()
    asyncio.run(serve())
