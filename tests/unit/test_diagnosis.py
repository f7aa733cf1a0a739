"""The parts of `status`, `explain` and `check` that need no cluster."""

import dataclasses
import io
import re
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest
from rich.console import Console

from solvers.diagnosis.board import rows_of
from solvers.diagnosis.chain import Explanation, Link, State
from solvers.diagnosis.drawing import draw
from solvers.diagnosis.issuance import kubectl_reference
from solvers.diagnosis.preflight.cert_manager import (
    CertManager,
    cert_manager_links,
    differences,
    parse_flags,
    solves_challenges,
    with_config,
)
from solvers.diagnosis.reader import token_subject
from solvers.diagnosis.remedies import REMEDIES, Blanks, add_fixes
from solvers.diagnosis.responder_links import Traces
from solvers.diagnosis.tables import plain_lines, screen
from solvers.diagnosis.terminal import age
from solvers.model.challenge import Source
from solvers.model.reasons import Reason
from solvers.model.resources import ChallengeObject
from solvers.model.settings import Settings
from solvers.rules.caa import Property, Request, objection
from solvers.rules.selection import pick_solver
from tests.unit.rules.given import SETTINGS

MANUAL = Path(__file__).parents[2] / "docs/troubleshooting.md"
HOSTILE = "\x1b]0;title\x07\x9b2J[bold red]\n$(reboot)"


def shown(show, width=80, encoding="utf-8"):
    screen = io.TextIOWrapper(io.BytesIO(), encoding)
    show(Console(file=screen, width=width, force_terminal=True, color_system=None))
    screen.seek(0)
    return screen.read()


def test_every_reason_has_one_entry_on_the_troubleshooting_page():
    entries = MANUAL.read_text().partition("## Reason codes")[2]
    assert sorted(re.findall(r"^\| `(\w+)` \|", entries, re.M)) == sorted(Reason)


def test_every_fault_has_a_fix_whose_commands_keep_a_tenants_text_as_one_word():
    assert set(REMEDIES) == {reason for reason in Reason if reason.is_fault}
    links = [Link("Pod", "a; reboot", State.BROKEN, reason=reason) for reason in REMEDIES]

    add_fixes(links, Blanks("shop", "solver", kubectl_reference("Issuer", "shop", "b; reboot")))

    for line in (line for link in links for line in link.fix):
        assert "reboot" not in shlex.split(line, comments=True), line


def branch(domain, fault=None):
    pod = Link("Pod", "solver", State.OK)
    if fault:
        pod.fail(fault, f"{domain} is held up by {HOSTILE}")
        pod.fix = ["kubectl " + "x" * 100]
    return [Link("Challenge", "c", State.WAITING, HOSTILE, domain=domain), pod]


@pytest.mark.parametrize(("encoding", "arrow"), [("utf-8", "◀"), ("ascii", "<-")])
def test_a_drawing_marks_the_first_broken_link_and_folds_its_twins(encoding, arrow):
    branches = [
        branch("a.test", Reason.QUOTA_EXCEEDED),
        branch("b.test", Reason.QUOTA_EXCEEDED),
        branch("c.test", Reason.IMAGE_PULL_FAILED),
        branch("d.test"),
    ]
    explanation = Explanation.of([[Link(HOSTILE, "o", State.WAITING, branches=branches)]], [])

    text = shown(lambda console: draw(console, explanation), encoding=encoding)

    assert explanation.reason is Reason.QUOTA_EXCEEDED
    assert re.findall(f"{arrow} (\\w+)", text) == ["QuotaExceeded"]
    assert re.search("b.test +same as a.test", text)
    assert re.findall(r"Cause +(\S+)", text) == ["a.test", "c.test"]
    assert "kubectl " + "x" * 100 + "\n" in text
    assert "[bold red] $(reboot)" in text
    assert text.replace("\n", "").isprintable()


def row(status, source=Source.CERT_MANAGER, waited=0, **spec):
    spec = {"type": "HTTP-01", "dnsName": "shop.example.test", "token": "t"} | spec
    metadata = {"name": "n" * 63, "namespace": "shop"}
    obj = msgspec.convert({"metadata": metadata, "spec": spec, "status": status}, ChallengeObject)
    return rows_of({source: [obj]}, [], Traces({}), now=waited)[0]


@pytest.mark.parametrize(
    ("status", "waited", "stage", "blocker"),
    [
        ({}, 5, "queued", None),
        ({}, 90, "queued", "NoController"),
        ({"reason": "Queued: full"}, 900, "queued", None),
        ({"reason": "WrongAnswer: 404", "processing": True}, 20, "presenting", "WrongAnswer"),
        ({"reason": "WrongAnswer: 404", "presented": True}, 900, "parked", "WrongAnswer"),
        ({"reason": "Validating: sent", "processing": True}, 5, "accepting", None),
        (
            {"reason": "Waiting for HTTP-01 propagation: x", "processing": True},
            90,
            "presenting",
            None,
        ),
        ({"state": "valid", "reason": "Successfully authorized domain"}, 90, "valid", None),
        ({"state": "invalid", "reason": "Error accepting: x"}, 90, "invalid", "ValidationFailed"),
    ],
)
def test_a_status_gives_its_stage_and_blocker(status, waited, stage, blocker):
    found = row(status, waited=waited)
    assert (found.stage, found.reason if found.blocked else None) == (stage, blocker)


