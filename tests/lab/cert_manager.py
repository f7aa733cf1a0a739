"""A real cert-manager, from the folder that CERT_MANAGER_BIN names, for one tenant's namespace.

    peer = await cert_manager.start(WITHOUT_CHALLENGES)    # a Process; with no flags it solves too
    await cert_manager.issuer(http01())                    # it registers the account itself
    name = await cert_manager.certificate(*tenant.hosts(2))
    certificate = await cert_manager.issued(name)

The folder holds its programs `controller` and `acmesolver`. Its webhook does not run. Its audit
user is USER, and each of its controllers has an agent of its own, like cert-manager-challenges.
"""

import base64
import copy
import os
from pathlib import Path

from cryptography import x509

from tests.lab import images
from tests.lab.api import write_kubeconfig
from tests.lab.issuer import http01, issuer_spec
from tests.lab.layout import CA_URL, CERT_MANAGER_IMAGE, lab_file, next_number, spare_address
from tests.lab.processes import Process
from tests.lab.tenant import has_condition
from tests.lab.waiting import eventually
from tests.lab.zones import Zones

USER = "cert-manager"
WITHOUT_CHALLENGES = "--controllers=*,-challenges"


def programs():
    folder = os.environ.get("CERT_MANAGER_BIN")
    return Path(folder) if folder else None


def load_solver_image():
    """The light node needs none: it runs our responder under that image's name."""
    if lab_file("node").read_text() == "real":
        images.load_program(CERT_MANAGER_IMAGE, programs() / "acmesolver")


class CertManager:
    def __init__(self, tenant, folder):
        self.processes = []
        self._tenant, self._folder = tenant, folder
        load_solver_image()

    def within(self, tenant):
        """For another tenant of one that was started with `--namespace=`."""
        other = copy.copy(self)
        other._tenant = tenant
        return other

    async def start(self, *flags, via=None):
        """`via` is an ApiProxy. Flags come after the usual ones, and so override them."""
        host, number = spare_address(), next_number()
        kubeconfig = lab_file(f"{USER}.kubeconfig")
        if via:
            token = lab_file(f"{USER}.token").read_text()
            kubeconfig = write_kubeconfig(self._folder / f"kubeconfig-{number}", token, via.url)
        command = [
            programs() / "controller",
            f"--kubeconfig={kubeconfig}",
            f"--namespace={self._tenant.namespace}",
            "--leader-elect=false",
            f"--metrics-listen-address={host}:9402",
            f"--internal-healthz-listen-address={host}:9403",
            f"--acme-http01-solver-image={CERT_MANAGER_IMAGE}",
            *flags,
        ]
        process = Process(command, self._folder / f"cert-manager-{number}.log")
        self.processes.append(process)

        def started():
            process.check_running()
            return "enabled controllers" in process.log

        await eventually(started, what="cert-manager to start")
        return process

    async def issuer(self, solver=None, name="ca", ca=CA_URL, annotations=None):
        """Make an Issuer, and wait until a running cert-manager has registered its account."""
        await self._tenant.secret("tsig", {"secret": Zones().secret})
        spec = issuer_spec(solver or http01(), f"{name}-account", ca)
        metadata = {"name": name, "annotations": annotations or {}}
        await self._tenant.create({"kind": "Issuer", "metadata": metadata, "spec": spec})
        await self._ready("issuers", name, 90)

    async def certificate(self, *names, issuer="ca"):
        """Ask for a certificate, and return the name of the Certificate and of its Secret."""
        name = f"certificate-{next_number()}"
        spec = {
            "dnsNames": names,
            "secretName": name,
            "issuerRef": {"name": issuer},
            "privateKey": {"algorithm": "ECDSA"},
        }
        await self._tenant.create({"kind": "Certificate", "metadata": {"name": name}, "spec": spec})
        return name

    async def issued(self, name, timeout=150):
        await self._ready("certificates", name, timeout)
        secret = await self._tenant.get("secrets", name)
        return x509.load_pem_x509_certificate(base64.b64decode(secret["data"]["tls.crt"]))

    async def _ready(self, resource, name, timeout):
        async def ready():
            thing = await self._tenant.get(resource, name)
            assert has_condition(thing, "Ready"), thing.get("status")
            return True

        await eventually(ready, timeout, what=f"{resource}/{name} to be Ready")

    def close(self):
        for process in self.processes:
            process.kill()
