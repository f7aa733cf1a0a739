"""The real node's control groups, v1 or v2. They lie below the caller's where the kernel allows."""

import os
import shlex
import subprocess
import time
from contextlib import suppress
from pathlib import Path

_ROOT = Path("/sys/fs/cgroup")


def _unified():
    return (_ROOT / "cgroup.controllers").exists()


def _memberships():
    """(controllers, path) for each hierarchy. The v2 hierarchy has no controllers' names."""
    return [line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines()]


def _parents():
    if _unified():
        # A v2 group that holds processes cannot pass controllers on, so go up to one that does.
        own = _ROOT / next(path for names, path in _memberships() if not names).lstrip("/")
        for group in (each for each in (own, *own.parents) if each.is_relative_to(_ROOT)):
            if {"cpu", "memory", "pids"} <= {
                *(group / "cgroup.subtree_control").read_text().split()
            }:
                return [group]
        raise OSError("no cgroup above this process passes on the cpu, memory and pids controllers")
    return [
        _ROOT / names.removeprefix("name=") / path.lstrip("/")
        for names, path in _memberships()
        if names
    ]


def create(folder):
    """Make the groups, and return a prefix that runs a command as the only process in them."""
    groups = [parent / f"acme-solver-lab-{os.getpid()}" for parent in _parents()]
    (folder / "cgroups").write_text("\n".join(map(str, groups)))
    for group in groups:
        group.mkdir()
        for name in ("cpuset.cpus", "cpuset.mems"):
            if not _unified() and (group / name).exists():
                (group / name).write_text((group.parent / name).read_text())
    joins = [f"echo 0 >{shlex.quote(str(group / 'cgroup.procs'))}" for group in groups]
    return ["sh", "-ec", "; ".join([*joins, 'exec unshare --cgroup "$@"']), "sh"]


def mount_inside():
    """Mount the hierarchies again, rooted at the lab's cgroup namespace."""
    unified = _unified()
    # The kernel refuses to mount a file system directly on top of itself.
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", _ROOT], check=True)
    if unified:
        subprocess.run(["mount", "-t", "cgroup2", "cgroup2", _ROOT], check=True)
        (_ROOT / "init").mkdir()
        (_ROOT / "init/cgroup.procs").write_text("0")
        for controller in (_ROOT / "cgroup.controllers").read_text().split():
            (_ROOT / "cgroup.subtree_control").write_text(f"+{controller}")
        return
    for names, _ in _memberships():
        if names:
            point = _ROOT / names.removeprefix("name=")
            point.mkdir()
            options = names.replace("name=", "none,name=")
            subprocess.run(["mount", "-t", "cgroup", "-o", options, "cgroup", point], check=True)


def remove(folder):
    listing = folder / "cgroups"
    deadline = time.monotonic() + 30
    for group in map(Path, listing.read_text().splitlines() if listing.exists() else []):
        while group.exists() and time.monotonic() < deadline:
            for path, _, _ in os.walk(group, topdown=False):
                with suppress(OSError):
                    Path(path).rmdir()
            time.sleep(0.02)
