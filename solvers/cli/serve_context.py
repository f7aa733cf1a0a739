"""What `serve` and its subcommands share: finding the settings, and errors as messages."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import click

from solvers.cli.options import F
from solvers.standalone.errors import SetupError
from solvers.standalone.server_config import ServerConfig, load
from solvers.standalone.store import Store, open_store
from solvers.standalone.store.sqlite import DATABASE_FILE

FILE = click.Path(path_type=Path, readable=False)

T = TypeVar("T")


@contextmanager
def explaining_errors() -> Iterator[None]:
    try:
        yield
    except SetupError as error:
        raise click.ClickException(str(error)) from None
    except BrokenPipeError:
        # As after `| head`. click ends quietly.
        raise
    except OSError as error:
        raise click.ClickException(f"Cannot use the state folder: {error}.") from None


def server_options(command: F) -> F:
    """`serve` itself has read the environment, and any flags that came before the subcommand."""
    for add in (
        click.option("--store", metavar="URL", help="The server's PostgreSQL store."),
        click.option("--state-dir", metavar="PATH", help="The server's state folder."),
        click.option("--config", type=FILE, help="The server's TOML file."),
    ):
        command = add(command)
    return command


def server_config(config: Path | None, **flags: str | None) -> ServerConfig:
    """Takes the values of `server_options`."""
    outer_config, outer_flags = click.get_current_context().obj
    return load(config or outer_config, outer_flags | {k: v for k, v in flags.items() if v})


def with_store(config: ServerConfig, work: Callable[[Store], Awaitable[T]]) -> T:
    async def run() -> T:
        async with open_store(config.state_dir, config.store) as store:
            return await work(store)

    if not config.store and not (config.state_dir / DATABASE_FILE).exists():
        click.echo(f"No server has used {config.state_dir} yet. Check --state-dir.", err=True)
    return asyncio.run(run())
