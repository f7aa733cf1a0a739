"""`acme-solver serve check`."""

import asyncio
from typing import Any

import click

from solvers.cli.inspection import report
from solvers.cli.output import output_option
from solvers.cli.serve_context import explaining_errors, server_config, server_options
from solvers.model import name_patterns
from solvers.standalone.errors import SetupError


def _certificate_name(_context: click.Context, _parameter: object, name: str | None) -> str | None:
    try:
        if name and (name := name_patterns.pattern(name)) == "*":
            raise ValueError("give one name")
    except ValueError as error:
        raise click.BadParameter(f"{error}.") from None
    return name or None


@click.command()
@click.argument("name", required=False, callback=_certificate_name)
@output_option
@server_options
@explaining_errors()
def check(name: str | None, output: str, **where: Any) -> None:
    """Test the config, store, ports, delegation and providers; with NAME, that name too.

    The exit code is 1 if something is broken.
    """
    from solvers import logs
    from solvers.cli.serve_check.server_setup import check_server, config_link
    from solvers.diagnosis.chain import Explanation

    logs.configure("text", "error")
    try:
        config = server_config(**where)
    except SetupError as error:
        chains = [[config_link(error)]]
    else:
        chains = asyncio.run(check_server(config, name))
    report(Explanation.of(chains, []), output)
