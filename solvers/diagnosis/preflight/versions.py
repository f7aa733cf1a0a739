"""The versions that acme-solver is known to work with. docs/compatibility.md lists the same."""

import re

import msgspec

from solvers.diagnosis.chain import Link, State, untested
from solvers.diagnosis.reader import Reader
from solvers.kube.errors import ApiError
from solvers.model.fields import text_at
from solvers.model.reasons import Reason

KNOWN = {"Kubernetes": ("1.25", "1.34"), "cert-manager": ("1.14", "1.21")}
"""The oldest and the newest minor version."""


def minor_version(text: str) -> tuple[int, int] | None:
    """Of `1.34`, `v1.34.3` or a vendor's `v1.34.3-eks-1a2b3c`."""
    found = re.match(r"v?([0-9]{1,2})\.([0-9]{1,3})(?![0-9])", text)
    return (int(found[1]), int(found[2])) if found else None


def version_in(image: str, label: str) -> str:
    """The tag is what runs. The chart's label serves for a digest, or a mirror's own tag."""
    tag = image.partition("@")[0].rpartition("/")[2].partition(":")[2]
    return tag if minor_version(tag) else label


def version_links(peer: str, version: str) -> list[Link]:
    """Empty for a known version, and for text that is none."""
    oldest, newest = KNOWN[peer]
    low, found, high = map(minor_version, (oldest, version, newest))
    if not (low and found and high) or low <= found <= high:
        return []
    shown = "{}.{}".format(*found)
    cause = f"acme-solver is known to work with {peer} {oldest} to {newest}, and this is {shown}."
    link = Link("Version", f"{peer} {shown}", State.WARNING)
    return [link.fail(Reason.VERSION_UNTESTED, cause, link.state)]


async def kubernetes_links(reader: Reader) -> list[Link]:
    try:
        about = msgspec.json.decode(await reader.transport.request("GET", "/version", {}))
    except (ApiError, msgspec.DecodeError):
        return [untested("Kubernetes' version", "the API server does not give /version")]
    return version_links("Kubernetes", text_at(about, "gitVersion"))
