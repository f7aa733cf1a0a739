"""The command group. Listing the commands imports none of them, so `--help` is quick."""

from importlib import import_module

import click

_COMMANDS = {
    "controller": "Solve challenges in a Kubernetes cluster.",
    "status": "List challenges with their stage and blocker.",
    "explain": "Say why a certificate is stuck, and how to fix it.",
    "check": "Say whether each Issuer's solvers will work.",
    "rehearse": "Say whether each Certificate will renew, without ordering one.",
    "serve": "Answer challenges for certbot, lego and others, with no Kubernetes.",
    "hook": "Pass certbot's and dehydrated's challenges to a server.",
    "providers": "List, create and try out DNS providers.",
    "respond": "Answer one HTTP-01 challenge (what a solver pod runs).",
    "responder": "Answer a controller's HTTP-01 challenges (what the chart runs).",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = import_module(f"solvers.cli.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="acme-solver", message="acme-solver %(version)s")
def root() -> None:
    """Solve ACME HTTP-01 and DNS-01 challenges. Every flag can be set as ACME_SOLVER_<FLAG>."""
