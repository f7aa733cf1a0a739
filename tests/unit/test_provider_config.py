"""Binding what users write to a provider's typed config."""

from enum import Enum
from typing import Literal

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from providers import Config, ConfigError, Secret, SecretOrPlain
from providers.host.binding import SecretRef, from_issuer, from_standalone, secret_refs

HUSH = "hunter2-hunter2"
REF = {"name": "dns", "key": "token"}
VALUES = {SecretRef("dns", "token"): f"\ufeff{HUSH}\n".encode()}


class Colour(Enum):
    RED = "red"


class Login(Config):
    password: Secret


class Settings(Config):
    api_token: Secret
    key_id: SecretOrPlain | None = msgspec.field(default=None, name="keyID")
    port: int = 53
    mode: Literal["fast", "slow"] = "fast"
    colour: Colour | None = None
    logins: tuple[Login, ...] = ()
    extra: dict[str, object] = msgspec.field(default_factory=dict)
    loose: tuple[Secret, ...] = ()

    def __post_init__(self):
        if self.port == 0:
            raise ValueError(f"port 0 does not go with {self.api_token.reveal()}")


def issuer(**fields):
    return from_issuer(Settings, {"apiTokenSecretRef": REF} | fields, VALUES)


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


def test_references_are_listed_once_and_bound_at_any_depth():
    other = {"name": "other", "key": "pw"}
    written = {
        "apiTokenSecretRef": REF,
        "keyIDSecretRef": REF,
        "logins": [{"passwordSecretRef": other}],
    }
    refs = secret_refs(Settings, written)
    assert [(r.name, r.field) for r in refs] == [
        ("dns", "apiTokenSecretRef"),
        ("other", "logins[0].passwordSecretRef"),
    ]
    config = from_issuer(Settings, written, VALUES | {refs[1]: "second"})
    assert config == Settings(Secret(HUSH), SecretOrPlain(HUSH), logins=(Login(Secret("second")),))
    assert HUSH not in f"{config} {config!r}"


def test_an_empty_name_or_a_null_means_unset():
    config = issuer(keyIDSecretRef={"name": ""}, keyID=" AKIA1 ", port=None)
    assert (config.key_id.reveal(), config.port) == ("AKIA1", 53)


REFUSED = {
    "missing": ({"apiTokenSecretRef": {"name": ""}}, "apiTokenSecretRef is required"),
    "inline": ({"apiToken": HUSH}, "apiToken is a secret.*apiTokenSecretRef"),
    "inline in a list": ({"loose": [HUSH]}, r"loose\[0\]"),
    "inline and nested": ({"logins": [{"password": HUSH}]}, r"logins\[0\].password is a secret"),
    "a file from a tenant": ({"apiToken": {"file": "token"}}, "apiToken is a secret"),
    "a variable from a tenant": ({"keyID": {"env": "HOME"}}, "keyID must be a string"),
    "both forms": ({"keyID": HUSH, "keyIDSecretRef": REF}, "keyID or keyIDSecretRef, not both"),
    "another namespace": ({"keyIDSecretRef": REF | {"namespace": "x"}}, "keyIDSecretRef must be"),
    "a path as name": ({"keyIDSecretRef": REF | {"name": "../x"}}, "keyIDSecretRef.name"),
    "no key": ({"keyIDSecretRef": {"name": "dns"}}, "keyIDSecretRef.key"),
    "absent key": ({"keyIDSecretRef": REF | {"key": "id"}}, "Secret dns has no key id"),
    "misspelt": ({"prot": HUSH}, "prot is not a setting.*Did you mean port"),
    "wrong type": ({"port": HUSH}, "port: Expected `int`"),
    "wrong choice": ({"mode": HUSH}, "mode must be one of fast, slow"),
    "wrong member": ({"colour": "my-other-secret"}, r"colour: Invalid enum value\.$"),
    "the provider's own check": ({"port": 0}, "port 0 does not go with <secret>"),
    "too deep": ({"extra": nested(20)}, "deeper than 16"),
    "too big": ({"extra": {"a": "x" * 70_000}}, "over 65536 bytes"),
}


@pytest.mark.parametrize(("fields", "complaint"), REFUSED.values(), ids=list(REFUSED))
def test_an_error_names_the_field_and_no_value(fields, complaint):
    with pytest.raises(ConfigError, match=complaint) as caught:
        issuer(**fields)
    assert HUSH not in str(caught.value)


def test_standalone_secrets_come_from_variables_and_files(tmp_path, monkeypatch):
    monkeypatch.setenv("DNS_TOKEN", HUSH)
    (tmp_path / "id").write_text("AKIA1\n")
    written = {"apiToken": {"env": "DNS_TOKEN"}, "keyID": {"file": "id"}}
    assert from_standalone(Settings, written, tmp_path) == Settings(Secret(HUSH), Secret("AKIA1"))


@pytest.mark.parametrize(
    ("source", "content", "complaint"),
    [
        (HUSH, b"", 'cannot be inline.*env = "NAME"'),
        ({"env": "NO_SUCH_VARIABLE"}, b"", "NO_SUCH_VARIABLE is not set"),
        ({"env": "A", "file": "f"}, b"", "must be"),
        ({"file": "absent"}, b"", "cannot read absent"),
        ({"file": "f"}, b"\n", "empty"),
        ({"file": "f"}, b"\xff", "not UTF-8"),
        pytest.param({"file": "f"}, b"x" * (2**20 + 1), "over 1048576", id="huge"),
    ],
)
def test_a_bad_standalone_secret_is_explained(tmp_path, source, content, complaint):
    (tmp_path / "f").write_bytes(content)
    with pytest.raises(ConfigError, match=f"apiToken.*{complaint}"):
        from_standalone(Settings, {"apiToken": source}, tmp_path)


KEYS = st.sampled_from(["keyID", "keyIDSecretRef", "port", "mode", "logins", "name", "key", ""])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(["", "dns", "token", "\0"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.dictionaries(KEYS, JSON, max_size=2))
def test_any_json_binds_or_is_a_config_error(fields):
    try:
        assert issuer(**fields).api_token == Secret(HUSH)
    except ConfigError as error:
        assert HUSH not in str(error)
