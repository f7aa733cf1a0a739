"""The process's limit of open files, and the share of it that tenants' sockets may take."""

import sys
from contextlib import suppress

from solvers.model import limits
from solvers.net.fair_share import Slots

# The commands that inspect a cluster run on Windows too.
if sys.platform != "win32":
    import resource


def raise_limit() -> None:
    """Call it at a server's start: the usual soft limit of 1,024 is there only for `select`."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = limits.FILES_WITHOUT_HARD_LIMIT if hard == resource.RLIM_INFINITY else hard
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def socket_slots() -> Slots:
    """For one kind of short-lived socket. A single tenant can hold a quarter of them."""
    soft = 512 if sys.platform == "win32" else resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    most = max(32, min(limits.MOST_SOCKETS_OF_A_KIND, soft // 4))
    return Slots(shared=most // 4, own=most // 32, most=most)
