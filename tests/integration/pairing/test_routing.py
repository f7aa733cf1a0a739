"""The ways to the solver pod: Gateway routes, path and Service types, and no pod at all."""

import itertools
from collections import Counter
from contextlib import AsyncExitStack

import aiohttp
import pytest

from tests.integration.http01.tools import mend, stalled
from tests.integration.pairing.tools import (
    exactly,
    held,
    let_go,
    name_of,
    path_to,
    presented,
    rule,
    users_ingress,
)
from tests.lab import crds, daemons
from tests.lab.admission import refusing
from tests.lab.api import ApiError
from tests.lab.issuer import gateway, http01
from tests.lab.layout import GATEWAY, spare_address
from tests.lab.processes import Process
from tests.lab.tenant import SOLVER_OBJECTS
from tests.lab.waiting import eventually

INGRESS_NGINX = "path /.well-known/acme-challenge/x cannot be used with pathType Exact"
EXTERNAL = {"acme-solver.io/http01-external-responder": "true"}


async def test_twelve_routes_all_validate_and_none_ever_lacks_its_backend(
    tenant, install, embed, new_issuer, audit
):
    await embed()
    order = await (await new_issuer(gateway())).order(*tenant.hosts(12))
    await order.valid()
    await install.assert_nothing_left()

    lives = {}
    for write in audit.writes(namespace=tenant.namespace, user=install.user, ok=True):
        if write.resource in SOLVER_OBJECTS:
            lives.setdefault(write.name, []).append(f"{write.verb} {write.resource}")
    kinds = ["pods", "services", "httproutes"]
    life = [f"create {kind}" for kind in kinds] + [f"delete {kind}" for kind in reversed(kinds)]
    assert list(lives.values()) == [life] * 12
    await order.finalize()


async def test_a_route_cache_that_stays_empty_for_a_thousand_passes_makes_one_route_each(
    tenant, install, embed, new_issuer, audit
):
    await tenant.leave_pods_alone()
    running = await embed()
    await (await new_issuer(gateway())).order(*tenant.hosts(10))
    await exactly(10, tenant.list, "httproutes")
    await running.idle()
    cluster = running.controller.cluster

    for _ in range(100):
        cluster.http_routes.replace(tenant.namespace, (), None)
        for listener, service in itertools.product(cluster.services.listeners, cluster.services):
            listener(service, service)
        await running.idle()

    requests = audit.requests("httproutes", tenant.namespace, user=install.user)
    verbs = Counter(request.verb for request in requests)
    assert verbs["get"] >= 1000
    assert (verbs["create"], verbs["delete"]) == (10, 0)


@pytest.mark.exclusive
async def test_it_starts_without_the_gateway_crds_and_uses_them_once_they_arrive(
    api, tenant, install, embed, new_issuer, audit
):
    crd = crds.GATEWAY_API[0]

    async def served():
        try:
            return await tenant.list("httproutes") is not None
        except ApiError:
            return False

    async def gone():
        return not await api.get("customresourcedefinitions", name_of(crd)) and not await served()

    await api.delete("customresourcedefinitions", name_of(crd))
    try:
        await eventually(gone)
        running = await embed()
        issuer = await new_issuer(gateway())
        # Stalled, or its route and pod could come and go between two looks.
        order = await stalled(issuer)
        assert "Install the Gateway API CRDs" in await order.reason("GatewayApiMissing")
        await running.pass_time(60, step=10)
        assert not [w for w in audit.writes(user=install.user) if w.resource in SOLVER_OBJECTS]
        await (await issuer.order(solver=http01())).issued()
    finally:
        await api.apply(crd)
        await eventually(served)
        # Traefik would take up to a minute to look for the resource again.
        async with daemons.stopped("traefik"):
            pass

    await running.until(lambda: tenant.list("httproutes"))
    await eventually(tenant.ready_pods)
    await mend(order)
    await running.valid(order)
    await install.assert_nothing_left()


async def test_a_gateways_refusal_is_the_reason_until_its_listener_admits_the_route(
    tenant, install, embed, new_issuer
):
    (lab,) = await tenant.list("gateways", GATEWAY["namespace"])
    listener = lab["spec"]["listeners"][0] | {"hostname": tenant.host("another")}
    spec = lab["spec"] | {"listeners": [listener]}
    await tenant.create({"kind": "Gateway", "metadata": {"name": "own"}, "spec": spec})
    running = await embed()
    order = await (await new_issuer(gateway(parentRefs=[{"name": "own"}]))).order()
    await eventually(tenant.ready_pods)

    reason = await running.reason(order, "own says Accepted=False")

    assert reason.startswith("RouteNotAccepted") and "NoMatchingListenerHostname" in reason
    assert await order.at_ca() == ["pending"]
    del listener["hostname"]
    await tenant.patch("gateways", "own", {"spec": {"listeners": [listener]}})
    await running.valid(order)
    await install.assert_nothing_left()


