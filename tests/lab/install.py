"""An install of acme-solver that is a test's own, with the controller as a local process.

It has its own namespace (for its Leases, and for ClusterIssuers' Secrets), and the ServiceAccount
and rights that the chart renders for the tenants that it watches.

    controller = await install.start("--max-parked=5")    # ready when this returns
    standby = await install.start(via=api_proxy)
    controller.log, controller.kill(), .pause(), .resume(), await .terminate()
    await controller.metric("acme_solver_pods_created_total")
    await install.assert_nothing_left()

With `http01` among the chart's values, the responder runs too, from the chart's own Deployment.

`install.flags()` and `install.kubeconfig()` serve a controller that runs in the test's process.
"""

import asyncio
import re
import subprocess

import aiohttp
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.lab.api import Api, plural, write_kubeconfig
from tests.lab.layout import API_URL, IMAGE, REPO, lab_file, next_number, spare_address
from tests.lab.processes import Process
from tests.lab.responder import Responder
from tests.lab.tenant import SOLVER_OBJECTS
from tests.lab.waiting import eventually
from tests.lab.zones import Zones

LEADER_LEASE = "acme-solver-leader"
CHART = REPO / "manifests/chart"
_APPLIED = ("serviceaccount", "rbac", "admission", "responder", "standing-route")
_FEATURES = ("--http01-", "--challenge-types")
_NAMESPACE = re.compile(r"(?<![\w-])(?:solver|tenant)-\d+\b")
_rendered = {}


async def run(*command, check=True, **options):
    """Run a command (kubectl, helm, acme-solver) and return its CompletedProcess, with text."""
    command = list(map(str, command))
    result = await asyncio.to_thread(
        subprocess.run, command, capture_output=True, text=True, timeout=200, **options
    )
    assert not (check and result.returncode), f"{command}:\n{result.stdout}{result.stderr}"
    return result


async def _render(namespace, values):
    """Most installs differ only in their namespaces, so Helm renders those once, with stand-ins."""
    text = yaml.safe_dump(values)
    names = dict.fromkeys([namespace, *_NAMESPACE.findall(text)])
    stand_ins = {name: f"tenant-{number:09}" for number, name in enumerate(names)}
    text = _NAMESPACE.sub(lambda found: stand_ins[found[0]], text)
    if text not in _rendered:
        command = ("helm", "template", "acme-solver", CHART, "-n", stand_ins[namespace])
        _rendered[text] = (await run(*command, "--values=-", input=text)).stdout
    real = {stand_in: name for name, stand_in in stand_ins.items()}
    return re.sub("|".join(real), lambda found: real[found[0]], _rendered[text])


class Controller(Process):
    def __init__(self, flags, log_path, env):
        host = spare_address()
        self.url = f"http://{host}:9402"
        super().__init__(
            ["acme-solver", "controller", f"--metrics-host={host}", *flags], log_path, env
        )

    async def get(self, path):
        """The status and text of a page of the metrics port."""
        async with aiohttp.request("GET", self.url + path) as reply:
            return reply.status, await reply.text()

    async def ready(self):
        async def answers():
            self.check_running()
            return (await self.get("/readyz"))[0] == 200

        await eventually(answers, what="the controller to be ready", retry_on=aiohttp.ClientError)

    async def metric(self, name, **labels):
        """The sum of the samples of this name that have these labels."""
        families = text_string_to_metric_families((await self.get("/metrics"))[1])
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def complaints(self):
        """The lines logged at warning or above, in either format, and tracebacks."""
        pattern = r'^Traceback|^\S+ +\[?(warn|error|critical)|level"?[=:] ?"?(warn|error|critical)'
        return [line for line in self.log.splitlines() if re.search(pattern, line, re.IGNORECASE)]


