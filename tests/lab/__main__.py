"""The lab: Kubernetes, Traefik, BIND and Pebble in namespaces of their own."""

import asyncio
import sys
from pathlib import Path

import click

from tests.lab import images, sandbox, tools

_FOLDER = click.Path(file_okay=False, resolve_path=True, path_type=Path)
_NODES = "light runs pods as processes; real is a kubelet and needs root."
_node = click.option("--node", type=click.Choice(["light", "real"]), default="light", help=_NODES)


@click.group(help=__doc__)
def lab():
    pass


@lab.command()
@_node
@click.argument("folder", type=_FOLDER)
def up(node, folder):
    """Start a lab in a new FOLDER and leave it running."""
    tools.VAULT.install()
    sandbox.up(folder, node)


@lab.command()
@click.argument("folder", type=_FOLDER)
def down(folder):
    """End the lab in FOLDER."""
    sandbox.down(folder)


@lab.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--node",
    type=click.Choice(["light", "real", "auto"]),
    default="light",
    help=f"{_NODES} auto falls back from real to light.",
)
@click.option("--in", "folder", type=_FOLDER, help="Use this running lab, not a new one.")
@click.argument("command", nargs=-1, required=True)
def run(node, folder, command):
    """Run COMMAND inside a lab."""
    tools.VAULT.install()
    sys.exit(sandbox.run(folder, command) if folder else sandbox.run_privately(node, command))


@lab.command(name="tools")
@click.option("--vault", is_flag=True, help="Also Vault, which only tests need.")
def install_tools(vault):
    """Install the programs that come from conda-forge, and print their folder."""
    if vault:
        tools.VAULT.install()
    print(tools.install())


@lab.command()
@click.argument("version")
def python(version):
    """Install this VERSION of Python from conda-forge, and print its path."""
    print(tools.Prefix(f"python {version}.*").install() / "python3")


@lab.command()
def image():
    """Build the image for the real node ahead of time, and print its archive."""
    print(images.build())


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
