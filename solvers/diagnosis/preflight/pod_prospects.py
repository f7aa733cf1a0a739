"""What would befall a pod that admission lets in: its node, its pull Secrets, NetworkPolicies."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from solvers.diagnosis.chain import Link, Links, State
from solvers.diagnosis.reader import Hidden, Reader
from solvers.diagnosis.remedies import quoted
from solvers.http01.objects import PORT, SOLVER_LABEL
from solvers.kube import kinds
from solvers.kube.kinds import Kind
from solvers.model.fields import dig, list_at, text_at
from solvers.model.reasons import Reason
from solvers.model.resources import Untyped

_NODE = Kind("v1", "Node", "nodes", Untyped)
_POLICY = Kind("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies", Untyped)
# Those of a node that is down or under pressure, which pass.
_PASSING_TAINTS = "node.kubernetes.io/"


async def start_faults(reader: Reader, namespace: str, spec: object) -> Links:
    """`spec` is the pod's."""
    links = []
    with suppress(Hidden):
        # With none at all, as on a serverless cluster, they are made for the pod.
        if (nodes := await reader.list(_NODE, "")) and (problem := why_no_node(spec, nodes)):
            link = Link("Node", f"for pods in {namespace}", State.BROKEN)
            link.fix = ["# Correct the pod's settings, unless an autoscaler adds such a node"]
            link.fix.append("kubectl get nodes --show-labels")
            links.append(link.fail(Reason.POD_UNSCHEDULABLE, problem))
    for name in filter(None, (text_at(each, "name") for each in list_at(spec, "imagePullSecrets"))):
        with suppress(Hidden):
            if not await reader.get(kinds.SECRET, namespace, name):
                link = Link("Pull Secret", f"{namespace}/{name}", State.BROKEN)
                link.fix = [
                    f"kubectl -n {namespace} create secret docker-registry {quoted(name)} "
                    "--from-file=.dockerconfigjson=FILE"
                ]
                cause = f"imagePullSecrets names {name}, and namespace {namespace} lacks it."
                links.append(link.fail(Reason.IMAGE_PULL_FAILED, cause))
    return links


def why_no_node(spec: object, nodes: list[Untyped]) -> str:
    wanted = dig(spec, "nodeSelector") or {}
    if not (nodes := [node for node in nodes if wanted.items() <= node.metadata.labels.items()]):
        pairs = ", ".join(f"{name}={value}" for name, value in wanted.items())
        return f"No node has the labels of the nodeSelector: {pairs}."
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    if terms := list_at(spec, "affinity", "nodeAffinity", required, "nodeSelectorTerms"):
        nodes = [n for n in nodes if any(_selects(term, n.metadata.labels) for term in terms)]
        if not nodes:
            return "No node meets the required nodeAffinity."
    obstacles = [_untolerated(list_at(spec, "tolerations"), node) for node in nodes]
    if all(obstacles):
        return f"Each node that fits has a taint with no toleration, such as {obstacles[0][0]}."
    return ""


async def policy_faults(reader: Reader, pod: Untyped) -> Links:
    namespace = pod.metadata.namespace
    try:
        link = policy_link(await reader.list(_POLICY, namespace), pod.metadata.labels, namespace)
    except Hidden:
        return []
    return [link] if link else []


def policy_link(policies: list[Untyped], labels: Mapping[str, str], namespace: str) -> Link | None:
    isolating = [
        each
        for each in policies
        if "Ingress" in list_at(each.spec, "policyTypes")
        and _selects(dig(each.spec, "podSelector"), labels)
    ]
    rules = [r for each in isolating for r in list_at(each.spec, "ingress") if _opens_port(r)]
    if not isolating or not all(map(_is_for_neighbours, rules)):
        return None
    names = ", ".join(each.metadata.name for each in isolating)
    whom = "only pods of that namespace" if rules else "nothing"
    return Link("NetworkPolicy", f"in {namespace}", State.BROKEN).fail(
        Reason.BACKEND_UNREACHABLE,
        f"Under {names} in {namespace}, {whom} may reach port {PORT} of a solver pod. Let the "
        f"ingress controller reach pods labelled {SOLVER_LABEL}=true.",
        State.WARNING if rules else State.BROKEN,
    )


def _opens_port(rule: object) -> bool:
    def covers(entry: Mapping[str, Any]) -> bool:
        first = entry.get("port", PORT)
        in_range = isinstance(first, int) and first <= PORT <= entry.get("endPort", first)
        return entry.get("protocol", "TCP") == "TCP" and (in_range or first == "http")

    return any(map(covers, list_at(rule, "ports") or [{}]))


def _is_for_neighbours(rule: object) -> bool:
    peers = list_at(rule, "from")
    return bool(peers) and all(peer.keys() == {"podSelector"} for peer in peers)


def _selects(selector: object, labels: Mapping[str, str]) -> bool:
    """An operator that compares numbers is taken to hold."""

    def holds(term: object) -> bool:
        value, values = labels.get(text_at(term, "key")), list_at(term, "values")
        verdicts = {"In": value in values, "NotIn": value not in values}
        verdicts |= {"Exists": value is not None, "DoesNotExist": value is None}
        return verdicts.get(text_at(term, "operator"), True)

    exact = dig(selector, "matchLabels") or {}
    return (
        all(map(holds, list_at(selector, "matchExpressions"))) and exact.items() <= labels.items()
    )


def _untolerated(tolerations: list[Any], node: Untyped) -> list[str]:
    def tolerates(toleration: object, taint: object) -> bool:
        key, effect, value = (text_at(toleration, field) for field in ("key", "effect", "value"))
        any_value = text_at(toleration, "operator") not in ("", "Equal")
        return (
            key in ("", text_at(taint, "key"))
            and effect in ("", text_at(taint, "effect"))
            and (any_value or value == text_at(taint, "value"))
        )

    return [
        text_at(taint, "key")
        for taint in list_at(node.spec, "taints")
        if text_at(taint, "effect") != "PreferNoSchedule"
        and not text_at(taint, "key").startswith(_PASSING_TAINTS)
        and not any(tolerates(each, taint) for each in tolerations)
    ]
