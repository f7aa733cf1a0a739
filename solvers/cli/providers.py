"""`acme-solver providers`: list what is installed, start a plugin, try a config for real."""

import asyncio
import logging
import re
import textwrap
from dataclasses import asdict
from importlib import resources
from pathlib import Path
from string import Template
from typing import Any

import click

from providers import ProviderError
from providers.host import registry
from providers.host.binding import fields
from providers.host.runtime import Runtime
from solvers.cli.options import option
from solvers.cli.output import print_json, print_table
from solvers.model import limits
from solvers.model.text import printable

_PLUGIN_NAME = re.compile(r"[a-z][a-z0-9]*(-[a-z0-9]+)*")
_MAX_PLUGIN_NAME = 40
_PLUGIN_FILES = {
    "pyproject.toml.in": "pyproject.toml",
    "README.md.in": "README.md",
    "provider.py.in": "src/${module}/__init__.py",
    "test_conformance.py.in": "tests/test_conformance.py",
}


@click.group("providers")
def command() -> None:
    """List, create and try out DNS providers."""


@command.command("list")
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with capabilities too.")
def list_providers(names: tuple[str, ...], as_json: bool) -> None:
    """List the installed providers with their settings, and say which are broken.

    A family such as lexicon-* shows only its names; give one to see its settings.
    """
    try:
        entries = [registry.find(name) for name in names] or registry.entries()
    except ProviderError as error:
        raise click.ClickException(str(error)) from None
    unopened = [] if names else [entry for entry in entries if entry.in_family]
    rows = asyncio.run(_describe([entry for entry in entries if entry not in unopened]))
    if as_json:
        print_json(rows + [_identify(entry) for entry in unopened])
    else:
        _print_providers(rows, [entry.name for entry in unopened])
    if names and any("error" in row for row in rows):
        raise click.exceptions.Exit(1)


async def _describe(entries: list[registry.Installed]) -> list[dict[str, Any]]:
    runtime, rows = Runtime(limits.LISTED_IMPORT_TIMEOUT), []
    for entry in entries:
        try:
            driver = await runtime.load(entry.name)
        except ProviderError as error:
            rows.append(_identify(entry) | {"error": str(error)})
        else:
            settings = [asdict(field) for field in fields(driver.config_type)]
            details = {"settings": settings, "capabilities": asdict(driver.capabilities)}
            rows.append(_identify(entry) | details)
    return rows


def _identify(entry: registry.Installed) -> dict[str, Any]:
    return {"name": entry.name, "package": entry.package, "builtin": entry.builtin}


def _print_providers(rows: list[dict[str, Any]], others: list[str]) -> None:
    table = [("NAME", "FROM", "SETTINGS ([optional], *secret)")]
    for row in rows:
        source = "built-in" if row["builtin"] else row["package"]
        settings = " ".join(_spell(**field) for field in row.get("settings", ()))
        details = f"BROKEN: {row['error']}" if "error" in row else settings
        table.append((printable(row["name"]), printable(source), printable(details, 2000)))
    print_table(table)
    if others:
        click.echo("\nAlso these; `acme-solver providers list NAME` shows the settings of one:")
        click.echo(textwrap.fill(" ".join(others), 100, break_on_hyphens=False))


def _spell(name: str, required: bool, secret: bool) -> str:
    marked = f"*{name}" if secret else name
    return marked if required else f"[{marked}]"


@command.command()
@click.argument("name")
def new(name: str) -> None:
    """Create a plugin package, with passing tests, in ./acme-solver-NAME."""
    if not _PLUGIN_NAME.fullmatch(name) or len(name) > _MAX_PLUGIN_NAME:
        raise click.BadParameter(
            f"use up to {_MAX_PLUGIN_NAME} lower-case letters, digits and single hyphens, "
            "starting with a letter, as in my-dns.",
            param_hint="NAME",
        )
    if registry.is_reserved(name):
        raise click.BadParameter(f"{name} belongs to acme-solver itself.", param_hint="NAME")
    words = {
        "name": name,
        "module": f"acme_solver_{name.replace('-', '_')}",
        # The suffix keeps a name such as `secret` or `none` from hiding an import or a keyword.
        "Class": name.title().replace("-", "").removesuffix("Dns") + "Dns",
    }
    folder = Path(f"acme-solver-{name}")
    templates = resources.files("solvers.cli") / "plugin_template"
    try:
        folder.mkdir()
        for source, target in _PLUGIN_FILES.items():
            path = folder / Template(target).substitute(words)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(Template((templates / source).read_text()).substitute(words))
    except OSError as error:
        raise click.ClickException(f"Cannot create ./{folder}: {error.strerror}.") from None
    click.echo(
        f"Created ./{folder}. In the environment that has acme-solver:\n"
        f"  cd {folder}\n"
        "  pip install -e . pytest\n"
        "  pytest\n"
        f"Then put your service's API in src/{words['module']}/__init__.py."
    )


@command.command("test")
@click.argument("domains", nargs=-1, metavar="[DOMAIN]...")
@option(
    "--config",
    required=True,
    type=click.Path(path_type=Path, readable=False),
    help="TOML file with [[zones]], as for `serve`.",
)
@option("--wait-timeout", metavar="DURATION", help="How long a value may take.  [default: 5m]")
@option("--dns01-recursive-nameservers", metavar="LIST", help="Resolvers, not the system's.")
@option(
    "--dns01-recursive-nameservers-only/--no-dns01-recursive-nameservers-only",
    default=None,
    show_default=False,
    help="Check through the resolvers alone.",
)
@option("--provider-endpoint", metavar="NAME=URL", multiple=True, help="Replace an API's address.")
def try_out(domains: tuple[str, ...], config: Path, **flags: object) -> None:
    """Publish two values for each DOMAIN, see them in DNS, and remove them.

    With no DOMAIN, each zone's own name is tried. No CA is contacted.
    """
    from solvers.cli.round_trip import run
    from solvers.standalone.errors import SetupError
    from solvers.standalone.server_config import load

    # The tracebacks of a plugin's bugs, for its author.
    bugs = logging.getLogger("providers.host.runtime")
    bugs.setLevel(logging.DEBUG)
    bugs.addHandler(logging.StreamHandler())
    bugs.propagate = False
    try:
        passed = asyncio.run(run(load(config, flags), domains))
    except SetupError as error:
        raise click.ClickException(str(error)) from None
    if not passed:
        raise click.exceptions.Exit(1)
