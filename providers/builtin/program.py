"""`exec`: the operator's own program, called with the arguments that lego gives it."""

import asyncio
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress

from providers.api import Capabilities, Config, Context, Provider, TxtRecord
from providers.errors import ConfigError, ProviderError


class ProgramConfig(Config):
    path: str

    def __post_init__(self) -> None:
        if not self.path.startswith("/") or "\0" in self.path:
            raise ConfigError("path must be the program's absolute path, with no arguments.")


class Program(Provider[ProgramConfig]):
    """A program of your own, run as `PATH present|cleanup NAME. VALUE`."""

    capabilities = Capabilities(standalone_only=True)

    def __init__(self, config: ProgramConfig, context: Context) -> None:
        super().__init__(config, context)
        # Programs written for lego have never run beside themselves.
        self._turn = asyncio.Lock()

    async def add(self, zone: str, records: Sequence[TxtRecord]) -> None:
        for record in records:
            await self._run("present", record)

    async def remove(self, zone: str, records: Sequence[TxtRecord]) -> None:
        for record in records:
            await self._run("cleanup", record)

    async def _run(self, action: str, record: TxtRecord) -> None:
        path = self.config.path
        async with self._turn:
            try:
                # Its output may hold credentials, so it goes to the log and not to the client.
                process = await asyncio.create_subprocess_exec(
                    *(path, action, f"{record.name}.", record.value),
                    stdin=asyncio.subprocess.DEVNULL,
                    stdout=sys.__stderr__,
                    start_new_session=True,
                )
            except OSError as error:
                raise ConfigError(f"path: cannot run {path}: {error.strerror}.") from None
            try:
                status = await process.wait()
            except asyncio.CancelledError:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
                raise
        if status:
            raise ProviderError(f"{path} {action} ended with status {status}. See its output.")
