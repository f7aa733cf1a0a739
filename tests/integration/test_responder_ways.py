"""`shared` and `standing`, with the chart's own responder and rights."""

import json
from contextlib import closing

import aiohttp

from solvers.clock import Clock
from solvers.diagnosis.board import Board
from solvers.diagnosis.reader import Reader
from solvers.diagnosis.tables import plain_lines
from solvers.kube.connection import connect, load_credentials
from tests.integration.pairing import tools
from tests.lab.install import run
from tests.lab.issuer import Issuer, gateway, http01
from tests.lab.layout import GATEWAY, NODE_IP, lab_file, spare_address
from tests.lab.responder import ask, lead_to, standing
from tests.lab.waiting import eventually

SHARED = {"responder": "shared"}
CHOICE = "acme-solver.io/http01-responder"


async def start(new_install, tenant, http01):
    install = await new_install(tenant, http01=http01)
    controller = await install.start()
    await install.responder.ready()
    return install, controller


async def served(install, challenge, way):
    async def everywhere():
        return await install.responder.answers(challenge, way) == {challenge["spec"]["key"]}

    await eventually(everywhere, retry_on=aiohttp.ClientError)


async def nothing_left(install, keep=()):
    async def no_token_or_slice():
        assert {*map(tools.name_of, await install.tenants[0].list("endpointslices"))} <= {*keep}
        return not await install.responder.tokens()

    await install.assert_nothing_left(keep=keep)
    await eventually(no_token_or_slice)


async def from_outside(challenge):
    return await ask(NODE_IP, challenge)


async def serve_site(tenant, name):
    """A host's own route for `/`, which answers 502."""
    ports = [{"port": 80}]
    await tenant.create({"kind": "Service", "metadata": {"name": "site"}, "spec": {"ports": ports}})
    await lead_to(tenant, "site", spare_address(), 80)
    await tenant.create(tools.users_ingress(tools.rule(name, tools.path_to("site"))))


async def explain(tenant, order):
    command = ("acme-solver", "explain", "-n", tenant.namespace, tools.name_of(order.challenge))
    return (await run(*command, check=False)).stdout


async def test_shared_needs_no_pod_with_an_ingress_an_edit_or_a_gateway(new_install, tenant, audit):
    install, controller = await start(new_install, tenant, SHARED)
    hard = {"pods": "0", "services.nodeports": "0"}
    quota = {"kind": "ResourceQuota", "metadata": {"name": "none"}, "spec": {"hard": hard}}
    await tenant.create(quota | {"status": {"hard": hard, "used": hard}})
    site = tools.users_ingress(tools.rule(tenant.host("site"), tools.path_to("site")))
    await tenant.create(site)
    solvers = {
        "own": http01(serviceType=None),
        "site": http01(name="site", ingressClassName=None),
        "gate": gateway(),
    }
    orders = [
        await (await Issuer.create(tenant, solver, name=label)).order(tenant.host(label))
        for label, solver in solvers.items()
    ]

    for order in orders:
        await order.issued()

    await nothing_left(install, keep=["site"])
    assert (await tenant.get("ingresses", "site"))["spec"] == site["spec"]
    assert not audit.writes("pods", tenant.namespace, user=install.user)
    assert not audit.requests(user=install.responder.user, code=403)
    assert not controller.complaints()


async def test_standing_makes_only_a_lease_and_only_for_granted_names(
    new_install, new_tenant, tenant, issuer, audit
):
    install, controller = await start(new_install, tenant, standing(tenant))
    await serve_site(tenant, tenant.host("www"))
    mark = audit.mark()

    await (await issuer.order(tenant.host("www"))).issued()

    await nothing_left(install, keep=["site"])
    writes = audit.writes(user=install.user, since=mark)
    made = {each.resource for each in writes if each.verb == "create"}
    # A slow machine adds the Event of a challenge that takes a while.
    assert made - {"events"} == {"leases"} and not await tenant.events("Valid")
    assert [each.verb for each in writes if each.resource == "configmaps"] == ["patch"] * 2

    # The route covers this name, and so would answer it. The grant is for another namespace.
    stranger = await new_tenant()
    await install.grant(stranger, http01=standing(tenant))
    await controller.terminate()
    await install.start()
    refused = await (await Issuer.create(stranger)).order(tenant.host("shop"))
    assert stranger.namespace in await refused.reason("StandingNotAllowed")
    assert await from_outside(refused.challenge) == 404
    assert "Responder" in await explain(stranger, refused)
    assert not await install.leases()


