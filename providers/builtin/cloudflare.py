"""Cloudflare. Each value is a record with its own ID, so writers cannot overwrite each other.

A call costs one listing and one batch request, whatever the number of records.
"""

from collections.abc import Mapping, Sequence
from typing import Generic, TypeVar
from urllib.parse import quote

import msgspec

from providers.api import Capabilities, Config, Context, Secret, TxtRecord
from providers.errors import ConfigError, CredentialsRefused, ProviderError, ZoneNotFound
from providers.rest import MAX_PAGES, HttpReply, RestProvider, header_value, quoted
from providers.txt_values import by_name

_MIN_TTL, _MAX_TTL = 60, 86400
# The record is already there (81057, 81058) or already gone (81044).
_OVERTAKEN = {81044, 81057, 81058}
# A malformed token or key, which Cloudflare reports with HTTP 400.
_BAD_CREDENTIALS = {6003, 9103, 9106, 9109, 10000}
_GRANT = "Check the token or key, and give it Zone:Read and DNS:Edit on the zone."

T = TypeVar("T")


class CloudflareConfig(Config):
    api_token: Secret | None = None
    api_key: Secret | None = None
    email: str = ""


class _CloudflareZone(msgspec.Struct):
    id: str
    status: str = "active"
    type: str = "full"


class _DnsRecord(msgspec.Struct):
    id: str
    name: str
    content: str
    ttl: int

    def holds(self, record: TxtRecord) -> bool:
        # Content comes back as it was written, and cert-manager writes it without quotes.
        return self.name == record.name and self.content in (record.value, quoted(record.value))


class _PageInfo(msgspec.Struct):
    total_pages: int = 1


class _ResultPage(msgspec.Struct, Generic[T]):
    result: list[T]
    result_info: _PageInfo = msgspec.field(default_factory=_PageInfo)


class _Error(msgspec.Struct):
    code: int = 0
    message: str = ""
    error_chain: list["_Error"] = []

    def __str__(self) -> str:
        return ": ".join([f"{self.message} ({self.code})", *map(str, self.error_chain)])


class _Envelope(msgspec.Struct):
    success: bool = False
    errors: list[_Error] = []


class Cloudflare(RestProvider[CloudflareConfig]):
    """Cloudflare DNS, with an API token or a global API key."""

    service = "Cloudflare"
    # The API allows 1,200 requests in five minutes; the Free plan, 200 records in a batch.
    capabilities = Capabilities(batch_size=100, calls_per_second=1.5, settle_seconds=10, ttl=120)

    def __init__(self, config: CloudflareConfig, context: Context) -> None:
        super().__init__(config, context)
        self._headers = _auth_headers(config)
        self._base = self.endpoint("cloudflare", "https://api.cloudflare.com/client/v4")
        self._zone_ids: dict[str, str] = {}

    async def add(self, zone: str, records: Sequence[TxtRecord]) -> None:
        async for _ in self.attempts(zone):
            path, found = await self._read(zone, records)
            # One name is served with one TTL, so a different one would change its neighbours'.
            ttls = {other.name: other.ttl for other in found}
            posts = [
                {
                    "type": "TXT",
                    "name": name,
                    "content": quoted(record.value),
                    "ttl": ttls.get(name, min(max(group[0].ttl, _MIN_TTL), _MAX_TTL)),
                }
                for name, group in by_name(records).items()
                for record in group
                if not any(other.holds(record) for other in found)
            ]
            if not posts or await self._batch(path, {"posts": posts}):
                return

    async def remove(self, zone: str, records: Sequence[TxtRecord]) -> None:
        async for _ in self.attempts(zone):
            path, found = await self._read(zone, records)
            deletes = [{"id": other.id} for other in found if any(map(other.holds, records))]
            if not deletes or await self._batch(path, {"deletes": deletes}):
                return

    async def _read(self, zone: str, records: Sequence[TxtRecord]) -> tuple[str, list[_DnsRecord]]:
        """The path of the zone's records, and at least the TXT records at these names."""
        zone_id = self._zone_ids.pop(zone, None) or await self._find_zone(zone)
        path = f"/zones/{quote(zone_id, safe='')}/dns_records"
        query: dict[str, str | int] = {"type": "TXT", "per_page": 1000}
        if len(names := {record.name for record in records}) == 1:
            query["name"] = names.pop()
        found = await self._list(path, query, _ResultPage[_DnsRecord])
        # Kept only while it works: a zone that is deleted and added again has a new ID.
        self._zone_ids[zone] = zone_id
        return path, found

    async def _find_zone(self, zone: str) -> str:
        listed = await self._list(
            "/zones", {"name": zone, "per_page": 50}, _ResultPage[_CloudflareZone]
        )
        public = [z for z in listed if z.type != "internal"]
        best = [z for z in public if z.status == "active"] or public
        if not best:
            raise ZoneNotFound(f"Cloudflare shows no public zone {zone}. {_GRANT}")
        if len(best) > 1:
            raise ZoneNotFound(
                f"Cloudflare shows {len(best)} zones named {zone}. Use a token that sees only one."
            )
        return best[0].id

    async def _list(
        self, path: str, query: Mapping[str, str | int], shape: type[_ResultPage[T]]
    ) -> list[T]:
        items: list[T] = []
        for number in range(1, MAX_PAGES + 1):
            reply = await self.client.request(
                "GET", self._base + path, headers=self._headers, query={**query, "page": number}
            )
            if not reply.ok:
                raise _error(reply)
            page = reply.parse(shape)
            items += page.result
            if number >= page.result_info.total_pages:
                return items
        raise ProviderError(f"Cloudflare's listing has more than {MAX_PAGES} pages.")

    async def _batch(self, path: str, changes: object) -> bool:
        """Apply all of the changes, or none. False if another writer made one of them first."""
        reply = await self.client.request(
            "POST", f"{self._base}{path}/batch", headers=self._headers, json=changes
        )
        outcome = reply.parse_or(_Envelope())
        if reply.ok and outcome.success:
            return True
        if any(error.code in _OVERTAKEN for error in outcome.errors):
            return False
        raise _error(reply)


def _auth_headers(config: CloudflareConfig) -> dict[str, str]:
    if config.api_token and config.api_key:
        raise ConfigError("Set apiTokenSecretRef or apiKeySecretRef, not both.")
    if config.api_token:
        return {"Authorization": f"Bearer {header_value('apiToken', config.api_token)}"}
    if not config.api_key:
        raise ConfigError("Set apiTokenSecretRef, or apiKeySecretRef and email.")
    if not config.email:
        raise ConfigError("apiKeySecretRef needs email. For an API token, use apiTokenSecretRef.")
    return {
        "X-Auth-Email": header_value("email", config.email),
        "X-Auth-Key": header_value("apiKey", config.api_key),
    }


def _error(reply: HttpReply) -> ProviderError:
    errors = reply.parse_or(_Envelope()).errors
    error = reply.error("; ".join(map(str, errors)), grant=_GRANT)
    if reply.status == 400 and any(e.code in _BAD_CREDENTIALS for e in errors):
        return CredentialsRefused(
            f"{error} A token belongs in apiTokenSecretRef, a global key in apiKeySecretRef."
        )
    return error