async def test_a_route_whose_gateway_does_not_exist_says_so(tenant, embed, new_issuer):
    running = await embed()
    order = await (await new_issuer(gateway(parentRefs=[{"name": "absent"}]))).order()
    await eventually(tenant.ready_pods)
    assert "No Gateway has taken up" in await running.reason(order, "RouteNotAccepted")


async def test_parents_reach_the_route_unchanged_unless_the_api_server_would_refuse_them(
    tenant, embed, new_issuer
):
    group = "gateway.networking.k8s.io"
    whole = {"group": group, "kind": "Gateway", "namespace": "edge", "name": "public"}
    http, other = whole | {"sectionName": "http", "port": 80}, whole | {"sectionName": "other"}
    listeners = {"group": group, "kind": "ListenerSet", "name": "team"}
    cases = [
        ([http, other, listeners], [http, other, listeners]),
        # cert-manager appends a Certificate's override to the issuer's own parents.
        ([whole, whole], [whole]),
        ([http, whole], [http]),
        ([listeners | {"namespace": "", "sectionName": ""}], [listeners]),
    ]
    await tenant.leave_pods_alone()
    await embed()
    issuer = await new_issuer()
    wanted = {}
    for given, kept in cases:
        order = await issuer.order(solver=gateway(parentRefs=given, labels={"team": "web"}))
        wanted[order.names[0]] = kept

    routes = await exactly(len(cases), tenant.list, "httproutes")

    assert {r["spec"]["hostnames"][0]: r["spec"]["parentRefs"] for r in routes} == wanted
    assert {route["metadata"]["labels"]["team"] for route in routes} == {"web"}


@pytest.fixture
async def forbid_exact_paths(tenant):
    def has_none(ingress):
        paths = [path for each in ingress["spec"]["rules"] for path in each["http"]["paths"]]
        return all(path["pathType"] != "Exact" for path in paths)

    sample = users_ingress(rule("probe.test", path_to("web", path_type="Exact")))
    in_cel = "object.spec.rules.all(r, r.http.paths.all(p, p.pathType!='Exact'))"
    async with AsyncExitStack() as stack:
        yield lambda message: stack.enter_async_context(
            refusing(tenant, sample, message, unless=has_none, unless_cel=in_cel)
        )


def path_types(ingress):
    return [path["pathType"] for path in ingress["spec"]["rules"][0]["http"]["paths"]]


async def test_a_refused_exact_path_falls_back_once_and_does_not_flip_back_after_a_restart(
    tenant, install, embed, new_issuer, audit, forbid_exact_paths
):
    await forbid_exact_paths(INGRESS_NGINX)
    running = await embed()
    issuer = await new_issuer(annotations=held())
    order = await issuer.order()
    await presented(order)
    (first,) = await tenant.list("ingresses")
    assert path_types(first) == ["ImplementationSpecific"]

    await running.stop()
    await tenant.delete("ingresses", name_of(first))
    await embed()
    await let_go(tenant, issuer.name)

    await order.issued()
    tries = audit.requests("ingresses", verb="create", user=install.user)
    assert [each.ok for each in tries] == [False, True, True]


async def test_a_refused_exact_path_falls_back_in_an_ingress_that_is_edited(
    tenant, embed, new_issuer, forbid_exact_paths
):
    await forbid_exact_paths(INGRESS_NGINX)
    site = await tenant.create(users_ingress(rule(tenant.host("www"), path_to("web"))))
    await embed()
    issuer = await new_issuer(http01(name="site", ingressClassName=None), annotations=held())
    await presented(await issuer.order(tenant.host("www")))
    edited = await tenant.get("ingresses", name_of(site))
    assert path_types(edited) == ["ImplementationSpecific", "Prefix"]


@pytest.mark.parametrize(
    ("message", "annotations"),
    [("ask the platform team", {}), (INGRESS_NGINX, {"acme-solver.io/http01-path-type": "Exact"})],
    ids=["another denial", "a chosen type"],
)
async def test_any_other_denial_is_reported_and_not_worked_around(
    message, annotations, tenant, embed, new_issuer, forbid_exact_paths
):
    await forbid_exact_paths(message)
    await tenant.leave_pods_alone()
    running = await embed()
    issuer = await new_issuer(annotations=annotations)
    order = await issuer.order()

    assert message in await order.reason("AdmissionDenied")
    await running.pass_time(30, step=5)
    assert not await tenant.list("ingresses")

    await issuer.patch({"metadata": {"annotations": {"acme-solver.io/http01-path-type": "Prefix"}}})
    assert path_types(*await exactly(1, tenant.list, "ingresses")) == ["Prefix"]


