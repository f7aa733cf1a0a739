"""Whether a Secret has the key that an issuer names."""

from solvers.controller.secrets import Secrets
from solvers.diagnosis.chain import Link, State
from solvers.diagnosis.preflight.identity import Identity
from solvers.diagnosis.remedies import quoted
from solvers.kube.errors import ApiError
from solvers.reasons import Blocked


async def secret_link(
    identity: Identity, namespace: str, name: str, key: str, field: str
) -> tuple[Link, bytes]:
    """The value comes with a link that is OK."""
    link = Link("Secret", f"{namespace}/{name}", State.OK, field)
    try:
        return link, await Secrets(identity.reader.api).value(namespace, name, key, field)
    except Blocked as fault:
        link.fix = [
            f"kubectl -n {namespace} create secret generic {quoted(name)} "
            f"--from-file={quoted(key)}=FILE --dry-run=client -o yaml | kubectl apply -f -"
        ]
        return link.fail(fault.reason, fault.message), b""
    except ApiError as error:
        if error.status != 403:
            raise
        identity.reader.hidden.add(f"secrets in {namespace}")
        link.state = State.UNSEEN
        return link, b""
