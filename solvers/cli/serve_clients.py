"""`acme-solver serve clients`: the API's credentials."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import click

from solvers.cli.options import F, option
from solvers.cli.serve_errors import explaining_errors
from solvers.model.text import timestamp
from solvers.standalone.credentials import Credentials
from solvers.standalone.server_config import load
from solvers.standalone.store import DATABASE_FILE, open_store


def _state_options(command: F) -> F:
    """`serve` itself has read the environment, and any of these flags that came before."""
    command = click.option("--state-dir", metavar="PATH", help="The server's state folder.")(
        command
    )
    file = click.Path(path_type=Path, readable=False)
    return click.option("--config", type=file, help="The server's TOML file.")(command)


@contextmanager
def _clients(config: Path | None, state_dir: str | None) -> Iterator[Credentials]:
    outer_config, outer_state_dir = click.get_current_context().obj
    with explaining_errors():
        folder = load(config or outer_config, {"state_dir": state_dir or outer_state_dir}).state_dir
        if not (folder / DATABASE_FILE).exists():
            click.echo(f"No server has used {folder} yet. Check --state-dir.", err=True)
        with closing(open_store(folder)) as db:
            yield Credentials(db)


@click.group()
def clients() -> None:
    """Manage the API's credentials. A running server sees each change at once."""


@clients.command()
@click.argument("name")
@option(
    "--domain",
    multiple=True,
    help="A name that it may answer for; *.NAME for all names below NAME. Repeatable.",
)
@option("--target", multiple=True, help="A CNAME target that it may write at. Repeatable.")
@_state_options
def add(name: str, domain: tuple[str, ...], target: tuple[str, ...], **where: Any) -> None:
    """Print a new client's credential, as user:password. It is shown only once."""
    with _clients(**where) as store:
        click.echo(store.add(name, _split(domain), _split(target)))
    if not domain and not target:
        click.echo("With no --domain, this credential can only read /metrics.", err=True)


@clients.command("list")
@_state_options
def list_clients(**where: Any) -> None:
    """List the clients and what each may answer for."""
    with _clients(**where) as store:
        rows = [("NAME", "DOMAINS", "TARGETS", "CREATED")] + [
            (c.name, ",".join(c.domains) or "-", ",".join(c.targets) or "-", timestamp(c.created))
            for c in store.all()
        ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


@clients.command()
@click.argument("name")
@_state_options
def revoke(name: str, **where: Any) -> None:
    """Refuse a client's credential from now on. What it presented expires as usual."""
    with _clients(**where) as store:
        store.revoke(name)
    click.echo(f"Revoked {name}.")


def _split(lists: tuple[str, ...]) -> list[str]:
    return [name for names in lists for name in names.replace(",", " ").split()]
