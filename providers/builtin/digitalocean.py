"""DigitalOcean. Each value is a record with its own ID, so writers cannot overwrite each other."""

import time
from collections.abc import Sequence
from urllib.parse import quote

import msgspec

from providers.api import Capabilities, Config, Context, Secret, TxtRecord
from providers.errors import ProviderError, ZoneNotFound
from providers.rest import MAX_PAGES, HttpReply, RestProvider, header_value, relative_name
from providers.txt_values import by_name

_MIN_TTL = 30
_GRANT = "Check the token, and give it the scopes domain:read and domain:update."


class DigitalOceanConfig(Config):
    token: Secret


class _DomainRecord(msgspec.Struct):
    id: int
    data: str
    ttl: int


class _Pages(msgspec.Struct):
    next: str = ""


class _Links(msgspec.Struct):
    pages: _Pages = msgspec.field(default_factory=_Pages)


class _RecordPage(msgspec.Struct):
    domain_records: list[_DomainRecord]
    links: _Links = msgspec.field(default_factory=_Links)


class _ErrorBody(msgspec.Struct):
    message: str = ""


class DigitalOcean(RestProvider[DigitalOceanConfig]):
    """DigitalOcean DNS, with a personal access token."""

    service = "DigitalOcean"
    # The API allows 250 requests a minute, and a record costs up to two.
    capabilities = Capabilities(batch_size=2, calls_per_second=1, settle_seconds=10)

    def __init__(self, config: DigitalOceanConfig, context: Context) -> None:
        super().__init__(config, context)
        self._headers = {"Authorization": f"Bearer {header_value('token', config.token)}"}
        self._base = self.endpoint("digitalocean", "https://api.digitalocean.com")

    async def add(self, zone: str, records: Sequence[TxtRecord]) -> None:
        for name, group in by_name(records).items():
            relative = relative_name(name, zone)
            found = await self._list(zone, name)
            # DigitalOcean gives the TTL of the latest write to every record at the name.
            ttl = found[0].ttl if found else max(group[0].ttl, _MIN_TTL)
            present = {other.data for other in found}
            for value in (record.value for record in group if record.value not in present):
                body = {"type": "TXT", "name": relative, "data": value, "ttl": ttl}
                reply = await self.client.request(
                    "POST", self._url(zone), headers=self._headers, json=body
                )
                if not reply.ok:
                    raise _error(reply, zone)

    async def remove(self, zone: str, records: Sequence[TxtRecord]) -> None:
        for name, group in by_name(records).items():
            values = {record.value for record in group}
            for other in await self._list(zone, name):
                if other.data in values:
                    reply = await self.client.request(
                        "DELETE", f"{self._url(zone)}/{other.id}", headers=self._headers
                    )
                    if not reply.ok and reply.status != 404:
                        raise _error(reply, zone)

    def _url(self, zone: str) -> str:
        return f"{self._base}/v2/domains/{quote(zone, safe='')}/records"

    async def _list(self, zone: str, name: str) -> list[_DomainRecord]:
        found: list[_DomainRecord] = []
        # Pages are counted, not followed: the token goes to no address that an answer names.
        for number in range(1, MAX_PAGES + 1):
            reply = await self.client.request(
                "GET",
                self._url(zone),
                headers=self._headers,
                query={"type": "TXT", "name": name, "per_page": 200, "page": number},
            )
            if not reply.ok:
                raise _error(reply, zone)
            page = reply.parse(_RecordPage)
            found += page.domain_records
            if not page.links.pages.next:
                return found
        raise ProviderError(f"DigitalOcean's listing of {name} has more than {MAX_PAGES} pages.")


def _error(reply: HttpReply, zone: str) -> ProviderError:
    if reply.status == 404:
        return ZoneNotFound(f"The token's DigitalOcean team has no domain {zone}.")
    reset = reply.headers.get("RateLimit-Reset", "")
    return reply.error(
        reply.parse_or(_ErrorBody()).message,
        grant=_GRANT,
        retry_after=float(reset) - time.time() if reset.isdecimal() else None,
    )
