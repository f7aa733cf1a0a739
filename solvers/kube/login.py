"""The ways of logging in that kubernetes-asyncio has otherwise than kubectl.

It hides a plugin's prompts, and it refreshes an OIDC token without verifying the server and then
drops the new refresh token, which logs the user out of kubectl too.
"""

import asyncio
import base64
import os
import time
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

import msgspec

from solvers.kube.kubeconfig import Section, Selection

_OWN_CREDENTIALS = {"token", "tokenFile", "username", "client-key", "client-key-data"}


class _Variable(msgspec.Struct):
    name: str
    value: str


class _Plugin(msgspec.Struct, rename="camel"):
    api_version: str
    command: str
    args: list[str] | None = None
    env: list[_Variable] | None = None
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: Literal["Never", "IfAvailable", "Always"] = "IfAvailable"


class _Granted(msgspec.Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""


class _ExecCredential(msgspec.Struct):
    status: _Granted


class _Claims(msgspec.Struct):
    exp: float


class _Impersonation(msgspec.Struct):
    user: str = msgspec.field(default="", name="as")
    uid: str = msgspec.field(default="", name="as-uid")
    groups: list[str] = msgspec.field(default=[], name="as-groups")
    extra: dict[str, list[str]] = msgspec.field(default={}, name="as-user-extra")


async def logged_in(selection: Selection) -> Section:
    """The user, with a token or certificate in place of its plugin. Raises ValueError."""
    user = dict(selection.user)
    if (plugin := user.pop("exec", None)) and not user.keys() & _OWN_CREDENTIALS:
        user |= await _run(msgspec.convert(plugin, _Plugin), selection.cluster)
    match user.get("auth-provider"):
        case None | {"name": "gcp"}:
            pass
        case {"name": "oidc", "config": {"id-token": str(token)}} if _is_current(token):
            user |= {"token": token, "auth-provider": {}}
        case {"name": "oidc"}:
            raise ValueError(
                "its OIDC id-token has expired, and refreshing one is not supported; "
                "run any kubectl command to refresh it"
            )
        case _:
            raise ValueError("its auth-provider is not supported; use an exec plugin")
    return user


def impersonation(user: Section) -> list[tuple[str, str]]:
    """The headers for `as` and its siblings."""
    wanted = msgspec.convert(user, _Impersonation)
    headers = [("Impersonate-User", wanted.user), ("Impersonate-Uid", wanted.uid)]
    headers += [("Impersonate-Group", group) for group in wanted.groups]
    for key, values in wanted.extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    return [header for header in headers if header[1]]


def _is_current(token: str) -> bool:
    try:
        _, claims, _ = token.split(".")
        expiry = msgspec.json.decode(base64.urlsafe_b64decode(claims + "=="), type=_Claims).exp
    except ValueError:
        return False
    return expiry > time.time()


async def _run(plugin: _Plugin, cluster: Section) -> Section:
    subject = f"its login plugin {plugin.command}"
    interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    if plugin.interactive_mode == "Always" and not interactive:
        raise ValueError(f"{subject} needs a terminal")
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(cluster)
    info = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    environment = os.environ | {variable.name: variable.value for variable in plugin.env or ()}
    try:
        # Its standard error stays ours, since that is where it asks for a password or a code.
        process = await asyncio.create_subprocess_exec(
            plugin.command,
            *plugin.args or (),
            env=environment | {"KUBERNETES_EXEC_INFO": msgspec.json.encode(info).decode()},
            stdin=None if interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
        )
    except OSError as error:
        hint = " ".join(plugin.install_hint.split())
        raise ValueError(
            f"{subject} cannot be run ({error.strerror}). {hint}".strip(". ")
        ) from None
    output, _ = await process.communicate()
    if process.returncode:
        raise ValueError(f"{subject} failed with exit code {process.returncode}")
    try:
        granted = msgspec.json.decode(output, type=_ExecCredential).status
    except msgspec.DecodeError:
        granted = _Granted()
    fields = {
        "token": granted.token,
        "client-certificate-data": _base64(granted.client_certificate_data.encode()),
        "client-key-data": _base64(granted.client_key_data.encode()),
    }
    if not any(fields.values()):
        raise ValueError(f"{subject} printed no ExecCredential with a token or a certificate")
    return {name: value for name, value in fields.items() if value}


def _cluster_info(cluster: Section) -> Section:
    info = dict(cluster)
    if path := info.pop("certificate-authority", None):
        info.setdefault("certificate-authority-data", _base64(Path(path).read_bytes()))
    for extension in info.pop("extensions", ()):
        if extension["name"] == "client.authentication.k8s.io/exec":
            info["config"] = extension["extension"]
    return info


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
