"""What a rehearsal tries, when it has its verdict, when it gives way, and when one is due."""

from dataclasses import replace as changed
from datetime import UTC, datetime

import pytest
from msgspec import convert
from msgspec.structs import replace
from rich.console import Console

from solvers.diagnosis.forecast import Forecast, Renewal, draw, grouped
from solvers.model import limits
from solvers.model.actions import Place
from solvers.model.challenge import Type
from solvers.model.dns01_options import Dns01Settings
from solvers.model.issuer import Issuer
from solvers.model.journal import Entry
from solvers.model.outcomes import Failing, Instant, Waiting
from solvers.model.reasons import Fault, Reason
from solvers.model.rehearsal import (
    COMMAND_LABEL,
    SCHEDULED_LABEL,
    Certificate,
    CertificateTimes,
    NameFinding,
    Prospect,
    Rehearsal,
    RehearsalSpec,
    RehearsalStatus,
)
from solvers.model.resources import IssuerObject, Meta, Untyped
from solvers.model.txt_memory import Around, Dns01Memory, Wanted
from solvers.model.ways import Way, Ways
from solvers.rules import ca_cache
from solvers.rules.caa import Property
from solvers.rules.rehearsal import schedule
from solvers.rules.rehearsal.plan import Facts, plan, require_orderable
from solvers.rules.rehearsal.precedence import in_use, makes_objects, shared_with
from solvers.rules.rehearsal.progress import Chore, Run, Surroundings, TrialSight, advance
from solvers.rules.selection import with_overrides
from tests.unit.rules.given import NOW, SETTINGS, challenge, table

DAY = 86_400
HTTP = {"http01": {"ingress": {"ingressClassName": "traefik"}}}
DNS = {"dns01": {"rfc2136": {}}}
ACCOUNT = "https://ca.test/account"
REHEARSAL = Rehearsal(Meta("try", "web", "uid"), RehearsalSpec("blog"))
PASSED = Waiting(Reason.READY, "")


def issuer(ready="True", **options):
    status = {"acme": {"uri": ACCOUNT}, "conditions": [{"type": "Ready", "status": ready}]}
    obj = convert({"spec": {"acme": {}}, "status": status}, IssuerObject)
    return Issuer("Issuer", "ca", "web", options, obj)


def certificate(*names, status=None, **meta):
    return Untyped(Meta("blog", "web", **meta), {"dnsNames": list(names)}, status or {})


def facts(name="a.test", solvers=(HTTP, DNS), caa=(), identities=("ca.test",), labels=None, **more):
    records = [Property(0, *record.split(" ", 1)) for record in caa]
    given = {"issuer": issuer(), "policies": {"a.test": ("a.test", records)}} | more
    wanted = certificate(*name.split(), labels=labels or {})
    return Facts(wanted, solvers=solvers, thumbprint="print", identities=identities, **given)


