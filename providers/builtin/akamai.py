"""Akamai Edge DNS, signed with EdgeGrid.

The API replaces a whole record set and takes no precondition. Change lists would detect a conflict,
but a user has only one per zone: clusters that share a credential would submit or discard each
other's.
"""

import base64
import hashlib
import hmac
import re
import time
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from urllib.parse import quote

import msgspec
from yarl import URL

from providers.api import Capabilities, Config, Context, Secret
from providers.errors import ConfigError, CredentialsRefused, ProviderError, ZoneNotFound
from providers.record_sets import RecordSetProvider, TxtSet
from providers.rest import HttpReply, header_value, quoted

_API_HOST = re.compile(r"(?:https://)?((?:[a-z0-9-]{1,63}\.){1,4}akamaiapis\.net)/?")
_MAX_SIGNED_BYTES = 131072
_GRANT = (
    "Check the three credentials and this machine's clock, and give the API client READ-WRITE "
    "access to DNS-Zone Record Management for the zone's group."
)


class AkamaiConfig(Config):
    service_consumer_domain: str
    client_token: Secret
    client_secret: Secret
    access_token: Secret


@dataclass(frozen=True, repr=False)
class EdgeGrid:
    """Akamai's request signature, EG1-HMAC-SHA256, with no signed headers."""

    client_token: str
    client_secret: str
    access_token: str

    def authorization(self, method: str, url: URL, body: bytes, timestamp: str, nonce: str) -> str:
        header = (
            f"EG1-HMAC-SHA256 client_token={self.client_token};access_token={self.access_token};"
            f"timestamp={timestamp};nonce={nonce};"
        )
        digest = hashlib.sha256(body[:_MAX_SIGNED_BYTES]).digest()
        content = base64.b64encode(digest).decode() if method == "POST" and body else ""
        signed = [method, url.scheme, url.raw_authority, url.raw_path_qs, "", content, header]
        key = _mac(self.client_secret, timestamp)
        return f"{header}signature={_mac(key, chr(9).join(signed))}"


class _EdgeRecordSet(msgspec.Struct):
    ttl: int
    rdata: list[str]


class _Problem(msgspec.Struct):
    title: str = ""
    detail: str = ""
    type: str = ""


class Akamai(RecordSetProvider[AkamaiConfig]):
    """Akamai Edge DNS, with an EdgeGrid API client."""

    service = "Akamai"
    capabilities = Capabilities(batch_size=4, calls_per_second=1, settle_seconds=60, ttl=300)

    def __init__(self, config: AkamaiConfig, context: Context) -> None:
        super().__init__(config, context)
        # Any other host would let the author of an Issuer aim our requests into our network.
        host = _API_HOST.fullmatch(config.service_consumer_domain.strip().lower())
        if not host:
            raise ConfigError(
                "serviceConsumerDomain must be the API client's host, "
                "such as akab-xxxx.luna.akamaiapis.net."
            )
        self._base = self.endpoint("akamai", f"https://{host[1]}")
        self._signer = EdgeGrid(
            header_value("clientToken", config.client_token),
            header_value("clientSecret", config.client_secret),
            header_value("accessToken", config.access_token),
        )

    def spell(self, value: str) -> str:
        return quoted(value)

    async def read_set(self, zone: str, name: str) -> TxtSet | None:
        reply = await self._send("GET", _path(zone, name))
        if reply.status == 404:
            return None
        if not reply.ok:
            raise _error(reply)
        stored = reply.parse(_EdgeRecordSet)
        return TxtSet(stored.rdata, stored.ttl)

    async def write_set(self, zone: str, name: str, new: TxtSet, old: TxtSet | None) -> None:
        method, path = ("PUT" if old else "POST") if new.values else "DELETE", _path(zone, name)
        body = {"name": name, "type": "TXT", "ttl": new.ttl, "rdata": new.values}
        reply = await self._send(method, path, body if new.values else None)
        if method == "POST" and reply.status == 404:
            raise ZoneNotFound(f"The Akamai API client sees no primary zone {zone}.")
        if not reply.ok and not await self._overtaken(method, path, reply):
            raise _error(reply)

    async def _overtaken(self, method: str, path: str, reply: HttpReply) -> bool:
        """Whether a write failed only because of another writer, and is worth a new read."""
        if "concurrent" in reply.parse_or(_Problem()).type.lower():
            return True
        if reply.status not in (400, 404, 409):
            return False
        # These statuses also mean a bad record, so see whether the set has come or gone.
        return (await self._send("GET", path)).status == (200 if method == "POST" else 404)

    async def _send(self, method: str, path: str, body: object = None) -> HttpReply:
        url = URL(self._base + path)
        authorization = self._signer.authorization(
            method,
            url,
            b"" if body is None else msgspec.json.encode(body),
            datetime.now(UTC).strftime("%Y%m%dT%H:%M:%S+0000"),
            str(uuid.uuid4()),
        )
        headers = {"Authorization": authorization}
        return await self.client.request(method, url, headers=headers, json=body)


def _path(zone: str, name: str) -> str:
    return f"/config-dns/v2/zones/{quote(zone, safe='')}/names/{quote(name, safe='')}/types/TXT"


def _mac(key: str, message: str) -> str:
    return base64.b64encode(hmac.digest(key.encode(), message.encode(), "sha256")).decode()


def _error(reply: HttpReply) -> ProviderError:
    problem = reply.parse_or(_Problem())
    error = reply.error(problem.detail or problem.title, grant=_GRANT, retry_after=_wait(reply))
    # The gateway that checks signatures reports a skewed clock with HTTP 400.
    if reply.status == 400 and "/pep-authn/" in problem.type:
        return CredentialsRefused(f"{error} {_GRANT}")
    return error


def _wait(reply: HttpReply) -> float | None:
    until = reply.headers.get("Akamai-RateLimit-Next") or reply.headers.get("X-RateLimit-Next", "")
    try:
        return datetime.fromisoformat(until).timestamp() - time.time()
    except ValueError:
        return None
