"""`acme-solver check`: what it finds, and that it changes nothing."""

import json
import shlex

import msgspec
import pytest
import yaml

from solvers.cli.check import command
from solvers.cli.controller_flags import build_settings
from solvers.clock import Clock
from solvers.diagnosis.chain import Explanation, walk
from solvers.diagnosis.preflight.readiness import check as check_with
from solvers.diagnosis.preflight.versions import KNOWN
from tests.charts import CHART, only, render
from tests.lab.admission import pod_with, refusing
from tests.lab.api import b64
from tests.lab.install import run
from tests.lab.issuer import gateway, http01, rfc2136
from tests.lab.layout import GATEWAY, IMAGE
from tests.lab.tools import KUBERNETES
from tests.lab.waiting import eventually

ROLE = "eks.amazonaws.com/role-arn"


@pytest.fixture
def check(new_reader, install, tenant):
    """`await check(*flags)` gives this test's faulty links; ClusterIssuers are everybody's.

    With `as_job`, it takes this process for the controller's. `kind` asks for all links of a kind.
    """

    async def faults(*flags, as_job=False, kind=None):
        parsed = command.make_context("check", [*install.flags(), *flags]).params
        settings = build_settings(parsed, install.namespace)
        reader = new_reader(install.user if as_job else "")
        report = await check_with(reader, settings, "acme-solver", Clock())
        ours = [
            chain
            for chain in report.chains
            if chain[0].kind != "ClusterIssuer" or chain[0].name == tenant.namespace
        ]
        return [link for link in walk(ours) if (link.kind == kind if kind else link.reason)]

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
    assert [link["state"] for link in chains[0]] == ["ok", "ok", "unseen"]
    # Before Kubernetes 1.28, a cluster may not have them.
    assert "selfsubjectreviews" not in {each.resource for each in audit.requests(user=install.user)}
    assert [{link["state"] for b in head["branches"] for link in b} for head in ours] == [
        {"ok"}
    ] * 3
    writes = [w for w in audit.writes(user=install.user) if not w.resource.endswith("reviews")]
    assert {write.resource for write in writes} == {"pods", "services", "ingresses", "httproutes"}
    assert all("dryRun=All" in write.uri for write in writes)


async def test_a_version_outside_the_known_ones_is_a_warning(install, check, monkeypatch):
    assert await check(kind="Version") == []

    label = {"metadata": {"labels": {"app.kubernetes.io/version": "v1.13.6"}}}
    await install.api.patch("deployments", "cert-manager", label)
    monkeypatch.setitem(KNOWN, "Kubernetes", ("1.10", "1.12"))

    links = await check()
    assert [link.name for link in links] == [f"Kubernetes {KUBERNETES}", "cert-manager 1.13"]
    assert verdicts(links) == [("Version", "warning", "VersionUntested")] * 2


def plugin(name, group="acme-solver.io"):
    return {"dns01": {"webhook": {"groupName": group, "solverName": name}}}


SOLVERS = {
    "IngressNotFound": http01(ingressClassName=None, name="site"),
    "RouteNotAccepted": gateway(parentRefs=[GATEWAY | {"name": "edge"}]),
    "AdmissionDenied": http01(podTemplate={"spec": {"priorityClassName": "absent"}}),
    "SecretMissing": rfc2136(tsigSecretSecretRef={"name": "tsig", "key": "other"}),
    "ProviderConfigInvalid": rfc2136(tsigAlgorithm="ROT13"),
    "ProviderUnavailable": plugin("absent"),
    "AmbientCredentialsDenied": {"dns01": {"route53": {"region": "eu-west-1"}}},
    "UnknownSolver": {"dns01": rfc2136()["dns01"] | {"retries": 3}},
    "InvalidChallenge": rfc2136() | {"waitInsteadOfSelfCheck": "soon"},
}


async def test_each_solver_gets_its_own_verdict_and_fix(tenant, install, new_issuer, check):
    issuer = await new_issuer(rfc2136())
    await issuer.patch({"spec": {"acme": {"solvers": [*SOLVERS.values(), rfc2136()]}}})

    faults = await check(as_job=True)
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

    # The controller then looks for no CNAME, since it may not see the DNS that the CA sees.
    unchecked = backend.solver | {"waitInsteadOfSelfCheck": "1m"}
    await issuer.patch({"spec": {"acme": {"solvers": [unchecked]}}})
    assert await check() == []

    await issuer.patch({"spec": {"acme": {"solvers": [backend.solver]}}})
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
    # cert-manager's chart adds the second for `disableAutoApproval`.
    flags = ("--config=/config/config.yaml", "--controllers=-certificaterequests-approver")
    await deploy_cert_manager(install, *flags, volumes=volumes)
    assert await check() == []


