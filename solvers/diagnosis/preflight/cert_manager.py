"""How cert-manager runs, and what of that acme-solver must be told."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import zip_longest

import yaml

from solvers.diagnosis.chain import Link, State
from solvers.diagnosis.preflight.versions import version_in, version_links
from solvers.diagnosis.reader import DEPLOYMENT, Hidden, Reader
from solvers.diagnosis.remedies import helm_upgrade, quoted
from solvers.kube import kinds
from solvers.kube.kinds import SERVICE_ACCOUNT
from solvers.model.fields import dig, list_at, text_at
from solvers.model.reasons import Reason
from solvers.model.resources import Untyped
from solvers.model.settings import Settings

_LABELS = "app.kubernetes.io/name=cert-manager,app.kubernetes.io/component=controller"
_VERSION_LABEL = "app.kubernetes.io/version"

# Where each flag that we look at stands in cert-manager's configuration file.
_CONFIG_FIELDS = {
    "controllers": ("controllers",),
    "cluster-resource-namespace": ("clusterResourceNamespace",),
    "namespace": ("namespace",),
    "cluster-issuer-ambient-credentials": ("clusterIssuerAmbientCredentials",),
    "issuer-ambient-credentials": ("issuerAmbientCredentials",),
    "dns01-recursive-nameservers": ("acmeDNS01Config", "recursiveNameservers"),
    "dns01-recursive-nameservers-only": ("acmeDNS01Config", "recursiveNameserversOnly"),
    "acme-http01-solver-nameservers": ("acmeHTTP01Config", "solverNameservers"),
}
_TRUE = ("1", "t", "true")

Flags = dict[str, list[str]]


@dataclass(frozen=True)
class CertManager:
    namespace: str
    name: str
    flags: Flags
    account_annotations: Mapping[str, str]
    version: str = ""


async def find_cert_manager(reader: Reader, likely_namespace: str) -> CertManager | None:
    found: list[Untyped] = []
    for namespace in (likely_namespace, ""):
        with suppress(Hidden):
            found = found or await reader.list(DEPLOYMENT, namespace, _LABELS, note=bool(namespace))
    if not found:
        return None
    namespace, pod = found[0].metadata.namespace, dig(found[0].spec, "template", "spec")
    container = list_at(pod, "containers")[0]
    words = list_at(container, "command") + list_at(container, "args")
    flags = parse_flags([word.replace("$(POD_NAMESPACE)", namespace) for word in words])
    annotations = {}
    with suppress(Hidden):
        if "config" in flags:
            config = await _config_file(reader, namespace, pod, flags["config"][-1])
            flags = with_config(flags, config)
        name = text_at(pod, "serviceAccountName") or "default"
        if account := await reader.get(SERVICE_ACCOUNT, namespace, name):
            annotations = account.metadata.annotations
    meta = found[0].metadata
    version = version_in(text_at(container, "image"), meta.labels.get(_VERSION_LABEL, ""))
    return CertManager(namespace, meta.name, flags, annotations, version)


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


def with_config(flags: Flags, config: object) -> Flags:
    """cert-manager parses its flags again over the file, so a list flag adds to the file's list."""
    from_file: Flags = {"controllers": ["*"]}
    for flag, field in _CONFIG_FIELDS.items():
        if (value := dig(config, *field)) not in (None, "", []):
            from_file[flag] = list(map(str, value if isinstance(value, list) else [value]))
    return flags | {flag: values + flags.get(flag, []) for flag, values in from_file.items()}


async def _config_file(reader: Reader, namespace: str, pod: object, path: str) -> object:
    for volume in list_at(pod, "volumes"):
        name = text_at(volume, "configMap", "name")
        if name and (found := await reader.get(kinds.CONFIG_MAP, namespace, name)):
            with suppress(yaml.YAMLError, RecursionError):
                if config := yaml.safe_load(found.data.get(path.rpartition("/")[2], "")):
                    return config
    return None


