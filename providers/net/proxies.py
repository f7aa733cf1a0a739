"""HTTP_PROXY, HTTPS_PROXY and NO_PROXY as Go reads them, since a cluster's were written for Go."""

import os
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit


def proxy_for(url: str) -> str | None:
    """The URL of the proxy, or None for the direct way. Raises ValueError for a malformed `url`."""
    scheme = url.partition(":")[0].lower()
    if not (proxy := _variable(f"{scheme}_proxy")):
        return None
    target = urlsplit(url)
    host, port = target.hostname or "", target.port or (443 if scheme == "https" else 80)
    address = _address(host)
    if host == "localhost" or (address and address.is_loopback):
        return None
    for entry in _variable("no_proxy").lower().split(","):
        if _exempts(entry.strip(), host, address, port):
            return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _variable(name: str) -> str:
    return (os.environ.get(name.upper()) or os.environ.get(name, "")).strip()


def _address(text: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _exempts(entry: str, host: str, address: IPv4Address | IPv6Address | None, port: int) -> bool:
    if entry == "*":
        return True
    with suppress(ValueError):
        network = ip_network(entry, strict=False)
        return address is not None and address in network
    try:
        parts = urlsplit(f"//{entry}")
        name = parts.hostname
        if not name or parts.path or parts.port not in (None, port):
            return False
    except ValueError:
        return False
    if address or _address(name):
        return address == _address(name)
    # With a leading dot or `*.`, only the names below it.
    if name.startswith((".", "*.")):
        return host.endswith(name.removeprefix("*"))
    return host == name or host.endswith(f".{name}")