async def test_on_openshift_the_path_is_not_exact(tenant, embed, new_issuer, api_proxy):
    router = {"metadata": {"name": "a"}, "spec": {"controller": "openshift.io/ingress-to-route"}}
    # A real IngressClass would reach the controllers of other tests too.
    api_proxy.rewrite("list ingressclasses", lambda page: page | {"items": [router]}, times=None)
    await tenant.leave_pods_alone()
    await embed(via=api_proxy)

    await (await new_issuer()).order()

    assert path_types(*await exactly(1, tenant.list, "ingresses")) == ["ImplementationSpecific"]


async def test_for_f5s_controller_the_service_has_cert_managers_prefix(
    tenant, install, embed, issuer, api_proxy, audit
):
    f5 = {"metadata": {"name": "a"}, "spec": {"controller": "nginx.org/ingress-controller"}}
    api_proxy.rewrite("list ingressclasses", lambda page: page | {"items": [f5]}, times=None)
    await embed(via=api_proxy)

    await (await issuer.order()).valid()

    await install.assert_nothing_left()
    (service,) = audit.creates("services", user=install.user)
    assert service.name.startswith("cm-acme-http-solver-")


async def test_an_unset_service_type_is_node_port_and_annotations_reach_the_service(
    tenant, embed, new_issuer
):
    await tenant.leave_pods_alone()
    await embed()
    setting = {"acme-solver.io/http01-service-annotations": '{"cloud.example/neg": "true"}'}
    await (await new_issuer(http01(serviceType=None), annotations=setting)).order()

    (service,) = await exactly(1, tenant.list, "services")
    (ingress,) = await exactly(1, tenant.list, "ingresses")

    assert service["spec"]["type"] == "NodePort"
    assert service["metadata"]["annotations"]["cloud.example/neg"] == "true"
    assert path_types(ingress) == ["Exact"]


async def test_a_quota_on_node_ports_changes_an_unset_type_and_never_a_chosen_one(
    tenant, embed, new_issuer
):
    none = {"services.nodeports": "0"}
    quota = {"spec": {"hard": none}, "status": {"hard": none, "used": none}}
    await tenant.create({"kind": "ResourceQuota", "metadata": {"name": "ports"}, **quota})

    async def in_force():
        spec = {"type": "NodePort", "ports": [{"port": 80}]}
        try:
            probe = {"metadata": {"name": "probe"}, "spec": spec}
            await tenant.request("POST", tenant.path("services"), probe, dryRun="All")
        except ApiError as error:
            return "exceeded quota" in str(error)
        return False

    await eventually(in_force)
    await embed()
    issuer = await new_issuer(annotations=held())
    chosen = await issuer.order(solver=http01(serviceType="NodePort"))
    unset = await issuer.order(solver=http01(serviceType=None))

    assert "services.nodeports" in await chosen.reason("QuotaExceeded")
    await presented(unset)
    (service,) = await tenant.list("services")
    assert service["spec"]["type"] == "ClusterIP"
    await let_go(tenant, issuer.name)
    await unset.issued()
    assert not (await chosen.status())["presented"]


async def test_with_an_outside_responder_it_makes_nothing_and_still_checks_before_accepting(
    tenant, install, embed, new_issuer, zones, audit, tmp_path
):
    running = await embed()
    issuer = await new_issuer(annotations=EXTERNAL)
    name, address = tenant.host("outside"), spare_address()
    await zones.point(name, address)
    order = await issuer.order(name)
    await running.reason(order, "PortUnreachable")
    assert await order.at_ca() == ["pending"]

    config = tmp_path / "config.toml"
    thumbprint = issuer.account.thumbprint
    config.write_text(f'[[accounts]]\nthumbprint = "{thumbprint}"\ndomains = ["{name}"]\n')
    serve = ["acme-solver", "serve", f"--config={config}", f"--state-dir={tmp_path / 'state'}"]
    serve += [f"--http-listen={address}:80", f"--api-listen={address}:8090"]
    responder = Process(serve, tmp_path / "serve.log")
    try:

        async def answer(token):
            responder.check_running()
            url = f"http://{address}/.well-known/acme-challenge/{token}"
            async with aiohttp.request("GET", url, headers={"Host": name}) as reply:
                return reply.status

        assert await eventually(lambda: answer("not a token"), retry_on=aiohttp.ClientError) == 404
        await running.valid(order)
    finally:
        responder.kill()

    await order.finalize()
    assert not [w for w in audit.writes(user=install.user) if w.resource in SOLVER_OBJECTS]
    await install.assert_nothing_left()