@table(
    {
        "a name gets the first solver that fits": (facts(), "HTTP-01 tried WillRenew"),
        "a wildcard skips HTTP-01": (facts("*.a.test"), "DNS-01 tried WillRenew"),
        "the Certificate's labels choose": (
            facts(
                solvers=[HTTP, DNS | {"selector": {"matchLabels": {"a": "b"}}}], labels={"a": "b"}
            ),
            "DNS-01 tried WillRenew",
        ),
        "no solver fits": (facts("*.a.test", [HTTP]), "untried WillFail NoMatchingSolver"),
        "CAA names another CA": (
            facts(caa=["issue x.test"]),
            "HTTP-01 untried WillFail CaaForbids",
        ),
        "issuewild binds a wildcard": (
            facts("*.a.test", caa=["issue ca.test", "issuewild ;"]),
            "DNS-01 untried WillFail CaaForbids",
        ),
        "issuewild binds no plain name": (facts(caa=["issuewild ;"]), "HTTP-01 tried WillRenew"),
        "CAA binds another account": (
            facts(caa=["issue ca.test; accounturi=https://ca.test/other"]),
            "HTTP-01 untried WillFail CaaForbids",
        ),
        "CAA binds our account and method": (
            facts(caa=[f"issue ca.test; accounturi={ACCOUNT}; validationmethods=http-01"]),
            "HTTP-01 tried WillRenew",
        ),
        "a CA that gives no name leaves CAA open": (
            facts(caa=["issue x.test"], identities=()),
            "HTTP-01 tried NotTested CaaForbids",
        ),
        "unreadable CAA promises nothing": (
            facts(policies={"a.test": Fault(Reason.DNS_LOOKUP_FAILED, "")}),
            "HTTP-01 tried NotTested DnsLookupFailed",
        ),
        "no check promises nothing": (
            facts(solvers=[HTTP | {"waitInsteadOfSelfCheck": "1h"}]),
            "HTTP-01 tried NotTested NotTestable",
        ),
        "a host is not taken from a wildcard Ingress rule": (
            facts(ingress_hosts=frozenset({"*.test"})),
            "HTTP-01 untried NotTested NotTestable",
        ),
        "nor from a rule for any host": (
            facts(ingress_hosts=frozenset({""})),
            "HTTP-01 untried NotTested NotTestable",
        ),
        "a host with a rule of its own loses nothing": (
            facts(ingress_hosts=frozenset({"*.test", "a.test"})),
            "HTTP-01 tried WillRenew",
        ),
        "an outside responder needs no rule": (
            facts(
                ingress_hosts=frozenset({"*.test"}),
                issuer=issuer(**{"http01-external-responder": "true"}),
            ),
            "HTTP-01 tried WillRenew",
        ),
        "a resolver is never asked for the record": (
            facts(solvers=[DNS], issuer=issuer(**{"dns01-recursive-only": "true"})),
            "DNS-01 untried NotTested NotTestable",
        ),
    }
)
def test_each_name_is_planned_as_its_renewal_would_go(case):
    (part,) = plan(REHEARSAL, case[0], SETTINGS)
    words = part.type, "tried" if part.trial else "untried", part.ending.verdict, part.ending.reason
    assert " ".join(filter(None, words)) == case[1]


def test_tokens_outlast_a_restart_and_differ_between_names_runs_and_rehearsals():
    def keys(rehearsal):
        parts = plan(rehearsal, facts("a.test *.a.test", [DNS]), SETTINGS)
        for part in parts:
            part.trial.validate()
        return [part.trial.key for part in parts]

    again = replace(REHEARSAL, spec=RehearsalSpec("blog", run=1))
    other = replace(REHEARSAL, metadata=Meta("try", "web", "other"))
    assert keys(REHEARSAL) == keys(REHEARSAL)
    assert len({*keys(REHEARSAL), *keys(again), *keys(other)}) == 6


_DENIED = {"conditions": [{"type": "Issuing", "status": "False", "reason": "Denied"}]}


@table(
    {
        "a missing issuer": ({"issuer": changed(issuer(), object=None)}, Reason.ISSUER_NOT_FOUND),
        "one that is not ready": ({"issuer": issuer("False")}, Reason.ISSUER_NOT_READY),
        "a self-signed one": ({"spec": {"selfSigned": {}}}, Reason.NOT_TESTABLE),
        "a denied request": (
            {"certificate": certificate("a.test", status=_DENIED)},
            Reason.REQUEST_NOT_APPROVED,
        ),
        "too many names": (
            {"certificate": certificate(*(f"n{n}.test" for n in range(101)))},
            Reason.NOT_TESTABLE,
        ),
    }
)
def test_what_could_not_be_ordered_is_not_tried(case):
    given = {"certificate": certificate("a.test"), "issuer": issuer(), "spec": {"acme": {}}}
    with pytest.raises(Fault) as refusal:
        require_orderable(**given | case[0])
    assert refusal.value.reason is case[1]