async def test_a_namespace_that_the_chart_did_not_grant_is_named(new_tenant, check):
    other = await new_tenant()

    (link,) = await check(f"--namespace={other.namespace}")

    assert (link.reason, f" in {other.namespace}" in link.cause) == ("AccessDenied", True)


async def test_all_namespaces_overrides_a_named_one(install):
    result = await run("acme-solver", "check", *install.flags(), "-A", check=False)

    assert (result.returncode, "issuers cluster-wide" in result.stderr) == (2, True)


async def test_the_fix_for_a_missing_key_keeps_the_secrets_other_keys(
    tenant, new_issuer, zones, check, tmp_path
):
    await new_issuer(rfc2136(tsigSecretSecretRef={"name": "shared", "key": "tsig"}))
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "shared"}}
    secret |= {"type": "example.test/keys", "data": {"other": b64("keep")}}
    await run("kubectl", "-n", tenant.namespace, "apply", "-f", "-", input=json.dumps(secret))
    (tmp_path / "FILE").write_text(zones.secret)

    (link,) = await check()
    await run("sh", "-ec", "\n".join(link.fix), cwd=tmp_path)

    data = (await tenant.get("secrets", "shared"))["data"]
    assert data == {"other": b64("keep"), "tsig": b64(zones.secret)}


async def test_azures_annotation_counts_only_once_the_pod_has_its_token(
    tenant, install, new_issuer, check, monkeypatch
):
    solver = {"dns01": {"azureDNS": {"subscriptionID": "s", "resourceGroupName": "g"}}}
    await new_issuer(solver, name=tenant.namespace, secrets_in=install.namespace)
    annotations = {"azure.workload.identity/client-id": "client"}
    await install.grant(serviceAccount={"annotations": annotations})
    monkeypatch.delenv("AZURE_FEDERATED_TOKEN_FILE", raising=False)
    assert [link.state for link in await check(kind="Cloud identity")] == ["unseen"]

    (link,) = await check(as_job=True)
    assert (link.state, link.reason) == ("broken", "CredentialsRefused")
    settings = shlex.split(link.fix[-1].partition("--reuse-values")[2])
    rendered = await run("helm", "template", CHART, "-s", "templates/deployment.yaml", *settings)
    labels = yaml.safe_load(rendered.stdout)["spec"]["template"]["metadata"]["labels"]
    assert labels["azure.workload.identity/use"] == "true"

    monkeypatch.setenv("AZURE_FEDERATED_TOKEN_FILE", "token")
    assert [link.state for link in await check(as_job=True, kind="Cloud identity")] == ["ok"]


async def test_what_may_work_in_the_cluster_is_not_called_broken(new_issuer, check):
    await new_issuer(http01(ingressClassName="served-without-an-object"))
    await new_issuer(plugin("only-in-the-image"))

    assert verdicts(await check()) == [("IngressClass", "warning", "IngressClassUnknown")]
    assert [link.state for link in await check(kind="Provider")] == ["unseen"]


async def test_a_refusal_of_the_stand_in_image_asks_for_the_real_one(tenant, new_issuer, check):
    async with refusing(
        tenant,
        pod_with("theirs.test/s"),
        "Not our registry",
        unless=lambda pod: pod["spec"]["containers"][0]["image"] == "ours.test/s",
        unless_cel="object.spec.containers[0].image == 'ours.test/s'",
    ):
        issuer = await new_issuer()
        assert verdicts(await check()) == [("Pod", "broken", "AdmissionDenied")]

        (link,) = await check("--solver-image=")
        assert (link.state, "--solver-image" in link.cause) == ("warning", True)
        assert await check("--solver-image=ours.test/s") == []

        await issuer.patch({"spec": {"acme": {"solvers": [SOLVERS["AdmissionDenied"]]}}})
        assert verdicts(await check("--solver-image=")) == [("Pod", "broken", "AdmissionDenied")]


