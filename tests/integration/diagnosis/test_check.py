"""`acme-solver check`: what it finds, and that it changes nothing."""

import json

import pytest
import yaml

from solvers.cli.check import command
from solvers.cli.controller_flags import build_settings
from solvers.clock import Clock
from solvers.diagnosis.chain import walk
from solvers.diagnosis.preflight.check import check as check_with
from tests.charts import only, render
from tests.lab.install import run
from tests.lab.issuer import gateway, http01, rfc2136
from tests.lab.layout import GATEWAY, IMAGE
from tests.lab.waiting import eventually

ROLE = "eks.amazonaws.com/role-arn"


@pytest.fixture
def check(new_reader, install, tenant):
    """`await check(*flags)` gives this test's faulty links; ClusterIssuers are everybody's."""

    async def faults(*flags):
        parsed = command.make_context("check", [*install.flags(), *flags]).params
        settings = build_settings(parsed, install.namespace)
        report = await check_with(new_reader(), settings, "acme-solver", Clock())
        ours = [
            chain
            for chain in report.chains
            if chain[0].kind != "ClusterIssuer" or chain[0].name == tenant.namespace
        ]
        return [link for link in walk(ours) if link.reason]

    return faults


def verdicts(links):
    return [(link.kind, link.state, link.reason) for link in links]


async def deploy_cert_manager(install, *args, **pod):
    labels = {"app.kubernetes.io/name": "cert-manager", "app.kubernetes.io/component": "controller"}
    args = ["--cluster-resource-namespace=$(POD_NAMESPACE)", *args]
    pod["containers"] = [{"name": "controller", "image": IMAGE, "args": args}]
    template = {"metadata": {"labels": labels}, "spec": pod}
    await install.api.apply(
        {
            "kind": "Deployment",
            "metadata": {"name": "cert-manager", "labels": labels},
            "spec": {"replicas": 0, "selector": {"matchLabels": labels}, "template": template},
        }
    )


@pytest.fixture(autouse=True)
async def cert_manager_is_switched(install):
    await deploy_cert_manager(install, "--controllers=*,-challenges")
    yield
    await install.api.delete("deployments", "cert-manager")


async def quota(tenant, **hard):
    used = dict.fromkeys(hard, "0")
    await tenant.apply({"kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": hard}})
    status = {"status": {"hard": hard, "used": used}}
    await tenant.patch("resourcequotas", "q", status, subresource="status")


async def test_the_charts_job_passes_with_the_controllers_identity_and_writes_nothing(
    tenant, install, new_issuer, audit
):
    for solver in (http01(), gateway(), rfc2136()):
        await new_issuer(solver)
    values = {"check": {"enabled": True}, "clusterResourceNamespace": install.namespace}
    await install.grant(**values)
    job = only(render(install.namespace, watchNamespaces=[tenant.namespace], **values), "Job")
    (container,) = job["spec"]["template"]["spec"]["containers"]
    identity = (f"--kubeconfig={install.kubeconfig()}", f"--lease-namespace={install.namespace}")

    result = await run("acme-solver", *container["args"], *identity, "-o", "json", check=False)

    chains = json.loads(result.stdout)["chains"]
    ours = [chain[0] for chain in chains if chain[0]["kind"] == "Issuer"]
    assert [link["state"] for link in chains[0]] == ["ok", "ok"]
    assert [{link["state"] for b in head["branches"] for link in b} for head in ours] == [
        {"ok"}
    ] * 3
    writes = [w for w in audit.writes(user=install.user) if not w.resource.endswith("reviews")]
    assert {write.resource for write in writes} == {"pods", "services", "ingresses", "httproutes"}
    assert all("dryRun=All" in write.uri for write in writes)


def plugin(name, group="acme-solver.io"):
    return {"dns01": {"webhook": {"groupName": group, "solverName": name}}}


SOLVERS = {
    "IngressClassUnknown": http01(ingressClassName="ngnix"),
    "IngressNotFound": http01(ingressClassName=None, name="site"),
    "RouteNotAccepted": gateway(parentRefs=[GATEWAY | {"name": "edge"}]),
    "AdmissionDenied": http01(podTemplate={"spec": {"priorityClassName": "absent"}}),
    "SecretMissing": rfc2136(tsigSecretSecretRef={"name": "tsig", "key": "other"}),
    "ProviderConfigInvalid": rfc2136(tsigAlgorithm="ROT13"),
    "ProviderUnavailable": plugin("absent"),
    "AmbientCredentialsDenied": {"dns01": {"route53": {"region": "eu-west-1"}}},
    "UnknownSolver": {"dns01": {"carrierPigeon": {}}},
}


async def test_each_solver_gets_its_own_verdict_and_fix(tenant, install, new_issuer, check):
    issuer = await new_issuer(rfc2136())
    await issuer.patch({"spec": {"acme": {"solvers": [*SOLVERS.values(), rfc2136()]}}})

    faults = await check()
    result = await run("acme-solver", "check", *install.flags(), check=False)

    assert [(link.state, link.reason) for link in faults] == [("broken", code) for code in SOLVERS]
    assert result.returncode == 1
    assert all(link.fix[-1] in result.stdout for link in faults)


