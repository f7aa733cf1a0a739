"""`acme-solver serve`, and the commands that help to set it up."""

import asyncio
import gc
import resource
import shlex
import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import click

from solvers.cli import quick_start
from solvers.cli.options import F, option
from solvers.cli.respond import host_check_option
from solvers.cli.serve_clients import clients
from solvers.cli.serve_errors import explaining_errors
from solvers.standalone.paths import ADMIN_CREDENTIAL_FILE, DEFAULT_API_ADDRESS
from solvers.standalone.server_config import ServerConfig, load

_WANTED_OPEN_FILES = 8192
_FILE = click.Path(path_type=Path, readable=False)
_DEFAULT_STATE_DIRS = "/var/lib/acme-solver for root, else ~/.local/state/acme-solver"


def _setting(flag: str, metavar: str, purpose: str, default: object = None) -> Callable[[F], F]:
    """It has no default of its own, which would hide the file's value."""
    shown = "" if default is None else f"  [default: {default}]"
    return option(flag, metavar=metavar, help=purpose + shown)


def _switch(flag: str, purpose: str) -> Callable[[F], F]:
    return option(f"{flag}/--no-{flag[2:]}", default=None, help=purpose, show_default=False)


@click.group("serve", invoke_without_command=True)
@option("--config", type=_FILE, help="TOML file of settings.")
@_setting("--state-dir", "PATH", "Folder of the store and first credential.", _DEFAULT_STATE_DIRS)
@_setting("--http-listen", "HOST:PORT", "Where the CA asks for tokens, or off.", ":80")
@_setting("--api-listen", "HOST:PORT", "Where clients reach the API.", DEFAULT_API_ADDRESS)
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
        context.obj = config, flags["state_dir"]
        return
    with explaining_errors():
        asyncio.run(_serve(load(config, flags)))


async def _serve(config: ServerConfig) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    _allow_more_open_files()
    # Starting makes many objects and no garbage.
    gc.disable()

    # Imported late, since `serve clients` needs none of this.
    with quick_start.without("rich"):
        from solvers import logs
    from solvers.clock import Clock
    from solvers.standalone.server import notify_systemd, serving

    logs.configure(config.log_format, config.log_level)
    async with serving(config, Clock()) as running:
        gc.freeze()
        gc.enable()
        click.echo(_usage(config, running.http_address, running.api_url))
        notify_systemd()
        await stop.wait()


def _allow_more_open_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _WANTED_OPEN_FILES:
        wanted = _WANTED_OPEN_FILES if hard < 0 else min(hard, _WANTED_OPEN_FILES)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _usage(config: ServerConfig, http_address: str | None, api_url: str) -> str:
    state_dir = config.state_dir.absolute()
    state = shlex.join(["--state-dir", str(state_dir)])
    local_url = api_url.replace("[::]", "localhost").replace("0.0.0.0", "localhost")
    hook = f"acme-solver hook {shlex.join(['--api-url', local_url])} {state}"
    zones = ", ".join(zone.name for zone in config.zones) or "off: the config has no [[zones]]"
    return f"""\
HTTP-01     {http_address or "off"}
DNS-01      {zones}
API         {api_url}
Credential  {state_dir / ADMIN_CREDENTIAL_FILE} (user:password, for Basic auth)

Get a certificate on this host:
  certbot certonly --manual --preferred-challenges {"http" if http_address else "dns"} -d NAME \\
    --manual-auth-hook {shlex.quote(hook + " auth")} \\
    --manual-cleanup-hook {shlex.quote(hook + " cleanup")}
Give another host a credential of its own:
  acme-solver serve clients add HOST --domain NAME {state}
Ready."""


@command.command()
@click.argument("key_file", type=_FILE)
def thumbprint(key_file: Path) -> None:
    """Print the thumbprint of an ACME account's key."""
    from solvers.standalone.thumbprint import of_key_file

    with explaining_errors():
        click.echo(of_key_file(key_file))


command.add_command(clients)
