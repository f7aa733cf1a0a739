"""Reading and editing the rules of routes, which come as plain JSON."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from solvers.kube.kinds import HTTP_ROUTE, Kind
from solvers.model.resources import Manifest, Untyped
from solvers.model.text import printable

GATEWAY = Kind(HTTP_ROUTE.api_version, "Gateway", "gateways", Untyped)


def ingress_backend(ingress: Untyped, host: str, path: str) -> str | None:
    """The Service that the path leads to; None if there is no such path."""
    for rule in ingress.spec.get("rules") or ():
        for entry in _paths(rule, host):
            if entry.get("path") == path:
                return str(entry.get("backend", {}).get("service", {}).get("name", ""))
    return None


def with_path(rules: Sequence[Manifest], host: str, entry: Manifest) -> list[Manifest]:
    """`without_path` undoes this exactly, whatever was added meanwhile by others."""
    edited = without_path(rules, host, entry["path"])
    for rule in edited:
        if paths := _paths(rule, host):
            paths.insert(0, entry)
            return edited
    return [*edited, ({"host": host} if host else {}) | {"http": {"paths": [entry]}}]


def without_path(rules: Sequence[Manifest], host: str, path: str) -> list[Manifest]:
    edited = []
    for rule in copy.deepcopy(rules):
        if paths := _paths(rule, host):
            paths[:] = [entry for entry in paths if entry.get("path") != path]
            # The API server allows no rule with an empty list, so this one was made for the path.
            if not paths:
                continue
        edited.append(rule)
    return edited


def backends(route: Untyped) -> set[str]:
    """The Services that an Ingress or HTTPRoute leads to."""
    names = set()
    for rule in route.spec.get("rules") or ():
        names |= {backend.get("name") for backend in rule.get("backendRefs") or ()}
        for entry in (rule.get("http") or {}).get("paths") or ():
            names.add(entry.get("backend", {}).get("service", {}).get("name"))
    return names


def serves_host(route: Untyped, name: str) -> bool:
    """Whether an Ingress or HTTPRoute names this host, itself or by a wildcard."""
    hosts = [rule.get("host") for rule in route.spec.get("rules") or ()]
    hosts += route.spec.get("hostnames") or ()
    return name in hosts or f"*.{name.partition('.')[2]}" in hosts


def gateway_objections(route: Untyped) -> Iterator[str]:
    """What the parents of an HTTPRoute have against it."""
    for parent in route.status.get("parents") or ():
        for found in parent.get("conditions") or ():
            if found.get("type") in ("Accepted", "ResolvedRefs") and found.get("status") == "False":
                name = parent.get("parentRef", {}).get("name")
                verdict = f"{found['type']}=False, {found.get('reason')}"
                yield printable(f"{name} says {verdict}: {found.get('message', '')}".rstrip(": "))


def gateways_in(parent_refs: Sequence[Mapping[str, Any]], namespace: str) -> list[tuple[str, str]]:
    """The namespace and name of each parent that is a Gateway."""
    return [
        (str(parent.get("namespace") or namespace), str(parent.get("name")))
        for parent in parent_refs
        if (parent.get("kind") or GATEWAY.name) == GATEWAY.name
    ]


def published_addresses(front: Untyped) -> list[str]:
    """The IP addresses and host names at which an Ingress or a Gateway says that it is served."""
    balancers = front.status.get("loadBalancer", {}).get("ingress") or ()
    found = [entry.get("ip") or entry.get("hostname") for entry in balancers]
    found += [entry.get("value") for entry in front.status.get("addresses") or ()]
    return [address for address in found if address]


def _paths(rule: Mapping[str, Any], host: str) -> list[Manifest]:
    return (rule.get("http") or {}).get("paths") or [] if rule.get("host", "") == host else []
