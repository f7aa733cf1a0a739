"""What a solver pod's status means for its challenge."""

from solvers.model import limits
from solvers.model.outcomes import Failing
from solvers.model.reasons import Reason
from solvers.model.resources import ContainerStatus, Pod, condition
from solvers.model.text import printable

_PULL_FAILURES = {
    "ErrImagePull",
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "ImageInspectError",
    "RegistryUnavailable",
}
_STARTING = {"", "ContainerCreating", "PodInitializing"}


def is_ready(pod: Pod) -> bool:
    return condition(pod.status.conditions, "Ready").status == "True"


def cause_of_death(pod: Pod, now: float) -> str:
    """Why it will never serve again; empty while it may."""
    status = pod.status
    if status.phase in ("Failed", "Succeeded", "Unknown"):
        return disruption(pod) or f"it ended in phase {status.phase}"
    ready = condition(status.conditions, "Ready")
    # When a node goes silent, only this condition changes: its containers still look ready.
    if (
        ready.status in ("False", "Unknown")
        and ready.reason != "ReadinessGatesNotReady"
        and status.container_statuses
        and all(container.ready for container in status.container_statuses)
        and ready.last_transition_time
        and now - ready.last_transition_time.timestamp() > limits.LOST_NODE_PATIENCE
    ):
        return "its node stopped reporting"
    return ""


def disruption(pod: Pod) -> str:
    """What evicted, preempted or failed it, if its status says."""
    target = condition(pod.status.conditions, "DisruptionTarget")
    reason, message = pod.status.reason, pod.status.message
    if not reason and target.status == "True":
        reason, message = target.reason, target.message
    return printable(f"{reason}: {message}" if message else reason, 200) if reason else ""


def trouble(pod: Pod, now: float) -> Failing | None:
    """What keeps a pod that is not ready from starting; None while it is merely on its way."""
    name = f"Pod {pod.metadata.name}"
    scheduled = condition(pod.status.conditions, "PodScheduled")
    if scheduled.status == "False":
        return Failing(
            Reason.POD_UNSCHEDULABLE,
            f"{name} is not scheduled: {printable(scheduled.message or scheduled.reason)} Set "
            "tolerations or nodeSelector in the solver's podTemplate or --solver-pod-template.",
        )
    for container in (*pod.status.init_container_statuses, *pod.status.container_statuses):
        if found := _container_trouble(pod, container):
            return found
    if now - pod.metadata.created > limits.POD_START_PATIENCE:
        detail = printable(condition(pod.status.conditions, "Ready").message) or "no cause given"
        return Failing(
            Reason.CONTAINER_FAILING,
            f"{name} is still not ready ({detail}). See its Events with `kubectl describe pod`.",
        )
    return None


def _container_trouble(pod: Pod, container: ContainerStatus) -> Failing | None:
    # The kubelet flips between words for one fault, so only stable ones are quoted.
    waiting = container.state.waiting
    subject = f"Container {container.name} of pod {pod.metadata.name}"
    if waiting and waiting.reason in _PULL_FAILURES:
        return Failing(
            Reason.IMAGE_PULL_FAILED,
            f"{subject} cannot pull the image {printable(container.image)}. Correct "
            f"--solver-image, or put a pull secret in namespace {pod.metadata.namespace} and list "
            "it under imagePullSecrets in the podTemplate.",
        )
    ended = container.state.terminated or container.last_state.terminated
    if ended and ended.exit_code and not container.ready:
        return Failing(
            Reason.CONTAINER_FAILING,
            f"{subject} exits with code {ended.exit_code} ({printable(ended.reason)}). "
            "See its log with `kubectl logs --previous`.",
        )
    if waiting and waiting.reason not in _STARTING:
        return Failing(
            Reason.CONTAINER_FAILING,
            f"{subject} cannot start: {printable(waiting.message or waiting.reason)}. Correct the "
            "podTemplate's securityContext, or whatever added the container.",
        )
    return None
