"""Whether a Secret has the key that an issuer names."""

from solvers.diagnosis.chain import Link, State
from solvers.diagnosis.preflight.identity import Identity, Right
from solvers.diagnosis.remedies import quoted
from solvers.kube import kinds
from solvers.kube.errors import ApiError
from solvers.kube.secrets import Secrets
from solvers.model.reasons import Fault, Reason


async def secret_link(
    identity: Identity, namespace: str, name: str, key: str, field: str
) -> tuple[Link, bytes]:
    """The value comes with a link that is OK."""
    link = Link("Secret", f"{namespace}/{name}", State.OK, field)
    right = Right("get", "", kinds.SECRET.plural, namespace, name)
    if identity.exists and await identity.may(right) is False:
        link.fix = [
            f"# Add {quoted(link.name)} to rbac.secrets, or its namespace to watchNamespaces",
            f"helm get values acme-solver -n {identity.namespace}",
        ]
        cause = f"The ServiceAccount {identity} may not get this Secret, which {field} names."
        return link.fail(Reason.ACCESS_DENIED, cause), b""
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
