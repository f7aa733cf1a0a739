"""The caller's side of the plugin API: any provider as async calls with a deadline.

Whatever a provider does, a call here ends in time and raises only the classes of
`providers.errors`, with a message that holds none of the config's secrets.
"""

import asyncio
import logging
import math
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from inspect import iscoroutinefunction
from pathlib import Path
from typing import Any

from providers import errors, limits
from providers.api import Config, Context, Provider, TxtRecord
from providers.errors import (
    ConfigError,
    ProviderError,
    ProviderTimeout,
    ProviderUnavailable,
    Throttled,
)
from providers.host import binding, registry
from providers.host.binding import SecretRef
from providers.host.isolation import Lane, Lanes
from providers.redact import Redactor

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _Caller:
    name: str
    lane: Lane
    timeout: float

    async def __call__(
        self, what: str, call: Callable[[], object], redactor: Redactor, blocking: bool = True
    ) -> Any:
        try:
            async with asyncio.timeout(self.timeout):
                outcome = await self.lane.run(call, blocking)
        except TimeoutError:
            raise ProviderTimeout(
                f"Provider {self.name} did not finish {what} within {self.timeout:g} s."
            ) from None
        if outcome.error is not None:
            translated = self._translate(outcome.error, what, redactor)
            if frames := _frames_of_bug(outcome.error, redactor):
                translated.add_note(frames)
                log.debug("%s\n%s", translated, frames)
            raise translated
        return outcome.value

    def _translate(self, error: BaseException, what: str, redactor: Redactor) -> ProviderError:
        """A new error with no link to the old, whose traceback and fields may hold secrets."""
        try:
            text = str(error)
        except Exception:
            text = ""
        if not isinstance(error, ProviderError):
            cause = f"{type(error).__name__}: {text}".removesuffix(": ")
            unknown = ProviderTimeout if isinstance(error, TimeoutError) else ProviderError
            return unknown(redactor.clean(f"Provider {self.name} failed in {what}: {cause}"))
        if isinstance(error, Throttled):
            return Throttled(redactor.clean(text), _seconds(getattr(error, "retry_after", None)))
        # A plugin's subclass could bring a reason that is not in the catalogue.
        known = next(cls for cls in type(error).__mro__ if cls.__module__ == errors.__name__)
        translated: ProviderError = known(redactor.clean(text))
        return translated


def _frames_of_bug(error: BaseException, redactor: Redactor) -> str:
    """Where an error that the provider did not mean came from. It shows no value."""
    bug = error.__cause__ if isinstance(error, ProviderUnavailable) else error
    if bug is None or isinstance(bug, ProviderError):
        return ""
    lines = ["Traceback (most recent call last):"]
    for frame in traceback.extract_tb(bug.__traceback__, -limits.TRACEBACK_FRAMES):
        lines.append(f'  File "{frame.filename}", line {frame.lineno}, in {frame.name}')
        lines.append(f"    {redactor.clean(frame.line or '')}")
    return "\n".join(lines)


def _seconds(value: object) -> float | None:
    if isinstance(value, int | float) and math.isfinite(value) and value >= 0:
        return min(value, limits.LONGEST_RETRY_AFTER)
    return None


class Client:
    """One configured provider."""

    def __init__(self, provider: Provider[Any], caller: _Caller, redactor: Redactor) -> None:
        self.name = caller.name
        self.capabilities = provider.capabilities
        self._provider, self._caller, self._redactor = provider, caller, redactor

    async def add(self, zone: str, records: Sequence[TxtRecord]) -> str | None:
        """Publish. A result is a change ID to ask `in_sync` about."""
        change_id = await self._call("add", zone, tuple(records))
        return change_id if isinstance(change_id, str) and self._has("in_sync") else None

    async def remove(self, zone: str, records: Sequence[TxtRecord]) -> None:
        await self._call("remove", zone, tuple(records))

    async def in_sync(self, zone: str, change_id: str) -> bool:
        return bool(await self._call("in_sync", zone, change_id))

    async def delegation(self, record: TxtRecord) -> str | None:
        target = await self._call("delegation", record) if self._has("delegation") else None
        return target.lower().rstrip(".") if isinstance(target, str) else None

    async def close(self) -> None:
        """Release connections. It never raises, and waits only briefly."""
        if self._has("close"):
            with suppress(ProviderError, TimeoutError):
                await asyncio.wait_for(self._call("close"), limits.CLOSE_TIMEOUT)

    def _has(self, method: str) -> bool:
        return getattr(type(self._provider), method) is not getattr(Provider, method)

    async def _call(self, method: str, *arguments: object) -> Any:
        bound = getattr(self._provider, method)
        blocking = not iscoroutinefunction(bound)
        return await self._caller(method, partial(bound, *arguments), self._redactor, blocking)


