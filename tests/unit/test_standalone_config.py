"""The config file, as people really save it."""

import json
import re

import josepy
import pytest
from click.testing import CliRunner
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from hypothesis import given, settings
from hypothesis import strategies as st

from solvers.cli import serve
from solvers.standalone.errors import SetupError
from solvers.standalone.server_config import load
from tests.standalone_rig import REPO, THUMBPRINT, in_process, manual_example

SAMPLE = manual_example("[zones.config]")
ZONE = '[[zones]]\nname = "a.test"\nprovider = "rfc2136"\n'
ACCOUNT = f'[[accounts]]\nthumbprint = "{THUMBPRINT}"\ndomains = "a.test"\n'


def read(folder, content, **flags):
    path = folder / "config.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load(path, flags)


def test_the_example_of_the_manual_means_what_it_says(tmp_path):
    config = read(tmp_path, SAMPLE)
    assert (config.api_listen, config.http_listen) == (("", 8090), ("", 80))
    assert config.tls_cert == tmp_path / "api.crt"
    assert config.thumbprints == {"shop.example.com": THUMBPRINT, "*.shop.example.com": THUMBPRINT}
    assert [(zone.name, zone.provider) for zone in config.zones] == [("example.com", "rfc2136")]


SAVED = {
    "a byte-order mark": SAMPLE.encode("utf-8-sig"),
    "Windows line ends": SAMPLE.replace("\n", "\r\n"),
    "old Mac line ends": SAMPLE.replace("\n", "\r"),
    "spaces around lines": SAMPLE.replace("\n", " \t\n  "),
    "spaces inside quotes": SAMPLE.replace('":8090"', '" :8090 "').replace('.com"', '.com "'),
    "capitals": SAMPLE.replace("api_listen", "API_LISTEN").replace("example", "Example"),
    "the flag's spelling": SAMPLE.replace("tls_", "tls-"),
    "camel case": SAMPLE.replace("tls_cert", "tlsCert"),
    "capital tables": SAMPLE.replace("zones", "Zones").replace("accounts", "ACCOUNTS"),
    "final dots": SAMPLE.replace('.com"', '.com."'),
}


@pytest.mark.parametrize("saved", SAVED.values(), ids=list(SAVED))
def test_a_file_means_the_same_however_it_was_saved(tmp_path, saved):
    assert read(tmp_path, saved) == read(tmp_path, SAMPLE)


MISTAKES = {
    "a misspelt key": ('\n\nhttp_lisen = ":80"', "line 3: http_lisen: .*closest is http_listen"),
    "a port alone": ("# Port\r\nhttp_listen = 80", "line 2: http_listen: expected HOST:PORT"),
    "a port too high": ('api_listen = ":65536"', "line 1: .*HOST:PORT"),
    "no quotes": ("\nwebroot = /srv", "line 2: .*double quotes"),
    "typographic quotes": ("webroot = \u201c/srv\u201d", "line 1: .*typographic"),
    "a no-break space": ('webroot\u00a0= "/srv"', "line 1: .*no-break"),
    "a capital True": ("redirect_to_https = True", "line 1: .*lower case"),
    "a pasted Markdown fence": ("```toml\n```", "line 1: .*Markdown"),
    "Latin-1": (b'\n# f\xfcr\nwebroot = "x"', "line 2: not UTF-8"),
    "UTF-16": (SAMPLE.encode("utf-16"), "line 1: not UTF-8"),
    "a key twice": ('webroot = "a"\nwebroot = "b"\n', "line 2: .*twice"),
    "a key in two spellings": ('webroot = "a"\nWebRoot = "b"', "line 2: .*twice"),
    "a duration in words": ('lifetime = "soon"', "line 1: lifetime: .*duration"),
    "no lifetime": ("lifetime = 0", "line 1: lifetime: expected from 1"),
    "single brackets": ('\n[zones]\nname = "a.test"', r"line 2: .*\[\[zones\]\]"),
    "a missing key": (
        ZONE + '[[zones]]\nname = "b.test"',
        r"line 4: zones\[2\]: provider is missing",
    ),
    "a zone twice": (ZONE + ZONE, "line 5: .*listed twice"),
    "a top key below a table": (ZONE + 'webroot = "x"', "line 4: .*above the first"),
    "a bad resolver": (ZONE + 'nameservers = ["a/b"]', "line 4: .*name server"),
    "a short thumbprint": (ACCOUNT.replace("Nzb", ""), "line 2: .*43 base64url"),
    "a domain of two accounts": (
        ACCOUNT + ACCOUNT.replace("Nzb", "abc"),
        "line 6: .*another account",
    ),
    "a store that is no URL": ('store = "mysql://a:hunter2@b"', "line 1: store: .*postgresql://"),
    "a password for a hash": ('[[clients]]\nname = "a"\npassword_sha256 = "x"', "line 3: .*64 hex"),
    "a built-in zone with no name servers": (
        ZONE.replace("rfc2136", "builtin"),
        "line 1: .*nameservers is missing",
    ),
    "half of TLS": ('tls_cert = "a"', "tls_cert and tls_key"),
    "deep nesting": ("a = " + "[" * 5000, "nested too deeply"),
    "a huge file": ("#" * 2_000_000, "larger than"),
}


