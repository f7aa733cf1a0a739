"""Where things are inside the lab."""

import fcntl
import os
import tomllib
from pathlib import Path

REPO = Path(__file__).resolve().parents[2]

NODE_IP = "10.244.0.1"
API_URL = f"https://{NODE_IP}:6443"
CA_URL = f"https://{NODE_IP}:14000"
ZONE = "example.test"
INGRESS_CLASS = "traefik"
GATEWAY = {"kind": "Gateway", "namespace": "default", "name": "lab", "sectionName": "http"}
# Every address of this network is local, and nothing of the lab's listens there.
SPARE_NETWORK = "10.245.0.0/16"

IMAGE = "localhost/acme-solver:lab"
VERSION = tomllib.loads((REPO / "pyproject.toml").read_text())["project"]["version"]
# What the chart names by default: today's, which is IMAGE again, and the first release's.
CHART_IMAGE = f"localhost/acme-solver:{VERSION}"
RELEASED_IMAGE = "localhost/acme-solver:0.1.0"
CERT_MANAGER_IMAGE = "localhost/cert-manager-solver:lab"
PAUSE_IMAGE = "localhost/pause:lab"


def lab_file(name=""):
    """A file of the running lab: kubeconfig, ca.crt, log/NAME.log, log/audit.jsonl, ..."""
    if "LAB_DIR" not in os.environ:
        raise RuntimeError("This needs the lab. Run it with: python -m tests.lab run COMMAND")
    return Path(os.environ["LAB_DIR"], name)


def on_real_node():
    return lab_file("node").read_text() == "real"


def next_number():
    """A number that no other process of this lab has been given."""
    with lab_file("counter").open("a") as counter:
        fcntl.flock(counter, fcntl.LOCK_EX)
        counter.write(".")
        counter.flush()
        return os.fstat(counter.fileno()).st_size


def spare_address():
    """An IPv4 address of the caller's own. Every port on it is closed and can be bound."""
    high, low = divmod(next_number() % (250 * 256), 250)
    return f"10.245.{high}.{low + 1}"
