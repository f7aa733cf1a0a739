"""`ingress.name`: a path goes into the user's own Ingress, which ends as they last had it."""

import pytest
from aiohttp import web

from tests.integration.http01.tools import through_traefik, website
from tests.integration.pairing.tools import (
    held,
    let_go,
    path_of,
    path_to,
    presented,
    rule,
    users_ingress,
)
from tests.lab.issuer import http01
from tests.lab.waiting import eventually

IN_PLACE = http01(name="site", ingressClassName=None)


async def spec_of_site(tenant):
    return (await tenant.get("ingresses", "site"))["spec"]


async def apply_without_force(tenant, ingress):
    """As Helm 4 and `kubectl apply --server-side` do: a field that another owns is a conflict."""
    body = {"apiVersion": "networking.k8s.io/v1", **ingress}
    path, style = tenant.path("ingresses", "site"), "application/apply-patch+yaml"
    await tenant.request("PATCH", path, body, style, fieldManager="helm")


async def test_after_three_hosts_and_a_users_edit_the_spec_is_the_original_plus_that_edit(
    tenant, install, embed, new_issuer, api_proxy
):
    with_paths, bare, unlisted = tenant.hosts(3)
    original = users_ingress(
        rule(with_paths, path_to("web"), path_to("api", "/api")),
        rule(bare),
        tls=[{"hosts": [with_paths], "secretName": "tls"}],
    )
    original["metadata"] |= {"labels": {"app": "site"}, "annotations": {"note": "mine"}}
    await tenant.create(original)
    running = await embed(via=api_proxy)
    issuer = await new_issuer(IN_PLACE, annotations=held())
    order = await issuer.order(with_paths, bare, unlisted)
    await presented(order)
    edited = await spec_of_site(tenant)
    assert all(path_of(challenge) in str(edited) for challenge in order.challenges)
    # Some controllers take the first path that matches.
    assert edited["rules"][0]["http"]["paths"][0]["path"] == path_of(order.challenges[0])

    # The user's edit lands between our read and our write.
    cleanup = api_proxy.hold("patch ingresses")
    await let_go(tenant, issuer.name)
    await cleanup.reached()
    added = path_to("shop", "/shop")
    edit = [{"op": "add", "path": "/spec/rules/0/http/paths/-", "value": added}]
    await tenant.patch("ingresses", "site", edit)
    cleanup.release()

    await order.issued()
    await install.assert_nothing_left(keep=["site"])
    original["spec"]["rules"][0]["http"]["paths"].append(added)
    site = await tenant.get("ingresses", "site")
    assert site["spec"] == original["spec"]
    assert original["metadata"].items() <= site["metadata"].items()
    assert "ownerReferences" not in site["metadata"]
    assert running.metric("acme_solver_conflicts_total") >= 1


async def test_an_ingress_with_only_a_default_backend_gets_its_empty_rules_back(
    tenant, install, embed, new_issuer
):
    original = users_ingress(defaultBackend=path_to("web")["backend"])
    await tenant.create(original)
    await embed()
    await (await (await new_issuer(IN_PLACE)).order()).issued()
    await install.assert_nothing_left(keep=["site"])
    assert await spec_of_site(tenant) == original["spec"]


async def test_the_users_next_server_side_apply_meets_no_conflict_during_or_after_the_edit(
    tenant, install, embed, new_issuer
):
    def version(service):
        return users_ingress(rule(tenant.host("www"), path_to(service)))

    await apply_without_force(tenant, version("one"))
    running = await embed()
    issuer = await new_issuer(IN_PLACE, annotations=held())
    order = await issuer.order(tenant.host("www"))
    await presented(order)

    # This also strips the path, and a single revert is simply repaired.
    await apply_without_force(tenant, version("two"))
    await let_go(tenant, issuer.name)
    await order.issued()
    await install.assert_nothing_left(keep=["site"])

    site = await tenant.get("ingresses", "site")
    assert site["spec"] == version("two")["spec"]
    assert "acme-solver" not in {entry["manager"] for entry in site["metadata"]["managedFields"]}
    await apply_without_force(tenant, version("three"))
    await running.idle()
    assert not await tenant.events("ChangeReverted")


