"""`acme-solver providers test`: what a name and its wildcard go through, without a CA."""

import asyncio
import secrets
import signal
import time
from collections.abc import Sequence
from contextlib import suppress

import click
from prometheus_client import CollectorRegistry

from solvers.clock import Clock
from solvers.dns01 import Entry, Publisher, challenge_name
from solvers.model import limits
from solvers.model.outcomes import Done, Failing, Waiting
from solvers.model.reasons import Fault, Reason
from solvers.model.text import printable
from solvers.standalone.errors import SetupError
from solvers.standalone.server_config import ServerConfig
from solvers.standalone.zone_providers import open_zones
from solvers.standalone.zone_routing import ZoneRouter

# Someone is watching, so a fault that waiting may cure gets a few tries, and any other gets one.
_TRIES = {Reason.PROVIDER_FAILED: 2, Reason.DNS_LOOKUP_FAILED: 2, Reason.PROVIDER_THROTTLED: 5}


async def run(config: ServerConfig, domains: Sequence[str]) -> bool:
    apexes = [zone.name for zone in config.zones if not zone.builtin]
    if not apexes:
        raise SetupError("The config has no [[zones]] to try. `serve check` tests a built-in one.")
    try:
        names = [challenge_name(name) for name in domains or apexes]
    except ValueError as error:
        raise SetupError(f"DOMAIN: {error}.") from None
    interrupted = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, interrupted.set)
    async with open_zones(config, Clock(), CollectorRegistry()) as zones:
        results = [
            not interrupted.is_set() and await _try(zones, name, config.wait_timeout, interrupted)
            for name in dict.fromkeys(names)
        ]
    click.echo("Passed." if all(results) else "Failed.")
    return all(results)


async def _try(zones: ZoneRouter, name: str, timeout: float, interrupted: asyncio.Event) -> bool:
    click.echo(name)
    try:
        opened = [await zones.open(name, secrets.token_urlsafe(32)) for _ in range(2)]
    except Fault as blocked:
        return _fail(str(blocked))
    account = opened[0][0].account
    publishers = [publisher for _, publisher in opened][: account.capabilities.values_per_name]
    for _, unused in opened[len(publishers) :]:
        unused.close()
    try:
        passed = await _show(publishers, timeout, interrupted)
    finally:
        removed = await asyncio.gather(*map(_remove, publishers))
    if not (passed and all(removed)):
        return False
    if not account.capabilities.can_delete:
        _say("ok", f"{account.name} cannot delete. Later challenges overwrite the values.")
        return True
    return await _see_gone(publishers, timeout, interrupted)


async def _show(publishers: list[Publisher], timeout: float, interrupted: asyncio.Event) -> bool:
    started = time.monotonic()
    work = asyncio.create_task(_publish(publishers))
    stop = asyncio.create_task(interrupted.wait())
    await asyncio.wait([work, stop], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
    work.cancel()
    stop.cancel()
    try:
        if failure := await work:
            return _fail(_text(failure))
    except asyncio.CancelledError:
        cause = "Interrupted." if interrupted.is_set() else f"Not ready within {timeout:g} s."
        return _fail(cause)
    if warning := publishers[0].memory.warning:
        _say("warning", _text(warning))
    _say("ok", f"A CA would find the values after {time.monotonic() - started:.1f} s.")
    return True


async def _publish(publishers: list[Publisher]) -> Failing | None:
    said: list[str] = []
    failures = 0
    while blocker := await _advance(publishers):
        if isinstance(blocker, Failing) and blocker.reason is not Reason.RECORD_NOT_VISIBLE:
            failures += 1
            if failures >= _TRIES.get(blocker.reason, 1):
                return blocker
        if _text(blocker) not in said:
            said.append(_text(blocker))
            _say("waiting", _text(blocker))
        await asyncio.sleep(blocker.retry_after or limits.USUAL_TXT_RETRY)
    return None


async def _advance(publishers: list[Publisher]) -> Waiting | Failing | None:
    """One after the other, which shows up a provider whose second write replaces the first."""

    async def announce(entry: Entry) -> None:
        # If the process is killed, this line is the only note of what to remove.
        _say("adding", f"{entry}, through {publishers[0].account.name}")

    for publisher in publishers:
        if not isinstance(outcome := await publisher.publish(announce), Done):
            return outcome
    # Each waits for the other to be seen, so one's wait must not hold up the other's check.
    outcomes = await asyncio.gather(*(publisher.confirm() for publisher in publishers))
    return next((outcome for outcome in outcomes if not isinstance(outcome, Done)), None)


async def _remove(publisher: Publisher) -> bool:
    for tries_left in reversed(range(limits.TEST_REMOVAL_TRIES)):
        if isinstance(outcome := await publisher.withdraw(), Done):
            break
        if not tries_left:
            return _fail(f"Remove {publisher.memory.entry} by hand. {_text(outcome)}")
        await asyncio.sleep(
            min(outcome.retry_after or limits.USUAL_TXT_RETRY, limits.LONGEST_TEST_REMOVAL_PAUSE)
        )
    if publisher.memory.timed_out:
        return _fail(f"A write timed out. Check later for {publisher.memory.entry}.")
    return True


async def _see_gone(
    publishers: list[Publisher], timeout: float, interrupted: asyncio.Event
) -> bool:
    deadline = time.monotonic() + timeout
    for publisher in publishers:
        while not await publisher.is_gone():
            if interrupted.is_set() or time.monotonic() > deadline:
                return _fail(f"After its removal, DNS may still show {publisher.memory.entry}.")
            await asyncio.sleep(limits.USUAL_TXT_RETRY)
    _say("ok", "The values were removed, and DNS no longer shows them.")
    return True


def _text(outcome: Waiting | Failing) -> str:
    return f"{outcome.reason}: {outcome.message}"


def _fail(text: str) -> bool:
    _say("FAILED", text)
    return False


def _say(label: str, text: str) -> None:
    # Cleanup must go on when the output was piped into a program that has left.
    with suppress(OSError):
        click.echo(f"  {label:8}{printable(text, 1000)}")