def test_a_certificates_annotations_change_the_solver_as_they_do_for_an_order():
    def changed_by(solver, **notes):
        prefixed = {f"acme.cert-manager.io/http01-{k}": v for k, v in notes.items()}
        return with_overrides(solver, Meta(namespace="web", annotations=prefixed))["http01"]

    by_name = {"override-ingress-name": "site"}
    assert changed_by(HTTP, **by_name) == {"ingress": {"name": "site"}}
    assert changed_by(HTTP) == {"ingress": {"ingressClassName": "traefik"}}
    route = changed_by({"http01": {"gatewayHTTPRoute": {}}}, parentrefname="g", parentrefkind="K")
    assert route["gatewayHTTPRoute"]["parentRefs"] == [
        {"kind": "K", "namespace": "web", "name": "g"}
    ]
    with pytest.raises(Fault, match="only one"):
        changed_by(HTTP, **by_name, **{"override-ingress-class": "a"})


def watch(*moments, given=None, rehearsal=REHEARSAL):
    """The last Progress. Each moment is seconds since the start, and what each trial then shows."""
    given = given or facts()
    parts = plan(rehearsal, given, SETTINGS)
    run, progress = Run(rehearsal.spec.run, NOW.steady, facts=given, parts=parts), None
    for seconds, sight, *crowded in ((0, TrialSight()), *moments):
        sight = sight if isinstance(sight, TrialSight) else TrialSight(sight)
        sights = {part.trial.key: sight for part in parts if part.trial}
        seen = Surroundings(rehearsal, SETTINGS, Place.ACTIVE, sights, bool(crowded))
        progress = advance(seen, run, Instant(NOW.wall + seconds, NOW.steady + seconds))
        run = progress.run
    return progress


def state(progress):
    if status := getattr(progress.action, "verdict", None) and progress.action:
        assert not progress.trials and progress.place is Place.NONE
        return f"{status.verdict} {status.reason}".strip()
    return "running" if progress.trials else "withdrawn"


WRONG, QUOTA = Failing(Reason.WRONG_ANSWER, ""), Failing(Reason.QUOTA_EXCEEDED, "")
CONTESTED, CLEAR = TrialSight(contested="the same name"), TrialSight()


@table(
    {
        "a check that passes": ([(1, PASSED)], "WillRenew"),
        "a refused key is final": (
            [(1, Failing(Reason.CREDENTIALS_REFUSED, ""))],
            "WillFail CredentialsRefused",
        ),
        "a wrong answer may pass": ([(1, WRONG), (30, WRONG)], "running"),
        "and does": ([(1, WRONG), (30, PASSED)], "WillRenew"),
        "or outlasts the patience": ([(1, WRONG), (31, WRONG)], "WillFail WrongAnswer"),
        "progress is no fault": ([(600, Waiting(Reason.SETTLING, ""))], "running"),
        "but it ends too": ([(630, Waiting(Reason.SETTLING, ""))], "NotTested Settling"),
        "our own trouble says nothing of the renewal": (
            [(time, Failing(Reason.KUBERNETES_UNAVAILABLE, "")) for time in (1, 31)],
            "NotTested KubernetesUnavailable",
        ),
        "half a check promises nothing": (
            [(1, TrialSight(PASSED, Failing(Reason.ADDRESS_FAMILY_UNCHECKED, "")))],
            "NotTested AddressFamilyUnchecked",
        ),
        "a full quota": ([(1, QUOTA), (8, QUOTA)], "WillFail QuotaExceeded"),
        "one that other trials fill": ([(1, QUOTA), (90, QUOTA, True), (96, QUOTA)], "running"),
        "for good": ([(1, QUOTA), (630, QUOTA, True)], "NotTested QuotaExceeded"),
        "a real challenge ends a trial": ([(1, CONTESTED)], "withdrawn"),
        "which starts again after it": ([(1, CONTESTED), (20, CLEAR)], "running"),
        "unless it stays": ([(1, CONTESTED), (31, CONTESTED)], "NotTested GaveWay"),
        "or they keep coming": (
            list(enumerate([CONTESTED, CLEAR, CONTESTED, CLEAR, CONTESTED])),
            "NotTested GaveWay",
        ),
    }
)
def test_a_trial_ends_when_its_outcome_says_how_the_renewal_would_go(case):
    assert state(watch(*case[0])) == case[1]


