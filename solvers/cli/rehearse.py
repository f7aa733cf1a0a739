"""`acme-solver rehearse`."""

import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from solvers.cli.inspection import CannotLook, inspect, kubectl_options
from solvers.cli.options import option
from solvers.cli.output import print_json
from solvers.model import limits
from solvers.model.text import parse_seconds

if TYPE_CHECKING:
    from solvers.diagnosis.forecast import Forecast, Renewal
    from solvers.diagnosis.reader import Reader


def _seconds(_context: click.Context, _parameter: click.Parameter, text: str) -> float:
    try:
        return parse_seconds(text, most=limits.LONGEST_PATIENCE)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command("rehearse")
@click.argument("name", required=False)
@kubectl_options
@option(
    "--patience",
    metavar="DURATION",
    default="30s",
    callback=_seconds,
    help="How long a fault that may pass must last. A cloud load balancer can need 10m.",
)
def command(
    name: str | None,
    namespace: str | None,
    all_namespaces: bool,
    kubeconfig: str | None,
    context: str | None,
    output: str,
    patience: float,
) -> None:
    """Say whether each Certificate will renew, without ordering one.

    The controller answers a made-up challenge for each name, checks it as the CA would, and
    cleans up. NAME is a Certificate or one of its domains; without it, all are rehearsed.

    The exit code is 1 if one will fail, 2 if it could not look, and otherwise 0.
    """
    from solvers.clock import Clock
    from solvers.diagnosis.forecast import draw
    from solvers.diagnosis.rehearsing import Rehearsing, find_certificates
    from solvers.diagnosis.terminal import open_console

    clock = Clock()

    async def look(reader: "Reader", default_namespace: str) -> "Forecast":
        scope = "" if all_namespaces else namespace or default_namespace
        certificates = await find_certificates(reader.api, scope, name)
        with _progress(len(certificates), clock.monotonic) as show:
            return await Rehearsing(reader.api, scope, patience, clock).run(certificates, show)

    # A CI job is cancelled with this, and must leave as little as Ctrl-C does.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    forecast = inspect(kubeconfig, context, look)
    if output == "json":
        print_json(forecast)
    else:
        draw(open_console(), forecast, clock.now())
    if forecast.reason:
        raise click.exceptions.Exit(CannotLook.exit_code if forecast.unanswered else 1)


@contextmanager
def _progress(
    total: int, now: Callable[[], float]
) -> Iterator[Callable[[Sequence["Renewal"]], None]]:
    from rich.console import Console

    from solvers.model.rehearsal import Prospect

    console, said, said_at = (
        Console(stderr=True, highlight=False),
        "",
        -limits.BETWEEN_PROGRESS_LINES,
    )

    def show(done: Sequence["Renewal"]) -> None:
        nonlocal said, said_at
        failing = sum(each.verdict is Prospect.WILL_FAIL for each in done)
        line = f"Rehearsing: {len(done)} of {total} done" + f", {failing} will fail" * bool(failing)
        if console.is_terminal:
            spinner.update(line)
        elif line != said and now() - said_at >= limits.BETWEEN_PROGRESS_LINES:
            console.print(line)
            said, said_at = line, now()

    with console.status("Rehearsing", spinner="line") as spinner:
        yield show
