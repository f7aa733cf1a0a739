"""`acme-solver serve backup` and `serve move`."""

from pathlib import Path
from typing import Any

import click

from solvers.cli.serve_context import (
    FILE,
    explaining_errors,
    server_config,
    server_options,
    with_store,
)
from solvers.standalone.errors import SetupError
from solvers.standalone.store import transfer


@click.command()
@click.argument("file", type=FILE)
@server_options
@explaining_errors()
def backup(file: Path, **where: Any) -> None:
    """Copy the SQLite store to FILE. The server may keep running."""
    config = server_config(**where)
    if config.store:
        raise SetupError("The store is in PostgreSQL. Back it up with pg_dump.")
    transfer.back_up(config.state_dir, file)
    click.echo(f"Copied the store to {click.format_filename(file)}.")


@click.command()
@server_options
@explaining_errors()
def move(**where: Any) -> None:
    """Copy the SQLite store into the empty PostgreSQL database that `store` names."""
    config = server_config(**where)
    if not config.store:
        raise SetupError("Name the database with --store, or with `store` in the config file.")
    counts = with_store(config, lambda store: transfer.move(config.state_dir, store))
    values = counts["builtin_values"] + counts["records"]
    click.echo(
        f"Moved {counts['clients']} clients, {counts['tokens']} tokens, {values} TXT values."
    )
