"""`status` and `explain` as a user runs them: rights, exit codes, pipes and kubectl."""

import asyncio
import json
import os
import pty
import signal
from asyncio.subprocess import PIPE

import pytest

from solvers.diagnosis.explanation import explain
from solvers.diagnosis.reader import Reader
from solvers.diagnosis.scene import Options
from solvers.kube.connection import connect, load_credentials
from tests.integration.diagnosis.issuance import APPROVED, ISSUING, ORDERED, later, lineage
from tests.integration.dns01_tools import QUICK
from tests.lab.api import write_kubeconfig
from tests.lab.install import run
from tests.lab.issuer import http01, rfc2136
from tests.lab.tools import kubernetes_is_at_least
from tests.lab.waiting import eventually


@pytest.fixture
async def tenants_kubeconfig(tenant, tmp_path):
    """Someone who may read cert-manager's objects in one namespace, and nothing else."""
    groups = ["cert-manager.io", "acme.cert-manager.io"]
    rules = [{"apiGroups": groups, "resources": ["*"], "verbs": ["get", "list", "watch"]}]
    await tenant.create({"kind": "Role", "metadata": {"name": "reader"}, "rules": rules})
    await tenant.create(
        {
            "kind": "RoleBinding",
            "metadata": {"name": "reader"},
            "roleRef": {"kind": "Role", "name": "reader"},
            "subjects": [{"kind": "ServiceAccount", "name": "default"}],
        }
    )
    token = await tenant.token("default")
    return write_kubeconfig(tmp_path / "tenant", token, namespace=tenant.namespace)


@pytest.fixture
async def stuck(tenant, issuer, embed):
    running = await embed("--solver-image=localhost/mistyped:1", elect=True)
    order = await issuer.order(tenant.host("shop"))
    await running.reason(order, "ImagePullFailed")
    return order


async def test_a_tenant_gets_the_cause_and_is_told_what_was_hidden(
    stuck, tenant, tenants_kubeconfig, audit
):
    result = await run(
        *("kubectl", "acme-solver", "explain", tenant.host("shop"), "-o", "json"),
        env=os.environ | {"KUBECONFIG": str(tenants_kubeconfig)},
        check=False,
    )

    report = json.loads(result.stdout)
    assert (result.returncode, report["reason"]) == (1, "ImagePullFailed")
    assert {f"pods in {tenant.namespace}", "leases in acme-solver"} <= set(report["notSeen"])
    user = f"system:serviceaccount:{tenant.namespace}:default"
    assert audit.requests(user=user)
    assert audit.writes(user=user) == []


async def test_a_tenant_gets_the_cause_that_lies_in_a_cluster_issuer(tenant, tenants_kubeconfig):
    offers = [{"type": "dns-01", "url": "https://ca.test/1", "token": "t"}]
    authorization = {"url": "https://ca.test/a", "identifier": tenant.domain, "wildcard": True}
    placed = {"state": "pending", "url": "https://ca.test/o"}
    placed["authorizations"] = [authorization | {"challenges": offers}]
    order = await lineage(tenant, "shared", *ORDERED, placed, name=tenant.host("*"))
    absent = {"type": "Ready", "status": "False", "message": 'Referenced "ClusterIssuer" not found'}
    await lineage(tenant, "absent", ISSUING, {"conditions": [APPROVED, absent]}, called="blog")
    for name in ("shop", "blog"):
        await tenant.patch("certificates", name, {"spec": {"issuerRef": {"kind": "ClusterIssuer"}}})

    async def reason(name, waited=0):
        async with connect(await load_credentials(str(tenants_kubeconfig))) as transport:
            found = await explain(
                Reader(transport), tenant.namespace, name, Options(offline=True), later(waited)
            )
        return found.reason

    assert await reason("blog") == "IssuerNotFound"
    assert await reason("shop", waited=-60) is None
    assert await reason("shop", waited=120) == "NoMatchingSolver"

    rules = (await tenant.get("roles", "reader"))["rules"]
    rules.append({"apiGroups": [""], "resources": ["events"], "verbs": ["list"]})
    await tenant.patch("roles", "reader", {"rules": rules})
    event = {"kind": "Event", "metadata": {"name": "a"}, "type": "Warning", "reason": "Solver"}
    event["message"] = "Failed to determine a solver: no configured challenge solvers can be used"
    event["involvedObject"] = {"namespace": tenant.namespace, "uid": order["metadata"]["uid"]}
    await tenant.create(event)
    assert await eventually(lambda: reason("shop", waited=-60)) == "NoMatchingSolver"


async def test_in_a_pipe_both_commands_are_plain_and_uncut(stuck, tenant, tmp_path):
    config = json.loads(write_kubeconfig(tmp_path / "two", "wrong").read_text())
    admin = json.loads((await run("kubectl", "config", "view", "--raw", "-o", "json")).stdout)
    config["users"].append(admin["users"][0] | {"name": "admin"})
    context = {"cluster": "lab", "user": "admin", "namespace": tenant.namespace}
    config["contexts"].append({"name": "shop", "context": context})
    (tmp_path / "two").write_text(json.dumps(config))
    flags = (f"--kubeconfig={tmp_path / 'two'}", "--context=shop")
    name = stuck.challenge["metadata"]["name"]

    status, explain, refused = await asyncio.gather(
        run("acme-solver", "status", *flags),
        run("acme-solver", "explain", name, "--offline", *flags, check=False),
        run("acme-solver", "status", flags[0], check=False),
    )

    message = (await stuck.status())["reason"].partition(": ")[2]
    header, row = (line.split(maxsplit=7) for line in status.stdout.splitlines())
    assert header == ["NAME", "DOMAIN", "TYPE", "STAGE", "AGE", "POD", "BLOCKER", "MESSAGE"]
    assert row[:4] == [name, tenant.host("shop"), "HTTP-01", "presenting"]
    assert row[5:] == ["ImagePullBackOff", "ImagePullFailed", message]
    assert f"  Cause  {message}\n" in explain.stdout
    assert "\x1b" not in status.stdout + explain.stdout
    assert (refused.returncode, "Log in" in refused.stderr) == (2, True)


