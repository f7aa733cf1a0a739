"""The choice of a way, the standing policy, and what the journals ask of the responder."""

import pytest
from msgspec.structs import replace

from solvers.model.challenge import Source, Type
from solvers.model.http01_options import read_http01_settings
from solvers.model.journal import Bridge, Http01Entry, Journal, Phase, ResponderEntry
from solvers.model.reasons import Fault, Reason
from solvers.model.ways import TOKEN_PAGES, Way, Ways, parse_grants, token_key
from solvers.rules.responder import claims_of
from solvers.rules.token_pages import Bid, allot, plan_pages

GRANTS = parse_grants(
    '[{"domains": ["Shop.Test.", "*.shop.test", "2001:DB8::1"], "namespaces": ["shop", "web"]},'
    ' {"domains": ["*.apps.test"], "namespaces": ["*"]}, {"domains": ["*"], "namespaces": ["ops"]}]'
)
EVERY_WAY = Ways(Way.STANDING, frozenset({Way.POD, Way.SHARED}), GRANTS)


def asked(**annotations):
    options = {name.replace("_", "-"): value for name, value in annotations.items()}
    return read_http01_settings({"ingress": {}}, options).way


def test_an_issuer_gets_the_default_or_the_installed_way_that_it_names():
    assert Ways().choose(asked()) is Way.POD
    assert EVERY_WAY.choose(asked()) is Way.STANDING
    assert EVERY_WAY.choose(asked(http01_responder="Shared")) is Way.SHARED
    assert EVERY_WAY.choose(asked(http01_responder="pod")) is Way.POD


@pytest.mark.parametrize(
    ("annotations", "reason", "words"),
    [
        ({"http01_responder": "standing"}, Reason.RESPONDER_NOT_INSTALLED, "offers shared[.]"),
        ({"http01_responder": "pod"}, Reason.RESPONDER_NOT_INSTALLED, "add pod to"),
        ({"http01_responder": "sharde"}, Reason.INVALID_SETTING, "pod, shared or standing"),
        (
            {"http01_responder": "shared", "http01_external_responder": "true"},
            Reason.INVALID_SETTING,
            "http01-external-responder",
        ),
    ],
)
def test_any_other_way_is_refused_with_the_cause(annotations, reason, words):
    with pytest.raises(Fault, match=words) as refusal:
        Ways(Way.SHARED).choose(asked(**annotations))
    assert refusal.value.reason is reason


POLICY = {
    "a listed name": ("shop", "shop.test", True),
    "any depth below a wildcard": ("web", "a.b.shop.test", True),
    "an address in another spelling": ("shop", "2001:db8:0::1", True),
    "a name open to every namespace": ("other", "x.apps.test", True),
    "a namespace that may prove all": ("ops", "bank.test", True),
    "the base of a wildcard": ("other", "apps.test", False),
    "a name that only ends alike": ("shop", "evilshop.test", False),
    "another namespace's name": ("other", "shop.test", False),
    "a name of one grant with a namespace of another": ("shop", "bank.test", False),
    "what is no name": ("ops", "a b", False),
}


@pytest.mark.parametrize(("namespace", "name", "allowed"), POLICY.values(), ids=list(POLICY))
def test_the_standing_route_is_only_for_granted_names(namespace, name, allowed):
    assert (EVERY_WAY.refusal(Way.STANDING, namespace, name) is None) is allowed
    assert Ways(Way.STANDING).refusal(Way.STANDING, namespace, name).reason == "StandingNotAllowed"
    assert Ways(Way.SHARED).refusal(Way.SHARED, namespace, name) is None


def journal(way, bridge=None, **changes):
    entry = ResponderEntry(way, token_key(way, "shop.test", "t"), "t.k", bridge)
    whose = (1, "i", Source.NATIVE, "shop", "c", "u", Type.HTTP01, "shop.test")
    return replace(
        Journal(*whose, Phase.PRESENTING, http01=Http01Entry(responder=entry)), **changes
    )


BRIDGE = Bridge("bridge")
CLAIMS = {
    "a granted name": (journal(Way.STANDING), EVERY_WAY, True, False),
    "a grant that was taken back": (journal(Way.STANDING), Ways(Way.STANDING), False, False),
    "a shared one": (journal(Way.SHARED, BRIDGE), EVERY_WAY, True, True),
    "one that has ended": (
        journal(Way.SHARED, BRIDGE, phase=Phase.CLEANING),
        EVERY_WAY,
        False,
        True,
    ),
    "a way that was removed": (journal(Way.SHARED, BRIDGE), Ways(), False, True),
    "a pod's": (journal(Way.SHARED, http01=Http01Entry()), EVERY_WAY, False, False),
    "no Lease": (None, EVERY_WAY, False, False),
}


@pytest.mark.parametrize(("entry", "ways", "token", "bridge"), CLAIMS.values(), ids=list(CLAIMS))
def test_what_a_journal_has_of_the_responder(entry, ways, token, bridge):
    assert tuple(map(bool, claims_of(entry, ways))) == (token, bridge)


LARGE = {f"k{number}": "a" * 500 for number in range(200)}
PAGES = {
    "what is in place is left alone": ({"0": {"a": "1"}}, {"a": "1"}, {}),
    "many changes take one write": (
        {"0": {"a": "1"}, "1": {}},
        {"b": "2", "c": "3"},
        {"0": {"a": None, "b": "2", "c": "3"}},
    ),
    "another answer takes the key": ({"0": {"a": "1"}}, {"a": "2"}, {"0": {"a": "2"}}),
    "a copy goes": ({"0": {"a": "1"}, "1": {"a": "1"}}, {"a": "1"}, {"1": {"a": None}}),
    "a large page gets no more": (
        {"0": LARGE, "1": {}},
        LARGE | {"a": "1"},
        {"1": {"a": "1"}},
    ),
    "with no page nothing is written": ({}, {"a": "1"}, {}),
}


@pytest.mark.parametrize(("pages", "wanted", "patches"), PAGES.values(), ids=list(PAGES))
def test_plan_pages(pages, wanted, patches):
    assert plan_pages(pages, wanted) == patches


@pytest.mark.parametrize(
    ("source", "answer"), [(Source.NATIVE, "first"), (Source.CERT_MANAGER, "second")]
)
def test_only_cert_managers_answer_displaces_one_that_is_served(source, answer):
    rivals = [Bid("second", "b", source), Bid("first", "a", Source.NATIVE)]
    assert allot({"0": {"key": "first"}}, {"key": rivals}) == {"key": answer}


def test_the_pages_take_24000_tokens_and_never_outgrow_a_config_map():
    wanted = {f"{number:032}": "a" * 87 for number in range(30_000)}
    pages = {name: {} for name in TOKEN_PAGES}
    while patches := plan_pages(pages, wanted):
        for name, patch in patches.items():
            pages[name] |= patch

    assert 24_000 < sum(map(len, pages.values())) < len(wanted)
    assert max(len(page) * (32 + 87) for page in pages.values()) < 2**20
