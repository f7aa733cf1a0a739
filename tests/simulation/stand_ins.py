"""What is swapped inside the product for a run: threads, sockets, entropy, RSA and output."""

import os
import random
import sys
from contextlib import ExitStack, contextmanager
from functools import cache
from unittest.mock import patch

from providers.host import registry
from providers.host.isolation import Lane
from solvers.acme import registration
from solvers.dns01.transport import DnsTransport
from solvers.http01 import addresses, probe, roll_call
from tests.simulation import network, responder, zone
from tests.simulation.dns_services import PROVIDERS
from tests.simulation.guarantees import RUNS
from tests.simulation.loop import PROCESS


class _Key:
    digest = ""

    def __init__(self, pem):
        pass

    def sign(self, account_url, url, nonce, payload):
        return payload


class _Log:
    def debug(self, message, **fields):
        pass

    def info(self, message, **fields):
        if (replica := PROCESS.get()) and replica.alive:
            replica.world.truth.on_log(replica, message, fields)

    warning = error = info

    def exception(self, message, **fields):
        if (replica := PROCESS.get()).alive:
            replica.world.fail(RUNS, f"{message}: {sys.exception()!r}")


@cache
def _find_provider(name):
    return registry.Installed(name, "simulation", True, lambda: PROVIDERS[name])


@contextmanager
def stand_ins():
    state = random.getstate()
    swaps = [
        patch.object(registration, "AccountKey", _Key),
        patch.object(addresses, "look_up", network.look_up),
        patch.object(probe, "fetch", network.fetch),
        patch.object(roll_call, "fetch", responder.fetch),
        patch.object(DnsTransport, "_exchange", zone.exchange),
        patch.object(registry, "find", _find_provider),
        patch.object(Lane, "run", lambda lane, call, blocking: lane._on_loop(call)),
        patch("secrets.token_hex", lambda size: random.randbytes(size).hex()),
        patch.dict(os.environ, clear=True),
    ]
    for name, module in list(sys.modules.items()):
        if name.startswith("solvers.") and hasattr(module, "log"):
            swaps.append(patch.object(module, "log", _Log()))
    with ExitStack() as stack:
        stack.callback(random.setstate, state)
        for swap in swaps:
            stack.enter_context(swap)
        yield