def test_a_narrow_terminal_loses_columns_but_never_the_blocker_and_is_not_steered():
    rows = [row({"reason": f"AmbientCredentialsDenied: {HOSTILE}"}), row({}, dnsName=HOSTILE)]
    board = SimpleNamespace(rows=lambda: rows, not_seen=[])

    text = shown(lambda console: console.print(screen(console, board, with_namespace=True)))

    assert "AmbientCredentialsDenied" in text
    assert text.replace("\n", "").isprintable()
    assert all(line.isprintable() for line in plain_lines(rows, True, True))


def test_at_80_columns_names_and_causes_wrap_and_nothing_is_lost():
    domain = "checkout.staging.eu-west-1.payments.long-team-name.internal.example.test"
    detail = "its challenges controller is on, and much more is said of it than fits beside a name"
    link = Link("Challenge", "c", State.BROKEN, detail, domain).fail(Reason.WRONG_ANSWER, "404")
    explanation = Explanation.of([[Link("Order", "o", State.OK, branches=[[link]])]], [])
    rows = [row({"reason": "AmbientCredentialsDenied: No."}, dnsName=domain), row({})]
    board = SimpleNamespace(rows=lambda: rows, not_seen=[])

    drawn = shown(lambda console: draw(console, explanation)).partition("\n\n")[0]
    table = shown(lambda console: console.print(screen(console, board, True))).partition("\n\n")[0]

    assert max(map(len, (drawn + "\n" + table).splitlines())) <= 80
    assert "".join(f"{domain}◀WrongAnswer{detail}".split()) in "".join(drawn.split())
    assert domain in table and "AmbientCredentialsDenied" in table


@pytest.mark.parametrize(("controllers", "state"), [("*", "ok"), ("-challenges", "broken")])
def test_an_install_that_only_rehearses_needs_cert_managers_solver(controllers, state):
    found = CertManager("cert-manager", "cert-manager", {"controllers": [controllers]}, {})
    settings = dataclasses.replace(SETTINGS, rehearse_only=True)
    assert cert_manager_links(found, settings, running=True)[0].state == state


def test_ages_read_as_kubectls_do():
    seconds = (-3, 59, 60, 125, 725, 3660, 90000, 900000)
    assert list(map(age, seconds)) == ["0s", "59s", "1m", "2m5s", "12m", "1h1m", "1d1h", "10d"]


@pytest.mark.parametrize(
    ("records", "wildcard", "state"),
    [
        (["0 iodef mailto:a@example.test"], False, State.OK),
        (["0 issue other.test", "0 issue CA.test "], False, State.OK),
        (["0 issue other.test"], False, State.BROKEN),
        (["0 issue ;"], False, State.BROKEN),
        (["0 issuewild ;"], False, State.OK),
        (["0 issue ca.test", "0 issuewild ;"], True, State.BROKEN),
        (["0 issue ;", "0 issuewild ca.test"], True, State.OK),
        (["0 issue other.test"], True, State.BROKEN),
        (["0 issue ca.test", "128 future x"], False, State.BROKEN),
        (["0 issue ca.test", "0 future x"], False, State.OK),
        (["0 issue ca.test; validationmethods=http-01"], False, State.BROKEN),
        (["0 issue ca.test; validationmethods=http-01,dns-01"], False, State.OK),
        (["0 issue ca.test; accounturi=https://ca.test/2"], False, State.BROKEN),
        (["0 issue ca.test; accounturi=https://ca.test/2", "0 issue ca.test"], False, State.OK),
    ],
)
def test_caa_is_judged_as_a_ca_judges_it(records, wildcard, state):
    parts = (record.split(" ", 2) for record in records)
    properties = [Property(int(flags), tag, value) for flags, tag, value in parts]
    request = Request(["ca.test"], wildcard, "dns-01", "https://ca.test/1")
    found = objection(properties, request)
    assert (found and found.certain) is {State.OK: None, State.BROKEN: True}[state]


def test_caa_is_only_a_warning_when_the_ca_does_not_give_its_name():
    request = Request([], False, "", "")
    assert objection([Property(0, "issue", "ca.test")], request).certain is False
    assert objection([Property(0, "issue", ";")], request).certain is True


