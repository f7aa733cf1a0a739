"""DNS-01 above the providers: where a value goes, writing it, and knowing when the CA may look."""

from solvers.dns01.account import Account
from solvers.dns01.engine import Engine
from solvers.dns01.publication import Publication
from solvers.model.dns01_options import Dns01Settings
from solvers.model.dns_names import challenge_name
from solvers.model.journal import Entry

__all__ = ["Account", "Dns01Settings", "Engine", "Entry", "Publication", "challenge_name"]
