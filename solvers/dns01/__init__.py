"""DNS-01 above the providers: where a value goes, writing it, and knowing when the CA may look."""

from solvers.dns01.account import Account
from solvers.dns01.engine import Engine
from solvers.dns01.names import challenge_name
from solvers.dns01.placement import Entry
from solvers.dns01.publication import Publication
from solvers.dns01.settings import Settings

__all__ = ["Account", "Engine", "Entry", "Publication", "Settings", "challenge_name"]
