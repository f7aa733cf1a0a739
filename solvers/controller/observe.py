"""Gathers what the rules may look at for one key. It reads only what is in memory."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from solvers.controller.cluster import selection_term
from solvers.controller.dns01.edge import Dns01Edge
from solvers.controller.places import Places
from solvers.controller.responder.keeper import ResponderKeeper
from solvers.controller.rival import Rival
from solvers.controller.term import Term
from solvers.http01.objects import identity_labels
from solvers.kube.cache import Cache
from solvers.kube.errors import ApiError
from solvers.model.challenge import KEY_LABEL, Challenge, Type, object_name
from solvers.model.issuer import Issuer, options_of
from solvers.model.journal import Http01Entry, Journal
from solvers.model.reasons import Fault
from solvers.model.resources import Object
from solvers.rules.memory import Memory
from solvers.rules.observed import Observed, Result, SolverObjects


class Observer:
    def __init__(
        self,
        term: Term,
        places: Mapping[Type, Places],
        dns01: Dns01Edge,
        responder: ResponderKeeper,
        rival: Rival,
    ) -> None:
        self._term, self._cluster = term, term.cluster
        self._places = places
        self._dns01 = dns01
        self._responder = responder
        self._rival = rival
        # A round makes many passes over the same challenges.
        self._read: dict[str, tuple[Challenge, ...]] = {}

    def end_round(self, key: str) -> None:
        self._read.pop(key, None)

    def glance(self, key: str) -> Observed:
        """Only the challenges and the journal. Unlike `observe`, it tells nobody what it saw."""
        challenges = tuple(self._cluster.find_challenges(key))
        return Observed(key, self._term.settings, challenges, journal=self._journal(key)[0])

    def observe(
        self, key: str, memory: Memory, results: tuple[Result, ...], woken: bool
    ) -> Observed:
        cluster, settings = self._cluster, self._term.settings
        challenges = tuple(cluster.find_challenges(key, self._read.get(key, ())))
        self._read[key] = challenges
        journal, lease_fault = self._journal(key)
        # Every change to a Lease, ours or not, is observed at once.
        self._responder.follow(key, journal)
        if not (known := journal or next(iter(challenges), None)):
            return Observed(key, settings, lease_fault=lease_fault, woken=woken, results=results)
        namespace, is_http = known.namespace, known.type is Type.HTTP01
        holders = cluster.challenges.get(journal.source) if journal else None
        return Observed(
            key,
            settings,
            challenges,
            issuers={challenge.uid: self._issuer_of(challenge) for challenge in challenges},
            journal=journal,
            lease_fault=lease_fault,
            holder_departed=holders is not None and holders.last_seen(known.uid) is not None,
            objects=self._objects(key, namespace, challenges, journal) if is_http else _NONE,
            forbidden=dict(self._refusals(namespace)),
            namespace_is_gone=cluster.is_gone(namespace),
            rival=namespace in self._rival.namespaces,
            place=self._places[known.type].place_of(key),
            hosting=self._responder.hosting(key),
            around=None if is_http else self._dns01.observe(key, journal, memory.dns01),
            woken=woken,
            results=results,
        )

    def _journal(self, key: str) -> tuple[Journal | None, Fault | None]:
        lease = self._term.leases.get(key)
        try:
            return self._term.leases.journal_on(lease) if lease else None, None
        except Fault as fault:
            return None, fault

    def _issuer_of(self, challenge: Challenge) -> Issuer:
        """It needs no issuer object to exist, since cleanup must work without one."""
        cluster, ref = self._cluster, challenge.issuer_ref
        if ref is None:
            own = cluster.object_of(challenge)
            options = options_of(own.metadata) if own else {}
            return Issuer("SolverChallenge", challenge.name, challenge.namespace, options)
        if ref.kind == "ClusterIssuer":
            namespace = self._term.settings.cluster_resource_namespace
            obj = cluster.cluster_issuers.get("", ref.name)
        else:
            namespace = challenge.namespace
            obj = cluster.issuers.get(namespace, ref.name) if ref.kind == "Issuer" else None
        return Issuer(ref.kind, ref.name, namespace, options_of(obj.metadata) if obj else {}, obj)

    def _objects(
        self, key: str, namespace: str, challenges: Sequence[Challenge], journal: Journal | None
    ) -> SolverObjects:
        cluster, entry = self._cluster, (journal and journal.http01) or Http01Entry()
        owners = sorted({each.uid for each in (*challenges, journal) if each})
        names = sorted({object_name(key), entry.pod.name, entry.service.name, entry.route.name})

        holder = journal or next(iter(challenges), None)

        def of_key(cache: Cache[Any]) -> tuple[Object, ...]:
            named = (cache.get(namespace, name) for name in names)
            owned = (obj for uid in owners for obj in cache.find(uid))
            if holder and holder.rehearsal:
                # The trials of one Rehearsal have the same owner.
                owned = (obj for obj in owned if obj.metadata.labels.get(KEY_LABEL) == key)
            # An owner reference means nothing in another namespace, where anyone can write one.
            near = (obj for obj in (*owned, *named) if obj and obj.metadata.namespace == namespace)
            return tuple({obj.metadata.uid: obj for obj in near}.values())

        labels = identity_labels(challenges[0]) if challenges else {}
        return SolverObjects(
            {cache.kind.name: of_key(cache) for cache in cluster.solver_objects if cache},
            selected=tuple(cluster.pods.find(selection_term(namespace, labels))),
            departed=cluster.pods.last_seen(entry.pod.uid),
            unserved=frozenset(c.kind.name for c in cluster.solver_objects if not c.served),
        )

    def _refusals(self, namespace: str) -> Iterator[tuple[str, ApiError]]:
        cluster = self._cluster
        caches: list[Cache[Any]] = [*cluster.challenges.values(), *cluster.solver_objects]
        for cache in (*caches, cluster.issuers, cluster.cluster_issuers):
            if refusal := cache.refusal_in("" if cache is cluster.cluster_issuers else namespace):
                yield cache.kind.name, refusal


_NONE = SolverObjects()