class Install:
    def __init__(self, api, folder):
        self.namespace = f"solver-{next_number()}"
        self.user = f"system:serviceaccount:{self.namespace}:acme-solver"
        self.api = api.within(self.namespace)
        self.tenants = []
        self.controllers = []
        self.responder = Responder(self.api)
        self._folder = folder
        self._chart_flags = []

    async def open(self, *tenants, **values):
        await self.api.create({"kind": "Namespace", "metadata": {"name": self.namespace}})
        await self.grant(*tenants, **values)
        self._token = await self.api.token("acme-solver")
        return self

    async def grant(self, *tenants, **values):
        """Watch these tenants too, and apply the chart's RBAC again, with these chart values."""
        self.tenants += tenants
        defaults = {
            "watchNamespaces": [tenant.namespace for tenant in self.tenants],
            "clusterResourceNamespace": self.namespace,
            "crds": {"enabled": False},
            "image": dict(zip(("repository", "tag"), IMAGE.split(":"), strict=True)),
        }
        for text in (await _render(self.namespace, defaults | values)).split("\n---\n"):
            template = re.search(r"templates/(.+)\.yaml", text)[1]
            thing = yaml.load(text, yaml.CSafeLoader)
            if template == "deployment":
                flags = thing["spec"]["template"]["spec"]["containers"][0]["args"]
                self._chart_flags = [flag for flag in flags if flag.startswith(_FEATURES)]
            if template not in _APPLIED:
                continue
            await self.api.apply(thing)
            if thing["kind"].startswith(("Cluster", "Validating")):
                self.api.cluster_wide.append((plural(thing["kind"]), thing["metadata"]["name"]))

    def kubeconfig(self, via=None):
        """The path of a kubeconfig for the ServiceAccount; `via` is an ApiProxy."""
        path = self._folder / f"kubeconfig-{next_number()}"
        return write_kubeconfig(path, self._token, via.url if via else API_URL, self.namespace)

    def client(self):
        """An `Api` to open, with the ServiceAccount's own token."""
        lab_file(f"{self.namespace}.token").write_text(self._token)
        return Api(self.namespace)

    def flags(self, via=None):
        return [
            f"--kubeconfig={self.kubeconfig(via)}",
            f"--lease-namespace={self.namespace}",
            f"--cluster-resource-namespace={self.namespace}",
            f"--solver-image={IMAGE}",
            *(f"--namespace={tenant.namespace}" for tenant in self.tenants),
            *self._chart_flags,
        ]

    async def start(self, *flags, via=None, env=None, wait=True):
        """Start one more replica. Its flags come after the usual ones, and so override them."""
        log_path = self._folder / f"{self.namespace}-controller-{len(self.controllers)}.log"
        controller = Controller([*self.flags(via), *flags], log_path, env)
        self.controllers.append(controller)
        if wait:
            await controller.ready()
        return controller

    async def leader(self):
        """Wait until a running replica says that it leads, and return it. None may be paused."""

        async def leading():
            for controller in self.controllers:
                if controller.exit_code is None and await controller.metric("acme_solver_leader"):
                    return controller
            return None

        return await eventually(leading, retry_on=aiohttp.ClientError)

    async def leases(self):
        return await challenge_leases(self.api)

    async def assert_nothing_left(self, *tenants, **options):
        await assert_nothing_left(self.api, *tenants or self.tenants, **options)

    def close(self):
        for controller in self.controllers:
            controller.kill()


async def challenge_leases(api):
    return [each for each in await api.list("leases") if each["metadata"]["name"] != LEADER_LEASE]


async def assert_nothing_left(own_api, *tenants, keep=(), leases=True, timeout=90):
    """Wait until there is no Pod, Service, route, challenge Lease or challenge TXT record.

    `keep` names the test's own objects and records. `leases=False` lets tombstones stay.
    """

    async def clean():
        things = await challenge_leases(own_api) if leases else []
        records = []
        for tenant in tenants:
            for resource in SOLVER_OBJECTS:
                things += await tenant.list(resource)
            records += await Zones().records(tenant.domain, "TXT")
        left = [(thing["kind"], thing["metadata"]["name"]) for thing in things]
        left += [("TXT", name) for name, *_ in records if name.startswith("_acme-challenge.")]
        left = [f"{kind} {name}" for kind, name in left if name not in keep]
        assert not left, left
        return True

    await eventually(clean, timeout, what="everything to be cleaned up")
