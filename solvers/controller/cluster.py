"""The controller's view of the cluster: its caches, kept warm on leader and standby alike."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from solvers.clock import Clock
from solvers.controller.rehearsals.trials import Trials
from solvers.controller.responder.caches import ResponderCaches
from solvers.http01.objects import DOMAIN_LABEL, SOLVER_LABEL, TOKEN_LABEL
from solvers.kube import kinds, sources
from solvers.kube.api import Api
from solvers.kube.cache import Cache
from solvers.kube.watch import Watch
from solvers.model.challenge import KEY_LABEL, Challenge, Source
from solvers.model.resources import ChallengeObject, Object
from solvers.model.settings import Settings


def issuer_term(kind: str, namespace: str, name: str) -> str:
    return f"{kind}/{namespace if kind == 'Issuer' else ''}/{name}"


def selection_term(namespace: str, labels: Mapping[str, str]) -> str:
    """Finds the pods that one solver Service selects."""
    return f"{namespace}/{labels.get(DOMAIN_LABEL)}/{labels.get(TOKEN_LABEL)}"


def _challenge_terms(obj: ChallengeObject) -> Iterator[str]:
    if key := sources.key_of(obj):
        issuer = sources.issuer_ref(obj)
        yield from (
            key,
            obj.metadata.uid,
            issuer_term(issuer.kind, obj.metadata.namespace, issuer.name),
        )


def _owner_terms(obj: Object) -> Iterator[str]:
    if owner := obj.metadata.controller:
        yield owner.uid


def _pod_terms(pod: Object) -> Iterator[str]:
    yield from _owner_terms(pod)
    yield selection_term(pod.metadata.namespace, pod.metadata.labels)


class Cluster:
    def __init__(self, api: Api, settings: Settings, clock: Clock) -> None:
        scopes = settings.namespaces
        solver = {SOLVER_LABEL: "true"}
        self.real_challenges = {
            source: Cache(sources.KINDS[source], scopes, index=_challenge_terms)
            for source in sorted(settings.sources)
        }
        self.challenges = {} if settings.rehearse_only else self.real_challenges
        """Those that are ours to solve."""
        self.rehearsals = Cache(kinds.REHEARSAL, scopes, index=lambda obj: [obj.metadata.uid])
        self.certificates = Cache(kinds.CERTIFICATE, scopes)
        self.trials = Trials()
        self.issuers = Cache(kinds.ISSUER, scopes)
        self.cluster_issuers = Cache(kinds.CLUSTER_ISSUER)
        self.leases = Cache(kinds.LEASE, [settings.lease_namespace], {KEY_LABEL: None})
        self.pods = Cache(kinds.POD, scopes, solver, _pod_terms)
        self.services = Cache(kinds.SERVICE, scopes, solver, _owner_terms)
        self.ingresses = Cache(kinds.INGRESS, scopes, solver, _owner_terms)
        self.http_routes = Cache(kinds.HTTP_ROUTE, scopes, solver, _owner_terms)

        self.solver_objects: list[Cache[Any]] = [
            self.http_routes,
            self.ingresses,
            self.services,
            self.pods,
        ]
        """In the order of cleanup: a route to a missing backend can break its siblings."""
        for cache in self.solver_objects:
            cache.served = cache.kind.name in settings.solver_kinds
        watched: list[Cache[Any]] = [self.leases, *(c for c in self.solver_objects if c.served)]
        self.responder = ResponderCaches(settings)
        watched += self.responder.watched
        watched += self.real_challenges.values()
        if Source.CERT_MANAGER in settings.sources:
            watched += [self.issuers, self.cluster_issuers, self.rehearsals]
        if settings.rehearse_before is not None:
            watched.append(self.certificates)
        self.on_sight_change: Callable[[], None] = lambda: None
        """Called when a kind or a namespace comes or goes, or the right to list one does."""
        for cache in watched:
            cache.on_sight_change = lambda: self.on_sight_change()
        optional: list[Cache[Any]] = [self.cluster_issuers, self.http_routes]
        self._optional = optional
        if not settings.rehearse_only:
            optional.append(self.rehearsals)
        # A right that is missing in one namespace must not keep the others from starting.
        self._watched = watched
        self._watches = [
            Watch(
                api,
                cache,
                scope,
                clock,
                may_be_forbidden=cache in optional or (bool(scope) and cache is not self.leases),
            )
            for cache in watched
            for scope in cache.scopes
        ]

    @property
    def blind_watches(self) -> list[Watch[Any]]:
        """Those that we need, and that show us nothing."""
        return [
            watch
            for watch in self._watches
            if watch.blind and not (watch.blind.status == 403 and watch.cache in self._optional)
        ]

    @property
    def synced(self) -> bool:
        """Whether the caches are current, as far as can be told."""
        return not self.blind_watches

    @property
    def filled(self) -> bool:
        """Whether the first lists are in. It stays true."""
        return all(watch.answered.is_set() for watch in self._watches)

    async def wait_synced(self) -> None:
        """Until `filled`."""
        for watch in self._watches:
            await watch.answered.wait()

    def is_gone(self, namespace: str) -> bool:
        """For a watched namespace that has taken our rights with it: a 403 there means gone."""
        return any(namespace in cache.gone_namespaces for cache in self._watched)

    async def watch(self) -> None:
        async with asyncio.TaskGroup() as group:
            for watch in self._watches:
                group.create_task(watch.run())

    def find_challenges(self, term: str, known: Sequence[Challenge] = ()) -> list[Challenge]:
        """By key, UID or `issuer_term`, oldest first. A trial is found by its key alone.

        An object that has not changed since one of `known` was read from it is not read again.
        """
        if trial := self.trials.running.get(term):
            return [trial]
        found = (
            next((c for c in known if c.status is obj.status), None)
            or sources.read_challenge(source, obj)
            for source, cache in self.challenges.items()
            for obj in cache.find(term)
        )
        return sorted(filter(None, found), key=lambda challenge: (challenge.created, challenge.uid))

    def forget_trials(self) -> None:
        self.trials = Trials()

    def object_of(self, challenge: Challenge) -> ChallengeObject | None:
        """The newest known form of this very object."""
        obj = self.challenges[challenge.source].get(challenge.namespace, challenge.name)
        return obj if obj and obj.metadata.uid == challenge.uid else None
