"""`acme-solver serve clients`: the API's credentials."""

import re
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import click

from solvers.cli.options import F, option
from solvers.cli.output import output_option, print_json, print_table
from solvers.cli.serve_context import (
    FILE,
    explaining_errors,
    server_config,
    server_options,
    with_store,
)
from solvers.model import limits
from solvers.model.text import parse_seconds, timestamp
from solvers.standalone.acme_dns_accounts import account, read_accounts
from solvers.standalone.builtin_zones import BuiltinZones
from solvers.standalone.errors import SetupError
from solvers.standalone.paths import ADMIN_CREDENTIAL_FILE
from solvers.standalone.permissions import ADMIN
from solvers.standalone.server_config import ServerConfig
from solvers.standalone.store import Store
from solvers.standalone.stored_clients import StoredClients, patterns, write_credential

T = TypeVar("T")

_acme_dns_option = click.option(
    "--acme-dns", is_flag=True, help="Print the accounts file that acme-dns's clients read."
)


def _url(text: str) -> str:
    if not re.fullmatch(r"https?://[^\s/@?#]+(/[^\s?#]*)?", text := text.strip()):
        raise ValueError("it must be http://HOST:PORT or https://HOST:PORT")
    return text.rstrip("/")


_api_url_option = option(
    "--api-url",
    type=_url,
    metavar="URL",
    help="The API as clients reach it. Caddy reads it from that file.",
)


def _split(_context: click.Context, _parameter: object, lists: tuple[str, ...]) -> list[str]:
    return [name for names in lists for name in names.replace(",", " ").split()]


def _names(flag: str, purpose: str) -> Callable[[F], F]:
    return option(
        flag, multiple=True, callback=_split, metavar="NAME", help=f"{purpose} Repeatable."
    )


@click.group()
def clients() -> None:
    """Manage the API's credentials. A running server sees each change at once."""


@clients.command()
@click.argument("name")
@_names("--domain", "A name that it may answer for; *.NAME for all names below NAME.")
@_names("--target", "A CNAME target that it may write at.")
@_acme_dns_option
@_api_url_option
@output_option
@server_options
@explaining_errors()
def add(
    name: str,
    domain: list[str],
    target: list[str],
    acme_dns: bool,
    api_url: str | None,
    output: str,
    **where: Any,
) -> None:
    """Print a new client's credential, as user:password. It is shown only once."""
    config = server_config(**where)
    homes = _homes(config, patterns(domain)) if acme_dns else None
    password = _change(config, lambda stored: stored.add(name, domain, target))
    _print_credential(name, password, homes, api_url, output)
    if homes:
        _print_delegations(config, homes)
    if not domain and not target:
        click.echo("With no --domain, this credential can only read /metrics.", err=True)


@clients.command()
@click.argument("name")
@option(
    "--overlap",
    default="24h",
    type=lambda text: parse_seconds(text, most=limits.LONGEST_PASSWORD_OVERLAP),
    metavar="DURATION",
    help="How long the old password still works; 0 ends it now.",
)
@_acme_dns_option
@_api_url_option
@output_option
@server_options
@explaining_errors()
def rotate(
    name: str, overlap: float, acme_dns: bool, api_url: str | None, output: str, **where: Any
) -> None:
    """Print a new credential for a client."""
    config, homes = server_config(**where), None
    if acme_dns:
        homes = _homes(config, _change(config, lambda stored: stored.get(name)).domains)
    row, password = _change(config, lambda stored: stored.rotate(name, overlap))
    _print_credential(name, password, homes, api_url, output)
    if name == ADMIN and (file := config.state_dir / ADMIN_CREDENTIAL_FILE).exists():
        write_credential(file, name, password)
    if overlap:
        click.echo(f"The old password works until {timestamp(row.old_password_until)}.", err=True)


@clients.command()
@click.argument("name")
@_names("--add-domain", "One more name that it may answer for.")
@_names("--remove-domain", "One that it no longer may.")
@_names("--add-target", "One more CNAME target that it may write at.")
@_names("--remove-target", "One that it no longer may.")
@server_options
@explaining_errors()
def edit(
    name: str,
    add_domain: list[str],
    remove_domain: list[str],
    add_target: list[str],
    remove_target: list[str],
    **where: Any,
) -> None:
    """Change what a client may answer for. Its password stays."""
    domains, targets = (add_domain, remove_domain), (add_target, remove_target)
    if not any((*domains, *targets)):
        raise click.UsageError("Name a change, such as --add-domain NAME.")
    row = _change(server_config(**where), lambda stored: stored.edit(name, domains, targets))
    click.echo(f"{name} has domains {_cell(row.domains)} and targets {_cell(row.targets)}.")


