"""Akamai Edge DNS, signed with EdgeGrid.

The API replaces a whole record set and takes no precondition, so two writers can overwrite each
other. Each write is therefore read back after a pause, and repeated if it was lost. Change lists
would detect the conflict, but a user has only one per zone: clusters that share a credential
would submit or discard each other's.
"""

import asyncio
import base64
import hashlib
import hmac
import random
import re
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from urllib.parse import quote

import msgspec
from yarl import URL

from providers.api import Capabilities, Config, Context, Secret, TxtRecord
from providers.errors import ConfigError, CredentialsRefused, ProviderError, ZoneNotFound
from providers.rest import HttpReply, RestProvider, header_value, quoted
from providers.txt_values import by_name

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


@dataclass
class _Edit:
    """What one name should and should not hold."""

    name: str
    ttl: int = 0
    add: list[str] = field(default_factory=list)
    remove: list[str] = field(default_factory=list)

    def applied_to(self, rdata: list[str]) -> list[str]:
        kept = [text for text in rdata if text not in self.remove]
        return kept + [text for text in self.add if text not in kept]


class Akamai(RestProvider[AkamaiConfig]):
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

    async def add(self, zone: str, records: Sequence[TxtRecord]) -> None:
        edits = [
            _Edit(name, group[0].ttl, add=[quoted(record.value) for record in group])
            for name, group in by_name(records).items()
        ]
        await self._converge(zone, edits)

    async def remove(self, zone: str, records: Sequence[TxtRecord]) -> None:
        edits = [
            _Edit(name, remove=[quoted(record.value) for record in group])
            for name, group in by_name(records).items()
        ]
        await self._converge(zone, edits)

    async def _converge(self, zone: str, edits: list[_Edit]) -> None:
        """Repeat until a pass over the names finds nothing to write."""
        async for _ in self.attempts(zone):
            slowest = 0.0
            for edit in edits:
                started = time.monotonic()
                if await self._write(zone, edit):
                    slowest = max(slowest, time.monotonic() - started)
            if not slowest:
                return
            # A rival that read before our write takes about as long as we did to overwrite it.
            await asyncio.sleep(min(max(2 * slowest, 0.1), 3) * random.uniform(1, 1.5))

    async def _write(self, zone: str, edit: _Edit) -> bool:
        """Make the edit if it is needed, and say whether it was."""
        zone_path = f"/config-dns/v2/zones/{quote(zone, safe='')}"
        path = f"{zone_path}/names/{quote(edit.name, safe='')}/types/TXT"
        reply = await self._send("GET", path)
        if not reply.ok and reply.status != 404:
            raise _error(reply)
        old = reply.parse(_EdgeRecordSet) if reply.ok else _EdgeRecordSet(edit.ttl, [])
        rdata = edit.applied_to(old.rdata)
        if rdata == old.rdata:
            return False
        if rdata:
            body = {"name": edit.name, "type": "TXT", "ttl": old.ttl, "rdata": rdata}
            method = "PUT" if old.rdata else "POST"
            reply = await self._send(method, path, body)
        else:
            method = "DELETE"
            reply = await self._send(method, path)
        if method == "POST" and reply.status == 404:
            raise ZoneNotFound(f"The Akamai API client sees no primary zone {zone}.")
        if not reply.ok and not await self._overtaken(method, path, reply):
            raise _error(reply)
        return True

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