async def test_a_cluster_issuer_is_tried_in_each_namespace_that_uses_it(
    tenant, new_tenant, install, new_issuer, check
):
    crowded = await new_tenant()
    await install.grant(crowded)
    issuer = await new_issuer(
        http01(serviceType=None), name=tenant.namespace, secrets_in=install.namespace
    )
    # The controller falls back to ClusterIP, so this quota is no fault.
    await quota(tenant, **{"services.nodeports": "0"})
    await quota(crowded, pods="0")
    assert await check() == []

    for user in (tenant, crowded):
        spec = {"issuerRef": issuer.reference, "dnsNames": [user.host("shop")]}
        await user.create({"kind": "Certificate", "metadata": {"name": "shop"}, "spec": spec})

    (link,) = await eventually(check)
    assert (link.name, link.reason) == (f"in {crowded.namespace}", "QuotaExceeded")
    assert link.fix[-1] == f"kubectl -n {crowded.namespace} edit resourcequota"


async def test_a_webhook_solver_needs_its_api_and_a_grant(tenant, install, new_issuer, check):
    await new_issuer(plugin("mine", tenant.domain))
    missing = ("Webhook", "broken", "ProviderUnavailable")

    faults = await check()
    assert verdicts(faults) == [missing, ("Grant", "broken", "AccessDenied")]
    assert f"--set 'webhookGroups={{{tenant.domain}}}'" in faults[1].fix[-1]

    async def only_the_api_is_missing():
        return verdicts(await check()) == [missing]

    await install.grant(webhookGroups=[tenant.domain])
    await eventually(only_the_api_is_missing)


async def test_the_fixes_for_a_token_grant_and_a_secret_work_as_printed(
    tenant, new_issuer, zones, check, tmp_path
):
    auth = {"kubernetes": {"serviceAccountRef": {"name": "dns"}}}
    await new_issuer(
        {"dns01": {"route53": {"role": "arn:aws:iam::123456789012:role/dns", "auth": auth}}}
    )
    await new_issuer(rfc2136())
    await tenant.delete("secrets", "tsig")
    (tmp_path / "FILE").write_text(zones.secret)

    faults = await check()
    assert sorted(link.kind for link in faults) == ["Grant", "Secret", "ServiceAccount"]
    await run("sh", "-ec", "\n".join(line for link in faults for line in link.fix), cwd=tmp_path)

    async def passes():
        return await check() == []

    await eventually(passes)


async def test_a_cloud_identity_that_only_cert_manager_has_is_a_fault(
    tenant, install, new_issuer, check
):
    solver = {"dns01": {"route53": {"region": "eu-west-1"}}}
    await new_issuer(solver, name=tenant.namespace, secrets_in=install.namespace)
    assert verdicts(await check()) == [("Cloud identity", "warning", "CredentialsRefused")]

    metadata = {"name": "cert-manager", "annotations": {ROLE: "arn:aws:iam::1:role/dns"}}
    await install.api.create({"kind": "ServiceAccount", "metadata": metadata})
    await deploy_cert_manager(
        install, "--controllers=-challenges", serviceAccountName="cert-manager"
    )
    (link,) = await check()
    assert link.state == "broken"
    assert link.fix[-1].endswith(
        r"'serviceAccount.annotations.eks\.amazonaws\.com/role-arn=arn:aws:iam::1:role/dns'"
    )

    await install.grant(serviceAccount={"annotations": metadata["annotations"]})
    assert await check() == []


async def test_a_missing_acme_dns_cname_is_found_before_it_is_needed(
    tenant, new_issuer, new_backend, check
):
    backend = await new_backend("acmedns")
    issuer = await new_issuer(backend.solver)
    spec = {"issuerRef": issuer.reference, "dnsNames": [f"*.{backend.domain}"]}
    await tenant.create({"kind": "Certificate", "metadata": {"name": "shop"}, "spec": spec})
    assert verdicts(await check()) == [("Record", "broken", "DelegationMissing")]

    backend.prepare(backend.domain)
    assert await check() == []


async def test_cert_managers_flag_is_a_warning_until_it_holds_a_controller_up(
    install, embed, check
):
    await deploy_cert_manager(install, "--dns01-recursive-nameservers", "192.0.2.53:53")
    lost = ("Flag", "warning", "InvalidSetting")
    assert verdicts(await check()) == [("cert-manager", "warning", "BothControllersRunning"), lost]

    await embed(elect=True)
    same = "--dns01-recursive-nameservers=192.0.2.53:53"
    assert verdicts(await check(same)) == [("cert-manager", "broken", "BothControllersRunning")]
    assert [link.state for link in await check(same, "--drain")] == ["warning"]

    data = {"config.yaml": yaml.safe_dump({"controllers": ["*", "-challenges"]})}
    await install.api.create({"kind": "ConfigMap", "metadata": {"name": "config"}, "data": data})
    volumes = [{"name": "config", "configMap": {"name": "config"}}]
    await deploy_cert_manager(
        install, "--config=/var/cert-manager/config/config.yaml", volumes=volumes
    )
    assert await check() == []


async def test_a_namespace_that_the_chart_did_not_grant_is_named(new_tenant, check):
    other = await new_tenant()

    (link,) = await check(f"--namespace={other.namespace}")

    assert (link.reason, f" in {other.namespace}" in link.cause) == ("AccessDenied", True)
