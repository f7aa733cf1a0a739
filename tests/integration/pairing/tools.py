"""What the tests of pairing with other controllers share."""

import zlib

from tests.lab.api import owner_reference
from tests.lab.install import run
from tests.lab.layout import IMAGE, INGRESS_CLASS, spare_address
from tests.lab.waiting import eventually

CERT_MANAGER = "cert-manager-challenges"
FINALIZER = "acme.cert-manager.io/finalizer"
LEGACY_FINALIZER = "finalizer.acme.cert-manager.io"
# For a pod that only has to exist.
NO_SUCH_IMAGE = "localhost/absent:1"
QUICK_DNS = {"acme-solver.io/dns01-ttl": "1", "acme-solver.io/dns01-settle-time": "0s"}
_DETOUR = "acme-solver.io/http01-self-check-address"


def held():
    """Issuer annotations that keep its challenges presented but not accepted, until `let_go`."""
    return QUICK_DNS | {_DETOUR: spare_address(), "acme-solver.io/dns01-settle-time": "1h"}


async def let_go(tenant, name, resource="issuers"):
    await tenant.patch(resource, name, {"metadata": {"annotations": QUICK_DNS | {_DETOUR: None}}})


def name_of(thing):
    return thing["metadata"]["name"]


def path_of(challenge):
    return f"/.well-known/acme-challenge/{challenge['spec']['token']}"


async def exactly(count, listing, *arguments):
    """Wait until `await listing(*arguments)` has this many items, and return them."""

    async def counted():
        found = await listing(*arguments)
        assert len(found) == count, found
        return (found,)

    return (await eventually(counted))[0]


async def presented(order):
    async def all_presented():
        statuses = await order.statuses()
        assert all(status.get("presented") for status in statuses), statuses
        return True

    await eventually(all_presented)


async def ask(tenant, order, annotations=QUICK_DNS):
    """A SolverChallenge in place of the order's unsent Challenge."""
    fields = ("type", "dnsName", "token", "key", "solver")
    spec = {field: order.challenge["spec"][field] for field in fields}
    metadata = {"name": order.name, "annotations": annotations}
    return await tenant.create({"kind": "SolverChallenge", "metadata": metadata, "spec": spec})


async def kubectl(tenant, *arguments):
    return (await run("kubectl", "-n", tenant.namespace, *arguments)).stdout


async def wait_until_ready(tenant, order):
    await kubectl(
        tenant, "wait", "--for=condition=Ready", "--timeout=90s", "solverchallenge", order.name
    )


async def wait_accept_delete(tenant, order):
    await wait_until_ready(tenant, order)
    assert await order.at_ca() == ["pending"]
    await order.issuer.account.call(order.challenge["spec"]["url"], {})

    async def decided():
        return await order.at_ca() != ["pending"]

    await eventually(decided)
    await order.finalize()
    await tenant.delete("solverchallenges", order.name)


def path_to(service, path="/", port=80, path_type="Prefix"):
    backend = {"service": {"name": service, "port": {"number": port}}}
    return {"path": path, "pathType": path_type, "backend": backend}


def rule(host, *paths):
    return {"host": host} | ({"http": {"paths": list(paths)}} if paths else {})


def users_ingress(*rules, **spec):
    spec |= {"ingressClassName": INGRESS_CLASS} | ({"rules": list(rules)} if rules else {})
    return {"kind": "Ingress", "metadata": {"name": "site"}, "spec": spec}


async def write_as_cert_manager(tenant, challenge, **status):
    patch = {"status": status}
    await tenant.patch("challenges", name_of(challenge), patch, None, "status", CERT_MANAGER)


async def leave_as_cert_manager(tenant, challenge, finalizers=(FINALIZER,), state="pending"):
    """The finalizers and status of a Challenge that cert-manager has presented."""
    metadata = {"name": name_of(challenge), "finalizers": finalizers}
    await tenant.apply({"kind": "Challenge", "metadata": metadata}, CERT_MANAGER)
    await write_as_cert_manager(tenant, challenge, state=state, presented=True, processing=True)


class Seeder:
    """Makes a Challenge's solver objects in the shape that cert-manager gives them."""

    def __init__(self, tenant, challenge):
        self._tenant, self._challenge, self._spec = tenant, challenge, challenge["spec"]
        self._labels = {
            "acme.cert-manager.io/http-domain": str(zlib.adler32(self._spec["dnsName"].encode())),
            "acme.cert-manager.io/http-token": str(zlib.adler32(self._spec["token"].encode())),
            "acme.cert-manager.io/http01-solver": "true",
        }

    async def _create(self, kind, spec):
        metadata = {
            "generateName": "cm-acme-http-solver-",
            "labels": self._labels,
            "ownerReferences": [owner_reference(self._challenge)],
        }
        body = {"kind": kind, "metadata": metadata, "spec": spec}
        return name_of(await self._tenant.create(body, CERT_MANAGER))

    async def pod(self, image=IMAGE):
        spec = self._spec
        flags = [f"--domain={spec['dnsName']}", f"--token={spec['token']}", f"--key={spec['key']}"]
        container = {
            "name": "acmesolver",
            "image": image,
            "args": ["respond", "--listen-port=8089", *flags],
            "ports": [{"name": "http", "containerPort": 8089}],
        }
        return await self._create("Pod", {"restartPolicy": "OnFailure", "containers": [container]})

    async def service(self):
        ports = [{"name": "http", "port": 8089, "targetPort": 8089}]
        return await self._create("Service", {"selector": self._labels, "ports": ports})

    def path(self, service):
        return path_to(service, path_of(self._challenge), 8089, "Exact")

    async def route(self, service):
        host, solver = self._spec["dnsName"], self._spec["solver"]["http01"]
        if "ingress" in solver:
            spec = users_ingress(rule(host, self.path(service)))["spec"]
            return await self._create("Ingress", spec)
        only_rule = {
            "matches": [{"path": {"type": "Exact", "value": path_of(self._challenge)}}],
            "backendRefs": [{"name": service, "port": 8089}],
        }
        parents = solver["gatewayHTTPRoute"]["parentRefs"]
        spec = {"parentRefs": parents, "hostnames": [host], "rules": [only_rule]}
        return await self._create("HTTPRoute", spec)
