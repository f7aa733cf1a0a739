"""Reads a CA's directory, which needs no account and spends no rate limit on orders."""

import asyncio
import base64
from collections.abc import Callable

import msgspec

from solvers.acme.wire import HttpsWire, NoReply, Wire
from solvers.model import limits
from solvers.model.fields import dig, list_at, text_at
from solvers.model.reasons import Fault, Reason
from solvers.model.text import printable


async def caa_identities(
    acme: object, open_wire: Callable[[bytes, bool], Wire] = HttpsWire
) -> list[str]:
    """For an issuer's `spec.acme`. Raises `Fault` if no directory is there."""
    server = text_at(acme, "server")
    try:
        bundle = base64.b64decode(text_at(acme, "caBundle"))
        wire = open_wire(bundle, dig(acme, "skipTLSVerify") is True)
        try:
            reply = await asyncio.wait_for(wire.send("GET", server), limits.DIRECTORY_TIMEOUT)
        finally:
            await wire.close()
        directory = msgspec.json.decode(reply.body) if reply.status == 200 else None
        if text_at(directory, "newOrder"):
            return [str(each).lower() for each in list_at(directory, "meta", "caaIdentities")]
        cause = f"it answers HTTP {reply.status}, and with no ACME directory"
    except NoReply as error:
        cause = str(error)
    except TimeoutError:
        cause = "it did not answer in time"
    except (ValueError, RecursionError, msgspec.DecodeError):
        cause = "its answer, or spec.acme.caBundle, cannot be read"
    raise Fault(
        Reason.CA_UNAVAILABLE,
        f"The CA at {printable(server, 200)} cannot be used: {cause}. Check spec.acme.server, "
        "and the way there from the controller.",
    )
