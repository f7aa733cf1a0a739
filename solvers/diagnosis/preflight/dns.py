"""Whether a DNS-01 solver has its provider, Secrets, grants and cloud identity."""

import asyncio
import os
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec
from prometheus_client import CollectorRegistry

from providers.errors import ProviderError
from providers.host.runtime import Client
from solvers.clock import Clock
from solvers.diagnosis.chain import Link, Links, State, untested
from solvers.diagnosis.preflight.identity import Identity, Right
from solvers.diagnosis.preflight.secret_links import secret_link
from solvers.diagnosis.reader import Hidden
from solvers.diagnosis.remedies import helm_upgrade, quoted
from solvers.dns01 import Dns01Settings, Engine, challenge_name
from solvers.dns01.account import Account
from solvers.dns01.clients import Clients, SecretValues
from solvers.dns01.failures import blocked_by
from solvers.dns01.placement import place
from solvers.kube.errors import ApiError
from solvers.kube.kinds import SERVICE_ACCOUNT
from solvers.kube.secrets import Secrets
from solvers.model.challenge import Challenge
from solvers.model.fields import list_at, text_at
from solvers.model.issuer import Issuer
from solvers.model.journal import Choice
from solvers.model.reasons import Fault, Reason
from solvers.model.settings import Settings
from solvers.rules.provider_choice import BUILT_IN_FIELDS, read_choice, read_dns01_settings

# A plugin may clear a whole name when it is told to remove one value.
_REMOVES_EXACTLY = frozenset(field.lower() for field in BUILT_IN_FIELDS)
_WRONG_ANYWHERE = (Reason.CREDENTIALS_REFUSED, Reason.PROVIDER_CONFIG_INVALID)
# Enough to show a key that is wrong or too narrow, and too few to meet a provider's rate limit.
_DOMAINS_TRIED = 8
# A person is waiting.
_TRIAL_SECONDS = 15.0


class _CloudIdentity(NamedTuple):
    """How a pod is given one: by a ServiceAccount annotation, or by one of some variables."""

    annotation: str = ""
    variables: tuple[str, ...] = ()
    pod_label: str = ""
    """Without it, the annotation has no effect."""


_CLOUD_IDENTITIES = {
    "route53": _CloudIdentity(
        "eks.amazonaws.com/role-arn",
        ("AWS_ROLE_ARN", "AWS_ACCESS_KEY_ID", "AWS_CONTAINER_CREDENTIALS_FULL_URI"),
    ),
    "clouddns": _CloudIdentity(
        "iam.gke.io/gcp-service-account", ("GOOGLE_APPLICATION_CREDENTIALS",)
    ),
    "azuredns": _CloudIdentity(
        "azure.workload.identity/client-id",
        ("AZURE_FEDERATED_TOKEN_FILE",),
        "azure.workload.identity/use",
    ),
}


