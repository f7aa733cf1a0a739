"""SolverChallenge, as another issuer controller uses it: create, wait, accept, delete."""

import json
import os
import re
import stat
import sys

import pytest
import yaml
from cryptography import x509

from tests.integration.pairing.tools import (
    NO_SUCH_IMAGE,
    Seeder,
    ask,
    exactly,
    held,
    kubectl,
    leave_as_cert_manager,
    let_go,
    name_of,
    wait_accept_delete,
    wait_until_ready,
    write_as_cert_manager,
)
from tests.lab.api import write_kubeconfig
from tests.lab.install import run
from tests.lab.issuer import certificate_names, gateway, http01, rfc2136
from tests.lab.layout import CA_URL, REPO, lab_file
from tests.lab.tenant import has_condition
from tests.lab.waiting import eventually

PAGE = REPO / "docs/solverchallenge.md"


async def conditions(tenant, order):
    status = (await tenant.get("solverchallenges", order.name)).get("status", {})
    return {c["type"]: (c["status"], c["reason"]) for c in status.get("conditions", [])}


def without_cert_managers_crds(api_proxy):
    """The API server's answer for a group that it lacks. Other tests need the CRDs to stay."""
    return api_proxy.reply(
        "*", 404, "404 page not found", times=None, when=lambda r: "cert-manager.io/v1" in r.path
    )


@pytest.mark.parametrize("solver", [gateway(), rfc2136()], ids=["http", "dns"])
async def test_a_certificate_comes_of_create_wait_accept_and_delete_with_no_cert_manager(
    solver, tenant, install, embed, new_issuer, api_proxy
):
    absent = without_cert_managers_crds(api_proxy)
    await embed(via=api_proxy)
    order = await (await new_issuer(solver)).order(create=False)
    made = await ask(tenant, order)
    await wait_accept_delete(tenant, order)

    assert absent.hits
    assert "finalizers" not in made["metadata"]
    assert not await tenant.list("solverchallenges")
    await install.assert_nothing_left()


@pytest.mark.parametrize(
    ("solver", "labels"), [(http01(), ["a", "b"]), (rfc2136(), ["a", "*.a"])], ids=["http", "dns"]
)
async def test_the_example_issuer_gets_a_certificate_with_rights_to_nothing_else(
    solver, labels, tenant, install, embed, zones, tmp_path
):
    await embed("--sources=native")
    await tenant.secret("tsig", {"secret": zones.secret})
    verbs = ["create", "get", "list", "watch", "delete"]
    rules = [{"apiGroups": ["acme-solver.io"], "resources": ["solverchallenges"], "verbs": verbs}]
    await tenant.create({"kind": "Role", "metadata": {"name": "issuer"}, "rules": rules})
    binding = {
        "roleRef": {"kind": "Role", "name": "issuer"},
        "subjects": [{"kind": "ServiceAccount", "name": "default"}],
    }
    await tenant.create({"kind": "RoleBinding", "metadata": {"name": "issuer"}, **binding})
    token = await tenant.token("default")
    kubeconfig = write_kubeconfig(tmp_path / "issuer.kubeconfig", token, namespace=tenant.namespace)
    (tmp_path / "solver.yaml").write_text(json.dumps(solver))
    names = [tenant.host(label) for label in labels]
    env = {"KUBECONFIG": str(kubeconfig), "REQUESTS_CA_BUNDLE": str(lab_file("ca.crt"))}

    example = [sys.executable, REPO / "manifests/examples/issuer.py"]
    await run(*example, f"{CA_URL}/dir", "solver.yaml", *names, cwd=tmp_path, env=os.environ | env)

    certificate = x509.load_pem_x509_certificate((tmp_path / "tls.crt").read_bytes())
    assert certificate_names(certificate) == sorted(names)
    assert stat.S_IMODE((tmp_path / "tls.key").stat().st_mode) == 0o600
    assert not await tenant.list("solverchallenges")
    await install.assert_nothing_left(leases=False)


