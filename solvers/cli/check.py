"""`acme-solver check`."""

from typing import TYPE_CHECKING, Any

import click

from solvers.cli.controller_flags import build_settings, controller_options
from solvers.cli.inspection import context_option, inspect, kubeconfig_option, output_option, report
from solvers.cli.options import option

if TYPE_CHECKING:
    from solvers.diagnosis.chain import Explanation
    from solvers.diagnosis.reader import Reader


@click.command("check")
@kubeconfig_option
@context_option
@output_option
@option("--service-account", metavar="NAME", default="acme-solver", help="The controller's.")
@click.option("-n", "short_namespaces", metavar="NAME", multiple=True, help="As --namespace.")
@click.option("-A", "--all-namespaces", is_flag=True, help="The default. It overrides -n.")
@controller_options
# The chart's Job passes every flag of the controller's, and these have no bearing on a check.
@click.option("--metrics-port", "--metrics-host", "--log-level", "--log-format", hidden=True)
def command(short_namespaces: tuple[str, ...], **flags: Any) -> None:
    """Say whether each Issuer's solvers will work, and how to fix those that will not.

    It changes nothing. Give it the flags that the controller has or will have. Here
    --lease-namespace, the controller's namespace, defaults to acme-solver.

    The exit code is 1 if something would break, 2 if it could not look, and otherwise 0.
    """
    from solvers.clock import Clock
    from solvers.diagnosis.controllers import USUAL_NAMESPACE
    from solvers.diagnosis.preflight.survey import check

    flags["namespace"] = () if flags["all_namespaces"] else (*flags["namespace"], *short_namespaces)
    settings = build_settings(flags, USUAL_NAMESPACE)

    async def look(reader: "Reader", _: str) -> "Explanation":
        return await check(reader, settings, flags["service_account"], Clock())

    report(inspect(flags["kubeconfig"], flags["context"], look), flags["output"])
