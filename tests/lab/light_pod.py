"""One pod of the light node, with the status that a kubelet would give it.

IMAGE runs `acme-solver` with the container's arguments, listening on the pod's address. So do
CHART_IMAGE, and RELEASED_IMAGE with the code that `first_release` unpacks.
CERT_MANAGER_IMAGE runs `acme-solver respond`, which takes the same flags. PRIVATE_IMAGE is IMAGE,
but is pulled only for a pod with a pull secret. PAUSE_IMAGE and ROOT_IMAGE (whose user is root) run
nothing: as init containers they succeed, as others they stay up. No other image can be pulled.
A pod that mounts its ServiceAccount's token gets it in a kubeconfig.
A program's output goes to log/pods/NAMESPACE_NAME.log.
"""

import asyncio
import re
import time
from datetime import UTC, datetime

from tests.lab.api import write_kubeconfig
from tests.lab.layout import (
    CERT_MANAGER_IMAGE,
    CHART_IMAGE,
    IMAGE,
    NODE_IP,
    PAUSE_IMAGE,
    RELEASED_IMAGE,
    lab_file,
)
from tests.lab.pod_process import PodProcess

PRIVATE_IMAGE = "localhost/private/acme-solver:lab"
ROOT_IMAGE = "localhost/root:lab"
_PROGRAMS = {
    IMAGE: [],
    CHART_IMAGE: [],
    RELEASED_IMAGE: [],
    PRIVATE_IMAGE: [],
    CERT_MANAGER_IMAGE: ["respond"],
}
_FINAL = ("Succeeded", "Failed")


def timestamp():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _waiting(reason, message=None):
    return {"waiting": {"reason": reason} | ({"message": message} if message else {})}


def _terminated(code):
    return {"terminated": {"exitCode": code, "reason": "Error" if code else "Completed"}}


def _value(variable, pod):
    if reference := variable.get("valueFrom", {}).get("fieldRef"):
        for key in re.findall(r"(?<=')[^']+(?=')|\w+", reference["fieldPath"]):
            pod = pod.get(key, {})
        return pod or ""
    return variable.get("value", "")


def _refusal(pod, container):
    """The state of a container that a kubelet would not start."""
    image, spec = container["image"], pod["spec"]
    if image not in (*_PROGRAMS, PAUSE_IMAGE, ROOT_IMAGE) or (
        image == PRIVATE_IMAGE and not spec.get("imagePullSecrets")
    ):
        return _waiting("ImagePullBackOff", f'Back-off pulling image "{image}"')
    context = spec.get("securityContext", {}) | container.get("securityContext", {})
    if context.get("runAsUser") == 0:
        problem = "container's runAsUser breaks non-root policy"
    elif "runAsUser" not in context and image == ROOT_IMAGE:
        problem = "container has runAsNonRoot and image will run as root"
    else:
        return None
    name = "{name}_{namespace}({uid})".format(**pod["metadata"])
    message = f'{problem} (pod: "{name}", container: {container["name"]})'
    return _waiting("CreateContainerConfigError", message) if context.get("runAsNonRoot") else None