@clients.command("list")
@output_option
@server_options
@explaining_errors()
def list_clients(output: str, **where: Any) -> None:
    """List the clients, what each may answer for, and when it was last used."""
    config = server_config(**where)
    listed = with_store(config, lambda store: _describe(store, config))
    if output == "json":
        print_json(listed)
        return
    rows = [("NAME", "DOMAINS", "TARGETS", "CREATED", "LAST USED")]
    for one in listed:
        scope = _cell(one["domains"]), _cell(one["targets"])
        rows.append((one["name"], *scope, one["created"] or "in config", one["lastUsed"] or "-"))
    print_table(rows)


@clients.command()
@click.argument("name")
@server_options
@explaining_errors()
def revoke(name: str, **where: Any) -> None:
    """Refuse a client's credential from now on. What it presented expires as usual."""
    _change(server_config(**where), lambda stored: stored.revoke(name))
    click.echo(f"Revoked {name}.")


@clients.command("import-acme-dns")
@click.argument("database", type=FILE)
@click.option("--zone", metavar="NAME", help="acme-dns's domain, if several zones are built in.")
@server_options
@explaining_errors()
def import_acme_dns(database: Path, zone: str | None, **where: Any) -> None:
    """Take over the accounts in an acme-dns SQLite database, with their passwords and CNAMEs."""
    config = server_config(**where)
    zones = BuiltinZones(config.zones)
    chosen = zones.first() if len(zones.names) < 2 and not zone else zone or ""
    if (chosen := chosen.lower().removesuffix(".")) not in zones.names:
        raise SetupError(f"Give --zone one of the built-in zones: {_cell(zones.names)}.")
    rows = read_accounts(database, chosen)
    count = _change(config, lambda stored: stored.adopt(rows))
    click.echo(f"Imported {count} accounts into {chosen}; {len(rows) - count} were here already.")


def _change(config: ServerConfig, change: Callable[[StoredClients], Awaitable[T]]) -> T:
    return with_store(config, lambda store: change(StoredClients(store, config.clients)))


async def _describe(store: Store, config: ServerConfig) -> list[dict[str, Any]]:
    async with store.reading() as reads:
        stored, used = await reads.clients(), await reads.last_uses()
    rows = {row.name: row for row in stored}
    described = []
    for name in sorted({*rows, *config.clients}):
        client = config.clients.get(name) or rows[name]
        row = None if name in config.clients else rows[name]
        times = {
            "created": row and row.created,
            "lastUsed": used.get(name),
            "oldPasswordUntil": row and row.old_password_until,
        }
        scope = {"domains": client.domains, "targets": client.targets}
        described.append(
            {"name": name, **scope, "allowFrom": row.allow_from if row else ()}
            | {key: timestamp(at) if at else None for key, at in times.items()}
        )
    return described


def _homes(config: ServerConfig, domains: Iterable[str]) -> dict[str, str]:
    """For each domain that an accounts file can list, the name that its CNAME must lead to."""
    zones = BuiltinZones(config.zones)
    zones.first()
    homes = {domain: zones.homes_of(domain)[0] for domain in domains if "*" not in domain}
    if not homes:
        raise SetupError(
            "An accounts file lists each name by itself, so --acme-dns needs a --domain with no *. "
            "A certificate for *.example.com needs --domain example.com."
        )
    return homes


def _print_credential(
    name: str, password: str, homes: dict[str, str] | None, api_url: str | None, output: str
) -> None:
    if homes:
        server = {"server_url": f"{api_url}/acme-dns"} if api_url else {}
        accounts = {
            domain: account(name, password, home) | server for domain, home in homes.items()
        }
        print_json(accounts)
    elif output == "json":
        print_json({"username": name, "password": password})
    else:
        click.echo(f"{name}:{password}")


def _print_delegations(config: ServerConfig, domains: Iterable[str]) -> None:
    records = map(BuiltinZones(config.zones).delegation_of, domains)
    click.echo("\n  ".join(["Create these records, once:", *records]), err=True)


def _cell(names: Iterable[str]) -> str:
    return ",".join(names) or "-"
