"""Importing kubernetes-asyncio without its generated classes, which take some 35 MiB."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec, module_from_spec

_LIBRARY = "kubernetes_asyncio"


@contextmanager
def without_generated_classes() -> Iterator[None]:
    """Meanwhile, the packages whose `__init__` loads those classes are all but empty.

    Afterwards no trace is left, so a plugin that imports the library gets the whole of it.
    """
    if _LIBRARY in sys.modules:
        yield
        return
    try:
        for name in (_LIBRARY, f"{_LIBRARY}.client", f"{_LIBRARY}.client.models"):
            if (spec := find_spec(name)) is None:
                raise ModuleNotFoundError(f"No module named {name!r}", name=name)
            sys.modules[name] = module_from_spec(spec)
        # All that the library's own config package takes from its client package.
        vars(sys.modules[f"{_LIBRARY}.client"]).update(
            Configuration=import_module(f"{_LIBRARY}.client.configuration").Configuration,
            ApiClient=import_module(f"{_LIBRARY}.client.api_client").ApiClient,
        )
        yield
    finally:
        for name in [name for name in sys.modules if name.partition(".")[0] == _LIBRARY]:
            del sys.modules[name]
