"""Leaving out the parts of libraries that a server never uses. Imports are most of its start."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from types import ModuleType

# aiohttp's server imports these, and needs nothing of them to answer a GET. List only modules of
# which an importer keeps nothing but the module itself and things to call.
_SELDOM_USED = (
    *("attr.converters", "attr.validators", "base64", "email.parser", "email.utils", "html"),
    *("idna", "json", "locale", "mimetypes", "ntpath", "tempfile", "textwrap", "tokenize"),
    *("urllib.request", "uuid"),
)


class _Postponed(ModuleType):
    """Stands for a module until something of it is used."""

    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        if sys.modules.get(self.__name__) is not self:
            return getattr(import_module(self.__name__), name)

        def call(*arguments: object, **named: object) -> object:
            return getattr(import_module(self.__name__), name)(*arguments, **named)

        return call


@contextmanager
def _postponing(names: tuple[str, ...]) -> Iterator[None]:
    stand_ins = {name: _Postponed(name) for name in names if name not in sys.modules}
    sys.modules.update(stand_ins)
    try:
        yield
    finally:
        for name in stand_ins:
            del sys.modules[name]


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

    Only for a process that will never make a request.
    """
    if "aiohttp" in sys.modules or (spec := find_spec("aiohttp")) is None:
        return
    package = sys.modules["aiohttp"] = module_from_spec(spec)
    vars(package)["__version__"] = ""
    try:
        with _postponing(_SELDOM_USED):
            import_module("aiohttp.web_server")
    except (ImportError, AttributeError, TypeError, RecursionError):
        # A release of aiohttp that is laid out otherwise starts more slowly, but starts.
        for name in [name for name in sys.modules if name.partition(".")[0] == "aiohttp"]:
            del sys.modules[name]
