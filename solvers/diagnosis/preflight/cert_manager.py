"""How cert-manager runs, and what of that acme-solver must be told."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import zip_longest

import yaml

from solvers.controller.settings import Settings
from solvers.diagnosis.chain import Link, State
from solvers.diagnosis.preflight.identity import SERVICE_ACCOUNT
from solvers.diagnosis.reader import Hidden, Reader, dig, list_at, text_at
from solvers.diagnosis.remedies import helm_upgrade, quoted
from solvers.kube.kinds import Kind
from solvers.kube.objects import Object, Untyped
from solvers.reasons import Reason


class _ConfigMap(Object):
    data: dict[str, str] = {}  # noqa: RUF012


_DEPLOYMENT = Kind("apps/v1", "Deployment", "deployments", Untyped)
_CONFIG_MAP = Kind("v1", "ConfigMap", "configmaps", _ConfigMap)
_LABELS = "app.kubernetes.io/name=cert-manager,app.kubernetes.io/component=controller"

# Where each flag that we look at stands in cert-manager's configuration file.
_CONFIG_FIELDS = {
    "controllers": ("controllers",),
    "cluster-resource-namespace": ("clusterResourceNamespace",),
    "issuer-ambient-credentials": ("issuerAmbientCredentials",),
    "dns01-recursive-nameservers": ("acmeDNS01Config", "recursiveNameservers"),
    "dns01-recursive-nameservers-only": ("acmeDNS01Config", "recursiveNameserversOnly"),
    "acme-http01-solver-nameservers": ("acmeHTTP01Config", "solverNameservers"),
}

Flags = dict[str, list[str]]


@dataclass(frozen=True)
class CertManager:
    namespace: str
    name: str
    flags: Flags
    account_annotations: Mapping[str, str]


async def find_cert_manager(reader: Reader, likely_namespace: str) -> CertManager | None:
    found: list[Untyped] = []
    for namespace in (likely_namespace, ""):
        with suppress(Hidden):
            found = found or await reader.list(
                _DEPLOYMENT, namespace, _LABELS, note=bool(namespace)
            )
    if not found:
        return None
    namespace, pod = found[0].metadata.namespace, dig(found[0].spec, "template", "spec")
    container = list_at(pod, "containers")[0]
    words = list_at(container, "command") + list_at(container, "args")
    flags = parse_flags([word.replace("$(POD_NAMESPACE)", namespace) for word in words])
    annotations = {}
    with suppress(Hidden):
        if "config" in flags:
            flags = await _config_file(reader, namespace, pod, flags["config"][-1]) | flags
        name = text_at(pod, "serviceAccountName") or "default"
        if account := await reader.get(SERVICE_ACCOUNT, namespace, name):
            annotations = account.metadata.annotations
    return CertManager(namespace, found[0].metadata.name, flags, annotations)


def parse_flags(words: Sequence[str]) -> Flags:
    """Repeated flags and comma lists accumulate, as they do for cert-manager."""
    flags: Flags = {}
    for word, following in zip_longest(words, words[1:], fillvalue="--"):
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            if not equals:
                value = "true" if following.startswith("--") else following
            flags.setdefault(name, []).extend(value.split(","))
    return flags


def solves_challenges(flags: Flags) -> bool:
    listed = flags.get("controllers", [])
    enabled = [name for name in listed if not name.startswith("-")] or ["*"]
    return "-challenges" not in listed and bool({"*", "challenges"}.intersection(enabled))


async def _config_file(reader: Reader, namespace: str, pod: object, path: str) -> Flags:
    flags: Flags = {}
    for volume in list_at(pod, "volumes"):
        name = text_at(volume, "configMap", "name")
        if name and (found := await reader.get(_CONFIG_MAP, namespace, name)):
            with suppress(yaml.YAMLError, RecursionError):
                config = yaml.safe_load(found.data.get(path.rpartition("/")[2], ""))
                for flag, field in _CONFIG_FIELDS.items():
                    if (value := dig(config, *field)) is not None:
                        values = value if isinstance(value, list) else [value]
                        flags[flag] = [re.sub("^True$", "true", str(each)) for each in values]
    return flags


def cert_manager_links(found: CertManager | None, settings: Settings, running: bool) -> list[Link]:
    """`running` is whether an acme-solver controller is, which the flag then holds up."""
    if found is None:
        detail = "not found; make sure that it runs with --controllers=*,-challenges"
        return [Link("cert-manager", "Deployment", State.UNSEEN, detail)]
    link = Link("cert-manager", f"{found.namespace}/{found.name}", State.OK)
    link.detail = "its challenges controller is off"
    if solves_challenges(found.flags):
        link.detail = "its challenges controller is on"
        link.fail(
            Reason.BOTH_CONTROLLERS_RUNNING,
            "cert-manager still solves challenges, and acme-solver stands down while it does.",
            State.BROKEN if running and not settings.drain else State.WARNING,
        )
    return [link, *_differences(found.flags, settings)]


def _differences(flags: Flags, settings: Settings) -> Iterator[Link]:
    theirs = flags.get("cluster-resource-namespace", ["kube-system"])[-1]
    if theirs != settings.cluster_resource_namespace:
        link = Link("Flag", "--cluster-resource-namespace", State.WARNING)
        link.fix = [helm_upgrade(settings.lease_namespace, f"clusterResourceNamespace={theirs}")]
        cause = f"cert-manager reads ClusterIssuers' Secrets from {theirs}, and acme-solver from "
        yield link.fail(
            Reason.INVALID_SETTING, f"{cause}{settings.cluster_resource_namespace}.", link.state
        )
    for name, ours in (
        ("issuer-ambient-credentials", settings.issuer_ambient_credentials),
        ("dns01-recursive-nameservers", settings.dns01_nameservers),
        ("dns01-recursive-nameservers-only", settings.dns01_recursive_only),
        ("acme-http01-solver-nameservers", settings.http01_nameservers),
    ):
        value = ",".join(flags.get(name, ()))
        if value.lower() not in ("", "false") and not ours:
            flag = f"--{name}" + ("" if value == "true" else f"={value}")
            link = Link("Flag", f"--{name}", State.WARNING)
            link.fix = ["# Add this to the chart's extraArgs", quoted(flag)]
            cause = f"cert-manager runs with {flag}, and acme-solver does not."
            yield link.fail(Reason.INVALID_SETTING, cause, link.state)
