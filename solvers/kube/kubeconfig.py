"""Kubeconfig files, merged as kubectl merges them: the first file that sets a thing wins."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import yaml

Section = dict[str, Any]

_FILE_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_TEXT_FIELDS = ("server", "proxy-url", "tls-server-name", "token", "username", *_FILE_FIELDS)


class _Entry(msgspec.Struct):
    name: str | int
    cluster: Section | None = None
    user: Section | None = None
    context: Section | None = None


class _File(msgspec.Struct, rename="kebab"):
    current_context: str | int | None = None
    clusters: list[_Entry] | None = None
    users: list[_Entry] | None = None
    contexts: list[_Entry] | None = None


class Selection(NamedTuple):
    """One context's parts, with absolute paths and without empty fields."""

    cluster: Section
    user: Section
    namespace: str
    context: str


def select(paths: str, context_name: str | None) -> Selection:
    """`paths` is a list as in $KUBECONFIG. Raises ValueError or OSError with the cause."""
    listed = [Path(path).expanduser().absolute() for path in paths.split(os.pathsep) if path]
    if not (present := [path for path in listed if path.exists()]):
        raise ValueError("there is no such file")
    sections: dict[tuple[str, str], Section] = {}
    for path in present:
        file = _read(path, f"{path.name} " if len(listed) > 1 else "it ")
        context_name = context_name or str(file.current_context or "")
        for kind in ("cluster", "user", "context"):
            for entry in getattr(file, f"{kind}s") or ():
                section = _anchored(getattr(entry, kind) or {}, path.parent)
                sections.setdefault((kind, str(entry.name)), section)

    def named(kind: str, name: object) -> Section:
        if (kind, str(name)) not in sections:
            raise ValueError(f"it has no {kind} named {name!r}")
        return sections[kind, str(name)]

    if not context_name:
        raise ValueError("it sets no current-context")
    context = named("context", context_name)
    cluster = named("cluster", context.get("cluster", ""))
    if "server" not in cluster:
        raise ValueError(f"its cluster {context['cluster']!r} has no server")
    user = sections.get(("user", str(context.get("user", ""))), {})
    return Selection(cluster, user, str(context.get("namespace", "default")), context_name)


def _read(path: Path, subject: str) -> _File:
    try:
        return msgspec.convert(yaml.safe_load(path.read_bytes()) or {}, _File)
    except (yaml.YAMLError, RecursionError) as error:
        # The error quotes the line, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise ValueError(f"{subject}is not valid YAML{where}") from None
    except msgspec.ValidationError as error:
        raise ValueError(f"{subject}is not a kubeconfig ({error})") from None


def _anchored(section: Section, folder: Path) -> Section:
    """A path is relative to the file that names it."""
    section = {name: value for name, value in section.items() if value not in (None, "")}
    for name, value in section.items():
        if (name in _TEXT_FIELDS or str(name).endswith("-data")) and not isinstance(value, str):
            raise ValueError(f"its {name} must be text")
        # The library would take "false", as any text, for true.
        if name == "insecure-skip-tls-verify" and not isinstance(value, bool):
            raise ValueError(f"its {name} must be true or false, without quotes")
        if name in _FILE_FIELDS:
            section[name] = str(folder / value)
    plugin = section.get("exec")
    if isinstance(plugin, dict) and os.sep in str(plugin.get("command")):
        section["exec"] = plugin | {"command": str(folder / plugin["command"])}
    return section
