"""`acme-solver status`."""

from typing import TYPE_CHECKING

import click

from solvers.cli.inspection import inspect, kubectl_options
from solvers.cli.options import option
from solvers.cli.output import print_json

if TYPE_CHECKING:
    from solvers.diagnosis.board import Board
    from solvers.diagnosis.reader import Reader


@click.command("status")
@kubectl_options
@option("-w", "--watch", is_flag=True, help="Keep showing changes, until Ctrl-C.")
def command(
    namespace: str | None,
    all_namespaces: bool,
    kubeconfig: str | None,
    context: str | None,
    output: str,
    watch: bool,
) -> None:
    """List challenges with their stage, age, pod and blocker.

    Certificates that are stuck without a Challenge come first, with their days to expiry.

    In a pipe the columns are plain, and --watch prints a line for each change.
    """
    from solvers.clock import Clock
    from solvers.diagnosis import tables
    from solvers.diagnosis.board import Board
    from solvers.diagnosis.forecast import failing_renewals, print_warnings
    from solvers.diagnosis.terminal import open_console

    async def look(reader: "Reader", default_namespace: str) -> None:
        scope = "" if all_namespaces else namespace or default_namespace
        board = Board(reader, scope, Clock())
        await board.load()
        console = open_console()
        failing = await failing_renewals(reader, scope)
        if output == "text":
            print_warnings(console, failing, Clock().now())
        if output == "text" and console.is_terminal:
            if watch:
                await tables.show_live(console, board, all_namespaces)
            else:
                console.print(tables.screen(console, board, all_namespaces))
        elif output == "json" and not watch:
            print_json(
                {
                    "items": board.challenges(),
                    "certificates": board.certificates,
                    "failingRenewals": failing,
                    "notSeen": board.not_seen,
                }
            )
        else:
            await _print_lines(board, output, all_namespaces, watch)

    inspect(kubeconfig, context, look)


async def _print_lines(board: "Board", output: str, all_namespaces: bool, watch: bool) -> None:
    import json

    import msgspec

    from solvers.diagnosis import tables

    if board.not_seen:
        click.echo(f"Your rights do not cover {', '.join(board.not_seen)}.", err=True)
    if not watch:
        lines = tables.plain_lines(board.rows(), all_namespaces, with_header=True)
        click.echo("\n".join(lines) or "No challenges.", err=not lines)
        return
    is_first = True
    async for rows in tables.changes(board):
        if output == "json":
            click.echo("\n".join(json.dumps(msgspec.to_builtins(row)) for row in rows))
        else:
            click.echo("\n".join(tables.plain_lines(rows, all_namespaces, with_header=is_first)))
        is_first = False