class DnsCheck:
    def __init__(
        self,
        identity: Identity,
        settings: Settings,
        cert_manager_annotations: Mapping[str, str],
        offline: bool = False,
    ) -> None:
        self.gaps: Links = []
        """What was not tested."""
        self._offline = offline
        self._identity, self._settings = identity, settings
        self._theirs = cert_manager_annotations
        api = identity.reader.api
        # A provider that then refuses to open is one that depends on the controller's identity.
        no_identity = replace(
            settings, issuer_ambient_credentials=False, cluster_issuer_ambient_credentials=False
        )
        self._engine = Engine(Clock(), CollectorRegistry())
        self._clients = Clients(api, Secrets(api), no_identity, self._engine)

    async def close(self) -> None:
        self._clients.close()
        await self._engine.close()

    async def links(
        self, head: Link, challenge: Challenge, issuer: Issuer, names: Sequence[str]
    ) -> Links:
        """Raises `Fault` for a fault of the solver itself."""
        block, check = challenge.solver_config, challenge.wait_instead_of_check is None
        choice = read_choice(block, issuer)
        head.detail = f"DNS-01 through {choice.provider}"
        settings = read_dns01_settings(block, issuer, self._settings, check)
        if choice.webhook_group:
            self._skip(choice, "only a challenge shows what a webhook does")
            return await self._webhook_links(choice)
        try:
            refs = await self._clients.secret_refs(choice)
        except Fault as fault:
            if fault.reason is not Reason.PROVIDER_UNAVAILABLE or self._identity.is_ours:
                raise
            detail = "not installed here; the chart's check Job looks in the controller's image"
            return [Link("Provider", choice.provider, State.UNSEEN, detail)]
        links, values = [], {}
        for ref in refs:
            link, value = await secret_link(
                self._identity, choice.namespace, ref.name, ref.key, ref.field
            )
            links.append(link)
            values[ref] = value
        if name := text_at(choice.config, "auth", "kubernetes", "serviceAccountRef", "name"):
            links += await self._token_links(choice.namespace, name)
        if all(link.state is State.OK for link in links if link.kind == "Secret"):
            links += await self._provider_links(choice, values, settings, names)
        return links

    async def _provider_links(
        self, choice: Choice, values: SecretValues, settings: Dns01Settings, names: Sequence[str]
    ) -> Links:
        link = Link("Provider", choice.provider, State.OK, "takes these settings")
        try:
            client = await self._clients.open(choice, values)
        except Fault as fault:
            may_borrow = self._settings.lends_identity(choice.namespaced)
            if fault.reason is Reason.AMBIENT_CREDENTIALS_DENIED and may_borrow:
                self._skip(choice, "it uses the controller's own identity")
                return [self._cloud_identity_link(choice.provider)]
            link.detail = ""
            return [link.fail(fault.reason, fault.message)]
        if why := await self._why_no_trial(choice, client, names):
            self._skip(choice, why)
            asked = () if self._offline else names
            return [link, *await self._delegation_links(client, settings, asked)]
        return [link, *await self._credential_links(choice, client, settings, names)]

    def _skip(self, choice: Choice, why: str) -> None:
        if (gap := untested(f"Credentials for {choice.provider}", why)) not in self.gaps:
            self.gaps.append(gap)

    async def _why_no_trial(self, choice: Choice, client: Client, names: Sequence[str]) -> str:
        if self._offline:
            return "--offline"
        if choice.provider not in _REMOVES_EXACTLY or not client.capabilities.can_delete:
            return "it has no call that is sure to change nothing"
        if text_at(choice.config, "auth", "kubernetes", "serviceAccountRef", "name"):
            return "they are a token that only the controller asks for"
        if not names:
            return "no Certificate shows a zone to try"
        # Anyone can make a Deployment that looks like ours, and so choose where a Secret is sent.
        reads = Right("get", "", "secrets", choice.namespace)
        if self._settings.provider_endpoints and not await self._identity.may(reads):
            return "they would go to a --provider-endpoint"
        return ""

    async def _credential_links(
        self, choice: Choice, client: Client, settings: Dns01Settings, names: Sequence[str]
    ) -> Links:
        """Removes a value that does not exist, which needs the credentials and changes nothing."""
        samples = list({".".join(name.split(".")[-2:]): name for name in names}.values())
        if len(samples) > _DOMAINS_TRIED:
            self._skip(choice, f"past the first {_DOMAINS_TRIED} domains of a solver")
        account, links = self._engine.account(client.name, client), []
        try:
            for name in samples[:_DOMAINS_TRIED]:
                link = Link("Credentials", name, State.OK, "the provider takes them")
                try:
                    async with asyncio.timeout(_TRIAL_SECONDS):
                        await self._remove_nothing(account, name, settings)
                    links.append(link)
                except Fault as fault:
                    # The rest may be the fault of this machine's network or resolver.
                    if self._identity.is_ours or fault.reason in _WRONG_ANYWHERE:
                        link.detail = ""
                        links.append(link.fail(fault.reason, fault.message))
                    else:
                        self._skip(choice, f"from here: {fault.message}")
                except (TimeoutError, ValueError):
                    self._skip(choice, f"no answer for {name}")
                    break
        finally:
            await account.close()
        return links

    async def _remove_nothing(self, account: Account, name: str, settings: Dns01Settings) -> None:
        view, value = self._engine.view(settings), secrets.token_urlsafe(32)
        entry = (await place(view, account, challenge_name(name), value, settings)).entry
        try:
            await account.client.remove(entry.zone, [entry.record])
        except ProviderError as error:
            raise blocked_by(error) from None

    async def _delegation_links(
        self, client: Client, settings: Dns01Settings, names: Sequence[str]
    ) -> Links:
        """A service such as acme-dns needs an account and a CNAME for each name."""
        account, links = self._engine.account(client.name, client), []
        try:
            for name in names if client.capabilities.values_per_name else ():
                link = Link("Record", f"_acme-challenge.{name}", State.OK, "is delegated")
                try:
                    view = self._engine.view(settings)
                    await place(view, account, challenge_name(name), "", settings)
                except ValueError:
                    continue
                except Fault as fault:
                    unsure = fault.reason is Reason.DNS_LOOKUP_FAILED
                    link.detail, link.fix = "", [f"dig +short CNAME {quoted(link.name)}"]
                    link.fail(
                        fault.reason, fault.message, State.WARNING if unsure else State.BROKEN
                    )
                links.append(link)
        finally:
            await account.close()
        return links

    def _cloud_identity_link(self, provider: str) -> Link:
        identity = self._identity
        annotation, variables, label = _CLOUD_IDENTITIES.get(provider, _CloudIdentity())
        ours, theirs = (identity.annotations or {}).get(annotation), self._theirs.get(annotation)
        given = [f"from {name}" for name in variables if identity.is_ours and name in os.environ]
        link = Link("Cloud identity", str(identity), State.OK)
        if given or (ours and not label):
            link.detail = ours or given[0]
            return link
        if ours and not identity.is_ours:
            link.state = State.UNSEEN
            link.detail = f"{ours}, if the pod has the label {label}=true"
            return link
        value = ours or theirs or "ROLE"
        upgrade = helm_upgrade(
            identity.namespace, f"serviceAccount.annotations.{_helm_key(annotation)}={value}"
        )
        if label:
            upgrade += " --set-string " + quoted(f"podLabels.{_helm_key(label)}=true")
        link.fix = [f"# Let the cloud role trust the ServiceAccount {identity}, then", upgrade]
        if ours:
            return link.fail(
                Reason.CREDENTIALS_REFUSED,
                f"{identity} has the annotation {annotation}, but this pod was given no "
                f"{variables[0]}. That takes the pod label {label}=true, and the cloud's webhook.",
            )
        cause = f"{provider} uses the controller's own identity, and {identity} shows none. "
        if theirs and identity.exists and identity.annotations is not None:
            return link.fail(Reason.CREDENTIALS_REFUSED, cause + f"cert-manager has {theirs}.")
        unknown = "One that comes from the node or from the cloud's side cannot be seen from here."
        return link.fail(Reason.CREDENTIALS_REFUSED, cause + unknown, State.WARNING)

    async def _token_links(self, namespace: str, name: str) -> Links:
        identity = self._identity
        role = quoted(f"acme-solver-token-{name}")
        fix = [
            f"kubectl -n {namespace} create role {role} --verb=create "
            f"--resource=serviceaccounts/token --resource-name={quoted(name)}",
            f"kubectl -n {namespace} create rolebinding {role} --role={role} "
            f"--serviceaccount={identity.namespace}:{identity.name}",
        ]
        right = Right("create", "", "serviceaccounts/token", namespace, name)
        links = [await identity.grant_link(right, fix)]
        try:
            if not await identity.reader.get(SERVICE_ACCOUNT, namespace, name):
                link = Link("ServiceAccount", f"{namespace}/{name}", State.BROKEN)
                link.fix = [f"kubectl -n {namespace} create serviceaccount {quoted(name)}"]
                links.append(link.fail(Reason.CREDENTIALS_REFUSED, f"{link.name} does not exist."))
        except Hidden:
            links.append(Link("ServiceAccount", f"{namespace}/{name}", State.UNSEEN))
        return links

    async def _webhook_links(self, choice: Choice) -> Links:
        identity, group = self._identity, choice.webhook_group
        link = Link("Webhook", f"{choice.provider}.{group}", State.OK, "is served")
        try:
            reply = await identity.reader.transport.request("GET", f"/apis/{group}/v1alpha1", {})
            served = [
                text_at(each, "name") for each in list_at(msgspec.json.decode(reply), "resources")
            ]
            problem = "" if choice.provider in served else f"has only {', '.join(served) or 'none'}"
        except ApiError as error:
            problem = "is not installed" if error.status == 404 else f"fails: {error.message}"
        except msgspec.DecodeError:
            problem = "gives no list of its solvers"
        if problem:
            link.detail, link.fix = "", [f"kubectl describe apiservice v1alpha1.{group}"]
            link.fail(Reason.PROVIDER_UNAVAILABLE, f"The webhook for {link.name} {problem}.")
        fix = [
            "# Keep in the list any groups that it already has",
            helm_upgrade(identity.namespace, f"webhookGroups={{{group}}}"),
        ]
        return [link, await identity.grant_link(Right("create", group, choice.provider), fix)]


def _helm_key(name: str) -> str:
    return name.replace(".", "\\.") or "NAME"
