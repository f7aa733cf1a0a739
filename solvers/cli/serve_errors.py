"""What goes wrong in `serve` and its subcommands, as a message in place of a traceback."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

import click

from solvers.standalone.errors import SetupError


@contextmanager
def explaining_errors() -> Iterator[None]:
    try:
        yield
    except SetupError as error:
        raise click.ClickException(str(error)) from None
    except (sqlite3.Error, OSError) as error:
        raise click.ClickException(f"Cannot use the state folder: {error}.") from None