async def test_the_exit_code_is_zero_for_work_under_way_and_two_for_no_such_name(tenant, embed):
    solver = http01() | {"waitInsteadOfSelfCheck": "1h"}
    spec = {
        "type": "HTTP-01",
        "dnsName": tenant.host("a"),
        "token": "t",
        "key": "t.k",
        "solver": solver,
    }
    await embed(elect=True)
    await tenant.create({"kind": "SolverChallenge", "metadata": {"name": "native"}, "spec": spec})
    await eventually(tenant.ready_pods)

    # Only from 1.26 does kubectl run a plugin's completer.
    complete = ["kubectl", "__complete", "acme-solver"]
    complete = complete if kubernetes_is_at_least(26) else ["kubectl_complete-acme_solver"]
    waiting, unknown, completed = await asyncio.gather(
        run("acme-solver", "explain", "native", "-n", tenant.namespace),
        run("acme-solver", "explain", "natve", "-n", tenant.namespace, check=False),
        run(*complete, "explain", "-n", tenant.namespace, "nat"),
    )

    assert "Nothing is broken; work is under way." in waiting.stdout
    assert (unknown.returncode, "'natve'" in unknown.stderr) == (2, True)
    assert completed.stdout.split() == ["native", ":4"]


async def test_a_watch_prints_a_line_for_each_change(tenant, new_issuer, embed, tenants_kubeconfig):
    order = await (await new_issuer(rfc2136(), annotations=QUICK)).order()
    command = (
        "acme-solver",
        "status",
        "--watch",
        "-o",
        "json",
        f"--kubeconfig={tenants_kubeconfig}",
    )
    watcher = await asyncio.create_subprocess_exec(*command, stdout=PIPE, stderr=PIPE)

    async def next_stage():
        return json.loads(await asyncio.wait_for(watcher.stdout.readline(), 90))["stage"]

    try:
        assert await next_stage() == "queued"
        await embed()
        while (stage := await next_stage()) != "valid":
            assert stage in ("presenting", "accepting")
        await order.delete_challenges()
        assert await next_stage() == "gone"
    finally:
        watcher.send_signal(signal.SIGINT)
        _, complaints = await watcher.communicate()
    assert watcher.returncode == 130
    assert f"pods in {tenant.namespace}" in complaints.decode()


async def test_on_a_terminal_a_watch_redraws_its_table_and_gives_the_cursor_back(stuck, tenant):
    ours, its = pty.openpty()
    screen, loop = bytearray(), asyncio.get_running_loop()
    loop.add_reader(ours, lambda: screen.extend(os.read(ours, 65536)))
    watcher = await asyncio.create_subprocess_exec(
        *("acme-solver", "status", "--watch", "-n", tenant.namespace),
        env=os.environ | {"TERM": "xterm", "COLUMNS": "120", "LINES": "40"},
        stdout=its,
    )
    hide_cursor, show_cursor, erase_line = b"\x1b[?25l", b"\x1b[?25h", b"\x1b[2K"
    try:
        await eventually(lambda: b"ImagePullFailed" in screen and b"1 blocked" in screen)
        await stuck.delete_challenges()
        await eventually(lambda: b"No challenges." in screen.rpartition(erase_line)[2])
        assert erase_line in screen
        watcher.send_signal(signal.SIGINT)
        assert await watcher.wait() == 130
        await eventually(lambda: show_cursor in screen.rpartition(hide_cursor)[2])
    finally:
        if watcher.returncode is None:
            watcher.kill()
        loop.remove_reader(ours)
        os.close(ours)
        os.close(its)


async def test_status_lists_one_namespace_or_all_as_text_or_json(stuck, tenant, new_tenant):
    other = await new_tenant()
    spec = {"type": "HTTP-01", "dnsName": other.host("a"), "token": "t", "key": "t.k"}
    spec["solver"] = http01()
    await other.create({"kind": "SolverChallenge", "metadata": {"name": "native"}, "spec": spec})

    one, every, text = await asyncio.gather(
        run("acme-solver", "status", "-n", tenant.namespace, "-o", "json"),
        run("acme-solver", "status", "-n", tenant.namespace, "-A", "-o", "json"),
        run("acme-solver", "status", "-A"),
    )

    report = json.loads(one.stdout)
    (item,) = report["items"]
    assert (report["notSeen"], type(item.pop("ageSeconds"))) == ([], int)
    assert item == {
        "kind": "Challenge",
        "namespace": tenant.namespace,
        "name": stuck.challenge["metadata"]["name"],
        "domain": tenant.host("shop"),
        "type": "HTTP-01",
        "stage": "presenting",
        "created": stuck.challenge["metadata"]["creationTimestamp"],
        "pod": "ImagePullBackOff",
        "way": "pod",
        "reason": "ImagePullFailed",
        "message": (await stuck.status())["reason"].partition(": ")[2],
        "blocked": True,
    }
    both = {(tenant.namespace, item["name"]), (other.namespace, "native")}
    assert both <= {(each["namespace"], each["name"]) for each in json.loads(every.stdout)["items"]}
    columns = [tuple(line.split()[:2]) for line in text.stdout.splitlines()]
    assert (columns[0], both <= set(columns)) == (("NAMESPACE", "NAME"), True)
