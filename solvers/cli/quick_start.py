"""Leaving out the parts of libraries that a server never uses. Imports are most of its start."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec, module_from_spec


@contextmanager
def without(name: str) -> Iterator[None]:
    """What is imported meanwhile finds this optional module missing."""
    if name in sys.modules:
        yield
        return
    sys.modules[name] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules[name]


def import_only_the_server_of_aiohttp() -> None:
    """Skip aiohttp's `__init__`, which loads its client and every CA certificate.

    Only for a solver pod, which never makes a request. `make bench ARGS=commands` shows the gain.
    """
    if "aiohttp" in sys.modules or (spec := find_spec("aiohttp")) is None:
        return
    package = sys.modules["aiohttp"] = module_from_spec(spec)
    vars(package)["__version__"] = ""
    try:
        import_module("aiohttp.web_server")
    except ImportError:
        # A release of aiohttp that is laid out otherwise starts more slowly, but starts.
        for name in [name for name in sys.modules if name.partition(".")[0] == "aiohttp"]:
            del sys.modules[name]
