"""The programs that Debian lacks, installed from conda-forge into a cache outside the checkout."""

import asyncio
import fcntl
import hashlib
import os
import sys
from pathlib import Path

from tests.lab.progress import working

CACHE = Path(os.environ.get("LAB_CACHE") or Path.home() / ".cache/acme-solver")
KUBERNETES = os.environ.get("LAB_KUBERNETES") or "1.34"


class Prefix:
    """A folder with just these packages, so that versions of one program can stand side by side."""

    def __init__(self, *packages):
        self._packages = packages
        self._folder = CACHE / f"tools-{hashlib.sha256(repr(packages).encode()).hexdigest()[:8]}"
        self.bin = self._folder / "bin"

    def install(self):
        """Return the programs' folder, after filling it if need be."""
        done = self._folder / ".complete"
        if done.exists():
            return self.bin
        CACHE.mkdir(parents=True, exist_ok=True)
        with (CACHE / "tools.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not done.exists():
                with working(f"Installing from conda-forge: {', '.join(self._packages)}"):
                    asyncio.run(self._fill())
                done.touch()
        return self.bin

    async def _fill(self):
        import rattler

        records = await rattler.solve(
            ["conda-forge"], self._packages, virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(
            records, self._folder, cache_dir=CACHE / "packages", show_progress=False
        )


_LAB = Prefix(
    *(f"kubernetes-{part} {KUBERNETES}.*" for part in ("server", "node", "client")),
    "kubernetes-helm",
    "traefik 3.*",
)
# Apart from the rest, because it is large and the demo does without it.
VAULT = Prefix("vault 2.*")
install = _LAB.install


def kubernetes_is_at_least(minor):
    return int(KUBERNETES.removeprefix("1.")) >= minor


def search_path():
    """A PATH with the lab's programs, this Python's scripts and the system's daemons."""
    folders = [
        _LAB.bin,
        Path(sys.executable).parent,
        *os.get_exec_path(),
        "/usr/sbin",
        "/sbin",
    ]
    return os.pathsep.join(dict.fromkeys(map(str, folders)))
