"""`admissionPolicy`: all of the controller's own work passes, and nothing of another shape."""

import copy

from tests.charts import CHART
from tests.integration.pairing import tools
from tests.lab.api import ApiError, owner_reference, plural
from tests.lab.install import run
from tests.lab.issuer import gateway, http01
from tests.lab.layout import IMAGE
from tests.lab.tools import kubernetes_is_at_least
from tests.lab.waiting import eventually

SHARED = {"acme-solver.io/http01-responder": "shared"}
CONTAINER, PATH = "spec/containers/0", "spec/rules/0/http/paths/0"
# A field of an object that the controller made, another value for it, and words of the refusal.
MISSHAPEN = {
    "Pod": [
        ("metadata/name", "web", "is named"),
        ("spec/volumes", [{"name": "a", "secret": {"secretName": "a"}}], "no volume"),
        ("spec/automountServiceAccountToken", True, "no volume or token"),
        ("spec/initContainers", [{"name": "a", "image": IMAGE}], "one container"),
        (f"{CONTAINER}/image", "localhost/other:1", "extraImages"),
        (f"{CONTAINER}/command", ["sh"], "one token"),
        (f"{CONTAINER}/args/0", "serve", "one token"),
        (f"{CONTAINER}/envFrom", [{"secretRef": {"name": "a"}}], "one token"),
        (f"{CONTAINER}/readinessProbe", {"exec": {"command": ["sh"]}}, "one token"),
        (f"{CONTAINER}/securityContext/capabilities/add", ["NET_RAW"], "no privilege"),
        (f"{CONTAINER}/securityContext", None, "no privilege"),
        ("spec/hostPID", True, "its node's"),
        ("spec/hostNetwork", True, "its node's"),
    ],
    "Service": [
        ("spec/selector", {"app": "web"}, "selects solver pods"),
        ("spec/externalIPs", ["192.0.2.1"], "no external address"),
        ("spec/type", "LoadBalancer", "ClusterIP or NodePort"),
        ("spec/ports/0/port", 443, "port 8089"),
    ],
    "Ingress": [
        (f"{PATH}/path", "/", "only challenge paths"),
        (f"{PATH}/backend/service/name", "web", "a solver Service"),
        ("spec/tls", [{"secretName": "a"}], "no TLS"),
    ],
    "HTTPRoute": [
        ("spec/rules/0/matches/0/path/value", "/", "only a challenge path"),
        ("spec/rules/0/backendRefs/0/name", "web", "a solver Service"),
        ("spec/rules/0/backendRefs/0/namespace", "default", "a solver Service"),
    ],
    "EndpointSlice": [
        ("metadata/labels", {"kubernetes.io/service-name": "web"}, "from a solver Service"),
        ("ports/0/port", 443, "port 8090"),
        ("endpoints/0/targetRef/namespace", "default", "the responder's pods"),
    ],
}


def twin(thing, field="metadata/annotations", value=None):
    """A new object like this one, but for one field."""
    thing = copy.deepcopy(thing)
    thing.pop("status", None)
    thing["metadata"] = {"name": f"acme-solver-{'0' * 20}", "labels": thing["metadata"]["labels"]}
    for assigned in ("nodeName", "clusterIP", "clusterIPs"):
        thing.get("spec", {}).pop(assigned, None)
    *parents, last = (int(key) if key.isdigit() else key for key in field.split("/"))
    holder = thing
    for key in parents:
        holder = holder[key]
    holder[last] = value
    return thing