@pytest.mark.parametrize(("content", "message"), MISTAKES.values(), ids=list(MISTAKES))
def test_a_mistake_is_named_with_its_line(tmp_path, content, message):
    with pytest.raises(SetupError, match=message):
        read(tmp_path, content)


AT_START = {
    "an unknown provider": (ZONE.replace("2136", "2163"), "line 3: .*Did you mean rfc2136"),
    "a missing field": (ZONE, "line 1: .*nameserver is required"),
    "a misspelt field": (ZONE + '[zones.config]\n\nnamserver = "x"', "line 6: .*mean nameserver"),
    "an inline secret": (
        ZONE + 'config.nameserver = "127.0.0.1"\nconfig.tsigSecret = "hunter2"',
        "line 5: .*cannot be inline",
    ),
    "a built-in zone with no port": (
        ZONE.replace("rfc2136", "builtin") + 'config.nameservers = ["ns.test"]',
        "Set dns_listen",
    ),
    "a missing webroot": ('webroot = "none"', "webroot .*none is not a folder"),
    "a missing certificate": ('tls_cert = "a.crt"\ntls_key = "a.key"', "Cannot load .*a.crt"),
}


@pytest.mark.parametrize(("content", "message"), AT_START.values(), ids=list(AT_START))
async def test_what_cannot_work_stops_the_start(tmp_path, content, message):
    with pytest.raises(SetupError, match=message) as caught:
        await in_process(tmp_path, content).__aenter__()
    assert "hunter2" not in str(caught.value)


WRAPPED = {
    "BIND key file": 'key "acme" {\n\talgorithm hmac-sha256;\n\tsecret "aHVudGVyMg==";\n};\n',
    "certbot credentials": "# Key\r\ndns_rfc2136_secret = aHVudGVyMg==\r\n",
}


@pytest.mark.parametrize("kind", WRAPPED)
async def test_another_programs_file_in_place_of_a_secret_is_named_for_what_it_is(tmp_path, kind):
    (tmp_path / "key").write_text(WRAPPED[kind])
    toml = ZONE + 'config.tsigSecret = { file = "key" }\nconfig.nameserver = "127.0.0.1"'
    with pytest.raises(SetupError, match=f"line 4: .*key is a {kind}") as caught:
        await in_process(tmp_path, toml).__aenter__()
    assert "aHVudGVyMg" not in str(caught.value)


