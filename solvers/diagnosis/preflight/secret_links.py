"""Whether a Secret has the key that an issuer names."""

from solvers.diagnosis.chain import Link, State
from solvers.diagnosis.preflight.identity import Identity
from solvers.diagnosis.remedies import quoted
from solvers.kube import kinds
from solvers.kube.errors import ApiError
from solvers.kube.secrets import Secrets
from solvers.model.reasons import Fault


async def secret_link(
    identity: Identity, namespace: str, name: str, key: str, field: str
) -> tuple[Link, bytes]:
    """The value comes with a link that is OK."""
    link = Link("Secret", f"{namespace}/{name}", State.OK, field)
    try:
        return link, await Secrets(identity.reader.api).value(namespace, name, key, field)
    except Fault as fault:
        kubectl = f"kubectl -n {namespace}"
        command = f"{kubectl} create secret generic {quoted(name)} --from-file={quoted(key)}=FILE"
        if await identity.reader.get(kinds.SECRET, namespace, name):
            # `apply` would drop the other keys, and `patch -p` put the value on a command line.
            command += (
                f" --dry-run=client -o json | {kubectl} patch secret {quoted(name)} "
                "--type=merge --patch-file=/dev/stdin"
            )
        link.fix = [command]
        return link.fail(fault.reason, fault.message), b""
    except ApiError as error:
        if error.status != 403:
            raise
        identity.reader.hidden.add(f"secrets in {namespace}")
        link.state = State.UNSEEN
        return link, b""
