"""Plain tables and JSON, as the commands print them."""

import json
from collections.abc import Sequence

import click

from solvers.cli.options import option

output_option = option(
    "-o",
    "--output",
    type=click.Choice(["text", "json"]),
    default="text",
    help="Form of the report.",
)


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


def print_json(data: object) -> None:
    import msgspec

    # The standard encoder escapes everything outside ASCII, terminal controls included.
    click.echo(json.dumps(msgspec.to_builtins(data), indent=2))
