"""Importing kubernetes-asyncio without its generated classes, which take some 35 MiB."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from types import ModuleType

_LIBRARY = "kubernetes_asyncio"


@contextmanager
def without_generated_classes() -> Iterator[None]:
    """Meanwhile, the packages whose `__init__` loads those classes are all but empty.

    Afterwards no trace is left, so a plugin that imports the library gets the whole of it.
    """
    if _LIBRARY in sys.modules:
        yield
        return
    # The library wants it only for a helper that nothing calls.
    urllib3 = ModuleType("urllib3")
    sys.modules.setdefault("urllib3", urllib3)
    try:
        for name in (_LIBRARY, f"{_LIBRARY}.client", f"{_LIBRARY}.client.models"):
            if (spec := find_spec(name)) is None:
                raise ModuleNotFoundError(f"No module named {name!r}", name=name)
            sys.modules[name] = module_from_spec(spec)
        # All that the library's config package takes from its client package. We make no client.
        vars(sys.modules[f"{_LIBRARY}.client"]).update(
            Configuration=import_module(f"{_LIBRARY}.client.configuration").Configuration,
            ApiClient=NotImplemented,
        )
        yield
    finally:
        if sys.modules["urllib3"] is urllib3:
            del sys.modules["urllib3"]
        for name in [name for name in sys.modules if name.partition(".")[0] == _LIBRARY]:
            del sys.modules[name]
