"""Azure DNS, public and private zones, through Azure Resource Manager.

A record set is replaced whole, so every write carries the ETag that was read.
"""

import asyncio
import os
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import quote

import msgspec

from providers.api import Capabilities, Config, Context, Secret, TxtRecord
from providers.errors import (
    AmbientCredentialsDenied,
    ConfigError,
    CredentialsRefused,
    ProviderError,
    ZoneNotFound,
)
from providers.rest import HttpReply, RestProvider, relative_name
from providers.txt_values import by_name


class Cloud(NamedTuple):
    login: str
    management: str
    audience: str


CLOUDS = {
    "AzurePublicCloud": Cloud(
        "https://login.microsoftonline.com",
        "https://management.azure.com",
        "https://management.core.windows.net/",
    ),
    "AzureChinaCloud": Cloud(
        "https://login.chinacloudapi.cn",
        "https://management.chinacloudapi.cn",
        "https://management.core.chinacloudapi.cn/",
    ),
    "AzureUSGovernmentCloud": Cloud(
        "https://login.microsoftonline.us",
        "https://management.usgovcloudapi.net",
        "https://management.core.usgovcloudapi.net/",
    ),
}


class _Dialect(NamedTuple):
    """How the two kinds of zone spell the same things."""

    collection: str
    api_version: str
    ttl: str
    records: str
    role: str


_DIALECTS = {
    "AzurePublicZone": _Dialect("dnsZones", "2018-05-01", "TTL", "TXTRecords", "DNS Zone"),
    "AzurePrivateZone": _Dialect(
        "privateDnsZones", "2024-06-01", "ttl", "txtRecords", "Private DNS Zone"
    ),
}
# What may become one segment of a URL that is called with our identity.
_SEGMENT = re.compile(r"[\w().-]{0,252}[\w()-]")
_TOKEN_MARGIN_SECONDS = 300


class ManagedIdentity(Config):
    client_id: str = msgspec.field(default="", name="clientID")
    resource_id: str = msgspec.field(default="", name="resourceID")
    tenant_id: str = msgspec.field(default="", name="tenantID")


class AzureDnsConfig(Config):
    subscription_id: str = msgspec.field(name="subscriptionID")
    resource_group_name: str
    hosted_zone_name: str = ""
    environment: str = ""
    zone_type: Literal["", "AzurePublicZone", "AzurePrivateZone"] = ""
    client_id: str = msgspec.field(default="", name="clientID")
    client_secret: Secret | None = None
    tenant_id: str = msgspec.field(default="", name="tenantID")
    managed_identity: ManagedIdentity | None = None


class _Token(msgspec.Struct):
    access_token: str
    expires_in: int | str = 0


class _LoginFailure(msgspec.Struct):
    error_description: str = ""


class _ArmRecordSet(msgspec.Struct):
    etag: str
    properties: dict[str, Any]


class _Fault(msgspec.Struct):
    code: str = ""
    message: str = ""


class _ArmFailure(_Fault):
    """Resource Manager nests its errors; the DNS service behind it does not."""

    error: _Fault | None = None


