"""`acme-solver controller`."""

import gc
from typing import Any

import click

from solvers.cli import quick_start
from solvers.cli.controller_flags import build_settings, controller_options
from solvers.cli.options import log_options, option


@click.command("controller")
@option("--kubeconfig", help="Outside a cluster.  [default: $KUBECONFIG, or the pod's identity]")
@controller_options
@option(
    "--metrics-port",
    type=click.IntRange(0, 65535),
    default=9402,
    help="For /metrics, /healthz and /readyz; 0 for none.",
)
@option("--metrics-host", default="", help="Where that port listens.  [default: all addresses]")
@log_options
def command(**flags: Any) -> None:
    """Solve cert-manager's Challenges and SolverChallenges in a Kubernetes cluster."""
    # Starting makes many objects and no garbage. `process.run` turns it on again.
    gc.disable()
    import uvloop

    with quick_start.without("rich"):
        from solvers import logs
    from solvers.controller import process
    from solvers.http01.sockets import ListenError
    from solvers.kube.connection import load_credentials
    from solvers.kube.errors import ConfigUnusable

    async def main() -> None:
        credentials = await load_credentials(flags["kubeconfig"])
        settings = build_settings(flags, credentials.namespace)
        await process.run(settings, credentials, flags["metrics_host"], flags["metrics_port"])

    logs.configure(flags["log_format"], flags["log_level"])
    try:
        uvloop.run(main())
    except (ConfigUnusable, ListenError) as error:
        raise click.ClickException(str(error)) from None
