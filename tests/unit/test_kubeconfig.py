"""A kubeconfig means what it means to kubectl, or is refused in one line."""

import base64
import json
import sys
import time

import pytest
import yaml

from solvers.kube.connection import load_credentials
from solvers.kube.errors import ConfigUnusable

EXEC = {"apiVersion": "client.authentication.k8s.io/v1", "command": sys.executable}
PLUGIN = """
import json, os, sys
print("Enter your code:", file=sys.stderr)
spec = json.loads(os.environ["KUBERNETES_EXEC_INFO"])["spec"]
print(json.dumps({"status": {"token": f"{os.environ['WHO']} {spec['cluster']['server']}"}}))
"""


def write(path, name="one", user=None, cluster=None):
    path.parent.mkdir(exist_ok=True)
    context = {"cluster": name, "user": "me", "namespace": name}
    config = {
        "current-context": name,
        "contexts": [{"name": name, "context": context}],
        "clusters": [
            {"name": name, "cluster": {"server": f"https://{name}.test"} | (cluster or {})}
        ],
        "users": [{"name": "me", "user": user or {"token": name}}],
    }
    path.write_text(yaml.safe_dump(config))
    return str(path)


def oidc(expiry):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": expiry}).encode()).decode()
    config = {"id-token": f"head.{claims.rstrip('=')}.MARKER", "refresh-token": "MARKER"}
    return {"auth-provider": {"name": "oidc", "config": config}}


async def test_the_first_file_that_sets_a_thing_wins(tmp_path, monkeypatch):
    (tmp_path / "empty").touch()
    files = [write(tmp_path / name, name) for name in ("staging", "production")]
    monkeypatch.setenv("KUBECONFIG", ":".join([f"{tmp_path}/empty", f"{tmp_path}/no", "", *files]))

    first, second = await load_credentials(None), await load_credentials(None, "production")

    assert (first.server, first.namespace) == ("https://staging.test", "staging")
    assert second.server == "https://production.test"
    assert (await second.headers())["Authorization"] == "Bearer staging"


async def test_a_path_is_relative_to_its_file_and_a_new_login_keeps_the_context(tmp_path):
    path = write(tmp_path / "deep/config", user={"tokenFile": "token"})
    (tmp_path / "deep/token").write_text("old\n")
    credentials = await load_credentials(path)
    assert (await credentials.headers())["Authorization"] == "Bearer old"

    write(tmp_path / "deep/config", "other")
    with pytest.raises(ConfigUnusable, match="no context named 'one'"):
        await credentials.renew()


async def test_a_plugins_prompt_is_shown(tmp_path, capfd):
    plugin = EXEC | {"args": ["-c", PLUGIN], "provideClusterInfo": True}
    plugin["env"] = [{"name": "WHO", "value": "me"}]
    credentials = await load_credentials(write(tmp_path / "config", user={"exec": plugin}))
    assert (await credentials.headers())["Authorization"] == "Bearer me https://one.test"
    assert "Enter your code:" in capfd.readouterr().err


async def test_a_current_oidc_token_is_used(tmp_path):
    credentials = await load_credentials(write(tmp_path / "config", user=oidc(time.time() + 99)))
    assert (await credentials.headers())["Authorization"].startswith("Bearer head.")


REFUSED = {
    "refreshing one is not supported": {"user": oidc(1)},
    "auth-provider is not supported": {"user": {"auth-provider": {"name": "azure"}}},
    "SOCKS is not supported": {"cluster": {"proxy-url": "socks5://me:MARKER@localhost:1080"}},
    "cannot be run.*Install it": {
        "user": {"exec": EXEC | {"command": "./absent", "installHint": "Install\nit."}}
    },
    "exit code 3": {"user": {"exec": EXEC | {"args": ["-c", "exit(3)"]}}},
    "no ExecCredential": {"user": {"exec": EXEC | {"args": ["-c", "print('MARKER')"]}}},
    "needs a terminal": {"user": {"exec": EXEC | {"interactiveMode": "Always"}}},
    "missing required field `apiVersion`": {"user": {"exec": {"command": "login"}}},
    "holds no PEM": {"cluster": {"certificate-authority-data": "TUFSS0VS"}},
    "not a PEM pair": {"user": {"client-certificate-data": "TUFSS0VS"}},
    "absent": {"user": {"tokenFile": "absent"}},
    "has no server": {"cluster": {"server": None}},
    "token must be text": {"user": {"token": ["MARKER"]}},
    "proxy-url must be text": {"cluster": {"proxy-url": 1080}},
    "must be true or false, without quotes": {"cluster": {"insecure-skip-tls-verify": "false"}},
    "server is not a URL": {"cluster": {"server": "https://[one"}},
}


@pytest.mark.parametrize(("words", "parts"), REFUSED.items(), ids=list(REFUSED))
async def test_what_cannot_be_used_is_named_in_one_line(tmp_path, words, parts):
    with pytest.raises(ConfigUnusable, match=words) as error:
        await load_credentials(write(tmp_path / "config", **parts))
    assert str(error.value).isprintable() and "MARKER" not in str(error.value)


@pytest.mark.parametrize(
    "text", [b"", b"MARKER", b"[1]", b"a: [MARKER", b"\xff\x00", b"clusters: 1", b"users: [{}]"]
)
async def test_a_broken_file_is_named_and_not_quoted(tmp_path, text):
    (tmp_path / "broken").write_bytes(text)
    with pytest.raises(ConfigUnusable, match="broken: it ") as error:
        await load_credentials(str(tmp_path / "broken"))
    assert "MARKER" not in str(error.value)


async def test_a_mistake_in_the_yaml_is_named_with_its_line(tmp_path):
    (tmp_path / "config").write_text("users:\n- name: me\n\tuser: MARKER\n")
    with pytest.raises(ConfigUnusable, match="not valid YAML at line 3"):
        await load_credentials(str(tmp_path / "config"))
