import msgspec
import pytest

from solvers import dns01
from solvers.model.issuer import Issuer
from solvers.model.journal import Dns01Entry
from solvers.model.reasons import Fault
from solvers.model.settings import Settings
from solvers.rules.provider_choice import read_choice, read_dns01_settings

INSTALL = Settings("solver", "solver", dns01_nameservers=("192.0.2.1",))


def issuer(kind="Issuer", **options):
    return Issuer(
        kind, "ca", "team", {f"dns01-{k.replace('_', '-')}": v for k, v in options.items()}
    )


def webhook(**fields):
    return {"webhook": {"groupName": "acme.example.test", "solverName": "dns"} | fields}


def test_every_annotation_overrides_the_install():
    chosen = issuer(
        ttl="2m",
        settle_time="45",
        first_check_delay="1.5s",
        nameservers="192.0.2.2:54, https://dns.example.test/q",
        recursive_only="True",
        zone="Example.Test.",
    )
    assert read_dns01_settings({"cnameStrategy": "Follow"}, chosen, INSTALL) == dns01.Dns01Settings(
        ("192.0.2.2:54", "https://dns.example.test/q"), True, True, "example.test", 120, 45, 1.5
    )


def test_a_solvers_own_name_servers_win_and_turn_the_direct_check_off():
    block = {"nameservers": ["192.0.2.3:53"]}
    settings = read_dns01_settings(block, issuer(nameservers="192.0.2.2"), INSTALL)
    assert (settings.nameservers, settings.recursive_only) == (("192.0.2.3:53",), True)


@pytest.mark.parametrize(
    ("option", "text"),
    [
        ("ttl", "-1"),
        ("ttl", "25h"),
        ("settle_time", "nan"),
        ("recursive_only", "yes"),
        ("zone", "a b"),
        ("nameservers", ",".join(["192.0.2.1"] * 17)),
        ("setle_time", "1s"),
    ],
)
def test_a_bad_annotation_is_refused_by_name(option, text):
    with pytest.raises(Fault, match=f"InvalidSetting: .*dns01-{option.replace('_', '-')} on "):
        read_dns01_settings({}, issuer(**{option: text}), INSTALL)


@pytest.mark.parametrize(
    ("block", "words"),
    [
        ({}, "names no provider"),
        ({"route53": {}, "rfc2136": {}}, "names rfc2136 and route53"),
        ({"route53": {}, "later": 1}, "dns01.later"),
        ({"route53": "text"}, "must be an object"),
        (webhook(config="x" * 70_000), "bytes at most"),
        (webhook(command="sh"), "webhook.command"),
        (webhook(groupName="../api"), "groupName"),
        (webhook(solverName="a?b=c"), "solverName"),
        (webhook(solverName=".."), "solverName"),
    ],
)
def test_a_solver_that_cannot_be_used_is_refused_by_name(block, words):
    with pytest.raises(Fault, match=words):
        read_choice(block, issuer())


def test_issuers_share_slots_when_they_name_one_server_through_different_secrets():
    def realm(host, secret):
        block = {"acmeDNS": {"host": host, "accountSecretRef": {"name": secret, "key": "k"}}}
        return read_choice(block, issuer()).realm

    assert realm("https://a", "one") == realm("https://a", "two") != realm("https://b", "one")


def test_the_stored_form_of_an_entry_stays_readable():
    stored = (
        b'{"choice":{"provider":"dns","config":{"a":1},"namespace":"team","namespaced":true,'
        b'"webhookGroup":"acme.example.test","oneAtATime":true},'
        b'"record":{"origin":"_acme-challenge.a.test","name":"b.test","zone":"test","value":"v",'
        b'"ttl":60,"slot":"b.test","older":["o"]},"nameservers":["192.0.2.1"],'
        b'"recursiveOnly":true,"followCnames":true,"unchecked":true,"inDoubt":true,"cachedFor":9.0}'
    )
    entry = msgspec.json.decode(stored, type=Dns01Entry)
    assert entry.choice == read_choice(webhook(config={"a": 1}), issuer())
    assert msgspec.json.encode(entry) == stored


def test_a_webhooks_solver_name_is_called_in_lower_case():
    assert read_choice(webhook(solverName="MyDNS"), issuer()).provider == "mydns"
