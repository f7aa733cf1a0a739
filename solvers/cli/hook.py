"""`acme-solver hook`, also installed as `acme-solver-hook`: dehydrated takes one executable."""

import os
from pathlib import Path

import click

from solvers.cli.options import option
from solvers.model.text import parse_seconds
from solvers.standalone import hook_client
from solvers.standalone.errors import SetupError
from solvers.standalone.paths import ADMIN_CREDENTIAL_FILE, DEFAULT_API_ADDRESS, default_state_dir

_VERBS_WITHOUT_ARGUMENTS = ("auth", "cleanup", "script")
_PATH = click.Path(path_type=Path, readable=False)


class _Hook(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # A token or a digest can begin with a hyphen, so dehydrated's arguments are never flags.
        ctx.allow_interspersed_args = False
        values, _, _ = self.make_parser(ctx).parse_args(list(args))
        ctx.allow_interspersed_args = values.get("verb") in _VERBS_WITHOUT_ARGUMENTS
        return super().parse_args(ctx, args)


@click.command("hook", cls=_Hook)
@option("--api-url", default=f"http://{DEFAULT_API_ADDRESS}", help="The server's API.")
@option(
    "--credential-file",
    type=_PATH,
    help=f"File that holds user:password.  [default: {ADMIN_CREDENTIAL_FILE} in the state folder]",
)
@option("--state-dir", type=_PATH, help="The state folder of a server on this host.")
@option("--ca-file", type=_PATH, help="CA certificates to trust for an https URL.")
@option(
    "--retry-time",
    default="30s",
    type=parse_seconds,
    metavar="DURATION",
    help="How long to keep trying a server that is away or busy.",
)
@click.argument("verb")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def command(
    api_url: str,
    credential_file: Path | None,
    state_dir: Path | None,
    ca_file: Path | None,
    retry_time: float,
    verb: str,
    arguments: tuple[str, ...],
) -> None:
    """Pass certbot's and dehydrated's challenges to a server, and wait until they are visible.

    \b
    auth, cleanup                       certbot's manual hooks
    deploy_challenge, clean_challenge   dehydrated's; its other verbs do nothing
    script                              print an equal shell script that needs only curl
    """
    if verb not in (*_VERBS_WITHOUT_ARGUMENTS, "deploy_challenge", "clean_challenge"):
        if os.environ.get("CERTBOT_VALIDATION"):
            raise click.ClickException("certbot's verbs are auth and cleanup.")
        return
    credential_file = credential_file or (state_dir or default_state_dir()) / ADMIN_CREDENTIAL_FILE
    try:
        server = hook_client.HookClient(api_url, credential_file, ca_file, retry_time)
        match verb:
            case "auth":
                server.present_for_certbot(os.environ)
            case "cleanup":
                server.clean_up(hook_client.certbot_answers(os.environ))
            case "deploy_challenge":
                server.present(hook_client.dehydrated_answers(arguments))
            case "clean_challenge":
                server.clean_up(hook_client.dehydrated_answers(arguments))
            case "script":
                click.echo(server.script(), nl=False)
    except SetupError as error:
        raise click.ClickException(str(error)) from None
