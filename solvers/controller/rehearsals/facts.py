"""Reads what a renewal depends on outside its challenges. Of the CA it asks only the directory."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from solvers.acme.directory import caa_identities
from solvers.acme.registration import OpenWire, read_key
from solvers.controller.term import Term
from solvers.dns01.caa import find_policy
from solvers.dns01.view import View
from solvers.http01.objects import SOLVER_LABEL
from solvers.kube import kinds
from solvers.kube.decoding import decode_object
from solvers.kube.errors import ApiError
from solvers.model import limits
from solvers.model.challenge import is_ip_address
from solvers.model.dns01_options import Dns01Settings
from solvers.model.dns_names import require_askable
from solvers.model.fields import dig, list_at, text_at
from solvers.model.issuer import Issuer, options_of
from solvers.model.reasons import Fault, Reason
from solvers.model.rehearsal import Finding, Prospect, Rehearsal
from solvers.model.resources import Untyped
from solvers.model.text import printable
from solvers.net.memo import Memo
from solvers.rules.provider_choice import read_dns01_settings
from solvers.rules.refusals import explain_refusal
from solvers.rules.rehearsal import plan
from solvers.rules.rehearsal.plan import Facts, Policy


class FactFinder:
    def __init__(
        self, term: Term, open_wire: OpenWire, view: Callable[[Dns01Settings], View]
    ) -> None:
        self._term = term
        self._open_wire = open_wire
        self._view = view
        self._accounts: Memo[tuple[str, list[str]]] = Memo(term.clock)
        self._hosts: Memo[frozenset[str]] = Memo(term.clock)

    async def gather(self, rehearsal: Rehearsal) -> Facts:
        """Both objects are read live: the caches drop labels and solvers, which choose the path."""
        facts = Facts()
        try:
            facts = Facts(certificate := await self._certificate(rehearsal))
            issuer, whole = await self._issuer(certificate)
            facts = replace(facts, issuer=issuer, solvers=list_at(whole.spec, "acme", "solvers"))
            plan.require_orderable(certificate, issuer, whole.spec)
            thumbprint, identities = await self._accounts.get(
                (whole.metadata.uid, whole.metadata.resource_version),
                lambda: self._account(issuer, whole),
            )
            policies = await self._policies(certificate, issuer)
            over_http = any(dig(solver, "http01") is not None for solver in facts.solvers)
            if over_http and self._term.settings.ways_offered:
                hosts = await self._ingress_hosts(rehearsal.metadata.namespace)
                facts = replace(facts, ingress_hosts=hosts)
        except Fault as fault:
            return replace(facts, obstacle=plan.finding_of(fault.reason, fault.message))
        except ApiError as error:
            refusal = explain_refusal(error)
            return replace(
                facts, obstacle=Finding(Prospect.NOT_TESTED, refusal.reason, refusal.message)
            )
        return replace(facts, thumbprint=thumbprint, identities=identities, policies=policies)

    async def _certificate(self, rehearsal: Rehearsal) -> Untyped:
        namespace, name = rehearsal.metadata.namespace, rehearsal.spec.certificate_name
        if found := await self._term.api.get(kinds.CERTIFICATE.untyped(), namespace, name):
            return found
        message = f"Namespace {namespace} has no Certificate {printable(name, 253)}."
        raise Fault(Reason.CERTIFICATE_NOT_FOUND, message)

    async def _issuer(self, certificate: Untyped) -> tuple[Issuer, Untyped]:
        ref = plan.issuer_ref(certificate)
        kind, scope = kinds.ISSUER, certificate.metadata.namespace
        if ref.kind == kinds.CLUSTER_ISSUER.name:
            kind, scope = kinds.CLUSTER_ISSUER, ""
        secrets_in = scope or self._term.settings.cluster_resource_namespace
        whole = await self._term.api.get(kind.untyped(), scope, ref.name) if ref.name else None
        if whole is None:
            return Issuer(ref.kind, ref.name, secrets_in, {}), Untyped()
        slim = decode_object(kind, msgspec.json.encode(whole))
        return Issuer(ref.kind, ref.name, secrets_in, options_of(whole.metadata), slim), whole

    async def _account(self, issuer: Issuer, whole: Untyped) -> tuple[tuple[str, list[str]], float]:
        key = await read_key(self._term.secrets, issuer)
        identities = await caa_identities(whole.spec["acme"], self._open_wire)
        return (key.thumbprint, identities), limits.REHEARSED_FACTS_REMEMBERED

    async def _ingress_hosts(self, namespace: str) -> frozenset[str]:
        async def look() -> tuple[frozenset[str], float]:
            sites = await self._term.api.list(kinds.INGRESS, namespace, f"!{SOLVER_LABEL}")
            rules = (rule for each in sites for rule in list_at(each.spec, "rules"))
            hosts = frozenset(text_at(rule, "host") for rule in rules)
            return hosts, limits.REHEARSED_FACTS_REMEMBERED

        return await self._hosts.get(namespace, look)

    async def _policies(self, certificate: Untyped, issuer: Issuer) -> dict[str, Policy | Fault]:
        view = self._view(Dns01Settings(self._term.settings.dns01_nameservers))
        with suppress(Fault):
            view = self._view(read_dns01_settings({}, issuer, self._term.settings))

        async def policy(name: str) -> Policy | Fault:
            try:
                require_askable(name)
                return await asyncio.wait_for(find_policy(view, name), limits.CAA_PATIENCE)
            except Fault as fault:
                return fault.with_traceback(None)
            except (TimeoutError, ValueError):
                return Fault(Reason.DNS_LOOKUP_FAILED, f"No resolver answers for {name}.")

        bare = {name.removeprefix("*.") for name in plan.names_of(certificate)}
        names = [name for name in bare if not is_ip_address(name)]
        return dict(zip(names, await asyncio.gather(*map(policy, names)), strict=True))
