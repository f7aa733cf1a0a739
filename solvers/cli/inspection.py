"""What `status`, `explain` and `check` share: kubectl's flags, the connection and exit codes."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

import click

from solvers.cli.options import F, option
from solvers.cli.output import output_option, print_json

if TYPE_CHECKING:
    from solvers.diagnosis.chain import Explanation
    from solvers.diagnosis.reader import Reader

T = TypeVar("T")

_BROKEN = 1


class CannotLook(click.ClickException):
    """Exit code 1 is kept for "something is broken", so that a script can tell the two apart."""

    exit_code = 2


kubeconfig_option = option(
    "--kubeconfig", type=click.Path(), help="Default: $KUBECONFIG or ~/.kube/config."
)
context_option = option("--context", metavar="NAME", help="The kubeconfig context to use.")


def kubectl_options(command: F) -> F:
    for add in (
        output_option,
        context_option,
        kubeconfig_option,
        option("-A", "--all-namespaces", is_flag=True, help="Look in every namespace."),
        option("-n", "--namespace", metavar="NAME", help="Default: that of the context."),
    ):
        command = add(command)
    return command


def inspect(
    kubeconfig: str | None, context: str | None, look: Callable[["Reader", str], Awaitable[T]]
) -> T:
    """Run `look` with a connection and the context's namespace."""
    import asyncio

    from solvers import logs
    from solvers.diagnosis.reader import Reader, token_subject
    from solvers.kube.connection import connect, load_credentials
    from solvers.kube.errors import ApiError, ConfigUnusable
    from solvers.model.text import printable

    async def run() -> T:
        credentials = await load_credentials(kubeconfig, context)
        async with connect(credentials) as transport:
            reader = Reader(transport, token_subject(await credentials.headers()))
            return await look(reader, credentials.namespace)

    logs.configure("text", "warning")
    try:
        return asyncio.run(run())
    except ConfigUnusable as error:
        raise CannotLook(str(error)) from None
    except ApiError as error:
        hint = ". Log in to the cluster again." if error.status == 401 else ""
        raise CannotLook(printable(error.message) + hint) from None
    except KeyboardInterrupt:
        raise click.exceptions.Exit(130) from None


def report(explanation: "Explanation", output: str, *, may_fail: bool = True) -> None:
    from solvers.diagnosis.drawing import draw
    from solvers.diagnosis.terminal import open_console

    if output == "json":
        print_json(explanation)
    else:
        draw(open_console(), explanation)
    if explanation.reason and may_fail:
        raise click.exceptions.Exit(_BROKEN)