def test_the_worst_name_speaks_for_the_certificate_once_all_have_ended():
    mixed = facts("a.test *.a.test", [HTTP])
    assert state(watch(given=mixed)) == "running"
    assert state(watch((1, PASSED), given=mixed)) == "WillFail NoMatchingSolver"


def test_many_names_are_tried_a_few_at_a_time():
    many = facts(" ".join(f"n{number}.test" for number in range(9)))
    assert len(watch(given=many).trials) == limits.NAMES_REHEARSED_AT_ONCE
    assert state(watch(*[(1, PASSED)] * 5, given=many)) == "WillRenew"


def test_a_quick_rehearsal_writes_no_progress_and_a_slow_one_does():
    assert watch((2, WRONG)).action is None
    assert watch((3, WRONG)).action.reason == "WrongAnswer"


def test_a_predicted_failure_stands_while_it_is_repeated_and_while_the_renewal_is_in_the_way():
    failed = RehearsalStatus(Prospect.WILL_FAIL, "WrongAnswer", misses=1)
    again = replace(REHEARSAL, spec=RehearsalSpec("blog", run=1), status=failed)
    assert watch((20, WRONG), rehearsal=again).action is None
    status = watch((1, CONTESTED), (31, CONTESTED), rehearsal=again).action
    assert (status.verdict, status.reason, status.run, status.misses) == (
        "WillFail",
        "WrongAnswer",
        1,
        2,
    )


def at(seconds):
    return datetime.fromtimestamp(NOW.wall + seconds, UTC)


def ended(label, ago):
    status = RehearsalStatus(Prospect.WILL_RENEW, finished_at=at(-ago))
    return Rehearsal(Meta(labels={label: "x"}), status=status)


@table(
    {
        "it waits for a place": ({}, None),
        "then reads what it needs": ({"place": Place.ACTIVE}, Chore.GATHER_FACTS),
        "a drain starts none": ({"settings": changed(SETTINGS, drain=True)}, "Draining"),
        "nor does blindness": ({"blind": Fault(Reason.ACCESS_DENIED, "")}, "AccessDenied"),
        "a command's own is left to it": ({"rehearsal": ended(COMMAND_LABEL, 599)}, None),
        "unless it was killed": ({"rehearsal": ended(COMMAND_LABEL, 600)}, Chore.DELETE),
        "one made by hand stays": ({"rehearsal": ended("mine", DAY)}, None),
        "the schedule's go with it": ({"rehearsal": ended(SCHEDULED_LABEL, 0)}, Chore.DELETE),
    }
)
def test_before_and_after_its_trials(case):
    seen = Surroundings(**{"rehearsal": REHEARSAL, "settings": SETTINGS} | case[0])
    action = advance(seen, None, NOW).action
    assert getattr(action, "reason", action) == case[1]


EDITS = {"solver": {"http01": {"ingress": {"name": "site"}}}}
ACME_DNS = {"type": Type.DNS01, "solver": {"dns01": {"acmeDNS": {"host": "https://dns.test"}}}}
BIND = {"type": Type.DNS01, "solver": DNS}
SAME = {"dns_name": "trial.test"}
UP, OLD = {"status": {"presented": True}}, {"created": 0}