class AzureDns(RestProvider[AzureDnsConfig]):
    """Azure DNS, with a service principal, workload identity or managed identity."""

    service = "Azure"
    # A public zone takes 200 writes a minute.
    capabilities = Capabilities(
        batch_size=2, calls_per_second=1.5, settle_seconds=30, ambient_credentials=True
    )

    def __init__(self, config: AzureDnsConfig, context: Context) -> None:
        super().__init__(config, context)
        _check_identity(config, context)
        self._cloud = _cloud(config.environment)
        self._dialect = _DIALECTS[config.zone_type or "AzurePublicZone"]
        self._zones_url = (
            f"{self.endpoint('azure-management', self._cloud.management)}"
            f"/subscriptions/{_segment('subscriptionID', config.subscription_id)}"
            f"/resourceGroups/{_segment('resourceGroupName', config.resource_group_name)}"
            f"/providers/Microsoft.Network/{self._dialect.collection}"
        )
        self._zone = config.hosted_zone_name.lower().removesuffix(".")
        if self._zone:
            _segment("hostedZoneName", self._zone)
        self._token = ""
        self._token_good_until = 0.0
        self._signing_in = asyncio.Lock()

    async def add(self, zone: str, records: Sequence[TxtRecord]) -> None:
        for group in by_name(records).values():
            await self._edit(self._zone or zone, group, present=True)

    async def remove(self, zone: str, records: Sequence[TxtRecord]) -> None:
        for group in by_name(records).values():
            await self._edit(self._zone or zone, group, present=False)

    async def _edit(self, zone: str, group: list[TxtRecord], *, present: bool) -> None:
        name, dialect = group[0].name, self._dialect
        path = f"/{quote(zone, safe='')}/TXT/{quote(relative_name(name, zone), safe='@')}"
        ours = [{"value": [record.value]} for record in group]
        async for _ in self.attempts(name):
            reply = await self._send("GET", path)
            if reply.ok:
                read = reply.parse(_ArmRecordSet)
                stored, condition = read.properties, {"If-Match": read.etag}
            elif reply.status == 404 and not _zone_is_missing(reply):
                stored, condition = {}, {"If-None-Match": "*"}
            else:
                raise self._error(reply, zone)
            old = stored.get(dialect.records) or []
            if present:
                new = old + [entry for entry in ours if entry not in old]
            else:
                new = [entry for entry in old if entry not in ours]
            if new == old:
                return
            if new:
                properties = {dialect.ttl: stored.get(dialect.ttl, group[0].ttl)}
                properties |= {dialect.records: new, "metadata": stored.get("metadata") or {}}
                reply = await self._send("PUT", path, condition, {"properties": properties})
            else:
                reply = await self._send("DELETE", path, condition)
            if reply.ok:
                return
            # Other causes of 409, such as a CNAME or a resource lock, will not pass by themselves.
            busy = reply.status == 409 and "operation is pending" in _fault(reply).message
            if reply.status != 412 and not busy:
                raise self._error(reply, zone)

    async def _send(
        self, method: str, path: str, headers: Mapping[str, str] | None = None, body: object = None
    ) -> HttpReply:
        async with self._signing_in:
            if time.time() >= self._token_good_until:
                await self._sign_in()
        reply = await self.client.request(
            method,
            self._zones_url + path,
            headers={"Authorization": f"Bearer {self._token}", **(headers or {})},
            query={"api-version": self._dialect.api_version},
            json=body,
        )
        if reply.status in (401, 403):
            # A new token also picks up a role that was granted through a group since.
            self._token_good_until = 0.0
        return reply

    async def _sign_in(self) -> None:
        config = self.config
        identity = config.managed_identity or ManagedIdentity()
        if config.client_secret:
            proof = {"client_secret": config.client_secret.reveal().strip()}
            reply = await self._ask_entra(config.tenant_id, config.client_id, proof)
            remedy = "Check tenantID, clientID and the client secret, which may have expired."
        elif token_file := os.environ.get("AZURE_FEDERATED_TOKEN_FILE"):
            reply = await self._ask_as_workload(identity, Path(token_file))
            remedy = "The identity needs a federated credential for acme-solver's ServiceAccount."
        else:
            reply = await self._ask_metadata_service(identity)
            remedy = (
                "Assign the managed identity to the nodes or, for workload identity, label "
                "acme-solver's pod azure.workload.identity/use=true."
            )
        if not reply.ok:
            # The trace ID and time that follow would make every failure a new status.
            cause = reply.parse_or(_LoginFailure()).error_description.partition("Trace ID")[0]
            error = reply.error(cause)
            refused = reply.status in (400, 401, 403)
            raise CredentialsRefused(f"{error} {remedy}") if refused else error
        token = reply.parse(_Token)
        lifetime = int(token.expires_in) if str(token.expires_in).isdecimal() else 0
        self._token = token.access_token
        self._token_good_until = time.time() + lifetime - _TOKEN_MARGIN_SECONDS

    async def _ask_entra(self, tenant: str, client: str, proof: Mapping[str, str]) -> HttpReply:
        login = self.endpoint("azure-login", self._cloud.login)
        form = {
            "grant_type": "client_credentials",
            "client_id": client,
            "scope": f"{self._cloud.audience}/.default",
            **proof,
        }
        url = f"{login}/{_segment('tenantID', tenant)}/oauth2/v2.0/token"
        return await self.client.request("POST", url, form=form)

    async def _ask_as_workload(self, identity: ManagedIdentity, token_file: Path) -> HttpReply:
        client = identity.client_id or os.environ.get("AZURE_CLIENT_ID")
        tenant = identity.tenant_id or os.environ.get("AZURE_TENANT_ID")
        if not client or not tenant:
            raise ConfigError(
                "Workload identity needs managedIdentity.clientID and managedIdentity.tenantID, "
                "or AZURE_CLIENT_ID and AZURE_TENANT_ID in the controller's environment."
            )
        try:
            # Read each time: the kubelet rotates it.
            assertion = await asyncio.to_thread(token_file.read_text)
        except OSError as error:
            raise CredentialsRefused(
                f"Cannot read AZURE_FEDERATED_TOKEN_FILE: {error.strerror}."
            ) from None
        proof = {
            "client_assertion_type": "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
            "client_assertion": assertion.strip(),
        }
        return await self._ask_entra(tenant, client, proof)

    async def _ask_metadata_service(self, identity: ManagedIdentity) -> HttpReply:
        query = {
            "api-version": "2018-02-01",
            "resource": self._cloud.audience,
            "client_id": identity.client_id,
            "msi_res_id": identity.resource_id,
        }
        base = self.endpoint("azure-metadata", "http://169.254.169.254")
        return await self.client.request(
            "GET",
            f"{base}/metadata/identity/oauth2/token",
            headers={"Metadata": "true"},
            query={key: value for key, value in query.items() if value},
            use_proxy=False,
        )

    def _error(self, reply: HttpReply, zone: str) -> ProviderError:
        fault = _fault(reply)
        if _zone_is_missing(reply):
            return ZoneNotFound(
                f"Azure has no zone {zone} in resource group {self.config.resource_group_name} "
                f"({fault.code}). Check subscriptionID, resourceGroupName, hostedZoneName "
                "and zoneType."
            )
        grant = f"Give the identity the role {self._dialect.role} Contributor on {zone}."
        return reply.error(f"{fault.code} {fault.message}", grant=grant)


