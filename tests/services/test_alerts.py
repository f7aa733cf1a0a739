"""The shipped alert rules, evaluated by promtool: each fires on its fault, and only then."""

import subprocess
from pathlib import Path

import pytest
import yaml

RULES = Path(__file__).parents[2] / "manifests/chart/files/alerts.yaml"

# One sample a minute for an hour. Every series is that of a working install.
HEALTHY = {
    'leader{pod="active"}': "1x60",
    'leader{pod="standby"}': "0x60",
    "standing_down{}": "0x60",
    'oldest_challenge_age_seconds{type="HTTP-01"}': "20x60",
    'challenges{type="HTTP-01",stage="presenting",reason="PodStarting"}': "3x60",
    # A cloud load balancer that takes ten minutes is no fault.
    'challenges{type="HTTP-01",stage="parked",reason="WrongAnswer"}': "_x49 1x10",
    'challenges_finished_total{type="HTTP-01",state="valid"}': "0+2x60",
    'challenges_finished_total{type="HTTP-01",state="invalid"}': "4x60",
    'provider_calls_total{provider="route53",call="add",outcome="ok"}': "0+10x60",
    'provider_calls_total{provider="route53",call="add",outcome="throttled"}': "0+1x60",
    'ca_calls_total{call="accept",outcome="ok"}': "0+10x60",
    'ca_calls_total{call="accept",outcome="error"}': "0+1x60",
    "leftover_records_total{}": "2x60",
}

FAULTS = {
    "a working install": ({}, None),
    "every replica is gone": (
        {'leader{pod="active"}': "1x40", 'leader{pod="standby"}': "0x40"},
        "AcmeSolverAbsent",
    ),
    "nobody leads": ({'leader{pod="active"}': "1x40 0x20"}, "AcmeSolverNoLeader"),
    "a quick takeover": (
        {'leader{pod="active"}': "1x57 0x3", 'leader{pod="standby"}': "0x59 1"},
        None,
    ),
    "both controllers run": ({"standing_down{}": "0x40 1x20"}, "AcmeSolverStandingDown"),
    "a challenge grows old": (
        {'oldest_challenge_age_seconds{type="DNS-01"}': "0+60x60"},
        "AcmeSolverChallengeStuck",
    ),
    "a quota blocks a challenge": (
        {'challenges{type="HTTP-01",stage="parked",reason="QuotaExceeded"}': "_x40 1x20"},
        "AcmeSolverChallengesBlocked",
    ),
    "one more validation fails": (
        {'challenges_finished_total{type="HTTP-01",state="invalid"}': "4x50 5x10"},
        "AcmeSolverValidationsFailing",
    ),
    "the first validation ever fails": (
        {'challenges_finished_total{type="DNS-01",state="invalid"}': "_x50 1x10"},
        "AcmeSolverValidationsFailing",
    ),
    "one provider fails beside a working one": (
        {'provider_calls_total{provider="rfc2136",call="add",outcome="error"}': "0+1x60"},
        "AcmeSolverProviderFailing",
    ),
    "the CA throttles": (
        {'ca_calls_total{call="accept",outcome="throttled"}': "0+20x60"},
        "AcmeSolverCaFailing",
    ),
    "a rehearsal fails": (
        {'failing_renewal_timestamp_seconds{reason="CaaForbids"}': "_x40 781200x20"},
        "AcmeSolverRenewalWillFail",
    ),
    "a record stays": ({"leftover_records_total{}": "2x50 3x10"}, "AcmeSolverRecordLeftBehind"),
}


@pytest.mark.parametrize(("changes", "alert"), FAULTS.values(), ids=list(FAULTS))
def test_a_fault_fires_its_own_alert_and_no_other(tmp_path, changes, alert):
    series = [
        {"series": f"acme_solver_{name}", "values": values}
        for name, values in (HEALTHY | changes).items()
    ]
    firing = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "60m",
        "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else [],
    }
    case = {"interval": "1m", "input_series": series, "promql_expr_test": [firing]}
    suite = tmp_path / "suite.yaml"
    suite.write_text(yaml.safe_dump({"rule_files": [str(RULES)], "tests": [case]}))

    run = subprocess.run(["promtool", "test", "rules", suite], capture_output=True, text=True)

    assert run.returncode == 0, run.stdout + run.stderr


def test_a_failing_renewal_is_announced_with_its_days_and_its_cause(tmp_path):
    name = 'acme_solver_failing_renewal_timestamp_seconds{reason="CaaForbids"}'
    expected = {
        "exp_labels": {"severity": "warning", "reason": "CaaForbids"},
        "exp_annotations": {
            "summary": "A Certificate will fail to renew in 9 days, because of CaaForbids.",
            "description": "`acme-solver status -A` names it. Once it is mended, "
            "`acme-solver rehearse` on it ends this alert.",
        },
    }
    firing = {
        "alertname": "AcmeSolverRenewalWillFail",
        "eval_time": "60m",
        "exp_alerts": [expected],
    }
    series = [{"series": name, "values": f"{9 * 86400 + 3600}x60"}]
    case = {"interval": "1m", "input_series": series, "alert_rule_test": [firing]}
    suite = tmp_path / "suite.yaml"
    suite.write_text(yaml.safe_dump({"rule_files": [str(RULES)], "tests": [case]}))

    run = subprocess.run(["promtool", "test", "rules", suite], capture_output=True, text=True)

    assert run.returncode == 0, run.stdout + run.stderr


def test_every_alert_is_tested_and_documented():
    (group,) = yaml.safe_load(RULES.read_text())["groups"]
    alerts = {rule["alert"] for rule in group["rules"]}
    manual = (Path(__file__).parents[2] / "docs/monitoring.md").read_text()

    assert alerts == {alert for _, alert in FAULTS.values() if alert}
    assert [alert for alert in alerts if f"`{alert}`" not in manual] == []