@table(
    {
        "one name, in any namespace and way": ({}, SAME | BIND | {"namespace": "x"}, "name"),
        "not once it is over": ({}, SAME | {"status": {"state": "valid"}}, ""),
        "but until it is cleaned up": (
            {},
            SAME | {"status": {"state": "valid", "presented": True}},
            "name",
        ),
        "one Ingress": (EDITS, EDITS | UP, "Ingress"),
        "not its namesake elsewhere": (EDITS, EDITS | {"namespace": "x"}, ""),
        "one that is about to make its pod": ({}, {}, "quota"),
        "one that was refused it": ({}, OLD | {"status": {"reason": "exceeded quota"}}, "quota"),
        "not one that has it": ({}, UP, ""),
        "nor one that is stuck on something else": ({}, OLD, ""),
        "one acme-dns server": (ACME_DNS, ACME_DNS | {"namespace": "x"}, "DNS service"),
        "not a zone with room for all": (BIND, BIND, ""),
    }
)
def test_a_trial_gives_way_to_whatever_it_could_harm(case):
    found = shared(challenge(**SAME | case[0]), challenge(**case[1]))
    assert found.removeprefix("the same ") == case[2]


def shared(trial, real, **how):
    return shared_with(trial, in_use([real], NOW.wall), **how)


@table(
    {
        "standing by default": (Way.STANDING, {}, ""),
        "standing by choice": (Way.POD, {"http01-responder": "Standing"}, ""),
        "a pod by choice": (Way.STANDING, {"http01-responder": "pod"}, "the same quota"),
        "shared makes a Service and a route": (Way.SHARED, {}, "the same quota"),
    }
)
def test_a_standing_trial_takes_nobodys_room(case):
    makes = makes_objects(case[1], Ways(case[0]))
    assert shared(challenge(**SAME), challenge(), makes_objects=makes) == case[2]


def test_a_real_txt_value_waits_neither_for_a_trials_value_nor_out_its_ttl():
    def value(text, rehearsal):
        name = "_acme-challenge.a.test"
        wanted = Wanted(name, text, Dns01Settings(), rehearsal=rehearsal)
        return Dns01Memory(wanted, entry=Entry(name, name, "a.test", text, 60))

    def waits_behind(other):
        around = Around((ca_cache.begin_visit(other, 0.0),))
        return ca_cache.wait(value("real", False), 1.0, around, 1.0) is not None

    assert waits_behind(value("earlier", rehearsal=False))
    assert not waits_behind(value("earlier", rehearsal=True))


def renewing(days, name="a", namespace="web"):
    times = CertificateTimes(None if days is None else at(days * DAY))
    return Certificate(Meta(name, namespace, f"{name}-{namespace}"), status=times)


def rehearsed(of, verdict=None, ago=0, misses=0):
    meta = Meta(schedule.name_for(of), of.metadata.namespace, labels={SCHEDULED_LABEL: "true"})
    times = {"finished_at": at(-ago), "renewal_time": of.status.renewal_time}
    return Rehearsal(meta, status=RehearsalStatus(verdict, misses=misses, **times))


DUE, FAILS = renewing(13), Prospect.WILL_FAIL


@table(
    {
        "not yet due": (renewing(15), None, {}, ""),
        "never issued": (renewing(None), None, {}, ""),
        "due": (DUE, None, {}, "start"),
        "held back": (DUE, None, {"held_back": [DUE.metadata.uid]}, ""),
        "under way": (DUE, rehearsed(DUE), {}, ""),
        "passed": (DUE, rehearsed(DUE, Prospect.WILL_RENEW, DAY), {}, ""),
        "failed thrice, lately": (DUE, rehearsed(DUE, FAILS, 2399, 3), {}, ""),
        "failed thrice, longer ago": (DUE, rehearsed(DUE, FAILS, 2400, 3), {}, "start"),
        "mended since": (DUE, rehearsed(DUE, FAILS, 1, 3), {"mended": [("web", "a")]}, "start"),
        "renewed": (renewing(60), rehearsed(DUE, FAILS), {}, "delete"),
        "renewed and due again": (renewing(5), rehearsed(DUE, FAILS), {}, "delete"),
    }
)
def test_the_schedule(case):
    wanted, earlier, more, expected = case
    found = schedule.agenda([wanted], filter(None, [earlier]), 14 * DAY, NOW.wall, **more)
    assert "start" * len(found.starts) + "delete" * len(found.outdated) == expected


