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
from solvers.dns01 import Account, Entry, Publication, challenge_name
from solvers.model.reasons import Fault, Reason
from solvers.model.text import printable
from solvers.standalone.errors import SetupError
from solvers.standalone.server_config import ServerConfig
from solvers.standalone.zone_routing import ZoneRouter, open_zones

# Someone is watching, so a fault that waiting may cure gets a few tries, and any other gets one.
_TRIES = {Reason.PROVIDER_FAILED: 2, Reason.DNS_LOOKUP_FAILED: 2, Reason.PROVIDER_THROTTLED: 5}
_REMOVAL_TRIES = 3
_LONGEST_REMOVAL_PAUSE = 15.0


async def run(config: ServerConfig, domains: Sequence[str]) -> bool:
    if not config.zones:
        raise SetupError("The config has no [[zones]] to try.")
    try:
        names = [challenge_name(name) for name in domains or [zone.name for zone in config.zones]]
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
    publications = [publication for _, publication in opened][
        : account.capabilities.values_per_name
    ]
    try:
        passed = await _show(account, publications, timeout, interrupted)
    finally:
        removed = await asyncio.gather(*(_remove(account, one) for one in publications))
    if not (passed and all(removed)):
        return False
    if not account.capabilities.can_delete:
        _say("ok", f"{account.name} cannot delete. Later challenges overwrite the values.")
        return True
    return await _see_gone(publications, timeout, interrupted)


async def _show(
    account: Account, publications: list[Publication], timeout: float, interrupted: asyncio.Event
) -> bool:
    started = time.monotonic()
    work = asyncio.create_task(_publish(account, publications))
    stop = asyncio.create_task(interrupted.wait())
    await asyncio.wait([work, stop], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
    work.cancel()
    stop.cancel()
    try:
        await work
    except Fault as blocked:
        return _fail(str(blocked))
    except asyncio.CancelledError:
        cause = "Interrupted." if interrupted.is_set() else f"Not ready within {timeout:g} s."
        return _fail(cause)
    if warning := publications[0].warning:
        _say("warning", str(warning))
    _say("ok", f"A CA would find the values after {time.monotonic() - started:.1f} s.")
    return True


async def _publish(account: Account, publications: list[Publication]) -> None:
    """One after the other, which shows up a provider whose second write replaces the first."""

    async def announce(entry: Entry) -> None:
        # If the process is killed, this line is the only note of what to remove.
        _say("adding", f"{entry}, through {account.name}")

    said: list[str] = []
    failures = 0
    while True:
        try:
            for publication in publications:
                await publication.publish(account, announce)
            # Each waits for the other to be seen, so one's wait must not hold up the other's check.
            checks = (publication.verify() for publication in publications)
            for failure in filter(None, await asyncio.gather(*checks, return_exceptions=True)):
                raise failure
            return
        except Fault as blocked:
            if blocked.reason.is_fault and blocked.reason is not Reason.RECORD_NOT_VISIBLE:
                failures += 1
                if failures >= _TRIES.get(blocked.reason, 1):
                    raise
            if str(blocked) not in said:
                said.append(str(blocked))
                _say("waiting", str(blocked))
            await asyncio.sleep(blocked.retry_after or 1.0)


async def _remove(account: Account, publication: Publication) -> bool:
    for tries_left in reversed(range(_REMOVAL_TRIES)):
        try:
            await publication.withdraw(account)
            break
        except Fault as blocked:
            if not tries_left:
                return _fail(f"Remove {publication.entry} by hand. {blocked}")
            await asyncio.sleep(min(blocked.retry_after or 1.0, _LONGEST_REMOVAL_PAUSE))
    if publication.may_land_late:
        return _fail(f"A write timed out. Check later for {publication.entry}.")
    return True


async def _see_gone(
    publications: list[Publication], timeout: float, interrupted: asyncio.Event
) -> bool:
    deadline = time.monotonic() + timeout
    for publication in publications:
        while await publication.is_visible() is not False:
            if interrupted.is_set() or time.monotonic() > deadline:
                return _fail(f"After its removal, DNS may still show {publication.entry}.")
            await asyncio.sleep(1.0)
    _say("ok", "The values were removed, and DNS no longer shows them.")
    return True


def _fail(text: str) -> bool:
    _say("FAILED", text)
    return False


def _say(label: str, text: str) -> None:
    # Cleanup must go on when the output was piped into a program that has left.
    with suppress(OSError):
        click.echo(f"  {label:8}{printable(text, 1000)}")