def _fault(reply: HttpReply) -> _Fault:
    failure = reply.parse_or(_ArmFailure())
    return failure.error or failure


def _zone_is_missing(reply: HttpReply) -> bool:
    return reply.status == 404 and _fault(reply).code in (
        "ParentResourceNotFound",
        "ResourceGroupNotFound",
        "SubscriptionNotFound",
    )


def _segment(field: str, value: str) -> str:
    if not _SEGMENT.fullmatch(value):
        raise ConfigError(f"{field} must be a name of letters, digits and . _ - ( ) only.")
    return quote(value)


def _cloud(environment: str) -> Cloud:
    if cloud := CLOUDS.get(environment or "AzurePublicCloud"):
        return cloud
    closed = "AzureGermanCloud closed in 2021; " if environment == "AzureGermanCloud" else ""
    raise ConfigError(f"{closed}environment must be one of {', '.join(CLOUDS)}.")


def _check_identity(config: AzureDnsConfig, context: Context) -> None:
    principal = {
        "clientID": config.client_id,
        "clientSecretSecretRef": config.client_secret,
        "tenantID": config.tenant_id,
    }
    identity = config.managed_identity
    if any(principal.values()):
        if missing := [name for name, value in principal.items() if not value]:
            raise ConfigError(f"A service principal also needs {' and '.join(missing)}.")
        if identity:
            raise ConfigError("managedIdentity cannot be set together with clientID.")
        _segment("tenantID", config.tenant_id)
    elif not context.allow_ambient_credentials:
        raise AmbientCredentialsDenied(
            "Without clientID, Azure DNS would use the controller's own identity. Set clientID, "
            "tenantID and clientSecretSecretRef, or allow it with --issuer-ambient-credentials "
            "or --cluster-issuer-ambient-credentials."
        )
    elif identity and identity.resource_id and (identity.client_id or identity.tenant_id):
        raise ConfigError("managedIdentity.resourceID cannot be set with its clientID or tenantID.")
    elif identity and identity.tenant_id:
        _segment("managedIdentity.tenantID", identity.tenant_id)
