"""Which providers are installed. Finding one imports nothing; `Installed.load` does."""

import inspect
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from importlib import import_module, metadata
from typing import Any

from providers.api import Capabilities, Provider
from providers.errors import ProviderUnavailable
from providers.host.binding import config_type

GROUP = "acme_solver.providers"
_DISTRIBUTION = "acme-solver"


@dataclass(frozen=True, slots=True)
class Installed:
    name: str
    package: str
    """The distribution that supplies it, with its version."""
    builtin: bool
    _import: Callable[[], object]

    @property
    def in_family(self) -> bool:
        return any(self.package == family.package for family in _FAMILIES.values())

    def load(self) -> type[Provider[Any]]:
        """Import the provider's class. This runs the plugin's code, and may block."""
        try:
            return _checked(self._import())
        except ProviderUnavailable:
            raise
        except (Exception, SystemExit) as error:
            raise ProviderUnavailable(
                f"Provider {self.name} from {self.package} cannot be imported: "
                f"{type(error).__name__}: {error}. Repair or reinstall that package."
            ) from error


@dataclass(frozen=True, slots=True)
class _ProviderFamily:
    """Providers named `PREFIX-MEMBER`, made on demand from one library.

    `module` has `names() -> list[str]` and `load(name) -> type[Provider]`, both with full names.
    """

    module: str
    package: str

    def entry(self, name: str) -> Installed:
        return Installed(name, self.package, False, lambda: import_module(self.module).load(name))


_FAMILIES = {"lexicon": _ProviderFamily("providers.builtin.lexicon", package="dns-lexicon")}


def find(name: str) -> Installed:
    """The provider of this name, or `ProviderUnavailable`."""
    installed = _installed()
    if name in installed:
        return installed[name]
    prefix, _, member = name.partition("-")
    if member and prefix in _FAMILIES:
        return _FAMILIES[prefix].entry(name)
    close = get_close_matches(name[:64].lower(), installed, n=1)
    remedy = f"Did you mean {close[0]}?" if close else "Install its plugin beside acme-solver."
    raise ProviderUnavailable(
        f"No provider named {name[:64]!r} is installed. {remedy} "
        "`acme-solver providers list` shows those that are."
    )


def entries() -> list[Installed]:
    """Every provider: the built-ins, then plugins, then the members of families."""
    found = sorted(_installed().values(), key=lambda entry: (not entry.builtin, entry.name))
    for family in _FAMILIES.values():
        found += map(family.entry, sorted(import_module(family.module).names()))
    return found


def is_reserved(name: str) -> bool:
    """Whether the name is that of a built-in, or in a family's range."""
    taken = _installed().get(name)
    return name.partition("-")[0] in _FAMILIES or (taken is not None and taken.builtin)


@cache
def _installed() -> dict[str, Installed]:
    claims = defaultdict(list)
    for point in metadata.entry_points(group=GROUP):
        package = f"{point.dist.name} {point.dist.version}" if point.dist else point.module
        builtin = point.dist is not None and point.dist.name == _DISTRIBUTION
        claims[point.name].append(Installed(point.name, package, builtin, point.load))
    return {name: _settle(rivals) for name, rivals in claims.items()}


def _settle(rivals: list[Installed]) -> Installed:
    """A name decides who gets the credentials, so the order of `sys.path` must not."""
    first = max(rivals, key=lambda entry: entry.builtin)
    if first.builtin or len(rivals) == 1:
        return first
    packages = " and ".join(sorted(entry.package for entry in rivals))

    def refuse() -> object:
        raise ProviderUnavailable(f"{packages} each supply provider {first.name}. Uninstall one.")

    return Installed(first.name, packages, False, refuse)


def _checked(found: object) -> type[Provider[Any]]:
    if not (isinstance(found, type) and issubclass(found, Provider)):
        raise TypeError("its entry point is not a subclass of providers.Provider")
    if inspect.isabstract(found):
        raise TypeError(f"it lacks {' and '.join(sorted(found.__abstractmethods__))}")
    if not isinstance(found.capabilities, Capabilities):
        raise TypeError("its `capabilities` is not a providers.Capabilities")
    config_type(found)
    return found
