"""dns-lexicon's providers as plugins, named `lexicon-<name>`.

lexicon blocks, seldom sets a timeout and reads its environment. So it is never imported here: each
call runs in a process of its own, with a deadline and with nothing of ours to find.
"""

import asyncio
import base64
import contextlib
import dataclasses
import functools
import importlib.util
import json
import os
import re
import sys
import types
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import msgspec

from providers.api import Capabilities, Config, ConfigT, Context, Provider, Secret, TxtRecord
from providers.builtin.lexicon.offered import (
    DEFAULTS,
    NOT_OFFERED,
    OFFERED,
    REQUIRED,
    VALUES_PER_NAME,
    OptionKind,
    options_of,
)
from providers.builtin.lexicon.turns import Turns
from providers.errors import (
    ConfigError,
    CredentialsRefused,
    ProviderError,
    ProviderTimeout,
    ProviderUnavailable,
    RecordRejected,
    Throttled,
    ZoneNotFound,
)

PREFIX = "lexicon-"
DEADLINE_SECONDS = 50

_HOST = r"(?:[A-Za-z0-9._-]{1,253}|\[[0-9A-Fa-f:.]{2,45}\])(?::[0-9]{1,5})?"
_SHAPES = {
    OptionKind.URL: (
        rf"https?://{_HOST}(?:/[\w./~-]{{0,500}})?",
        "an http or https URL with no query",
    ),
    OptionKind.HOST: (_HOST, "a host name with an optional port"),
    OptionKind.WORD: (r"\w[\w.()-]{0,252}", "letters, digits and . _ - ( ) only"),
    OptionKind.TEXT: (r"[^\x00-\x1f\x7f]{1,500}", "one line of at most 500 characters"),
}
_TYPES = {OptionKind.SECRET: Secret, OptionKind.KEY_FILE: Secret, OptionKind.FLAG: bool}
# How to reach the network is the operator's to say. The rest of the environment may be credentials.
_INHERITED = re.compile(r"(?i:(?:https?|no)_proxy)|SSL_CERT_(?:FILE|DIR)|REQUESTS_CA_BUNDLE")
_ERRORS = {
    error.__name__: error
    for error in (
        ConfigError,
        CredentialsRefused,
        ProviderUnavailable,
        RecordRejected,
        Throttled,
        ZoneNotFound,
    )
}


class _WorkerAnswer(msgspec.Struct):
    error: str = ""
    message: str = ""


class Lexicon(Provider[ConfigT]):
    lexicon_name: ClassVar[str]
    turns: ClassVar[Turns]
    # Nothing is known about these services' limits or their speed, so both are cautious.
    capabilities = Capabilities(batch_size=4, calls_per_second=0.5, settle_seconds=60, ttl=300)

    def __init__(self, config: ConfigT, context: Context) -> None:
        super().__init__(config, context)
        self._options = _checked_options(self.lexicon_name, config)

    async def add(self, zone: str, records: Sequence[TxtRecord]) -> None:
        await self._run(zone, records, present=True)

    async def remove(self, zone: str, records: Sequence[TxtRecord]) -> None:
        await self._run(zone, records, present=False)

    async def _run(self, zone: str, records: Sequence[TxtRecord], *, present: bool) -> None:
        if not records:
            return
        name = self.lexicon_name
        order = {
            "provider": name,
            "options": self._options,
            "zone": zone,
            "ttl": min(record.ttl for record in records),
            "records": sorted({(record.name, record.value) for record in records}),
            "present": present,
            "deadline": DEADLINE_SECONDS,
        }
        # Issuers that hold copies of one credential take turns: lexicon has no compare-and-swap.
        turn = self.turns.take(self.context.tenant or self._options, (zone, self._options))
        try:
            async with asyncio.timeout(DEADLINE_SECONDS), turn:
                answer = await _run_worker(json.dumps(order).encode())
            outcome = msgspec.json.decode(answer, type=_WorkerAnswer)
        except TimeoutError:
            raise ProviderTimeout(
                f"{PREFIX}{name} did not finish in {DEADLINE_SECONDS} s and was stopped."
            ) from None
        except msgspec.DecodeError:
            raise ProviderError(f"The process for {PREFIX}{name} ended with no answer.") from None
        if outcome.error:
            raise _ERRORS.get(outcome.error, ProviderError)(f"{PREFIX}{name}: {outcome.message}")