class LightPod:
    def __init__(self, api, pod, address):
        self.latest = pod
        self.changed = asyncio.Event()
        self._api, self._address = api, address
        self._started, self._start_time = time.monotonic(), timestamp()
        self._process = None
        self._listening = False
        self._restarts, self._restart_at = 0, None
        self._last_state = {}

    def update(self, pod):
        self.latest = pod
        self.changed.set()

    async def stop(self, grace):
        if self._process:
            await self._process.stop(grace)

    async def step(self, pod):
        """Bring the program and the status in line. Return when to look again, if ever."""
        metadata, spec = pod["metadata"], pod["spec"]
        if "deletionTimestamp" in metadata:
            await self.stop(metadata.get("deletionGracePeriodSeconds", 0))
            if pod["status"]["phase"] not in _FINAL:
                clean = self._process and self._process.exit_code == 0
                await self._report(pod, self._final(pod, "Succeeded" if clean else "Failed"))
            if metadata.get("deletionGracePeriodSeconds"):
                name, namespace, uid = metadata["name"], metadata["namespace"], metadata["uid"]
                await self._api.delete("pods", name, namespace, 0, preconditions={"uid": uid})
            return None
        if pod["status"]["phase"] in (*_FINAL, "Unknown"):
            return await self.stop(grace=1)
        left = spec.get("activeDeadlineSeconds", 1e9) - (time.monotonic() - self._started)
        if left <= 0:
            await self.stop(grace=1)
            message = "Pod was active on the node longer than the specified deadline"
            why = {"reason": "DeadlineExceeded", "message": message}
            return await self._report(pod, self._final(pod, "Failed") | why)
        await self._report(pod, await self._run(pod))
        if self._restart_at:
            return min(left, max(0, self._restart_at - time.monotonic()))
        return 0.05 if self._process and not self._listening else left

    async def _run(self, pod):
        spec = pod["spec"]
        initial, blocked = [], False
        for container in spec.get("initContainers", []):
            state = _waiting("PodInitializing") if blocked else _refusal(pod, container)
            blocked = bool(state)
            initial.append(self._container_status(container, state or _terminated(0), not blocked))
        statuses = []
        for container in spec["containers"]:
            state = _waiting("PodInitializing") if blocked else _refusal(pod, container)
            ready = not state
            if not state and container["image"] in _PROGRAMS:
                state = await self._run_program(pod, container)
                ready = not state and await self._passes_probe(container)
            state = state or {"running": {"startedAt": self._start_time}}
            statuses.append(self._container_status(container, state, ready))
        if ended := [s["state"]["terminated"] for s in statuses if "terminated" in s["state"]]:
            return self._final(pod, "Failed" if ended[0]["exitCode"] else "Succeeded")
        pending = not self._restart_at and any("waiting" in s["state"] for s in statuses)
        status = self._status(pod, "Pending" if pending else "Running", statuses, not blocked)
        return status | ({"initContainerStatuses": initial} if initial else {})

    async def _run_program(self, pod, container):
        """Start or restart the program. Return the container's state unless it is running."""
        if self._process and (code := self._process.exit_code) is not None:
            policy = pod["spec"]["restartPolicy"]
            if policy == "Never" or (policy == "OnFailure" and not code):
                return _terminated(code)
            self._last_state = _terminated(code)
            back_off = min(300, 5 * 2**self._restarts) if self._restarts else 0
            self._restart_at = self._restart_at or time.monotonic() + back_off
            if time.monotonic() < self._restart_at:
                message = f"back-off {back_off}s restarting failed container={container['name']}"
                return _waiting("CrashLoopBackOff", message)
            self._restarts += 1
            self._process, self._restart_at, self._listening = None, None, False
        if not self._process:
            environment = {each["name"]: _value(each, pod) for each in container.get("env", [])}
            if pod["spec"].get("automountServiceAccountToken", True):
                environment["KUBECONFIG"] = str(await self._kubeconfig(pod))
            if container["image"] == RELEASED_IMAGE:
                environment["PYTHONPATH"] = str(lab_file("released/packages"))
            for name in ("ACME_SOLVER_LISTEN_HOST", "ACME_SOLVER_METRICS_HOST"):
                environment[name] = self._address
            self._process = PodProcess(
                _PROGRAMS[container["image"]]
                + container.get("command", [])[1:]
                + container.get("args", []),
                environment,
                lab_file("log/pods/{namespace}_{name}.log".format(**pod["metadata"])),
                self.changed.set,
            )
        return None

    async def _kubeconfig(self, pod):
        namespace = pod["metadata"]["namespace"]
        token = await self._api.within(namespace).token(pod["spec"]["serviceAccountName"])
        path = lab_file(f"log/pods/{pod['metadata']['uid']}.kubeconfig")
        return write_kubeconfig(path, token, namespace=namespace)

    async def _passes_probe(self, container):
        """Any probe passes once the first port is open. With none, a pod is ready at once."""
        if not self._listening and {"readinessProbe", "startupProbe"} & container.keys():
            port = container["ports"][0]["containerPort"]
            try:
                _, connection = await asyncio.open_connection(self._address, port)
            except OSError:
                return False
            connection.close()
        self._listening = True
        return True

    def _container_status(self, container, state, ready):
        runs_program = container["image"] in _PROGRAMS
        return {
            "name": container["name"],
            "image": container["image"],
            "imageID": "",
            "state": state,
            "lastState": self._last_state if runs_program else {},
            "ready": ready,
            "started": "running" in state,
            "restartCount": self._restarts if runs_program else 0,
        }

    def _final(self, pod, phase):
        state = _terminated(self._process.exit_code or 0 if self._process else 137)
        statuses = [self._container_status(c, state, False) for c in pod["spec"]["containers"]]
        return self._status(pod, phase, statuses, initialized=True)

    def _status(self, pod, phase, statuses, initialized):
        ready = all(status["ready"] for status in statuses)
        conditions = {each["type"]: each for each in pod["status"].get("conditions", [])}
        for kind, holds in (
            ("Initialized", initialized),
            ("ContainersReady", ready),
            ("Ready", ready),
        ):
            if conditions.get(kind, {}).get("status") != str(holds):
                conditions[kind] = {
                    "type": kind,
                    "status": str(holds),
                    "lastTransitionTime": timestamp(),
                }
        return {
            "phase": phase,
            "conditions": list(conditions.values()),
            "containerStatuses": statuses,
            "hostIP": NODE_IP,
            "podIP": self._address,
            "podIPs": [{"ip": self._address}],
            "startTime": self._start_time,
        }

    async def _report(self, pod, status):
        summary = _summary(status)
        if summary != _summary(pod["status"]):
            # With the resourceVersion, so that a status written by a test is never overwritten.
            await self._api.replace(pod | {"status": pod["status"] | status}, "status")


def _summary(status):
    containers = status.get("initContainerStatuses", []) + status.get("containerStatuses", [])
    return (
        status["phase"],
        status.get("podIP"),
        [
            (each["ready"], each["restartCount"], kind, state.get("reason"))
            for each in containers
            for kind, state in each["state"].items()
        ],
    )