async def test_the_standing_route_never_serves_a_shared_token(new_install, tenant, new_issuer):
    values = standing(tenant, responder="shared")
    values["standing"][0]["namespaces"] = ["another"]
    install, controller = await start(new_install, tenant, values)
    # As when a policy keeps this namespace's route from taking effect.
    issuer = await new_issuer(http01(ingressClassName="nobody"))
    order = await issuer.order(tenant.host("www"))

    await served(install, order.challenge, "shared")

    assert await controller.metric("acme_solver_responder_tokens", way="shared") == 1
    assert "shared, 2 of 2 replicas ready" in await explain(tenant, order)
    answers = install.responder.answers
    assert await answers(order.challenge, "shared", host=tenant.host("other")) == {404}
    assert await answers(order.challenge, "standing") == {404}
    assert await from_outside(order.challenge) == 404
    await controller.terminate()
    draining = await install.start("--drain", wait=False)
    assert await draining.ended() == 0
    assert not await tenant.list("services") and not await install.responder.tokens()
    await nothing_left(install)

    async def forgotten():
        return await answers(order.challenge, "shared") == {404}

    await eventually(forgotten)


async def test_check_judges_each_issuer_by_its_own_way(new_install, tenant, new_issuer):
    values = standing(tenant, responder="pod")
    install = await new_install(tenant, http01=values, responder={"replicaCount": 0})
    for way in ("shared", "standing"):
        issuer = await new_issuer(name=way, annotations={CHOICE: way})
    spec = {"dnsNames": ["bank.test"], "secretName": "a", "issuerRef": issuer.reference}
    await tenant.create({"kind": "Certificate", "metadata": {"name": "a"}, "spec": spec})
    flags = [flag for flag in install.flags() if not flag.startswith("--kubeconfig")]

    report = (await run("acme-solver", "check", *flags, check=False)).stdout

    for reason in ("ResponderNotInstalled", "ResponderUnavailable", "StandingNotAllowed"):
        assert reason in report, report


async def test_the_responder_may_read_its_tokens_and_nothing_else(new_install, tenant):
    install = await new_install(tenant, http01=SHARED, responder={"replicaCount": 0})

    reviews = "selfsubjectrulesreviews"

    async def rights(namespace):
        review = {"kind": "SelfSubjectRulesReview", "spec": {"namespace": namespace}}
        listed = await run(
            *("kubectl", "create", "--raw", f"/apis/authorization.k8s.io/v1/{reviews}", "-f", "-"),
            f"--as={install.responder.user}",
            input=json.dumps(review | {"apiVersion": "authorization.k8s.io/v1"}),
        )
        rules = json.loads(listed.stdout)["status"]["resourceRules"]
        return [rule for rule in rules if not rule["resources"][0].startswith("selfsubject")]

    (rule,) = await eventually(lambda: rights(install.namespace))

    assert (rule["resources"], rule["verbs"]) == (["configmaps"], ["list", "watch"])
    assert all(name.startswith("acme-solver-tokens-") for name in rule["resourceNames"])
    assert await rights(tenant.namespace) == []


async def test_new_replicas_answer_with_no_controller_and_the_next_one_leads_the_route_to_them(
    new_install, tenant, new_issuer
):
    install = await new_install(tenant, http01=SHARED)
    controller = await install.start("--leader-elect=false")
    issuer = await new_issuer(annotations=tools.held())
    order = await issuer.order(tenant.host("www"))
    await tools.presented(order)
    await install.responder.ready()

    controller.kill()
    await install.responder.restart()
    await install.responder.ready()

    await served(install, order.challenge, "shared")
    # The old replicas are still there for the route that still leads to them.
    assert await from_outside(order.challenge) == order.challenge["spec"]["key"]
    await install.start("--leader-elect=false")

    async def follows():
        (found,) = await tenant.list("endpointslices")
        pods = {pod["status"]["podIP"] for pod in await install.responder.pods()}
        return {each["addresses"][0] for each in found["endpoints"]} == pods

    await eventually(follows)
    await tools.let_go(tenant, issuer.name)
    await order.issued()
    await nothing_left(install)


