"""One chain for the install, and one for each ACME issuer with a branch for each solver."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import msgspec

from solvers.acme.registration import connect, read_key
from solvers.acme.wire import HttpsWire
from solvers.clock import Clock
from solvers.diagnosis.chain import Explanation, Link, Links, State, first_broken, untested
from solvers.diagnosis.controllers import leading_leases
from solvers.diagnosis.issuance import GROUP, issuer_in, kubectl_reference
from solvers.diagnosis.preflight.cert_manager import cert_manager_links, find_cert_manager
from solvers.diagnosis.preflight.dns import DnsCheck
from solvers.diagnosis.preflight.http import HttpCheck
from solvers.diagnosis.preflight.identity import Identity
from solvers.diagnosis.preflight.installations import Installation, controller_link
from solvers.diagnosis.preflight.secret_links import secret_link
from solvers.diagnosis.preflight.stand_in import EXAMPLE_HOST, stand_in
from solvers.diagnosis.preflight.versions import kubernetes_links
from solvers.diagnosis.reader import CERTIFICATE, ISSUERS, Hidden, Reader
from solvers.diagnosis.remedies import Blanks, add_fixes
from solvers.diagnosis.subjects import names_in
from solvers.kube.errors import ApiError
from solvers.kube.secrets import Secrets
from solvers.model.challenge import Source, Type
from solvers.model.fields import condition_in, dig, list_at, text_at
from solvers.model.http01_options import ignored_fields
from solvers.model.issuer import Issuer, options_of
from solvers.model.reasons import Fault, Reason
from solvers.model.resources import IssuerObject, Untyped
from solvers.model.settings import Settings
from solvers.rules.selection import pick_solver

_ISSUERS_AT_ONCE = 8
_THE_WAY_IN = untested(
    "What the CA will see", "each name's DNS, CAA and port 80: run acme-solver rehearse"
)


class _Use(NamedTuple):
    namespace: str
    name: str


async def check(
    reader: Reader,
    settings: Settings,
    service_account: str,
    clock: Clock,
    found: Installation | None = None,
    *,
    offline: bool = False,
) -> Explanation:
    """Raises `ApiError` if the user may list no issuers."""
    home = found.namespace if found else settings.lease_namespace
    identity = await Identity.find(reader, home, service_account)
    chains, gaps = [[await identity.own_link(settings)]], [_THE_WAY_IN]
    if found:
        chains[0].insert(0, await controller_link(reader, found, clock.now(), identity.is_ours))
    if not (found and found.deployment):
        why = "no Deployment of it is in sight, so flags that you did not give are defaults"
        gaps.insert(0, untested("The controller's flags", why))
    chains[0] += await kubernetes_links(reader)
    if Source.CERT_MANAGER in settings.sources:
        cert_manager = await find_cert_manager(reader, settings.cluster_resource_namespace)
        running = bool(await leading_leases(reader, settings.lease_namespace, clock.now()))
        chains[0] += cert_manager_links(cert_manager, settings, running)
        issuers, certificates = await _inventory(reader, settings)
        theirs = cert_manager.account_annotations if cert_manager else {}
        dns = DnsCheck(identity, settings, theirs, offline)
        survey = _Survey(identity, settings, certificates, HttpCheck(reader, settings), dns)
        turns = asyncio.Semaphore(_ISSUERS_AT_ONCE)

        async def chain_of(issuer: Untyped) -> Links:
            async with turns:
                return await survey.issuer_chain(issuer)

        try:
            chains += await asyncio.gather(*map(chain_of, issuers))
        finally:
            await dns.close()
        gaps += dns.gaps
        if not issuers:
            chains.append([Link("Issuer", "", State.OK, "there is no ACME issuer to check")])
    add_fixes(chains[0], Blanks(settings.lease_namespace, settings.lease_namespace))
    return Explanation.of([*chains, gaps], sorted(reader.hidden))


async def _inventory(reader: Reader, settings: Settings) -> tuple[list[Untyped], list[Untyped]]:
    issuers, certificates, refused = [], [], []
    with suppress(Hidden):
        issuers += await reader.list(ISSUERS["ClusterIssuer"], "")
    scopes = settings.namespaces or ("",)
    for namespace in scopes:
        try:
            issuers += await reader.list(ISSUERS["Issuer"], namespace)
        except Hidden as hidden:
            refused.append(str(hidden))
        with suppress(Hidden):
            certificates += await reader.list(CERTIFICATE, namespace)
    if len(refused) == len(scopes):
        raise ApiError(
            403,
            f"Your rights do not cover {', '.join(refused)}. Give a namespace of yours with -n.",
        )
    return [each for each in issuers if dig(each.spec, "acme") is not None], certificates


@dataclass(frozen=True)
class _Survey:
    identity: Identity
    settings: Settings
    certificates: list[Untyped]
    http: HttpCheck
    dns: DnsCheck

    async def issuer_chain(self, obj: Untyped) -> Links:
        meta = obj.metadata
        kind = "Issuer" if meta.namespace else "ClusterIssuer"
        namespace = meta.namespace or self.settings.cluster_resource_namespace
        typed = None
        with suppress(msgspec.ValidationError):
            typed = msgspec.convert({"spec": obj.spec, "status": obj.status}, IssuerObject)
        issuer = Issuer(kind, meta.name, namespace, options_of(meta), typed)
        blanks = Blanks(
            namespace,
            self.settings.lease_namespace,
            kubectl_reference(kind, meta.namespace, meta.name),
        )

        head = Link(kind, f"{meta.namespace}/{meta.name}".lstrip("/"), State.OK)
        head.detail = text_at(obj.spec, "acme", "server")
        account = await self._account_link(obj, issuer)
        solvers = list_at(obj.spec, "acme", "solvers")
        uses = self._uses(solvers, issuer)
        head.branches = [[account]] + [
            await self._solver_branch(number, solver, uses[number], issuer, blanks)
            for number, solver in enumerate(solvers)
        ]
        # A missing Secret also makes the issuer not ready, and is the better thing to be told.
        ready = condition_in(obj.status, "Ready")
        if first_broken(head.branches):
            head.state = State.WARNING
        elif ready.status == "False":
            head.fail(Reason.ISSUER_NOT_READY, f"{issuer} is not ready: {ready.message}")
        elif not solvers:
            head.fail(Reason.NO_MATCHING_SOLVER, f"{issuer} has no solvers.", State.WARNING)
        add_fixes([head], blanks)
        return [head]

    async def _account_link(self, obj: Untyped, issuer: Issuer) -> Link:
        if not text_at(obj.status, "acme", "uri"):
            return Link("Account", "", State.UNSEEN, "cert-manager has not registered one yet")
        name, key = (text_at(obj.spec, "acme", "privateKeySecretRef", f) for f in ("name", "key"))
        field = "spec.acme.privateKeySecretRef"
        link, _ = await secret_link(
            self.identity, issuer.resource_namespace, name, key or "tls.key", field
        )
        link.kind, link.detail = "Account key", ""
        if link.state is State.OK:
            try:
                await read_key(Secrets(self.identity.reader.api), issuer)
                await connect(issuer, HttpsWire).close()
            except Fault as fault:
                link.fail(fault.reason, fault.message)
        return link

    async def _solver_branch(
        self, number: int, solver: Any, uses: list[_Use], issuer: Issuer, blanks: Blanks
    ) -> Links:
        head = Link("Solver", f"spec.acme.solvers[{number}]", State.OK)
        links: Links = []
        try:
            challenge = stand_in(_type_of(solver), solver, issuer.resource_namespace)
            if acme := issuer.object and issuer.object.spec.acme:
                challenge = replace(challenge, url=acme.server, authorization_url=acme.server)
            self.settings.require_type(challenge.type)
            challenge.validate()
            if challenge.type is Type.DNS01:
                names = sorted({name.removeprefix("*.") for _, name in uses})
                links = await self.dns.links(head, challenge, issuer, names)
            else:
                hosts = {issuer.resource_namespace: EXAMPLE_HOST} if issuer.namespaced else {}
                links = await self.http.links(head, challenge, issuer, hosts | dict(uses), blanks)
        except Fault as fault:
            head.fail(fault.reason, fault.message)
        else:
            if warning := ignored_fields(challenge):
                head.fail(warning.reason, warning.message, State.WARNING)
        if first_broken([links]):
            head.state = State.WARNING
        return [head, *links]

    def _uses(self, solvers: list[Any], issuer: Issuer) -> list[list[_Use]]:
        """For each solver, the names of Certificates that cert-manager will give it."""
        uses: list[list[_Use]] = [[] for _ in solvers]
        for certificate in self.certificates:
            meta = certificate.metadata
            for name in names_in(certificate.spec) if _is_issued_by(certificate, issuer) else ():
                if (number := pick_solver(solvers, name, meta.labels)) is not None:
                    uses[number].append(_Use(meta.namespace, name))
        return uses


def _is_issued_by(certificate: Untyped, issuer: Issuer) -> bool:
    return issuer_in(certificate.spec) == (GROUP, issuer.kind, issuer.name) and (
        not issuer.namespaced or certificate.metadata.namespace == issuer.resource_namespace
    )


def _type_of(solver: object) -> Type:
    types = [type_ for type_ in Type if isinstance(dig(solver, type_.solver_field), dict)]
    if len(types) != 1:
        raise Fault(Reason.UNKNOWN_SOLVER, "A solver needs exactly one of http01 and dns01.")
    return types[0]
