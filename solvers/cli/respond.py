"""`acme-solver respond`. A plain command line never gets here: see `solver_pod.run_if_plain`."""

from typing import Any

import click

from solvers.cli import solver_pod
from solvers.cli.options import option

host_check_option = option(
    "--host-check",
    type=click.Choice(solver_pod.HOST_CHECKS, case_sensitive=False),
    help="Which name must be the token's domain: Host (the default), the one in a proxy's "
    "X-Forwarded-Host or Forwarded header, the site that redirected here, or none.",
)


def _not_empty(_context: click.Context, _parameter: click.Parameter, value: str) -> str:
    if not value:
        raise click.BadParameter("it is empty.")
    return value


@click.command("respond")
@option(
    "--listen-port",
    type=click.IntRange(0, 65535),
    default=solver_pod.DEFAULTS["listen_port"],
    help="Port to listen on.",
)
@option("--listen-host", default="", help="Address to listen on.  [default: all, IPv4 and IPv6]")
@option("--domain", required=True, callback=_not_empty, help="Name or IP address to answer for.")
@option("--token", required=True, callback=_not_empty, help="The challenge's token.")
@option("--key", required=True, callback=_not_empty, help="The key authorization to answer with.")
@host_check_option
def command(host_check: str | None, **flags: Any) -> None:
    """Answer one HTTP-01 challenge (what a solver pod runs)."""
    solver_pod.run(host_check=host_check or solver_pod.DEFAULTS["host_check"], **flags)
