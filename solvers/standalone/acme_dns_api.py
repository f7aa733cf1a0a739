"""acme-dns's API. An account is a client, and its subdomain is a name that the client may write."""

import re
import uuid

from aiohttp.web_request import BaseRequest
from aiohttp.web_response import Response

from solvers.standalone import identifiers, values
from solvers.standalone.acme_dns_accounts import account
from solvers.standalone.api_messages import checked, decode, json_reply, read_body
from solvers.standalone.errors import Refused
from solvers.standalone.permissions import ApiClient
from solvers.standalone.services import Services
from solvers.standalone.stored_clients import StoredClients

_is_subdomain = re.compile(r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?").fullmatch


def require_open_registration(request: BaseRequest, services: Services) -> None:
    peer = request.remote or ""
    if not identifiers.is_in_networks(peer, services.config.acme_dns_register_from):
        cause = (
            f"Registration is closed to {peer}. Ask for an account from `serve clients add "
            "--acme-dns`, or add the network to acme_dns_register_from."
        )
        raise Refused(403, "forbidden", cause)


async def register(
    request: BaseRequest, services: Services, credentials: StoredClients
) -> Response:
    asked = (await _fields(request)).get("allowfrom") or ()
    allow_from = checked(values.networks, asked, code="invalid_allowfrom_cidr")
    fulldomain = f"{uuid.uuid4()}.{services.txt_values.builtin.first()}"
    name, password = await credentials.register(fulldomain, allow_from, request.remote or "")
    return json_reply(account(name, password, fulldomain) | {"allowfrom": allow_from}, 201)


async def authenticate(request: BaseRequest, services: Services) -> ApiClient:
    name, password = (request.headers.get(key, "").strip() for key in ("X-Api-User", "X-Api-Key"))
    try:
        return await services.authenticator.client(name.lower(), password, request.remote or "")
    except Refused as refusal:
        raise Refused(refusal.status, "forbidden", refusal.message) from None


async def update(request: BaseRequest, services: Services, client: ApiClient) -> Response:
    fields = await _fields(request)
    subdomain, value = fields.get("subdomain"), fields.get("txt")
    if not (isinstance(subdomain, str) and _is_subdomain(subdomain := subdomain.lower())):
        raise Refused(400, "bad_subdomain", "subdomain must be the account's: one DNS label.")
    if not (isinstance(value, str) and identifiers.is_digest(value)):
        raise Refused(400, "bad_txt", "txt must be 43 base64url characters.")
    names = (f"{subdomain}.{zone}" for zone in services.txt_values.builtin.names)
    if not (name := next(filter(client.may_write, names), None)):
        cause = f"Client {client.name} has no such subdomain in a built-in zone."
        raise Refused(401, "forbidden", cause)
    # These clients never clean up, so a full name must not stop the next renewal.
    await services.txt_values.put(client, name, name, value, request.remote or "", evict=True)
    return json_reply({"txt": value})


async def _fields(request: BaseRequest) -> dict[str, object]:
    body = (await read_body(request)).strip() or b"{}"
    # Go matches field names in any case, and its clients rely on that.
    given = decode(body, dict[str, object], "malformed_json_payload")
    return {key.lower(): value for key, value in given.items()}
