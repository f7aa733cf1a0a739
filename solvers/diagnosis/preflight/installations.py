"""Finds acme-solver in the cluster: the flags that it runs with, and whether it does run."""

import re
from contextlib import suppress
from typing import NamedTuple

from solvers.diagnosis.chain import Link, State
from solvers.diagnosis.controllers import USUAL_NAMESPACE, is_draining, leading_leases
from solvers.diagnosis.preflight.pod_prospects import start_faults
from solvers.diagnosis.reader import DEPLOYMENT, Hidden, Reader
from solvers.http01 import pod_status
from solvers.kube import kinds
from solvers.model import leader_notices
from solvers.model.fields import dig, list_at, text_at
from solvers.model.reasons import Reason
from solvers.model.resources import Lease, Untyped

_APP, _COMPONENT = "app.kubernetes.io/name=acme-solver", "app.kubernetes.io/component"
_LABELS = f"{_APP},{_COMPONENT}=controller"
_PREFIX = "ACME_SOLVER_"


class Installation(NamedTuple):
    namespace: str
    flags: list[str]
    service_account: str = ""
    deployment: Untyped | None = None
    """None for a controller that only its leader Lease shows."""


async def find_installations(reader: Reader, namespace: str, now: float) -> list[Installation]:
    """With no namespace: that in the usual one, or else all."""
    for scope in (namespace,) if namespace else (USUAL_NAMESPACE, ""):
        with suppress(Hidden):
            listed = await reader.list(DEPLOYMENT, scope, _APP, note=bool(scope))
            if found := [from_deployment(each) for each in listed if _is_controller(each)]:
                return found
    return [_from_lease(each) for each in await leading_leases(reader, namespace, now)]


def _is_controller(deployment: Untyped) -> bool:
    return text_at(deployment.spec, "template", "metadata", "labels", _COMPONENT) == "controller"


def from_deployment(deployment: Untyped) -> Installation:
    namespace, template = deployment.metadata.namespace, dig(deployment.spec, "template")
    containers = list_at(template, "spec", "containers")
    container = next((each for each in containers if each["name"] == "controller"), containers[0])
    fields = {"metadata.namespace": namespace} | {
        f"metadata.annotations['{name}']": value
        for name, value in (dig(template, "metadata", "annotations") or {}).items()
    }
    variables = {
        each["name"]: each.get("value")
        or fields.get(dig(each, "valueFrom", "fieldRef", "fieldPath"))
        for each in list_at(container, "env")
    }
    words = [
        re.sub(r"\$\((\w+)\)", lambda match: variables.get(match[1]) or match[0], word)
        for word in list_at(container, "command") + list_at(container, "args")
    ]
    given = {word.partition("=")[0] for word in words}
    for name, value in variables.items():
        flag = "--" + name.removeprefix(_PREFIX).lower().replace("_", "-")
        if value and name.startswith(_PREFIX) and flag not in given:
            words.append(f"{flag}={value}")
    account = text_at(template, "spec", "serviceAccountName") or "default"
    return Installation(namespace, words, account, deployment)


def _from_lease(lease: Lease) -> Installation:
    notices, flags = lease.metadata.annotations, ["--drain"] * is_draining(lease)
    if namespaces := notices.get(leader_notices.NAMESPACES_ANNOTATION):
        flags.append(f"--namespace={namespaces}")
    if sources := notices.get(leader_notices.SOURCES_ANNOTATION):
        only_rehearses = sources == leader_notices.ONLY_REHEARSALS
        flags.append("--rehearse-only" if only_rehearses else f"--sources={sources}")
    return Installation(lease.metadata.namespace, flags)


async def controller_link(reader: Reader, found: Installation, now: float, is_job: bool) -> Link:
    """The chart's Job starts along with the controller, which need not be ready by then."""
    namespace, deployment = found.namespace, found.deployment
    if deployment is None:
        return Link("Controller", f"in {namespace}", State.OK, "leading")
    name, ready = deployment.metadata.name, deployment.status.get("availableReplicas", 0)
    link = Link("Controller", f"{namespace}/{name}", State.OK, f"{ready} ready")
    kubectl = f"kubectl -n {namespace}"
    if not deployment.spec.get("replicas"):
        link.fix = [f"{kubectl} scale deployment/{name} --replicas=1"]
        return link.fail(Reason.NO_CONTROLLER, f"Deployment {link.name} has 0 replicas.")
    faults = await start_faults(reader, namespace, dig(deployment.spec, "template", "spec"))
    link.fix = [f"{kubectl} describe pods -l {_LABELS}", f"{kubectl} logs deployment/{name}"]
    with suppress(Hidden):
        for pod in await reader.list(kinds.POD, namespace, _LABELS, note=False):
            if trouble := not ready and pod_status.trouble(pod, now):
                faults.append(Link("Pod", "", State.BROKEN).fail(trouble.reason, trouble.message))
    if faults and faults[0].reason:
        link.fix = faults[0].fix or link.fix
        cause = f"The controller's pod cannot start. {faults[0].cause}"
        return link.fail(faults[0].reason, cause, State.WARNING if ready else State.BROKEN)
    if not (ready or is_job):
        return link.fail(Reason.NO_CONTROLLER, f"No replica of Deployment {link.name} is ready.")
    link.fix, link.state = [], State.OK if ready else State.WAITING
    return link
