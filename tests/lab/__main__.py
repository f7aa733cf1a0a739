"""The lab: Kubernetes, Traefik, BIND and Pebble in namespaces of their own."""

import asyncio
import sys
from pathlib import Path

import click

from tests.lab import sandbox

_FOLDER = click.Path(file_okay=False, resolve_path=True, path_type=Path)
_node = click.option(
    "--node",
    type=click.Choice(["light", "real"]),
    default="light",
    help="light runs solver pods as processes; real is a kubelet and needs root.",
)


@click.group(help=__doc__)
def lab():
    pass


@lab.command()
@_node
@click.argument("folder", type=_FOLDER)
def up(node, folder):
    """Start a lab in a new FOLDER and leave it running."""
    sandbox.up(folder, node)


@lab.command()
@click.argument("folder", type=_FOLDER)
def down(folder):
    """End the lab in FOLDER."""
    sandbox.down(folder)


@lab.command(context_settings={"allow_interspersed_args": False})
@_node
@click.option("--in", "folder", type=_FOLDER, help="Use this running lab, not a new one.")
@click.argument("command", nargs=-1, required=True)
def run(node, folder, command):
    """Run COMMAND inside a lab."""
    if folder:
        sys.exit(sandbox.run(folder, command))
    with sandbox.private(node) as folder:
        if code := sandbox.run(folder, command):
            sys.exit(code)


@lab.command(hidden=True)
@_node
def boot(node):
    from tests.lab.boot import boot

    asyncio.run(boot(node))


@lab.command(hidden=True)
def light_node():
    from tests.lab.light_node import serve

    asyncio.run(serve())


try:
    lab(prog_name="python -m tests.lab")
except sandbox.LabError as error:
    sys.exit(str(error))
