"""Reads a CA's directory, which needs no account and spends no rate limit on orders."""

import asyncio
import base64
from collections.abc import Awaitable, Callable
from functools import partial
from urllib.parse import urljoin

import msgspec

from solvers.acme.wire import HttpsWire, NoReply, Reply, Wire
from solvers.model import limits
from solvers.model.fields import dig, list_at, text_at
from solvers.model.reasons import Fault, Reason
from solvers.model.text import printable


async def fetch_directory(get: Callable[[str], Awaitable[Reply]], url: str) -> Reply:
    """Follows a few redirects. One that is malformed or leaves HTTPS is the reply."""
    reply = await get(url)
    for _ in range(limits.DIRECTORY_REDIRECTS):
        if not (300 <= reply.status < 400 and (url := _next_hop(url, reply))):
            break
        reply = await get(url)
    return reply


def _next_hop(url: str, redirect: Reply) -> str:
    try:
        target = urljoin(url, redirect.headers.get("Location", ""))
    except ValueError:
        return ""
    return target if target.startswith("https://") or url.startswith("http://") else ""


async def caa_identities(
    acme: object, open_wire: Callable[[bytes, bool], Wire] = HttpsWire
) -> list[str]:
    """For an issuer's `spec.acme`. Raises `Fault` if no directory is there."""
    server = text_at(acme, "server")
    try:
        bundle = base64.b64decode(text_at(acme, "caBundle"))
        wire = open_wire(bundle, dig(acme, "skipTLSVerify") is True)
        try:
            async with asyncio.timeout(limits.DIRECTORY_TIMEOUT):
                reply = await fetch_directory(partial(wire.send, "GET"), server)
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