@pytest.mark.parametrize("wait", [{}, {"waitInsteadOfSelfCheck": "5s"}], ids=["check", "wait"])
async def test_constant_reverts_meet_a_back_off_that_names_the_manager_and_no_accept(
    wait, tenant, install, embed, new_issuer, api_proxy, ca_proxy, audit
):
    original = users_ingress(rule(tenant.host("www"), path_to("web")))
    await tenant.create(original, "kubectl-create")

    async def revert(request, forward):
        reply = await forward()
        await tenant.apply(original, "argocd-controller")
        await tenant.patch("ingresses", "site", {"metadata": {"labels": {"a": "b"}}}, manager="zz")
        return reply

    gitops = api_proxy.on(
        "patch ingresses", revert, times=None, when=lambda request: b'"rules"' in request.body
    )
    running = await embed(via=api_proxy)
    issuer = await new_issuer(IN_PLACE | wait, ca=ca_proxy.url)
    order = await issuer.order(tenant.host("www"))
    await eventually(tenant.ready_pods)

    reason = await running.reason(order, "ChangeReverted")
    assert "Ingress site" in reason and "argocd-controller" in reason
    mark = audit.mark()
    await running.pass_time(600, step=10)
    assert 3 <= gitops.hits <= 16
    assert len(audit.writes("challenges/status", tenant.namespace, since=mark)) <= 2
    assert not ca_proxy.seen("accept")

    gitops.cancel()

    async def path_is_back():
        return path_of(order.challenge) in str(await spec_of_site(tenant))

    await running.until(path_is_back, step=30)
    if not wait:
        # In real time: Traefik needs the pause that follows a repair.
        await order.valid()
    await order.delete_challenges()
    await install.assert_nothing_left(keep=["site"])
    assert await spec_of_site(tenant) == original["spec"]


async def test_a_missing_ingress_is_named_and_used_once_it_exists(
    tenant, install, embed, new_issuer
):
    running = await embed()
    order = await (await new_issuer(IN_PLACE)).order()
    assert "ingress.name is site" in await order.reason("IngressNotFound")
    await eventually(tenant.ready_pods)
    await tenant.create(users_ingress(rule(tenant.host("www"), path_to("web"))))
    await running.valid(order)
    await install.assert_nothing_left(keep=["site"])


async def test_cleanup_does_not_wait_for_an_ingress_that_is_gone(
    tenant, install, embed, new_issuer
):
    await tenant.create(users_ingress(rule(tenant.host("www"), path_to("web"))))
    await embed()
    order = await (await new_issuer(IN_PLACE, annotations=held())).order()
    await presented(order)
    await tenant.delete("ingresses", "site")
    await order.delete_challenges()
    await install.assert_nothing_left()


@pytest.mark.parametrize("edit_lands", ["before the crash", "after the cleanup"])
async def test_no_path_stays_after_a_crash_and_the_loss_of_the_challenge(
    edit_lands, tenant, install, embed, new_issuer, api_proxy, audit
):
    original = await tenant.create(users_ingress(rule(tenant.host("www"), path_to("web"))))
    late = edit_lands == "after the cleanup"
    edit = api_proxy.hold("patch ingresses", landed=not late)
    running = await embed(via=api_proxy)
    order = await (await new_issuer(IN_PLACE)).order()
    await edit.reached()
    await running.crash()
    await order.delete_challenges()

    await embed()

    await install.assert_nothing_left(keep=["site"])
    edit.release()
    if late:
        await eventually(lambda: audit.writes("ingresses", tenant.namespace, code=409))
    site = await tenant.get("ingresses", "site")
    assert site["spec"] == original["spec"]
    assert "annotations" not in site["metadata"]


async def test_a_path_that_goes_during_the_check_gets_no_accept_on_that_check(
    tenant, embed, new_issuer, ca_proxy
):
    async def stale_ingress_controller(request):
        reply = await through_traefik(request)
        if reply.status == 200:
            answers.append(reply.body)
            if len(answers) == 1:
                await tenant.patch("ingresses", "site", {"spec": original["spec"]})
        return web.Response(body=answers[0]) if answers else reply

    answers = []
    original = users_ingress(rule(tenant.host("www"), path_to("web")))
    await tenant.create(original)
    async with website(stale_ingress_controller) as address:
        detour = {"acme-solver.io/http01-self-check-address": address}
        issuer = await new_issuer(IN_PLACE, annotations=detour, ca=ca_proxy.url)
        accept = ca_proxy.hold("accept")
        await embed()
        order = await issuer.order(tenant.host("www"))
        await accept.reached()

        assert path_of(order.challenge) in str((await tenant.get("ingresses", "site"))["spec"])