@pytest.mark.parametrize(
    ("arguments", "solves"),
    [
        ("--v=2", True),
        ("--controllers=-certificaterequests-approver", True),
        ("--controllers=orders,challenges", True),
        ("--controllers=*,-challenges", False),
        ("--controllers -challenges --v 2", False),
        ("--controllers=-challenges --controllers=-certificaterequests-approver", False),
        ("--controllers=issuers,orders", False),
    ],
)
def test_cert_managers_flags_show_whether_it_solves(arguments, solves):
    assert solves_challenges(parse_flags(arguments.split())) is solves


@pytest.mark.parametrize(
    ("config", "arguments", "solves"),
    [
        (
            {"controllers": ["*", "-challenges"]},
            "--controllers=-certificaterequests-approver",
            False,
        ),
        ({"controllers": ["*", "-challenges"]}, "--controllers=*", False),
        ({"controllers": ["*"]}, "--controllers=-challenges", False),
        ({}, "--controllers=issuers,orders", True),
    ],
)
def test_cert_managers_flags_add_to_the_controllers_in_its_file(config, arguments, solves):
    assert solves_challenges(with_config(parse_flags(arguments.split()), config)) is solves


AMBIENT = "--cluster-issuer-ambient-credentials"
DIFFERENCES = {
    "an identity that only we would lend": (f"{AMBIENT}=false", {}, {}, f"{AMBIENT}=false"),
    "the same in its file": (
        "",
        {"clusterIssuerAmbientCredentials": False},
        {},
        f"{AMBIENT}=false",
    ),
    "a flag over the file": (AMBIENT, {"clusterIssuerAmbientCredentials": False}, {}, None),
    "neither lends it": (f"{AMBIENT}=0", {}, {"cluster_issuer_ambient_credentials": False}, None),
    "only it lends one": ("--issuer-ambient-credentials", {}, {}, "--issuer-ambient-credentials"),
    "we work more widely": ("--namespace=a", {}, {}, "'watchNamespaces={a}'"),
    "we work elsewhere": (
        "",
        {"namespace": "a"},
        {"namespaces": ("b",)},
        "'watchNamespaces={b,a}'",
    ),
    "we cover its namespace": ("--namespace a", {}, {"namespaces": ("a", "b")}, None),
}


@pytest.mark.parametrize(
    ("arguments", "config", "ours", "fix"), DIFFERENCES.values(), ids=list(DIFFERENCES)
)
def test_a_setting_of_cert_managers_that_we_lack_is_a_warning(arguments, config, ours, fix):
    settings = Settings("solver", "solver", cluster_resource_namespace="kube-system", **ours)

    links = differences(with_config(parse_flags(arguments.split()), config), settings)

    found = [(link.state, link.fix[-1].split()[-1]) for link in links]
    assert found == ([(State.WARNING, fix)] if fix else [])


NAME, ZONE = {"dnsNames": ["a.shop.test"]}, {"dnsZones": ["shop.test"]}
LABEL = {"matchLabels": {"team": "web"}}
PICKS = {
    "the first of equals": ([None, {}, None], 0),
    "a label over no selector": ([None, LABEL], 1),
    "a zone over a label": ([LABEL, ZONE], 1),
    "the longer zone": ([{"dnsZones": ["test"]} | LABEL, ZONE], 1),
    "a name over a zone": ([ZONE | LABEL, NAME], 1),
    "labels between equal zones": ([ZONE, ZONE | LABEL], 1),
    "every part must fit": (
        [NAME | {"matchLabels": {"team": "db"}}, {"dnsZones": ["p.test"]}],
        None,
    ),
}


@pytest.mark.parametrize(("selectors", "picked"), PICKS.values(), ids=list(PICKS))
def test_the_solver_is_the_one_that_cert_manager_picks(selectors, picked):
    solvers = [{"http01": {}, "selector": selector} for selector in selectors]
    assert pick_solver(solvers, "a.shop.test", {"team": "web"}) == picked


def test_a_wildcard_goes_only_to_dns_and_an_address_only_to_http():
    assert pick_solver([{"http01": {}}, {"dns01": {}}], "*.shop.test", {}) == 1
    assert pick_solver([{"dns01": {}}, {"http01": {}}], "192.0.2.1", {}) == 1


@pytest.mark.parametrize(
    ("token", "subject"),
    [
        ("e30.eyJzdWIiOiJtZSJ9.x", "me"),
        ("opaque", ""),
        ("a.b.c", ""),
        ("a.W10.c", ""),
        ("a.é.c", ""),
    ],
)
def test_only_a_token_with_claims_names_a_user(token, subject):
    assert token_subject({"authorization": f"Bearer {token}"}) == subject


def test_help_imports_nothing_heavy():
    script = """
import sys
from solvers.cli.root import root
for command in ("status", "explain", "check"):
    root([command, "--help"], standalone_mode=False)
heavy = {"aiohttp", "asyncio", "dns", "kubernetes_asyncio", "msgspec", "rich"}
sys.exit(" ".join(heavy.intersection(sys.modules)) or 0)
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
