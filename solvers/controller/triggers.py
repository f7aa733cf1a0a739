"""Which keys a change in the cluster concerns."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from solvers.controller.cluster import Cluster, issuer_term
from solvers.kube import sources
from solvers.kube.cache import Cache, listening
from solvers.model.challenge import KEY_LABEL
from solvers.model.issuer import options_of
from solvers.model.resources import ChallengeObject, IssuerObject, Lease, Object


class Triggers:
    """`wake` ends a key's back-off. `look` does not, since we write those objects ourselves."""

    def __init__(
        self, cluster: Cluster, look: Callable[[str], None], wake: Callable[[str], None]
    ) -> None:
        self._cluster = cluster
        self._look = look
        self._wake = wake

    def wake_all(self, namespace: str = "") -> None:
        """With a namespace, only the challenges there."""
        for lease in () if namespace else self._cluster.leases:
            self._wake(lease.metadata.labels[KEY_LABEL])
        objects = (obj for cache in self._cluster.challenges.values() for obj in cache)
        for obj in sorted(objects, key=lambda obj: obj.metadata.created):
            if namespace in ("", obj.metadata.namespace) and (key := sources.key_of(obj)):
                self._wake(key)

    def listening(self) -> AbstractContextManager[None]:
        cluster = self._cluster
        handlers: dict[Cache[Any], Callable[[Any, Any], None]] = {
            cluster.leases: self._on_lease,
            cluster.issuers: partial(self._on_issuer, "Issuer"),
            cluster.cluster_issuers: partial(self._on_issuer, "ClusterIssuer"),
            **dict.fromkeys(cluster.challenges.values(), self._on_challenge),
            **dict.fromkeys(cluster.solver_objects, self._on_solver_object),
        }
        return listening(handlers)

    def _on_lease(self, old: Lease | None, new: Lease | None) -> None:
        if lease := new or old:
            (self._look if new else self._wake)(lease.metadata.labels[KEY_LABEL])

    def _on_challenge(self, old: ChallengeObject | None, new: ChallengeObject | None) -> None:
        # A SolverChallenge carries its own settings.
        edited = (
            old
            and new
            and (old.spec, options_of(old.metadata)) != (new.spec, options_of(new.metadata))
        )
        for obj in (old, new):
            if obj and (key := sources.key_of(obj)):
                (self._wake if edited else self._look)(key)

    def _on_issuer(self, kind: str, old: IssuerObject | None, new: IssuerObject | None) -> None:
        def essence(issuer: IssuerObject | None) -> object:
            return issuer and (issuer.spec, issuer.status.acme, options_of(issuer.metadata))

        if (issuer := new or old) and essence(old) != essence(new):
            term = issuer_term(kind, issuer.metadata.namespace, issuer.metadata.name)
            for challenge in self._cluster.find_challenges(term):
                self._wake(challenge.key)

    def _on_solver_object(self, old: Object | None, new: Object | None) -> None:
        """Anyone can write an owner or a label, so neither reaches into another namespace."""
        for meta in (obj.metadata for obj in (old, new) if obj):
            owners = self._cluster.find_challenges(meta.controller.uid) if meta.controller else ()
            key = meta.labels.get(KEY_LABEL, "")
            for challenge in (found := owners or self._cluster.find_challenges(key)):
                if challenge.namespace == meta.namespace:
                    self._wake(challenge.key)
            if key and not found:
                self._wake(key)