def test_thousands_that_renew_together_are_spread_and_crowd_out_no_other_namespace():
    crowd = [renewing(1, f"c{number}") for number in range(5000)]
    times = sorted(schedule.due_at(each, 14 * DAY) for each in crowd)
    assert times[-1] <= NOW.wall - 13 * DAY
    assert times[-1] - times[0] > 5 * 3600

    running = [rehearsed(each) for each in crowd[:3]]
    starts = schedule.agenda([*crowd, renewing(9, "a", "shop")], running, 14 * DAY, NOW.wall).starts
    assert [start.certificate.metadata.namespace for start in starts] == ["shop", "web", "web"]

    scattered = [renewing(1, "a", f"team{number}") for number in range(5000)]
    assert len(schedule.agenda(scattered, [], 14 * DAY, NOW.wall).starts) == 20
    hoarded = [rehearsed(renewing(1, f"h{n}", f"hoarder{n % 9}")) for n in range(90)]
    assert len(schedule.agenda(scattered, hoarded, 14 * DAY, NOW.wall).starts) == 1


def test_failures_with_one_cause_are_grouped_and_the_soonest_expiry_comes_first():
    def failing(name, days, cause):
        finding = (FAILS, "WrongAnswer", cause.format(f"{name}.test"))
        names = (NameFinding(*finding, f"{name}.test"),)
        return Renewal.of(
            "web", name, RehearsalStatus(*finding, not_after=at(days * DAY), names=names)
        )

    forecast = Forecast.of(
        [
            failing("late", 9, "http://{}/.well-known/acme-challenge/one gave 404"),
            failing("other", 5, "{} gave 503"),
            failing("soon", 1, "http://{}/.well-known/acme-challenge/two gave 404"),
        ]
    )

    groups = [[each.name for each in group] for group in grouped(forecast.items)]
    assert groups == [["soon", "late"], ["other"]]
    assert "soon.test" in forecast.cause


@pytest.mark.parametrize("width", [80, 120])
def test_names_that_do_not_fit_beside_their_certificate_go_under_it(width):
    domain = "checkout.staging.payments.long-team-name.example.test"
    names = (NameFinding(Prospect.WILL_RENEW, name=domain),)
    status = RehearsalStatus(Prospect.WILL_RENEW, not_after=at(DAY), names=names)
    console = Console(width=width, record=True)

    draw(console, Forecast.of([Renewal.of("web", "shop", status)]), NOW.wall)

    assert (f"    {domain}" in console.export_text().splitlines()) is (width == 80)


@table({"a name": (SAME, "the same name"), "a DNS service": (ACME_DNS, "the same DNS service")})
def test_another_namespaces_challenge_counts_only_while_it_is_young_or_in_place(case):
    trial, stuck = challenge(**SAME | case[0]), changed(challenge(**case[0]), created=0.0)
    foreign = changed(stuck, namespace="x")

    def having(**status):
        return changed(foreign, status=replace(foreign.status, **status))

    assert shared(trial, foreign) == shared(trial, having(processing=True, reason="no")) == ""
    young = changed(foreign, created=NOW.wall)
    for real in (stuck, young, having(presented=True), having(processing=True)):
        assert shared(trial, real) == case[1]


def test_a_second_fault_gets_the_whole_patience():
    parts = plan(REHEARSAL, facts(), SETTINGS)
    run, verdicts = Run(0, 0.0, facts=facts(), parts=parts), []
    first, second = Failing(Reason.WRONG_ANSWER, ""), Failing(Reason.BACKEND_UNREACHABLE, "")
    mended = Waiting(Reason.PRESENTING, "")
    for at, outcome in ((0, None), (1, first), (2, mended), (40, second), (71, second)):
        sights = {parts[0].trial.key: TrialSight(outcome)}
        seen = Surroundings(REHEARSAL, SETTINGS, Place.ACTIVE, sights)
        run = advance(seen, run, Instant(NOW.wall + at, at)).run
        verdicts.append(run.attempts["a.test"].finding.verdict)
    assert verdicts == [None] * 4 + [Prospect.WILL_FAIL]
    assert not run.open_trials
