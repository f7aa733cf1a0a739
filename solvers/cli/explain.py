"""`acme-solver explain`."""

from typing import TYPE_CHECKING

import click

from solvers.cli.inspection import CannotLook, inspect, kubectl_options, report
from solvers.cli.options import option

if TYPE_CHECKING:
    from solvers.diagnosis.chain import Explanation
    from solvers.diagnosis.reader import Reader


def _complete_name(ctx: click.Context, _: click.Parameter, typed: str) -> list[str]:
    from solvers.diagnosis.subjects import known_names

    given = ctx.params

    async def look(reader: "Reader", default_namespace: str) -> set[str]:
        namespace = "" if given["all_namespaces"] else given["namespace"] or default_namespace
        return await known_names(reader, namespace)

    try:
        names = inspect(given["kubeconfig"], given["context"], look)
    except CannotLook:
        return []
    return sorted(name for name in names if name.startswith(typed))


@click.command("explain")
@click.argument("name", shell_complete=_complete_name)
@kubectl_options
@option("--lease-namespace", metavar="NAME", help="The controller's namespace. Default: find it.")
@option(
    "--dns01-recursive-nameservers",
    "nameservers",
    metavar="HOST:PORT,...",
    default="",
    show_default=False,
    help="Resolvers to use in place of the issuer's or this machine's.",
)
@option("--offline", is_flag=True, help="Ask only the API server: no DNS, HTTP or CA request.")
def command(
    name: str,
    namespace: str | None,
    all_namespaces: bool,
    kubeconfig: str | None,
    context: str | None,
    output: str,
    lease_namespace: str | None,
    nameservers: str,
    offline: bool,
) -> None:
    """Say why a certificate is stuck, and how to fix it. It changes nothing.

    NAME is a domain, or the name of a Certificate, CertificateRequest, Order, Challenge or
    SolverChallenge. Write it as order/NAME to choose the kind. With ingress/NAME or
    gateway/NAME, it explains the Certificates of that object.

    The exit code is 1 if something is broken, 2 if it could not look, and otherwise 0.
    """
    from solvers.clock import Clock
    from solvers.diagnosis.explanation import explain
    from solvers.diagnosis.scene import Options
    from solvers.diagnosis.subjects import NotFound
    from solvers.dns01 import Dns01Settings

    try:
        resolvers = Dns01Settings(tuple(nameservers.replace(",", " ").split())).nameservers
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--dns01-recursive-nameservers") from None

    async def look(reader: "Reader", default_namespace: str) -> "Explanation":
        scope = "" if all_namespaces else namespace or default_namespace
        try:
            return await explain(
                reader, scope, name, Options(lease_namespace, resolvers, offline), Clock()
            )
        except NotFound as error:
            raise CannotLook(str(error)) from None

    report(inspect(kubeconfig, context, look), output)
