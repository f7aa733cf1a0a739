"""`acme-solver serve`, and the commands that help to set it up."""

import asyncio
import gc
import shlex
import signal
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from solvers.cli.options import F, option
from solvers.cli.respond import host_check_option
from solvers.cli.serve_check import check
from solvers.cli.serve_clients import clients
from solvers.cli.serve_context import FILE, explaining_errors
from solvers.cli.serve_store import backup, move
from solvers.net import open_files
from solvers.standalone.errors import SetupError
from solvers.standalone.paths import DEFAULT_API_ADDRESS
from solvers.standalone.server_config import ServerConfig, load
from solvers.standalone.store import StoreFailed

if TYPE_CHECKING:
    from solvers.standalone.server import RunningServer

_DEFAULT_STATE_DIRS = "/var/lib/acme-solver for root, else ~/.local/state/acme-solver"


def _setting(flag: str, metavar: str, purpose: str, default: object = None) -> Callable[[F], F]:
    """It has no default of its own, which would hide the file's value."""
    shown = "" if default is None else f"  [default: {default}]"
    return option(flag, metavar=metavar, help=purpose + shown)


def _switch(flag: str, purpose: str) -> Callable[[F], F]:
    return option(f"{flag}/--no-{flag[2:]}", default=None, help=purpose, show_default=False)


@click.group("serve", invoke_without_command=True)
@option("--config", type=FILE, help="TOML file of settings.")
@_setting("--state-dir", "PATH", "Folder of the store and first credential.", _DEFAULT_STATE_DIRS)
@_setting("--store", "URL", "A postgresql:// URL, for several servers to share.", "SQLite")
@_setting("--http-listen", "HOST:PORT", "Where the CA asks for tokens, or off.", ":80")
@_setting("--api-listen", "HOST:PORT", "Where clients reach the API.", DEFAULT_API_ADDRESS)
@_setting("--dns-listen", "HOST:PORT", "Where the built-in DNS answers, on UDP and TCP.", "off")
@_setting("--acme-dns-register-from", "LIST", "Networks that may register acme-dns accounts.")
@_setting("--tls-cert", "PATH", "PEM certificate chain of the API.")
@_setting("--tls-key", "PATH", "Its PEM key.")
@_setting("--webroot", "PATH", "Also serve token files from PATH/.well-known/acme-challenge.")
@host_check_option
@_switch("--redirect-to-https", "Redirect other paths to HTTPS, in place of 404.")
@_setting("--lifetime", "DURATION", "When a token or TXT value expires.", "1h")
@_setting("--wait-timeout", "DURATION", "How long a hook waits for a TXT value to show.", "5m")
@_setting("--max-tokens", "N", "Most tokens stored.", ServerConfig.max_tokens)
@_setting("--max-records", "N", "Most TXT values stored.", ServerConfig.max_records)
@_setting("--dns01-recursive-nameservers", "LIST", "Resolvers, in place of the system's.")
@_switch("--dns01-recursive-nameservers-only", "Check TXT values through the resolvers alone.")
@option("--provider-endpoint", metavar="NAME=URL", multiple=True, help="Replace an API's address.")
@_setting("--log-format", "[text|json]", "Form of log lines.", ServerConfig.log_format)
@_setting(
    "--log-level", "[debug|info|warning|error]", "Least level logged.", ServerConfig.log_level
)
@click.pass_context
def command(context: click.Context, /, config: Path | None, **flags: object) -> None:
    """Answer challenges for certbot, lego and others, with no Kubernetes."""
    if context.invoked_subcommand:
        # So that `serve --state-dir X clients list` means what it says.
        context.obj = config, flags
        return
    with explaining_errors():
        asyncio.run(_serve(load(config, flags), partial(load, config, flags)))


async def _serve(config: ServerConfig, read_again: Callable[[], ServerConfig]) -> None:
    stop, hang_up = asyncio.Event(), asyncio.Event()
    for number, event in ((signal.SIGTERM, stop), (signal.SIGINT, stop), (signal.SIGHUP, hang_up)):
        asyncio.get_running_loop().add_signal_handler(number, event.set)
    open_files.raise_limit()
    # Starting makes many objects and no garbage.
    gc.disable()

    # Imported late, since `serve clients` needs none of this.
    from solvers import logs
    from solvers.clock import Clock
    from solvers.standalone.server import notify_systemd, serving

    logs.configure(config.log_format, config.log_level)
    async with serving(config, Clock()) as server:
        gc.freeze()
        gc.enable()
        click.echo(_usage(config, server, await server.admin_note()))
        notify_systemd()
        reloads = asyncio.create_task(_reload_on(hang_up, server, read_again))
        await stop.wait()
        reloads.cancel()


async def _reload_on(
    hang_up: asyncio.Event, server: "RunningServer", read_again: Callable[[], ServerConfig]
) -> None:
    import structlog

    from solvers import logs

    while await hang_up.wait():
        hang_up.clear()
        try:
            await server.reload(config := read_again())
        except Exception as error:
            is_bug = not isinstance(error, SetupError | StoreFailed)
            structlog.get_logger().error(
                "Keeping the old settings", cause=str(error), exc_info=is_bug
            )
        else:
            logs.configure(config.log_format, config.log_level)
            structlog.get_logger().info("Reloaded the settings")


def _usage(config: ServerConfig, server: "RunningServer", credential: str) -> str:
    http_address, api_url = server.address("http_listen"), server.api_url
    state_dir = config.state_dir.absolute()
    state = shlex.join(["--state-dir", str(state_dir)])
    local_url = api_url.replace("[::]", "localhost").replace("0.0.0.0", "localhost")
    # certbot keeps the command for renewals, and cron's PATH may not lead to the program.
    program = str(Path(sys.argv[0]).absolute())
    hook = f"{shlex.join([program, 'hook', '--api-url', local_url])} {state}"
    zones = ", ".join(zone.name for zone in config.zones) or "off: the config has no [[zones]]"
    if dns_address := server.address("dns_listen"):
        zones += f"\nDNS         {dns_address}"
    return f"""\
HTTP-01     {http_address or "off"}
DNS-01      {zones}
API         {api_url}
Credential  {credential}

Get a certificate on this host:
  certbot certonly --manual --preferred-challenges {"http" if http_address else "dns"} -d NAME \\
    --manual-auth-hook {shlex.quote(hook + " auth")} \\
    --manual-cleanup-hook {shlex.quote(hook + " cleanup")}
Give another host a credential of its own:
  acme-solver serve clients add HOST --domain NAME {state}
Ready."""


@command.command()
@click.argument("key_file", type=FILE)
def thumbprint(key_file: Path) -> None:
    """Print the thumbprint of an ACME account's key."""
    from solvers.acme.thumbprints import of_saved_key

    try:
        thumbprint = of_saved_key(key_file.read_bytes())
    except OSError as error:
        raise click.ClickException(f"Cannot read {key_file}: {error.strerror}.") from None
    except ValueError as error:
        raise click.ClickException(f"{key_file} {error}.") from None
    click.echo(thumbprint)


for subcommand in (check, clients, backup, move):
    command.add_command(subcommand)
