"""Ways for the conformance kit to see what a provider does besides writing records."""

import asyncio
import io
import logging
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from types import FrameType

_BLOCKING_FUNCTIONS = {socket.getaddrinfo.__code__, subprocess.Popen.wait.__code__}
_SOCKET_WAITS = ("connect", "recv", "recv_into", "recvfrom")


@contextmanager
def blocking_calls() -> Iterator[set[str]]:
    """The calls that block this thread's event loop. They are told by kind, not by their time."""
    found: set[str] = set()

    def watch(frame: FrameType, event: str, called: object) -> None:
        if event == "call" and frame.f_code in _BLOCKING_FUNCTIONS:
            name = frame.f_code.co_qualname
        elif event == "c_call" and (called is time.sleep or _waits_on_socket(called)):
            name = getattr(called, "__qualname__", "")
        else:
            return
        if asyncio._get_running_loop():
            found.add(name)

    previous = sys.getprofile()
    sys.setprofile(watch)
    try:
        yield found
    finally:
        sys.setprofile(previous)


def _waits_on_socket(called: object) -> bool:
    owner = getattr(called, "__self__", None)
    return (
        isinstance(owner, socket.socket)
        and getattr(called, "__name__", "") in _SOCKET_WAITS
        and owner.gettimeout() != 0
    )


@contextmanager
def all_output() -> Iterator[io.StringIO]:
    """What is printed, and what is logged at any level."""
    output, root = io.StringIO(), logging.getLogger()
    handler, level = logging.StreamHandler(output), root.level
    root.addHandler(handler)
    root.setLevel(logging.DEBUG)
    try:
        with redirect_stdout(output), redirect_stderr(output):
            yield output
    finally:
        root.removeHandler(handler)
        root.setLevel(level)
