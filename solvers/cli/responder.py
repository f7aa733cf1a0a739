"""`acme-solver responder`."""

import click

from solvers.cli.options import log_options, option


@click.command("responder")
@option("--kubeconfig", help="Outside a cluster.  [default: $KUBECONFIG, or the pod's identity]")
@option("--listen-host", default="", help="Address to listen on.  [default: all, IPv4 and IPv6]")
@log_options
def command(kubeconfig: str | None, listen_host: str, log_format: str, log_level: str) -> None:
    """Answer a controller's HTTP-01 challenges (what the chart runs)."""
    import uvloop

    from solvers import logs
    from solvers.clock import Clock
    from solvers.http01 import replica
    from solvers.http01.sockets import ListenError
    from solvers.kube.api import Api
    from solvers.kube.connection import connect, load_credentials
    from solvers.kube.errors import ConfigUnusable
    from solvers.net import open_files

    async def main() -> None:
        credentials = await load_credentials(kubeconfig)
        async with connect(credentials) as transport:
            await replica.run(Api(transport), credentials.namespace, listen_host, Clock())

    logs.configure(log_format, log_level)
    open_files.raise_limit()
    try:
        uvloop.run(main())
    except (ConfigUnusable, ListenError) as error:
        raise click.ClickException(str(error)) from None
