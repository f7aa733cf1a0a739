"""From a `Choice` to a provider's client, with only the credentials that its issuer may use."""

import asyncio
from collections.abc import Mapping, Sequence
from functools import partial

import msgspec

from providers import Context
from providers.errors import CredentialsRefused, ProviderError
from providers.host import registry
from providers.host.binding import SecretRef
from providers.host.runtime import Client, Driver, Runtime
from solvers.dns01.engine import Engine
from solvers.dns01.failures import blocked_by
from solvers.dns01.webhook import SingleValueWebhook, Webhook, WebhookConfig
from solvers.kube.api import Api
from solvers.kube.errors import ApiError
from solvers.kube.kinds import SERVICE_ACCOUNT
from solvers.kube.secrets import Secrets
from solvers.model import limits
from solvers.model.dns01_options import Dns01Settings
from solvers.model.journal import Choice
from solvers.model.reasons import Fault, Reason
from solvers.model.settings import Settings
from solvers.net.fair_share import Slots

SecretValues = Mapping[SecretRef, bytes]


class _TokenStatus(msgspec.Struct):
    token: str


class _TokenRequest(msgspec.Struct):
    status: _TokenStatus


class Clients:
    """Every method raises `Fault` for a fault that the issuer's author can mend."""

    def __init__(self, api: Api, secrets: Secrets, settings: Settings, engine: Engine) -> None:
        self._engine = engine
        self._api = api
        self._secrets = secrets
        self._settings = settings
        self._runtime = Runtime()
        self._webhook_slots = Slots(**limits.WEBHOOK_CALLS)
        # A runtime of their own, so that the name stays free for a plugin.
        webhooks = Runtime()
        self._webhooks = {
            False: webhooks.register("webhook", Webhook),
            True: webhooks.register("webhook", SingleValueWebhook),
        }

    async def driver(self, choice: Choice) -> Driver:
        if choice.webhook_group:
            return self._webhooks[choice.one_at_a_time]
        try:
            # Before the import, which runs the plugin's code.
            if (
                choice.namespaced
                and choice.provider not in self._settings.issuer_plugins
                and not registry.find(choice.provider).builtin
            ):
                raise Fault(
                    Reason.PROVIDER_NOT_ALLOWED,
                    f"The plugin {choice.provider} is not open to namespaced issuers. Add it to "
                    "the controller's --issuer-plugins, or use a ClusterIssuer.",
                )
            return await self._runtime.load(choice.provider)
        except ProviderError as error:
            raise blocked_by(error) from None

    async def secret_refs(self, choice: Choice) -> list[SecretRef]:
        """It refuses a config that has a secret inline, which must never reach a journal."""
        driver = await self.driver(choice)
        try:
            return [] if choice.webhook_group else driver.secret_refs(choice.config)
        except ProviderError as error:
            raise blocked_by(error) from None

    async def read_secrets(self, choice: Choice) -> SecretValues:
        return {
            ref: await self._secrets.value(choice.namespace, ref.name, ref.key, ref.field)
            for ref in await self.secret_refs(choice)
        }

    async def open(self, choice: Choice, values: SecretValues) -> Client:
        driver, settings = await self.driver(choice), self._settings
        context = Context(
            allow_ambient_credentials=settings.lends_identity(choice.namespaced),
            service_account_token=partial(
                self._token_from_thread, asyncio.get_running_loop(), choice.namespace
            ),
            endpoints=settings.provider_endpoints,
            tenant=choice.namespace if choice.namespaced else "",
            name_servers=self._engine.name_server_lookup(
                Dns01Settings(settings.dns01_nameservers, settings.dns01_recursive_only)
            ),
        )
        try:
            if group := choice.webhook_group:
                config = WebhookConfig(
                    self._api,
                    self._webhook_slots,
                    group,
                    choice.provider,
                    choice.namespace,
                    choice.config,
                )
                return await driver.open(config, context)
            return await driver.open_issuer(choice.config, values, context)
        except ProviderError as error:
            raise blocked_by(error) from None

    def close(self) -> None:
        self._runtime.close()

    def _token_from_thread(
        self, loop: asyncio.AbstractEventLoop, namespace: str, name: str, audiences: Sequence[str]
    ) -> str:
        request = self._token(namespace, name, audiences)
        return asyncio.run_coroutine_threadsafe(request, loop).result(
            limits.SERVICE_ACCOUNT_TOKEN_TIMEOUT
        )

    async def _token(self, namespace: str, name: str, audiences: Sequence[str]) -> str:
        request = {
            "apiVersion": "authentication.k8s.io/v1",
            "kind": "TokenRequest",
            "spec": {
                "audiences": list(audiences),
                "expirationSeconds": limits.SERVICE_ACCOUNT_TOKEN_LASTS,
            },
        }
        try:
            reply = await self._api.post(SERVICE_ACCOUNT.path(namespace, name) + "/token", request)
        except ApiError as error:
            failure = f"No token for the ServiceAccount {namespace}/{name}"
            if error.status == 403:
                raise CredentialsRefused(
                    f"{failure}. Grant this controller `create` on serviceaccounts/token for it."
                ) from None
            if error.status in (400, 404):
                raise CredentialsRefused(f"{failure}, which does not exist. Create it.") from None
            raise ProviderError(f"{failure}: {error.message}") from None
        return msgspec.json.decode(reply, type=_TokenRequest).status.token
