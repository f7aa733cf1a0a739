"""The I/O of DNS-01 above the providers: look-ups, batches and calls. The rules decide."""

from solvers.dns01.account import Account
from solvers.dns01.engine import Engine
from solvers.dns01.publisher import Publisher
from solvers.model.dns01_options import Dns01Settings
from solvers.model.dns_names import challenge_name
from solvers.model.journal import Entry

__all__ = ["Account", "Dns01Settings", "Engine", "Entry", "Publisher", "challenge_name"]