async def test_the_fields_of_a_provider_may_be_in_any_case(tmp_path, monkeypatch):
    monkeypatch.setenv("TSIG", "c2VjcmV0")
    fields = 'NameServer = " 127.0.0.1 "\ntsig_key_name = "k"\nTSIG-secret = { Env = "TSIG" }'
    toml = ZONE.replace("rfc", "RFC") + "[zones.Config]\n" + fields
    async with in_process(tmp_path, toml) as server:
        assert "acme_solver_provider_calls" in await server.metrics()


def test_a_flag_beats_the_environment_which_beats_the_file(tmp_path, monkeypatch):
    seen = []

    async def note(config, _read_again):
        seen.append(config)

    monkeypatch.setattr(serve, "_serve", note)
    read(tmp_path, 'max_tokens = 1\nmax_records = 1\nlifetime = "1m"\nredirect_to_https = true')
    env = {"ACME_SOLVER_MAX_TOKENS": "2", "ACME_SOLVER_MAX_RECORDS": "2"}
    env["ACME_SOLVER_CONFIG"] = str(tmp_path / "config.toml")
    CliRunner().invoke(serve.command, ["--max-tokens=3"], env=env)
    CliRunner().invoke(serve.command, ["--no-redirect-to-https", "--http-listen=off"], env=env)
    assert (seen[0].max_tokens, seen[0].max_records, seen[0].lifetime) == (3, 2, 60)
    assert [(c.redirect_to_https, c.http_listen) for c in seen] == [(True, ("", 80)), (False, None)]
    assert "--lifetime: " in CliRunner().invoke(serve.command, ["--lifetime=x"]).stderr


def test_every_flag_is_a_key_of_the_file_and_in_the_manual():
    manual = (REPO / "docs/standalone.md").read_text()
    flags = {parameter.name for parameter in serve.command.params} - {"config"}
    assert flags == set(vars(load(None, {}))) - {"zones", "thumbprints", "clients", "file"}
    assert [flag for flag in flags if f"`{flag}`" not in manual] == []


KEYS = [*vars(load(None, {})), "accounts", "name", "provider", "config", "ttl", "domains"]
VALUES = st.recursive(
    st.booleans() | st.integers() | st.floats() | st.text(max_size=12) | st.just("~nobody-here/x"),
    lambda inner: st.lists(inner, max_size=2),
    max_leaves=3,
)
LINES = st.builds("{} = {}\n".format, st.sampled_from(KEYS), VALUES.map(json.dumps))


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.integers(0, 18), st.integers(0, 2), LINES.map(str.encode) | st.binary(max_size=8))
def test_any_edit_is_read_or_refused_with_its_line(tmp_path_factory, at, removed, inserted):
    lines = SAMPLE.encode().splitlines(keepends=True)
    lines[at : at + removed] = [inserted]
    try:
        read(tmp_path_factory.getbasetemp(), b"".join(lines))
    except SetupError as error:
        assert re.search(r"line \d+: |tls_cert and tls_key", str(error))
        assert str(error).isprintable()


@pytest.mark.parametrize("kind", ["RSA", ec.SECP256R1(), ec.SECP384R1(), ec.SECP521R1()])
def test_a_thumbprint_is_that_which_an_acme_library_computes(tmp_path, kind):
    if kind == "RSA":
        jwk = josepy.JWKRSA(key=(key := rsa.generate_private_key(65537, 2048)))
    else:
        jwk = josepy.JWKEC(key=(key := ec.generate_private_key(kind)))
    pem, path = serialization.Encoding.PEM, tmp_path / "account.key"
    for saved in (
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
        key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo),
        jwk.json_dumps().encode(),
    ):
        path.write_bytes(saved)
        printed = CliRunner().invoke(serve.thumbprint, [str(path)]).stdout
        assert printed.strip() == josepy.b64encode(jwk.thumbprint()).decode()
    path.write_text("[]")
    assert "not an unencrypted" in CliRunner().invoke(serve.thumbprint, [str(path)]).stderr
