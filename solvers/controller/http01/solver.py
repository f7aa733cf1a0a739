"""HTTP-01 in a cluster: a pod, a Service and a route, then the self-check."""

import math
from contextlib import suppress
from dataclasses import dataclass, field, replace

from solvers.clock import Clock
from solvers.controller.cluster import selection_term
from solvers.controller.http01 import findings, removal
from solvers.controller.http01.burst import Burst
from solvers.controller.http01.edit import IngressEditor
from solvers.controller.http01.keeper import Keeper, keeps_losing
from solvers.controller.http01.openshift import OpenShiftRouter
from solvers.controller.http01.probation import Probation
from solvers.controller.leases import Claim
from solvers.controller.solver import Term, Work
from solvers.http01 import pods, routes
from solvers.http01.addresses import Resolver
from solvers.http01.objects import Blueprint, challenge_path, identity_labels, route_host
from solvers.http01.probe import SelfCheck
from solvers.kube.errors import ApiError
from solvers.model.http01_options import GatewayRouting, IngressRouting, read_settings
from solvers.model.journal import Http01Entry, IngressEdit, Slot
from solvers.model.reasons import CheckFailed, Fault, Reason
from solvers.model.resources import Pod, Untyped
from solvers.model.text import timestamp
from solvers.rules import refusals

# Before this, a failing check is the route being set up, and not worth looking into.
_DIAGNOSE_AFTER = 10.0
_PACE_AFTER = 3
_CHECK_IS_OLD_AFTER = 2.0


@dataclass(slots=True)
class _Memory:
    route: Untyped | None = None
    failing_since: float | None = None
    settled_at: float | None = None
    settling: str = ""
    warned: bool = False
    failures_after_a_pass: int = 0
    probation: Probation = field(default_factory=Probation)
    tidied_at: float = -math.inf
    kinds_gone: set[str] = field(default_factory=set)

    def route_is_overdue(self, clock: Clock) -> bool:
        since = self.failing_since
        return since is not None and clock.monotonic() - since >= _DIAGNOSE_AFTER


