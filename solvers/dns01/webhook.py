"""cert-manager's webhook solvers as a provider, called through the API server's aggregation."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec

from providers import Capabilities, Config, Provider, TxtRecord
from providers.errors import (
    CredentialsRefused,
    ProviderError,
    ProviderTimeout,
    ProviderUnavailable,
    Throttled,
)
from providers.net.tenant import TENANT
from solvers.kube.api import Api
from solvers.kube.errors import ApiError
from solvers.net.fair_share import Slots


class WebhookConfig(Config):
    api: Api
    slots: Slots
    group: str
    solver: str
    namespace: str
    config: Any


class _Status(msgspec.Struct):
    message: str = ""


class _Response(msgspec.Struct):
    success: bool = False
    status: _Status | None = None


class _Payload(msgspec.Struct):
    response: _Response


class Webhook(Provider[WebhookConfig]):
    # Nothing says what service is behind it, and many are anycast.
    capabilities = Capabilities(settle_seconds=20)

    async def add(self, zone: str, records: Sequence[TxtRecord]) -> None:
        for record in records:
            await self._call("Present", zone, record)

    async def remove(self, zone: str, records: Sequence[TxtRecord]) -> None:
        for record in records:
            await self._call("CleanUp", zone, record)

    async def _call(self, action: str, zone: str, record: TxtRecord) -> None:
        config = self.config
        request = {
            "uid": "",
            "action": action,
            "type": "dns-01",
            "dnsName": record.domain,
            "key": record.value,
            "resolvedFQDN": record.name + ".",
            "resolvedZone": zone + ".",
            "resourceNamespace": config.namespace,
            "allowAmbientCredentials": self.context.allow_ambient_credentials,
        } | ({} if config.config is None else {"config": config.config})
        payload = {
            "apiVersion": "webhook.acme.cert-manager.io/v1alpha1",
            "kind": "ChallengePayload",
            "request": request,
        }
        try:
            # A ClusterIssuer's calls are made for many tenants.
            tenant = self.context.tenant or TENANT.get()
            async with config.slots.slot((tenant, config.group)):
                path = f"/apis/{config.group}/v1alpha1/{config.solver}"
                reply = await config.api.post(path, payload)
            response = msgspec.json.decode(reply, type=_Payload).response
        except ApiError as error:
            raise self._refusal(error) from None
        except msgspec.DecodeError:
            raise ProviderError(f"{self._title} gave no ChallengePayload response.") from None
        if not response.success:
            cause = (response.status and response.status.message) or "it gave no reason"
            raise ProviderError(f"{self._title} failed in {action}: {cause}")

    @property
    def _title(self) -> str:
        return f"The webhook solver {self.config.solver}.{self.config.group}"

    def _refusal(self, error: ApiError) -> ProviderError:
        group = self.config.group
        match error.status:
            case 403:
                return CredentialsRefused(
                    f"{self._title} may not be called by this controller. Grant it `create` in "
                    f"the API group {group}: add the group to the chart's webhookGroups."
                )
            case 404:
                return ProviderUnavailable(
                    f"{self._title} is not served. Install it, and check groupName and solverName "
                    f"against the APIService v1alpha1.{group}."
                )
            case 429:
                return Throttled(f"{self._title} is getting too many requests.")
            case 503:
                return ProviderError(
                    f"{self._title} is unavailable. Check its pods and the APIService "
                    f"v1alpha1.{group}."
                )
            case 0 | 504:
                return ProviderTimeout(f"{self._title} did not answer.")
        return ProviderError(f"{self._title} failed: {error.message}")


class SingleValueWebhook(Webhook):
    capabilities = replace(Webhook.capabilities, values_per_name=1)