async def test_it_confines_the_controller_or_the_chart_refuses_the_cluster(
    api, new_install, tenant, new_issuer, audit
):
    if not kubernetes_is_at_least(30):
        command = ("helm", "install", "acme-solver", CHART, "-n", tenant.namespace)
        refused = await run(*command, "--set=admissionPolicy.enabled=true", check=False)
        assert refused.returncode and "needs Kubernetes 1.30 or later" in refused.stderr
        return
    install = await new_install(
        tenant,
        admissionPolicy={"enabled": True},
        http01={"otherResponders": ["shared"]},
        responder={"replicaCount": 1},
    )
    rules = tools.rule(tenant.host("site"), tools.path_to("site")), tools.rule(tenant.host("bare"))
    site = await tenant.create(tools.users_ingress(*rules))
    container = {"name": "a", "image": tools.NO_SUCH_IMAGE}
    users = {"kind": "Pod", "metadata": {"name": "site"}, "spec": {"containers": [container]}}
    await tenant.create(users)
    await install.start()
    issuer = await new_issuer(annotations=tools.held())
    sharing = await new_issuer(annotations=tools.held() | SHARED)
    in_place = http01(name="site", ingressClassName=None)

    async with install.client() as client:

        async def refusal(method, resource, name=None, body=None):
            style = "application/merge-patch+json" if method == "PATCH" else "application/json"
            try:
                await client.request(method, tenant.path(resource, name), body, style, dryRun="All")
            except ApiError as error:
                return str(error)
            return ""

        # The policy for Services is the last to be made.
        stranger = {"metadata": {"name": "web"}, "spec": {"ports": [{"port": 80}]}}
        await eventually(lambda: refusal("POST", "services", body=stranger))
        mark = audit.mark()
        orders = [
            await issuer.order(),
            await issuer.order(solver=gateway()),
            await issuer.order(tenant.host("site"), tenant.host("bare"), solver=in_place),
            await sharing.order(),
        ]
        for order in orders:
            await tools.presented(order)
        made = {}
        for kind in MISSHAPEN:
            made[kind] = next(
                each
                for each in await tenant.list(plural(kind), labels="acme-solver.io/install")
                if kind != "EndpointSlice" or "shared" in tools.name_of(each)
            )
        # It must also restore a label, remove a duplicate, and replace a pod.
        owner = owner_reference(orders[0].challenge)
        duplicate = twin(made["Pod"], "metadata/name", "duplicate")
        duplicate["metadata"]["ownerReferences"] = [owner]
        await tenant.create(duplicate)
        for kind in ("Pod", "Service", "Ingress", "HTTPRoute"):
            unlabelled = {"metadata": {"labels": {"acme.cert-manager.io/http01-solver": None}}}
            await tenant.patch(plural(kind), tools.name_of(made[kind]), unlabelled)
        for each in (issuer, sharing):
            await tools.let_go(tenant, each.name)
        for order in orders:
            await order.issued()
        await install.assert_nothing_left(keep=["site"])
        # The check Job's dry runs are made with the same identity.
        await run("acme-solver", "check", *install.flags(), "--offline", check=False)
        writes = audit.writes(user=install.user, since=mark)
        assert {each.resource for each in writes if "dryRun" in each.uri} >= {"pods", "ingresses"}
        assert not [each for each in writes if each.code in (403, 422)]
        assert "duplicate" in {each.name for each in writes if each.verb == "delete"}
        assert (await tenant.get("ingresses", "site"))["spec"] == site["spec"]

        for kind, changes in MISSHAPEN.items():
            assert await refusal("POST", plural(kind), body=twin(made[kind])) == ""
            for field, value, words in changes:
                said = await refusal("POST", plural(kind), body=twin(made[kind], field, value))
                assert "ValidatingAdmissionPolicy" in said and words in said, (field, said)
        elsewhere = tools.path_to("site", "/.well-known/acme-challenge/a")
        for resource, change, words in (
            ("pods", None, "only solver objects may be deleted"),
            ("ingresses", None, "only solver objects may be deleted"),
            ("pods", {"metadata": {"labels": {"a": "b"}}}, "only a solver object"),
            (
                "ingresses",
                {"metadata": {"ownerReferences": [owner | {"blockOwnerDeletion": False}]}},
                "owners",
            ),
            ("ingresses", {"metadata": {"annotations": {"a": "b"}}}, "leaves the rest"),
            ("ingresses", {"spec": {"rules": rules[1:]}}, "only challenge paths"),
            (
                "ingresses",
                {"spec": {"rules": [*rules, tools.rule("a.test", elsewhere)]}},
                "solver Service",
            ),
        ):
            assert words in await refusal("PATCH" if change else "DELETE", resource, "site", change)
        fence = {"metadata": {"annotations": {"acme-solver.io/fence": "true"}}}
        assert await refusal("PATCH", "ingresses", "site", fence) == ""

    for policy in await api.list("validatingadmissionpolicies"):
        if f".{install.namespace}." in tools.name_of(policy):
            assert not policy["status"]["typeChecking"], policy["status"]
