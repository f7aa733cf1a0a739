"""Earlier import paths, which entry points and plugins built on a built-in provider may name.

Each gives the very module that its new path does, and loads nothing until it is asked for.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

_BUILTIN = "acmedns akamai azuredns clouddns cloudflare digitalocean lexicon rfc2136 route53"
_NEW_PATHS = {
    **{f"providers.{name}": f"providers.builtin.{name}" for name in _BUILTIN.split()},
    "providers.config": "providers.host.binding",
    "providers.registry": "providers.host.registry",
    "providers.runtime": "providers.host.runtime",
}


class MovedModules:
    """A finder and loader for `sys.meta_path`."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _NEW_PATHS else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(_NEW_PATHS[module.__name__])