class Http01Solver:
    def __init__(self, term: Term, self_check: SelfCheck) -> None:
        self._term = term
        self._self_check = self_check
        self._resolver = Resolver(term.settings.http01_nameservers)
        self._openshift = OpenShiftRouter(term)
        self._editor = IngressEditor(term)
        self._burst = Burst(term.clock, term.wake)
        self._memory: dict[str, _Memory] = {}

    def vet(self, work: Work) -> None:
        read_settings(work.challenge.solver_config, work.issuer.options)

    async def present(self, work: Work) -> None:
        term, challenge = self._term, work.challenge
        settings = read_settings(challenge.solver_config, work.issuer.options)
        memory = self._memory.setdefault(challenge.key, _Memory())
        memory.kinds_gone.clear()
        if (routing := settings.routing) is None:
            memory.route = None
            return
        if isinstance(routing, GatewayRouting) and not term.cluster.http_routes.served:
            raise Fault(
                Reason.GATEWAY_API_MISSING,
                "The solver uses gatewayHTTPRoute, and the cluster has no HTTPRoute resource. "
                "Install the Gateway API CRDs; no restart is needed.",
                retry_after=10.0,
            )
        blueprint = Blueprint(challenge, settings, term.settings.pods, term.settings.install_id)
        keeper = Keeper(term, work.claim, blueprint)
        try:
            pod = await self._keep_pod(keeper, blueprint, routing)
            service = await self._keep_service(keeper, blueprint, routing)
            self._wait_for_burst(challenge.key, pod, keeper.entry)
            memory.route = await self._keep_route(keeper, blueprint, routing, service.metadata.name)
        except (Fault, ApiError):
            await keeper.flush()
            raise
        await keeper.flush()
        work.presented = True
        now = term.clock.monotonic()
        if keeper.has_deleted:
            memory.tidied_at = now
        selected = term.cluster.pods.find(selection_term(challenge.namespace, blueprint.labels))
        others = (other for other in selected if other.metadata.uid != pod.metadata.uid)
        memory.probation.note_duplicates(now, others, deleted=keeper.has_deleted)
        memory.probation.require_over(now, keeper.entry)
        if not pods.is_ready(pod):
            memory.failing_since = None
            raise self._why_not_ready(pod, keeper.entry)

    async def check(self, work: Work) -> None:
        challenge, clock = work.challenge, self._term.clock
        settings = read_settings(challenge.solver_config, work.issuer.options)
        memory = self._memory[challenge.key]
        if memory.settled_at is not None and (left := memory.settled_at - clock.monotonic()) > 0:
            raise Fault(Reason.SETTLING, memory.settling, left)
        paced = memory.failures_after_a_pass >= _PACE_AFTER and memory.route_is_overdue(clock)
        detour = replace(settings.detour, paced=paced)
        try:
            warning = await self._self_check.run(
                challenge.dns_name, challenge.token, challenge.answer, detour
            )
        except CheckFailed as failure:
            memory.settled_at = None
            memory.failures_after_a_pass += failure.after_a_pass
            raise await self._diagnose(work, memory, failure) from None
        passed_at = clock.monotonic()
        # An ingress controller goes on serving for a moment what went during the probes.
        await self.present(work)
        if memory.tidied_at - passed_at > _CHECK_IS_OLD_AFTER:
            raise Fault(Reason.PRESENTING, "Checking again, now that duplicates are gone.", 0.0)
        memory.failing_since = None
        if warning and not memory.warned:
            memory.warned = True
            self._term.events.on_challenge(challenge, warning.reason, warning.message)
        first_pass = memory.settled_at is None and work.claim.journal.accepted_at is None
        if settings.settle_time and first_pass:
            memory.settled_at = clock.monotonic() + settings.settle_time
            until = timestamp(clock.now() + settings.settle_time)
            memory.settling = f"The self-check passed. http01-settle-time holds it until {until}."
            raise Fault(Reason.SETTLING, memory.settling, settings.settle_time)

    async def inherit(self, work: Work) -> None:
        # Its other objects need no journal: they name the Challenge as their owner.
        with suppress(Fault):
            routing = read_settings(work.challenge.solver_config, {}).routing
            if isinstance(routing, IngressRouting) and routing.name:
                path = challenge_path(work.challenge.token)
                edit = IngressEdit(routing.name, route_host(work.challenge), path)
                await work.claim.save(http01=Http01Entry(edit=edit))

    async def clean_up(self, claim: Claim) -> None:
        journal = claim.journal
        try:
            if journal.http01 and journal.http01.edit:
                await self._undo_edit(claim, journal.http01.edit)
            memory = self._memory.setdefault(claim.key, _Memory())
            await removal.remove_journalled(self._term, claim, memory.kinds_gone)
        except ApiError as error:
            # A deleted namespace takes our rights in it along with its objects.
            if error.status != 403 or self._term.cluster.find_challenges(journal.uid):
                raise
            if refusals.explain_refusal(error).reason is not Reason.ACCESS_DENIED:
                raise

    def forget(self, key: str) -> None:
        self._memory.pop(key, None)
        self._burst.forget(key)

    async def close(self) -> bool:
        return False

    async def _undo_edit(self, claim: Claim, edit: IngressEdit) -> None:
        try:
            await self._editor.remove(claim.journal.namespace, edit)
        except ApiError as error:
            # An Ingress must keep one rule, and its owner may have removed all but ours.
            if error.status != 422 or "defaultBackend" not in error.message:
                raise
            self._term.events.on_lease(
                claim.key,
                Reason.ADMISSION_DENIED,
                f"{edit.path} is the only path of Ingress {claim.journal.namespace}/{edit.name}, "
                "so it cannot be removed. Delete that Ingress, or give it a rule of its own.",
            )

    async def _keep_pod(
        self, keeper: Keeper, blueprint: Blueprint, routing: IngressRouting | GatewayRouting
    ) -> Pod:
        cache, challenge = self._term.cluster.pods, blueprint.challenge
        if not keeper.entry.pod.uid and not cache.find(challenge.uid):
            self._burst.join(challenge.key)
        try:
            pod = await keeper.keep_one(cache, "pod", blueprint.pod(routing), pods.cause_of_death)
        except (Fault, ApiError):
            self._burst.pod_settled(challenge.key)
            raise
        if pods.is_ready(pod) or pods.trouble(pod, self._term.clock.now()):
            self._burst.pod_settled(challenge.key)
        return pod

    def _wait_for_burst(self, key: str, pod: Pod, entry: Http01Entry) -> None:
        if entry.route != Slot() or entry.edit or pods.trouble(pod, self._term.clock.now()):
            return
        if left := self._burst.hold(key):
            message = "Many solver pods are starting. The route is made when most of them are up."
            raise Fault(Reason.POD_STARTING, message, left)

    async def _keep_service(
        self, keeper: Keeper, blueprint: Blueprint, routing: IngressRouting | GatewayRouting
    ) -> Untyped:
        selector = identity_labels(blueprint.challenge)

        def defect(service: Untyped, _: float) -> str:
            selects_pod = selector.items() <= (service.spec.get("selector") or {}).items()
            return "" if selects_pod else "its selector was changed"

        while True:
            wanted = blueprint.service(routing, keeper.entry)
            try:
                return await keeper.keep_one(self._term.cluster.services, "service", wanted, defect)
            except ApiError as error:
                chosen = routing.service_type or keeper.entry.node_port_refused
                if chosen or not refusals.refuses_node_port(error):
                    raise
                await keeper.save(node_port_refused=True)

    async def _keep_route(
        self,
        keeper: Keeper,
        blueprint: Blueprint,
        routing: IngressRouting | GatewayRouting,
        service: str,
    ) -> Untyped:
        cluster, challenge = self._term.cluster, blueprint.challenge

        def defect(route: Untyped, _: float) -> str:
            return "" if service in routes.backends(route) else "it led to another Service"

        if isinstance(routing, GatewayRouting):
            wanted = blueprint.http_route(routing, service)
            return await keeper.keep_one(cluster.http_routes, "route", wanted, defect)
        if not keeper.entry.route.uid and await self._openshift.is_installed():
            await keeper.save(exact_path_refused=True)
        while True:
            try:
                if routing.name:
                    path = blueprint.ingress_path(service, keeper.entry)
                    edit = IngressEdit(routing.name, route_host(challenge), path["path"])
                    return await self._editor.add(keeper, challenge.namespace, edit, path)
                wanted = blueprint.ingress(routing, service, keeper.entry)
                return await keeper.keep_one(cluster.ingresses, "route", wanted, defect)
            except ApiError as error:
                chosen = blueprint.settings.path_type or keeper.entry.exact_path_refused
                if chosen or not refusals.refuses_exact_path(error):
                    raise
                await keeper.save(exact_path_refused=True)

    def _why_not_ready(self, pod: Pod, entry: Http01Entry) -> Fault:
        if trouble := pods.trouble(pod, self._term.clock.now()):
            return trouble
        if entry.pod.losses > 1:
            return keeps_losing("Pod", entry.pod)
        # Its watch wakes us. The timer is only for the limits on how long it may take.
        return Fault(Reason.POD_STARTING, f"Waiting for pod {pod.metadata.name} to start.", 15.0)

    async def _diagnose(self, work: Work, memory: _Memory, failure: CheckFailed) -> Fault:
        if memory.failing_since is None:
            memory.failing_since = self._term.clock.monotonic()
        if memory.route is None or not memory.route_is_overdue(self._term.clock):
            return failure
        entry = work.claim.journal.http01
        if entry and entry.edit and entry.route.losses > 1:
            return keeps_losing(f"path in Ingress {entry.edit.name}", entry.route)
        return await findings.root_cause(
            self._term.api, self._resolver, failure, work.challenge.dns_name, memory.route
        )
