"""Whatever a tenant writes, a built-in provider takes it or names the fault. Nothing is sent."""

import json
import random
from contextlib import suppress

import pytest

from providers import AmbientCredentialsDenied, ConfigError, Context, Secret, TxtRecord
from providers.builtin.acmedns import AcmeDns, AcmeDnsConfig
from providers.host import registry
from providers.host.binding import config_type, from_issuer, secret_refs

HUSH = "aHVudGVyMi1odW50ZXIy"
REF = {"name": "dns", "key": "key"}
ACCOUNT = {"username": "u", "password": HUSH, "subdomain": "s", "fulldomain": "s.auth.test"}
FILE = {"example.test": ACCOUNT, "*.other.test": ACCOUNT | {"allowfrom": []}}
KEY_FILE = {"type": "service_account", "client_email": "a@b.test", "private_key": HUSH}
ODD_TEXTS = ["", " ", ".", "..", "a/b", "\0", "\n", "é", "\\", "[", "x" * 300, "a:99999", "a:b"]
ODD_TEXTS += ["\\999", "http://", "http://[", "http://xn--a", "http://a:b", "arn:", "::1%"]
ODD = [*ODD_TEXTS, None, True, 0, 1.5, 10**30, [], [[]], {}, {"": {}}, {"file": "/"}, REF]

SOUND = {
    "acmedns": ({"host": "https://auth.test", "accountSecretRef": REF}, FILE),
    "akamai": (
        {"serviceConsumerDomain": "a.akamaiapis.net"}
        | {f"{name}SecretRef": REF for name in ("clientToken", "clientSecret", "accessToken")},
        HUSH,
    ),
    "azuredns": (
        dict.fromkeys(["subscriptionID", "resourceGroupName", "clientID", "tenantID"], "a")
        | {"clientSecretSecretRef": REF, "hostedZoneName": "a", "environment": "", "zoneType": ""},
        HUSH,
    ),
    "clouddns": ({"project": "a", "hostedZoneName": "", "serviceAccountSecretRef": REF}, KEY_FILE),
    "cloudflare": ({"email": "a@b.test", "apiKeySecretRef": REF}, HUSH),
    "digitalocean": ({"tokenSecretRef": REF}, HUSH),
    "httpreq": ({"endpoint": "https://a.test", "username": "a", "passwordSecretRef": REF}, HUSH),
    "rfc2136": (
        {"nameserver": "ns.test", "tsigKeyName": "a", "tsigSecretSecretRef": REF}
        | {"tsigAlgorithm": "", "protocol": ""},
        HUSH,
    ),
    "route53": (
        {"accessKeyID": "a", "secretAccessKeySecretRef": REF, "region": "", "hostedZoneID": ""}
        | {"role": "arn:aws:iam::1:role/a"}
        | {"auth": {"kubernetes": {"serviceAccountRef": {"name": "a", "audiences": ["b"]}}}},
        HUSH,
    ),
}


def spoilt(value, chance):
    """A copy with one member replaced, dropped or renamed, at any depth."""
    if not isinstance(value, dict) or not value or chance.random() < 0.05:
        return chance.choice(ODD)
    key = chance.choice(list(value))
    rest = {name: member for name, member in value.items() if name != key}
    renamed = {chance.choice(ODD_TEXTS): value[key]}
    return rest | chance.choice([{}, renamed, *[{key: spoilt(value[key], chance)}] * 6])


def as_text(secret):
    return secret if isinstance(secret, str) else json.dumps(secret)


@pytest.mark.parametrize("name", SOUND)
def test_spoilt_settings_are_taken_or_refused_without_showing_the_secret(name):
    provider, chance, refusals = registry.find(name).load(), random.Random(name), set()
    kind, context = config_type(provider), Context(service_account_token=lambda *_: "token")
    for _ in range(400):
        settings, secret = SOUND[name]
        if chance.random() < 0.8:
            settings = spoilt(settings, chance)
        else:
            secret = spoilt(secret, chance)
        try:
            values = dict.fromkeys(secret_refs(kind, settings), as_text(secret))
            provider(from_issuer(kind, settings, values), context)
        except (ConfigError, AmbientCredentialsDenied) as error:
            refusals.add(str(error))
    assert len(refusals) > 5
    assert [text for text in refusals if HUSH in text] == []


def test_a_spoilt_account_file_gives_a_printable_name_or_a_config_error():
    chance, targets = random.Random(0), set()
    record = TxtRecord("_acme-challenge.example.test", "value", domain="example.test")
    for _ in range(2000):
        text = as_text(spoilt(chance.choice([FILE, ACCOUNT]), chance))
        if chance.random() < 0.3:
            at = chance.randrange(len(text) + 1)
            text = text[:at] + chance.choice([*'{}[]",:\\', "\\ud800", ""]) + text[at + 1 :]
        with suppress(ConfigError):
            config = AcmeDnsConfig("https://auth.test", Secret(text))
            targets.add(AcmeDns(config, Context()).delegation(record))
    assert ACCOUNT["fulldomain"] in targets
    assert all(
        target.isascii() and target.isprintable() and " " not in target for target in targets
    )