def cert_manager_links(found: CertManager | None, settings: Settings, running: bool) -> list[Link]:
    """`running` is whether an acme-solver controller is, which the flag then holds up."""
    if found is None:
        wanted = "its own solver on" if settings.rehearse_only else "--controllers=*,-challenges"
        detail = f"not found; make sure that it runs with {wanted}"
        return [Link("cert-manager", "Deployment", State.UNSEEN, detail)]
    link = Link("cert-manager", f"{found.namespace}/{found.name}", State.OK)
    link.detail = "its challenges controller is off"
    if solves_challenges(found.flags) and settings.rehearse_only:
        link.detail = "its challenges controller is on, and acme-solver only rehearses"
    elif solves_challenges(found.flags):
        link.detail = "its challenges controller is on"
        link.fail(
            Reason.BOTH_CONTROLLERS_RUNNING,
            "cert-manager still solves challenges, and acme-solver stands down while it does.",
            State.BROKEN if running and not settings.drain else State.WARNING,
        )
    elif settings.drain and running:
        cause = "acme-solver is draining and cert-manager's own solver is off, so nothing solves."
        link.fail(Reason.DRAINING, cause)
    elif settings.rehearse_only:
        cause = "acme-solver only rehearses and cert-manager's solver is off, so nothing solves."
        link.fix = [helm_upgrade(settings.lease_namespace, "rehearseOnly=false")]
        link.fail(Reason.NO_CONTROLLER, cause)
    return [
        link,
        *version_links("cert-manager", found.version),
        *differences(found.flags, settings),
    ]


def differences(flags: Flags, settings: Settings) -> Iterator[Link]:
    """What cert-manager was told, and acme-solver was not."""
    theirs = flags.get("cluster-resource-namespace", ["kube-system"])[-1]
    if theirs != settings.cluster_resource_namespace:
        yield _warning(
            "cluster-resource-namespace",
            f"cert-manager reads ClusterIssuers' Secrets from {theirs}, and acme-solver from "
            f"{settings.cluster_resource_namespace}.",
            helm_upgrade(settings.lease_namespace, f"clusterResourceNamespace={theirs}"),
        )
    yield from _scope_difference(flags.get("namespace", [""])[-1], settings)
    for name, default, ours in (
        ("issuer-ambient-credentials", False, settings.issuer_ambient_credentials),
        ("cluster-issuer-ambient-credentials", True, settings.cluster_issuer_ambient_credentials),
        ("dns01-recursive-nameservers-only", False, settings.dns01_recursive_only),
    ):
        if name in flags and ours == default != (flags[name][-1].lower() in _TRUE):
            yield _lost_flag(name, "=false" if default else "")
    for name, servers in (
        ("dns01-recursive-nameservers", settings.dns01_nameservers),
        ("acme-http01-solver-nameservers", settings.http01_nameservers),
    ):
        if (value := ",".join(flags.get(name, ()))) and not servers:
            yield _lost_flag(name, f"={value}")


def _scope_difference(theirs: str, settings: Settings) -> Iterator[Link]:
    ours = ", ".join(settings.namespaces)
    if theirs and theirs not in settings.namespaces:
        yield _warning(
            "namespace",
            f"cert-manager works only in {theirs}, and acme-solver in {ours or 'every namespace'}.",
            helm_upgrade(
                settings.lease_namespace,
                f"watchNamespaces={{{','.join((*settings.namespaces, theirs))}}}",
            ),
        )
    elif ours and not theirs:
        # No fault: other installs may have the rest, or the user asked about these alone.
        detail = f"cert-manager also works outside {ours}, where another install must solve"
        yield Link("Flag", "--namespace", State.UNSEEN, detail)


def _lost_flag(name: str, value: str) -> Link:
    cause = f"cert-manager runs with --{name}{value}, and acme-solver does not."
    return _warning(name, cause, "# Add this to the chart's extraArgs", quoted(f"--{name}{value}"))


def _warning(flag: str, cause: str, *fix: str) -> Link:
    link = Link("Flag", f"--{flag}", State.WARNING, fix=list(fix))
    return link.fail(Reason.INVALID_SETTING, cause, link.state)