class Driver:
    """An imported provider, which opens a `Client` for each config."""

    def __init__(
        self, name: str, provider: type[Provider[Any]], lanes: Lanes, timeout: float
    ) -> None:
        self.name = name
        self.provider = provider
        self.capabilities = provider.capabilities
        self.config_type = binding.config_type(provider)
        self._lanes, self._timeout = lanes, timeout

    def secret_refs(self, settings: object) -> list[SecretRef]:
        """What to fetch for `open_issuer`. It runs none of the provider's code."""
        self._require_open_to_issuers()
        return binding.secret_refs(self.config_type, settings)

    async def open_issuer(
        self, settings: object, values: Mapping[SecretRef, str | bytes], context: Context
    ) -> Client:
        self._require_open_to_issuers()
        bind = partial(binding.from_issuer, self.config_type, settings, values)
        return await self._bind_and_open(bind, settings, context)

    async def open_standalone(
        self, settings: object, context: Context, base: Path = Path()
    ) -> Client:
        bind = partial(binding.from_standalone, self.config_type, settings, base)
        return await self._bind_and_open(bind, settings, context)

    async def open(self, config: Config, context: Context) -> Client:
        return await self._open(self._caller(config, context), config, context)

    def _require_open_to_issuers(self) -> None:
        if self.capabilities.standalone_only:
            raise ConfigError(
                f"Provider {self.name} works only in `acme-solver serve`. Run one, and reach it "
                "with the provider httpreq."
            )

    def _caller(self, settings: object, context: Context) -> _Caller:
        return _Caller(self.name, self._lanes.lane(context.tenant, repr(settings)), self._timeout)

    async def _bind_and_open(
        self, bind: Callable[[], Config], settings: object, context: Context
    ) -> Client:
        caller = self._caller(settings, context)
        return await self._open(caller, await caller("its config check", bind, Redactor()), context)

    async def _open(self, caller: _Caller, config: Config, context: Context) -> Client:
        redactor = Redactor(binding.secrets_in(config))
        # An async provider is built on its loop, where it may open an aiohttp session.
        blocking = not iscoroutinefunction(self.provider.add)
        build = partial(self.provider, config, context)
        provider = await caller("its set-up", build, redactor, blocking)
        return Client(provider, caller, redactor)


class Runtime:
    """The providers of one process. `timeout` bounds each call, import and set-up."""

    def __init__(self, timeout: float = limits.CALL_TIMEOUT) -> None:
        self._timeout = timeout
        self._lanes: dict[str, Lanes] = {}
        self._drivers: dict[str, Driver] = {}

    async def load(self, name: str) -> Driver:
        """Import an installed provider, once. Raises `ProviderUnavailable`."""
        if name not in self._drivers:
            entry = registry.find(name)
            lanes = self._lanes.setdefault(name, Lanes(name, own_loops=not entry.builtin))
            caller = _Caller(name, lanes.for_import, self._timeout)
            try:
                provider = await caller("its import", entry.load, Redactor())
            except ProviderTimeout as error:
                # The lanes are kept, so that they bound the threads that the import holds.
                raise ProviderUnavailable(str(error)) from None
            except ProviderError:
                # Tenants choose names, so one that fails must leave nothing behind.
                self._lanes.pop(name, None)
                raise
            self._lanes[name] = lanes
            self._drivers.setdefault(name, Driver(name, provider, lanes, self._timeout))
        return self._drivers[name]

    def register(self, name: str, provider: type[Provider[Any]], builtin: bool = True) -> Driver:
        """Offer a class that has no entry point. A built-in runs on the caller's event loop."""
        lanes = self._lanes[name] = Lanes(name, own_loops=not builtin)
        self._drivers[name] = Driver(name, provider, lanes, self._timeout)
        return self._drivers[name]

    def close(self) -> None:
        """Stop the plugins' event loops. Close the clients first."""
        for lanes in self._lanes.values():
            lanes.close()
