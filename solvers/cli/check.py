"""`acme-solver check`."""

from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from solvers.cli.controller_flags import build_settings, controller_options
from solvers.cli.inspection import CannotLook, context_option, inspect, kubeconfig_option, report
from solvers.cli.options import option
from solvers.cli.output import output_option
from solvers.model.text import printable

if TYPE_CHECKING:
    from solvers.diagnosis.preflight.installations import Installation
    from solvers.diagnosis.reader import Reader
    from solvers.model.settings import Settings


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
@option("--offline", is_flag=True, help="Ask only the API server: no DNS or provider request.")
# For the chart's Job during a drain.
@click.option("--exit-zero", is_flag=True, hidden=True)
def command(short_namespaces: tuple[str, ...], **flags: Any) -> None:
    """Say whether the install and each Issuer's solvers will work, and how to fix what will not.

    It changes nothing. It finds the install and takes its flags; any that you give override
    them. --lease-namespace says where to look.

    The exit code is 1 if something would break, 2 if it could not look, and otherwise 0.
    """
    from solvers.clock import Clock
    from solvers.diagnosis.chain import Explanation
    from solvers.diagnosis.controllers import USUAL_NAMESPACE
    from solvers.diagnosis.preflight.installations import find_installations
    from solvers.diagnosis.preflight.readiness import check

    flags["namespace"] = () if flags["all_namespaces"] else (*flags["namespace"], *short_namespaces)
    source_of = click.get_current_context().get_parameter_source
    given = {n: v for n, v in flags.items() if source_of(n) is not ParameterSource.DEFAULT}
    given.pop("namespace", None)
    if flags["namespace"]:
        given["namespace"] = flags["namespace"]
    as_given, clock = build_settings(flags, USUAL_NAMESPACE), Clock()

    async def look(reader: "Reader", _: str) -> Explanation:
        chains = []
        installs = await find_installations(reader, flags["lease_namespace"] or "", clock.now())
        for found in installs or (None,):
            settings = _settings_of(found, given) if found else as_given
            account = given.get("service_account") or (found and found.service_account)
            account = account or flags["service_account"]
            each = await check(reader, settings, account, clock, found, offline=flags["offline"])
            chains += each.chains
        return Explanation.of(chains, sorted(reader.hidden))

    explanation = inspect(flags["kubeconfig"], flags["context"], look)
    report(explanation, flags["output"], may_fail=not flags["exit_zero"])


def _settings_of(found: "Installation", given: dict[str, Any]) -> "Settings":
    try:
        # It may be a later release, with flags that this one lacks.
        theirs = command.make_context(
            "check",
            list(found.flags),
            ignore_unknown_options=True,
            allow_extra_args=True,
            help_option_names=[],
        )
        return build_settings(theirs.params | given, found.namespace)
    except click.UsageError as error:
        problem = printable(error.format_message())
        raise CannotLook(f"The controller in {found.namespace} has a bad flag. {problem}") from None
