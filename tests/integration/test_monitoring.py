"""The controller's metrics, and the dashboard and alerts on a Prometheus that scrapes it."""

import json
import math
import re

import aiohttp
import pytest
import yaml

from solvers.model.reasons import Reason
from solvers.model.stage import Stage
from tests.charts import CHART, ROOT
from tests.integration.dns01_tools import QUICK
from tests.lab.issuer import http01, rfc2136
from tests.lab.layout import spare_address
from tests.lab.processes import Process
from tests.lab.rehearsals import certificate
from tests.lab.waiting import eventually

KNOWN_LABELS = {
    "type": {"HTTP-01", "DNS-01"},
    "stage": set(Stage),
    "reason": set(Reason),
    "state": {"valid", "invalid", "expired", "errored"},
    "outcome": {"ok", "error", "throttled"},
    "provider": {"rfc2136"},
    "way": {"shared", "standing"},
}


def samples(running):
    return [s for family in running.controller.metrics.registry.collect() for s in family.samples]


def census(running):
    found = (s for s in samples(running) if s.name == "acme_solver_challenges")
    return {(s.labels["stage"], s.labels["reason"]): s.value for s in found}


async def test_a_stuck_challenge_can_be_alerted_on_and_its_series_go_with_it(
    tenant, new_issuer, embed
):
    issuer = await new_issuer(rfc2136(tsigKeyName="unknown"))
    running = await embed()
    order = await issuer.order()

    await running.until(lambda: census(running) == {("presenting", "CredentialsRefused"): 1})
    await running.pass_time(1800, step=120)
    assert census(running) == {("parked", "CredentialsRefused"): 1}
    assert running.metric("acme_solver_oldest_challenge_age_seconds", type="DNS-01") >= 1800
    assert running.metric("acme_solver_provider_calls_total", outcome="error") > 1
    for sample in samples(running):
        for label, value in sample.labels.items():
            assert value in KNOWN_LABELS.get(label, ()) or label in ("le", "call"), sample

    await tenant.delete("issuers", issuer.name)
    await running.until(lambda: [reason for _, reason in census(running)] == ["IssuerNotFound"])

    await order.delete_challenges()
    await running.until(lambda: not census(running), step=60)
    assert running.metric("acme_solver_oldest_challenge_age_seconds") == 0


@pytest.fixture
def prometheus(tmp_path):
    started = []

    async def start(target):
        config = {
            "global": {"scrape_interval": "200ms", "evaluation_interval": "500ms"},
            "rule_files": [str(CHART / "files/alerts.yaml")],
            "scrape_configs": [
                {"job_name": "acme-solver", "static_configs": [{"targets": [target]}]}
            ],
        }
        (tmp_path / "prometheus.yaml").write_text(yaml.safe_dump(config))
        address = f"{spare_address()}:9090"
        command = [
            "prometheus",
            f"--config.file={tmp_path / 'prometheus.yaml'}",
            f"--storage.tsdb.path={tmp_path / 'series'}",
            f"--web.listen-address={address}",
        ]
        started.append(Process(command, tmp_path / "prometheus.log"))

        async def values(expression):
            url = f"http://{address}/api/v1/query"
            async with aiohttp.request("GET", url, params={"query": expression}) as reply:
                assert reply.status == 200, await reply.text()
                found = (float(each["value"][1]) for each in (await reply.json())["data"]["result"])
            return [value for value in found if not math.isnan(value)]

        await eventually(
            lambda: values("acme_solver_leader"), retry_on=(AssertionError, aiohttp.ClientError)
        )
        return values

    yield start
    for process in started:
        process.kill()


async def test_every_dashboard_query_and_alert_finds_its_series(
    tenant, install, new_issuer, prometheus
):
    await install.grant(rehearseBefore="30d")
    controller = await install.start("--rehearse-before=30d")
    await certificate(tenant, "missing", tenant.host("shop"))
    values = await prometheus(controller.url.removeprefix("http://"))
    issuer = await new_issuer(rfc2136(), annotations=QUICK)
    await (await issuer.order()).valid()
    await issuer.order(solver=http01() | {"waitInsteadOfSelfCheck": "1h"})
    (pod,) = await eventually(tenant.ready_pods)
    copied = {field: pod["metadata"][field] for field in ("labels", "ownerReferences")}
    await tenant.create(
        {"kind": "Pod", "metadata": {"name": "copy", **copied}, "spec": pod["spec"]}
    )

    dashboard = json.loads((CHART / "files/dashboard.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    for query in queries:
        # The fallback to zero would hide a misspelt name.
        filled = re.sub(r"\$__(rate_interval|range)", "5m", query).replace("$job", "acme-solver")
        filled = filled.removesuffix(" or vector(0)").replace('"parked"', '"presenting"')
        await eventually(lambda filled=filled: values(filled), what=query)

    rules = (CHART / "files/alerts.yaml").read_text()
    for name in set(re.findall(r"acme_solver_\w+", rules)):
        assert await values(name), name
    exposed = re.findall(r"# TYPE (acme_solver_\w+)", (await controller.get("/metrics"))[1])
    documented = re.findall(
        r"^\| `(acme_solver_\w+)`", (ROOT / "docs/monitoring.md").read_text(), re.M
    )
    assert {name for name in exposed if not name.endswith("_created")} == set(documented)


async def test_the_metrics_port_refuses_what_it_does_not_serve(controller):
    assert await controller.get("/healthz") == (200, "ok\n")
    assert (await controller.get("/debug"))[0] == 404
    assert (await controller.get("/metrics?" + "a" * 9000))[0] == 400