def names() -> list[str]:
    """The providers on offer: none unless the `lexicon` extra is installed."""
    return [PREFIX + name for name in OFFERED] if importlib.util.find_spec("lexicon") else []


@functools.cache
def load(full_name: str) -> type[Provider[Any]]:
    """The provider class, with a config whose fields are lexicon's options in camelCase."""
    name = full_name.removeprefix(PREFIX)
    if name not in OFFERED:
        why = NOT_OFFERED.get(name, "`acme-solver providers list` shows those that are")
        raise ProviderUnavailable(f"{full_name} is not offered: {why}.")
    if not names():
        raise ProviderUnavailable(
            f"{full_name} needs the lexicon extra. Build the image with EXTRAS=lexicon, or run "
            "pip install '.[lexicon]' in acme-solver's source."
        )
    fields: list[Any] = []
    for option, kind in options_of(name).items():
        annotation = _TYPES.get(kind, str)
        if option in REQUIRED.get(name, ()):
            fields.append((_attribute(option), annotation))
        else:
            fields.append((_attribute(option), annotation | None, None))
    config = msgspec.defstruct(f"{name}_config", fields, bases=(Config,), kw_only=True)
    body = {
        "lexicon_name": name,
        "turns": Turns(),
        "capabilities": dataclasses.replace(
            Lexicon.capabilities, values_per_name=VALUES_PER_NAME.get(name)
        ),
        "__doc__": f"{name}, through dns-lexicon.",
    }
    base = Lexicon[config]  # type: ignore[valid-type]
    return types.new_class(f"lexicon_{name}", (base,), exec_body=lambda space: space.update(body))


def _attribute(option: str) -> str:
    return option.replace("-", "_")


def _checked_options(name: str, config: Config) -> dict[str, object]:
    options: dict[str, object] = dict(DEFAULTS.get(name, {}))
    spelling = {field.name: field.encode_name for field in msgspec.structs.fields(config)}
    credentials = {}
    for option, kind in options_of(name).items():
        field, value = spelling[_attribute(option)], getattr(config, _attribute(option))
        if _TYPES.get(kind) is Secret:
            credentials[f"{field}SecretRef"] = value
        if isinstance(value, Secret):
            value = value.reveal().strip()
            if not value:
                raise ConfigError(f"{field} is empty.")
            if kind is OptionKind.KEY_FILE:
                value = "base64::" + base64.b64encode(value.encode()).decode()
        elif isinstance(value, str) and not re.fullmatch(_SHAPES[kind][0], value):
            raise ConfigError(f"{field} must be {_SHAPES[kind][1]}.")
        if value:
            options[option] = value
    if not any(credentials.values()):
        raise ConfigError(f"{PREFIX}{name} needs credentials: {', '.join(credentials)}.")
    return options


def worker_environment() -> dict[str, str]:
    return {
        **{key: value for key, value in os.environ.items() if _INHERITED.fullmatch(key)},
        # Its HTTP libraries know Go's `*.example.com` only as `.example.com`.
        **{k: v.replace("*.", ".") for k, v in os.environ.items() if k.lower() == "no_proxy"},
        "PYTHONPATH": os.pathsep.join(path for path in sys.path if Path(path).is_absolute()),
        # Unset, it would be looked up, and ~/.netrc, ~/.aws and ~/.oci found.
        "HOME": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
    }


async def _run_worker(order: bytes) -> bytes:
    process = await asyncio.create_subprocess_exec(
        sys.executable,
        "-P",
        Path(__file__).with_name("worker.py"),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        # lexicon logs requests and answers, credentials included.
        stderr=asyncio.subprocess.DEVNULL,
        env=worker_environment(),
        cwd="/",
    )
    try:
        return (await process.communicate(order))[0]
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.wait()
