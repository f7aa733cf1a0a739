"""The programs that Debian lacks, installed from conda-forge into a cache outside the checkout."""

import asyncio
import fcntl
import hashlib
import os
import sys
from pathlib import Path

CACHE = Path(os.environ.get("LAB_CACHE") or Path.home() / ".cache/acme-solver")
_PACKAGES = (
    "kubernetes-server 1.34.*",
    "kubernetes-node 1.34.*",
    "kubernetes-client 1.34.*",
    "kubernetes-helm",
    "traefik 3.*",
)
_PREFIX = CACHE / f"tools-{hashlib.sha256(repr(_PACKAGES).encode()).hexdigest()[:8]}"


def search_path():
    """A PATH with the lab's programs, this Python's scripts and the system's daemons."""
    folders = [
        _PREFIX / "bin",
        Path(sys.executable).parent,
        *os.get_exec_path(),
        "/usr/sbin",
        "/sbin",
    ]
    return os.pathsep.join(dict.fromkeys(map(str, folders)))


def install():
    """Return the programs' folder, after filling it if need be."""
    done = _PREFIX / ".complete"
    if done.exists():
        return _PREFIX / "bin"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "tools.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not done.exists():
            print(
                f"Installing from conda-forge into {_PREFIX}: {', '.join(_PACKAGES)}",
                file=sys.stderr,
            )
            asyncio.run(_install())
            done.touch()
    return _PREFIX / "bin"


async def _install():
    import rattler

    records = await rattler.solve(
        ["conda-forge"], _PACKAGES, virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, _PREFIX, cache_dir=CACHE / "packages", show_progress=False)
