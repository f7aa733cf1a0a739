"""The API server's refusals, in the words of the status."""

import re
from collections.abc import Iterable

from solvers.kube.errors import ApiError
from solvers.model import limits
from solvers.model.reasons import Fault, Reason
from solvers.model.resources import Object
from solvers.model.text import printable


def explain_refusal(error: ApiError) -> Fault:
    text = printable(error.message, 600).rstrip(".")
    if "exceeded quota" in text or "failed quota" in text:
        return Fault(
            Reason.QUOTA_EXCEEDED,
            f"{text}. Raise the quota, or set resources or "
            "priorityClassName in the solver's podTemplate.",
        )
    if "violates PodSecurity" in text:
        return Fault(
            Reason.POD_SECURITY_DENIED,
            f"{text}. Correct the podTemplate's securityContext, or whatever changes the pod.",
        )
    if "is being terminated" in text:
        return Fault(
            Reason.WAITING_FOR_TURN, "The namespace is being deleted.", limits.DYING_NAMESPACE_POLL
        )
    if 'cannot get resource "secrets"' in text:
        return Fault(
            Reason.ACCESS_DENIED,
            f"{text}. Grant that to the controller's ServiceAccount, or add the Secret to the "
            "chart's rbac.secrets if that is set.",
        )
    if error.status == 401 or re.search(r'cannot \w+ resource "', text):
        return Fault(
            Reason.ACCESS_DENIED, f"{text}. Grant that to the controller's ServiceAccount."
        )
    if error.status in (400, 403, 404, 413, 422) or "admission webhook" in text:
        return Fault(
            Reason.ADMISSION_DENIED,
            f"{text}. Change the solver's templates to satisfy this, or exempt solver objects.",
        )
    return Fault(Reason.KUBERNETES_UNAVAILABLE, f"A call to the API server failed: {text}.")


def without_usage(message: str) -> str:
    return re.sub(r", used: \S+", "", message)


def refuses_exact_path(error: ApiError) -> bool:
    """Strict path validation allows no dot under `Exact`, and the challenge path has one."""
    text = error.message.lower()
    return error.status in (400, 403, 422) and "pathtype" in text and "exact" in text


def refuses_node_port(error: ApiError) -> bool:
    return "exceeded quota" in error.message and "services.nodeports" in error.message


def may_refuse_cpu_limit(error: ApiError) -> bool:
    """A policy words its refusal as it likes, and need not say that the limit is why."""
    is_denied = explain_refusal(error).reason is Reason.ADMISSION_DENIED
    return is_denied or (error.status == 403 and "limits.cpu" in error.message)


def unknown_class(wanted: str, classes: Iterable[Object]) -> Fault | None:
    known = sorted(each.metadata.name for each in classes)
    if wanted in known:
        return None
    return Fault(
        Reason.INGRESS_CLASS_UNKNOWN,
        f"No IngressClass is named {printable(wanted)}; the cluster has "
        f"{', '.join(known) or 'none'}. Correct ingressClassName in the issuer's solver.",
    )