async def test_the_conditions_tell_presented_from_ready_and_follow_the_answer(
    tenant, embed, issuer, audit, install
):
    running = await embed()
    order = await issuer.order(create=False)
    await ask(tenant, order, held())
    await eventually(tenant.ready_pods)

    async def shows(presented, ready):
        return await conditions(tenant, order) == {"Presented": presented, "Ready": ready}

    await running.until(lambda: shows(("True", "Presenting"), ("False", "PortUnreachable")))
    await let_go(tenant, order.name, "solverchallenges")
    await eventually(lambda: shows(("True", "Presenting"), ("True", "Ready")))
    header, row = map(str.split, (await kubectl(tenant, "get", "solverchallenges")).splitlines())
    assert header == ["NAME", "TYPE", "DOMAIN", "PRESENTED", "READY", "REASON", "AGE"]
    assert row[:-1] == [order.name, "HTTP-01", order.names[0], "True", "True", "Ready"]

    # However long its issuer takes, and over a restart, it stays up and costs no write.
    await running.stop()
    mark = audit.mark()
    running = await embed()
    await running.pass_time(600, step=60)
    assert not audit.writes(user=install.user, since=mark)

    await tenant.leave_pods_alone()
    await tenant.delete("pods", grace=0)

    async def ready():
        return has_condition(await tenant.get("solverchallenges", order.name), "Ready")

    async def not_ready():
        return not await ready()

    await eventually(not_ready, timeout=30)
    await tenant.leave_pods_alone(False)
    await tenant.delete("pods", grace=0)
    await running.until(tenant.ready_pods, step=0.5)
    await running.until(ready)
    await wait_accept_delete(tenant, order)


async def test_a_secret_is_read_from_its_own_namespace_only(
    tenant, install, embed, new_issuer, zones
):
    running = await embed()
    issuer = await new_issuer(rfc2136(), secrets_in=install.namespace)
    order = await issuer.order(create=False)
    await ask(tenant, order)

    async def refused():
        found = await conditions(tenant, order)
        return found == dict.fromkeys(["Presented", "Ready"], ("False", "SecretMissing"))

    await eventually(refused)
    await tenant.secret("tsig", {"secret": zones.secret})
    await running.pass_time(10)
    await wait_accept_delete(tenant, order)


async def test_with_native_sources_it_never_looks_at_a_working_cert_managers_things(
    tenant, install, embed, issuer, audit
):
    await install.grant(sources=["native"])
    running = await embed("--sources=native")
    theirs = await issuer.order()
    seed = Seeder(tenant, theirs.challenge)
    pods = [await seed.pod(NO_SUCH_IMAGE) for _ in range(2)]
    await leave_as_cert_manager(tenant, theirs.challenge)
    ours = await issuer.order(create=False)
    await ask(tenant, ours)

    await wait_accept_delete(tenant, ours)

    await install.assert_nothing_left(keep=pods)
    assert sorted(map(name_of, await exactly(2, tenant.list, "pods"))) == sorted(pods)
    assert not running.metric("acme_solver_standing_down")
    assert not [r for r in audit.requests(user=install.user) if "cert-manager.io/v1" in r.uri]
    assert not audit.requests(user=install.user, code=403)


async def test_standing_down_does_not_stop_solver_challenges(tenant, embed, issuer):
    running = await embed()
    theirs = await issuer.order(create=False)
    theirs.challenge["spec"]["issuerRef"] = {"name": "absent"}
    await theirs.create_challenges()
    await write_as_cert_manager(tenant, theirs.challenge, processing=True, reason="Waiting")
    await eventually(lambda: running.metric("acme_solver_standing_down"))
    ours = await issuer.order(create=False)
    await ask(tenant, ours)
    await wait_accept_delete(tenant, ours)


async def test_a_drain_keeps_a_ready_one_until_its_issuer_deletes_it(
    tenant, install, embed, issuer
):
    running = await embed()
    order, late = [await issuer.order(create=False) for _ in range(2)]
    await ask(tenant, order)
    await wait_until_ready(tenant, order)
    await running.stop()
    await ask(tenant, late)

    draining = await embed("--drain")
    await draining.pass_time(10)

    assert (await conditions(tenant, late))["Ready"] == ("False", "Draining")
    assert not draining.controller.drained.is_set()
    await wait_accept_delete(tenant, order)
    await eventually(draining.controller.drained.is_set)
    await install.assert_nothing_left()


async def test_the_api_server_takes_the_examples_of_the_manual(tenant):
    blocks = re.findall(r"```yaml\n(apiVersion: acme-solver.*?)```", PAGE.read_text(), re.DOTALL)
    made = [await tenant.create(yaml.safe_load(block)) for block in blocks]
    assert [each["spec"] for each in made] == [yaml.safe_load(block)["spec"] for block in blocks]
    assert {each["spec"]["type"] for each in made} == {"HTTP-01", "DNS-01"}