async def test_a_solver_is_not_tried_for_names_that_go_to_another(
    tenant, install, new_issuer, check
):
    issuer = await new_issuer(rfc2136(), name=tenant.namespace, secrets_in=install.namespace)
    narrower = rfc2136() | {"selector": {"dnsZones": [tenant.host("dns")]}}
    await issuer.patch({"spec": {"acme": {"solvers": [http01(), narrower]}}})
    await quota(tenant, pods="0")

    async def certificate(name, **reference):
        spec = {"issuerRef": issuer.reference | reference, "dnsNames": [tenant.host(name)]}
        await tenant.create({"kind": "Certificate", "metadata": {"name": name}, "spec": spec})

    await certificate("shop.dns")
    await certificate("external", group="issuers.example.test")
    assert [link.state for link in await check(kind="Dry run")] == ["unseen"]

    await certificate("shop")
    assert verdicts(await eventually(check)) == [("Pod", "broken", "QuotaExceeded")]


async def certificate_for(tenant, issuer):
    spec = {"issuerRef": issuer.reference, "dnsNames": [tenant.host("shop")]}
    await tenant.create({"kind": "Certificate", "metadata": {"name": "shop"}, "spec": spec})


async def test_with_no_flags_it_checks_the_install_that_it_finds(tenant, install, new_issuer):
    await new_issuer()
    values = {
        "watchNamespaces": [tenant.namespace],
        "clusterResourceNamespace": install.namespace,
        "imagePullSecrets": [{"name": "registry"}],
        "solverPodTemplate": {"spec": {"nodeSelector": {"pool": "absent"}}},
    }
    deployment = only(render(install.namespace, **values), "Deployment")
    deployment["spec"]["replicas"] = 0
    await install.api.create(deployment)
    deny = {"podSelector": {}, "policyTypes": ["Ingress"]}
    await tenant.create({"kind": "NetworkPolicy", "metadata": {"name": "deny"}, "spec": deny})
    try:
        result = await run("acme-solver", "check", "-o", "json", check=False)
    finally:
        await install.api.delete("deployments", "acme-solver")

    chains = msgspec.json.decode(result.stdout, type=Explanation).chains
    # It also finds the installs of tests that run meanwhile.
    homes = (install.namespace, tenant.namespace)
    ours = [chain for chain in chains if chain[0].name.partition("/")[0] in homes]
    assert verdicts(link for link in walk(ours) if link.reason) == [
        ("Controller", "broken", "NoController"),
        ("Node", "broken", "PodUnschedulable"),
        ("Pull Secret", "broken", "ImagePullFailed"),
        ("NetworkPolicy", "broken", "BackendUnreachable"),
    ]
    assert (result.returncode, chains[-1][0].kind) == (1, "Not tested")


async def test_wrong_dns_credentials_are_found_and_the_zone_stays_as_it_was(
    tenant, new_issuer, zones, check
):
    issuer = await new_issuer(rfc2136())
    assert "no Certificate" in (await check(kind="Not tested"))[-1].detail
    await certificate_for(tenant, issuer)
    assert [link.state for link in await check(kind="Credentials")] == ["ok"]
    assert await zones.records(tenant.domain, "TXT") == []

    await tenant.patch(
        "secrets",
        "tsig",
        {"stringData": dict.fromkeys((await tenant.get("secrets", "tsig"))["data"], b64("wrong"))},
    )

    assert verdicts(await check()) == [("Credentials", "broken", "CredentialsRefused")]


async def test_an_issuer_that_the_controller_would_refuse_is_broken(new_issuer, check):
    issuer = await new_issuer()
    await issuer.patch({"spec": {"acme": {"caBundle": b64("not PEM"), "server": "ftp://ca.test"}}})

    assert [link.reason for link in await check()] == ["InvalidSetting", "InvalidChallenge"]


async def test_a_fault_does_not_fail_the_job_of_a_rollback(tenant, install, new_issuer):
    await new_issuer(SOLVERS["SecretMissing"])
    template = ("helm", "template", CHART, "-s", "templates/check.yaml", "--is-upgrade")
    job = yaml.safe_load((await run(*template, "--set=drain=true,check.enabled=true")).stdout)
    (container,) = job["spec"]["template"]["spec"]["containers"]

    result = await run("acme-solver", *container["args"], *install.flags())

    assert "SecretMissing" in result.stdout