async def test_the_ca_waits_for_a_replica_that_is_cut_off_which_keeps_what_it_had(
    new_install, tenant, issuer, api_proxy, tmp_path
):
    route = {"enabled": True, "parentRefs": [GATEWAY], "hostnames": [tenant.host("*")]}
    values = standing(tenant, standingIngress={}, standingHTTPRoute=route)
    install, _ = await start(new_install, tenant, values)
    with closing(await install.responder.add_replica(api_proxy, tmp_path)) as third:
        native = await issuer.order(tenant.host("early"), create=False)
        await tools.ask(tenant, native)
        await tools.wait_until_ready(tenant, native)

        outage = api_proxy.reply("*", 503, "away", times=None)
        api_proxy.drop_watches()
        order = await issuer.order(tenant.host("late"))

        assert "third lacks the token" in await order.reason("ResponderUnavailable")
        assert await order.at_ca() == ["pending"]
        assert await ask(third.address, native.challenge) == native.challenge["spec"]["key"]
        outage.cancel()
        await order.issued()
        await tools.wait_accept_delete(tenant, native)
    await nothing_left(install)


async def test_a_challenge_in_flight_moves_through_every_way(
    new_install, tenant, new_issuer, tmp_path
):
    values = standing(tenant, responder="pod")
    install, controller = await start(new_install, tenant, values)
    issuer = await new_issuer(annotations=tools.held() | {CHOICE: "shared"})
    order = await issuer.order(tenant.host("www"))
    assert "pod and standing" in await order.reason("ResponderNotInstalled")

    async def choose(way, pods, routes):
        await tenant.patch("issuers", issuer.name, {"metadata": {"annotations": {CHOICE: way}}})
        if way != "pod":
            await served(install, order.challenge, way)
        await tools.exactly(pods, tenant.list, "pods")
        await tools.exactly(routes, tenant.list, "ingresses")
        await tools.exactly(routes, tenant.list, "services")
        await eventually(lambda: is_shown(way))

    async def is_shown(way):
        """To the operator, and to a tenant, who cannot read the journal."""
        for kubeconfig in (lab_file("kubeconfig"), tenants):
            async with connect(await load_credentials(str(kubeconfig))) as transport:
                await (board := Board(Reader(transport), tenant.namespace, Clock())).load()
            assert [row.way for row in board.rows()] == [way]
        return way == "pod" or way in plain_lines(board.rows(), False, False)[0].split()

    tenants = await tenant.editors_kubeconfig(tmp_path)
    await choose("pod", pods=1, routes=1)
    await choose("standing", pods=0, routes=0)
    assert "Responder" in await explain(tenant, order)
    await controller.terminate()
    await install.grant(http01=values | {"otherResponders": ["shared"]})
    await install.start()
    await choose("shared", pods=0, routes=1)
    await choose("pod", pods=1, routes=1)
    await tools.let_go(tenant, issuer.name)

    await order.issued()
    await nothing_left(install)


async def test_the_status_names_a_hosts_own_route_that_wins(new_install, tenant, issuer):
    values = standing(tenant)
    values["standingIngress"]["annotations"] = {
        "traefik.ingress.kubernetes.io/router.priority": "1"
    }
    await start(new_install, tenant, values)
    name = tenant.host("www")
    await serve_site(tenant, name)
    order = await issuer.order(name, create=False)

    async def shadowed():
        return await from_outside(order.challenge) == 502

    await eventually(shadowed)
    await order.create_challenges()

    assert "Ingress site has that host" in await order.reason("StandingRouteShadowed")
    await tenant.delete("ingresses", "site")
    await order.issued()
