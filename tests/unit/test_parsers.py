"""What the controller reads from outside gives a value or a clear refusal, never a crash."""

import json
import math
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from solvers.acme.replies import read_authorization, read_problem, read_retry_after
from solvers.acme.wire import Reply
from solvers.kube.sources import read_challenge
from solvers.model import journal
from solvers.model.challenge import Source, Type, Verdict, challenge_key
from solvers.model.http01_options import read_http01_settings
from solvers.model.journal import Http01Entry, IngressEdit, Slot
from solvers.model.reasons import Fault, Reason
from solvers.model.resources import ChallengeObject, Lease, Meta
from solvers.model.text import parse_duration, printable

seeded = settings(derandomize=True, max_examples=100, deadline=None, database=None)
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3)
    ),
    max_leaves=6,
)


def mutations(document):
    """The document with one field, at any depth, replaced by any JSON."""

    def change(item):
        name, value = item
        deeper = mutations(value) if isinstance(value, dict) and value else st.nothing()
        return (JSON | deeper).map(lambda new: document | {name: new})

    return st.sampled_from(sorted(document.items())).flatmap(change)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("0", 0), ("1m30s", 90), ("1.5h", 5400), ("250ms", 0.25), (" +2s ", 2), (".5s", 0.5)],
)
def test_go_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "5", "-1s", "1d", "1 s", "\u0665s", "1e3s", "9" * 400 + "h"])
def test_what_is_no_duration_is_refused(text):
    with pytest.raises(ValueError, match="not a duration"):
        parse_duration(text)


@seeded
@given(st.text("0123456789.+-hmsnu ", max_size=20) | st.text())
def test_a_duration_is_finite_and_not_negative(text):
    with suppress(ValueError):
        assert 0 <= parse_duration(text) < math.inf


@seeded
@given(st.text())
def test_shown_text_is_one_short_line(text):
    assert printable(text, 20).isprintable() and len(printable(text, 20)) <= 20


# As the first release stores it. Every later release must read this.
FORMAT_1 = {
    "version": 1,
    "install": "acme-solver",
    "source": "cert-manager",
    "namespace": "web",
    "name": "shop-1-2-3",
    "uid": "c1",
    "type": "HTTP-01",
    "dnsName": "shop.example.com",
    "phase": "cleaning",
    "acceptedAt": 1700000000.5,
    "acceptConfirmed": True,
    "caRetryAt": 1700000100.0,
    "http01": {
        "pod": {
            "name": "p",
            "uid": "p1",
            "settings": "ab",
            "losses": 2,
            "cause": "Evicted",
            "notBefore": 5.0,
        },
        "service": {"name": "s", "uid": "s1"},
        "route": {"uid": "i1"},
        "edit": {"name": "site", "host": "shop.example.com", "path": "/x"},
        "exactPathRefused": True,
        "nodePortRefused": True,
    },
}


def lease_holding(text):
    return Lease(Meta(annotations={journal.ANNOTATION: text}))


def test_format_1_opens_whole():
    read = journal.decode(lease_holding(json.dumps(FORMAT_1)))

    assert (read.source, read.type, read.phase) == (Source.CERT_MANAGER, Type.HTTP01, "cleaning")
    assert read.http01 == Http01Entry(
        Slot("p", "p1", "ab", 2, "Evicted", 5.0),
        Slot("s", "s1"),
        Slot(uid="i1"),
        IngressEdit("site", "shop.example.com", "/x"),
        exact_path_refused=True,
        node_port_refused=True,
    )
    assert json.loads(journal.encode(read)) == FORMAT_1


def test_the_key_never_changes_since_it_names_stored_objects():
    assert challenge_key("web", "HTTP-01", "shop.example.com", "token") == "eae376dd5bb96378ffa8"


@seeded
@given(mutations(FORMAT_1).map(json.dumps) | st.text() | st.just("[" * 100_000))
def test_a_journal_opens_or_is_reported(text):
    try:
        read = journal.decode(lease_holding(text))
    except Fault as refusal:
        assert refusal.reason is Reason.JOURNAL_UNREADABLE
    else:
        assert journal.decode(lease_holding(journal.encode(read))) == read


SPEC = {
    "type": "HTTP-01",
    "dnsName": "Shop.Example.com.",
    "token": "token",
    "key": "token.print",
    "url": "https://ca.test/1",
    "authorizationURL": "https://ca.test/2",
    "issuerRef": {"name": "ca", "kind": "Issuer"},
    "solver": {
        "waitInsteadOfSelfCheck": "5s",
        "http01": {
            "ingress": {"class": "a", "podTemplate": {"spec": {"nodeSelector": {"a": "b"}}}}
        },
    },
}
OPTIONS = st.dictionaries(
    st.sampled_from(["self-check-address", "service-annotations", "path-type", "settle-time"]).map(
        "http01-".__add__
    ),
    st.text(max_size=12),
    max_size=1,
)


@seeded
@given(mutations(SPEC), OPTIONS)
def test_a_challenge_is_usable_or_its_field_is_named(spec, options):
    challenge = read_challenge(Source.CERT_MANAGER, ChallengeObject(spec=spec))
    assert (challenge is None) == (spec["type"] != "HTTP-01")
    try:
        if challenge:
            challenge.validate()
            read_http01_settings(challenge.solver_config, options)
    except Fault as refusal:
        assert "spec." in refusal.message or "acme-solver.io/http01-" in refusal.message
        assert refusal.message.isprintable()


NOON = "Mon, 01 Jan 2024 12:00:00 GMT"


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        ("120", 120),
        ("Mon, 01 Jan 2024 12:05:00 GMT", 300),
        ("Mon, 01 Jan 2024 11:00:00 GMT", 0),
        ("9" * 400, 8 * 86400),
        ("-5", None),
        ("soon", None),
    ],
)
def test_retry_after_goes_by_the_cas_own_clock(value, seconds):
    assert read_retry_after(Reply(429, {"Retry-After": value, "Date": NOON}, b""), 0.0) == seconds


AUTHORIZATION = {
    "status": "pending",
    "expires": "2024-01-01T13:00:00Z",
    "challenges": [{"url": "ours", "status": "pending"}],
}


def test_a_wrong_clock_of_ours_expires_nothing():
    reply = Reply(200, {"Date": NOON}, json.dumps(AUTHORIZATION).encode())
    read = read_authorization(reply, "ours", now=4e9)
    assert (read.outcome, read.lifetime_left) == (None, 3600)


@seeded
@given(
    mutations(AUTHORIZATION).map(lambda body: json.dumps(body).encode()) | st.binary(), st.text()
)
def test_no_odd_answer_is_taken_for_a_verdict(body, date):
    reply = Reply(200, {"Date": date, "Retry-After": date}, body)
    assert str(read_problem(reply)) == ""
    with suppress(ValueError):
        assert read_authorization(reply, "ours", 0.0).outcome is not Verdict.VALID
