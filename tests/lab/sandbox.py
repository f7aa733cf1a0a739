"""Starts, enters and ends a lab.

A lab has its own network, mount, host name and process namespaces: it has no route out, changes
no setting of the host, and everything in it ends with its first process. The real node needs root.
The light node does not: for other users the lab gets a user namespace too. The node `auto` is the
real one where that works, and otherwise the light one.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from contextlib import suppress
from pathlib import Path

from tests.lab import cgroups, images, tools
from tests.lab.layout import REPO
from tests.lab.progress import working

_NAMESPACES = ["--net", "--uts", "--mount", "--pid"]
_FALLING_BACK = """
Containers cannot run here. {cause}
Falling back to the light node, where pods are plain processes. NODE=real makes this an error.
"""


class LabError(Exception):
    pass


def up(folder, node, outlive_caller=True):
    """Start a lab in a new or empty folder, and return once it is ready."""
    if (folder / "log").exists():
        raise LabError(f"{folder} holds an earlier lab. Remove it, or name another folder.")
    tools.install()
    (folder / "log").mkdir(parents=True)
    command = ["unshare", *_NAMESPACES, "--fork", "--kill-child", "--mount-proc"]
    kept = {k: v for k, v in os.environ.items() if k.startswith(("PEBBLE_", "PYTHONPYCACHE"))}
    if node == "real":
        if os.geteuid():
            raise LabError("The real node needs root.")
        try:
            command += cgroups.create(folder)
            kept["LAB_IMAGE"] = str(images.build())
        except OSError as error:
            cgroups.remove(folder)
            raise LabError(f"The real node cannot be set up: {error}") from error
    elif os.geteuid():
        command += ["--user", "--map-root-user"]
    if not outlive_caller:
        command = ["setpriv", "--pdeathsig", "KILL", *command]
    with (folder / "log/lab.log").open("w") as log:
        process = subprocess.Popen(
            [*command, sys.executable, "-m", "tests.lab", "boot", "--node", node],
            cwd=REPO,
            env=kept | _environment(folder) | {"HOME": str(folder)},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    (folder / "pid").write_text(str(process.pid))
    with working(f"Starting Kubernetes with the {node} node, Traefik, BIND and the Pebble CA"):
        while not (folder / "ready").exists():
            if process.poll() is not None:
                cgroups.remove(folder)
                log = (folder / "log/lab.log").read_text()
                raise LabError(f"The lab did not start:\n{log[-3000:]}")
            time.sleep(0.1)


def run(folder, command):
    """Run a command inside the lab, and return its exit code."""
    first = _first_process(folder)
    if not (first and (folder / "ready").exists()):
        raise LabError(f"No lab is ready in {folder}.")
    enter = ["nsenter", f"--target={first}", *_NAMESPACES]
    if Path(f"/proc/{first}/ns/user").readlink() != Path("/proc/self/ns/user").readlink():
        enter += ["--user", "--preserve-credentials"]
    kept = {name: value for name, value in os.environ.items() if "_proxy" not in name.lower()}
    command = [*enter, "env", f"--chdir={Path.cwd()}", *command]
    return subprocess.call(command, env=kept | _environment(folder))


def down(folder):
    if first := _first_process(folder):
        os.kill(first, signal.SIGKILL)
        while Path(f"/proc/{first}").exists():
            time.sleep(0.05)
    cgroups.remove(folder)


def run_privately(node, command):
    """Run a command in a lab of its own. The lab's logs are kept if anything fails."""
    if node == "auto":
        try:
            return run_privately("real", command)
        except LabError as error:
            cause = textwrap.shorten(str(error).strip().splitlines()[-1], 400)
        print(_FALLING_BACK.format(cause=cause), file=sys.stderr)
        code = run_privately("light", command)
        print("That ran on the light node, with no containers.", file=sys.stderr)
        return code
    folder, code = Path(tempfile.mkdtemp(prefix="acme-solver-lab-")), None
    # The default action would skip the clean-up below.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        up(folder, node, outlive_caller=False)
        code = run(folder, command)
    finally:
        down(folder)
        if code != 0 and any(folder.glob("log/*")):
            shutil.rmtree(folder / "containerd", ignore_errors=True)
            print(f"The lab's logs are in {folder / 'log'}", file=sys.stderr)
        else:
            shutil.rmtree(folder)
    return code


def _environment(folder):
    return {
        "PATH": tools.search_path(),
        "LAB_CACHE": str(tools.CACHE),
        "LAB_KUBERNETES": tools.KUBERNETES,
        "LAB_DIR": str(folder),
        "KUBECONFIG": str(folder / "kubeconfig"),
    }


def _first_process(folder):
    with suppress(OSError, ValueError):
        parent = int((folder / "pid").read_text())
        first = int(Path(f"/proc/{parent}/task/{parent}/children").read_text())
        # The number may have passed to a stranger since the lab ended.
        if f"LAB_DIR={folder}\0".encode() in Path(f"/proc/{first}/environ").read_bytes():
            return first
    return None
