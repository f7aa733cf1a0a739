"""What every part of one explanation works with."""

import asyncio
from dataclasses import dataclass, field

from solvers.diagnosis.caa import Caa
from solvers.diagnosis.reader import Reader
from solvers.dns01 import Engine

_LOOKUPS_AT_ONCE = 16


@dataclass(frozen=True)
class Options:
    lease_namespace: str | None = None
    """None means: look in every namespace."""
    nameservers: tuple[str, ...] = ()
    offline: bool = False
    """Ask nothing but the API server."""


@dataclass(frozen=True)
class Scene:
    reader: Reader
    options: Options
    now: float
    dns: Engine
    caa: Caa = field(default_factory=Caa)
    lookups: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_LOOKUPS_AT_ONCE))
