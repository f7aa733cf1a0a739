"""acme-solver installed from its own chart or kustomize base, and its own image.

It watches every namespace, so only one can be installed at a time.
"""

import json
import os

from tests.lab.install import CHART, assert_nothing_left, run
from tests.lab.layout import IMAGE, lab_file, next_number, on_real_node
from tests.lab.responder import Responder
from tests.lab.waiting import eventually, rolled_out

_REPOSITORY, _TAG = IMAGE.split(":")
RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}


class Release:
    def __init__(self, api, namespace=None):
        self.namespace = namespace or f"solver-{next_number()}"
        self.user = f"system:serviceaccount:{self.namespace}:acme-solver"
        self.api = api.within(self.namespace)
        self.responder = Responder(self.api)

    async def helm(self, **values):
        """Install or upgrade the chart with these values, in a `restricted` namespace."""
        metadata = {"name": self.namespace, "labels": RESTRICTED}
        await self.api.apply({"kind": "Namespace", "metadata": metadata})
        await run(
            *("helm", "upgrade", "--install", "acme-solver", CHART, "-n", self.namespace),
            "--values=-",
            input=json.dumps({"image": {"repository": _REPOSITORY, "tag": _TAG}} | values),
        )
        await self.rolled_out()

    async def kustomize(self, folder):
        """Apply an overlay that changes only the image. The base's namespace is acme-solver."""
        overlay = {
            "resources": [os.path.relpath(CHART.parent, folder)],
            "images": [{"name": "localhost/acme-solver", "newName": _REPOSITORY, "newTag": _TAG}],
        }
        (folder / "kustomization.yaml").write_text(json.dumps(overlay))
        await run("kubectl", "apply", "-k", folder)
        await self.rolled_out()

    async def rolled_out(self):
        for deployment in await self.api.list("deployments"):
            await rolled_out(self.api, deployment["metadata"]["name"])

    async def log(self, component=None):
        """What its pods have printed: all of them, or the controller's, responder's or check's."""
        labels = "app.kubernetes.io/" + (
            f"component={component}" if component else "name=acme-solver"
        )
        if on_real_node():
            command = ("kubectl", "logs", "-n", self.namespace, "-l", labels, "--tail=-1")
            return (await run(*command, check=False)).stdout
        pods = await self.api.list("pods", labels=labels)
        paths = [
            lab_file("log/pods/{namespace}_{name}.log".format(**pod["metadata"])) for pod in pods
        ]
        return "".join(path.read_text() for path in paths if path.exists())

    async def assert_nothing_left(self, *tenants, **options):
        await assert_nothing_left(self.api, *tenants, **options)

    async def remove(self):
        """Stop the controller and the responder. Their other objects disturb nobody."""

        async def gone():
            return not await self.api.list("pods")

        await self.api.delete("deployments", "acme-solver")
        await self.api.delete("jobs", propagationPolicy="Background")
        await self.responder.remove()
        await eventually(gone, what="the controller's pods to end")
