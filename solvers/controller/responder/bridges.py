"""Keeps each bridge while a journal names it, and removes it afterwards."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from solvers.controller.responder.upkeep_queue import upkeep_queue
from solvers.controller.term import Term
from solvers.http01.bridge_objects import SERVICE_NAME_LABEL, is_bridge, slice_name
from solvers.kube.errors import ApiError
from solvers.model import limits
from solvers.model.actions import Create, Delete
from solvers.model.journal import Bridge
from solvers.model.outcomes import Done, Failing, Outcome, Waiting
from solvers.model.resources import EndpointSlice, Untyped
from solvers.model.ways import Way
from solvers.rules import bridge as rules
from solvers.rules.observed import outcome_of


@dataclass
class _Span:
    wanted: Bridge | None = None
    keys: set[str] = field(default_factory=set)
    upkeep: rules.Upkeep = field(default_factory=rules.Upkeep)
    outcome: Outcome = rules.UNDER_WAY


class BridgeKeeper:
    """Its queue's keys are NAMESPACE/NAME, so one tenant's slow admission delays no other."""

    def __init__(self, term: Term) -> None:
        self.queue = upkeep_queue(self._converge, term.clock)
        self._api, self._clock, self._wake = term.api, term.clock, term.wake
        self._services, self._caches = term.cluster.services, term.cluster.responder
        self._settings = term.settings
        self._spans: dict[str, _Span] = {}

    @property
    def idle(self) -> bool:
        """No bridge is left, not even one whose removal waits for a retry."""
        return self.queue.idle and not self._spans

    def want(self, key: str, namespace: str, bridge: Bridge, wanted: bool) -> None:
        place = f"{namespace}/{bridge.name}"
        span = self._spans.setdefault(place, _Span())
        (span.keys.add if wanted else span.keys.discard)(key)
        span.wanted = bridge if span.keys else None
        # A newcomer need not sit out a pause that others have earned, and neither need the end.
        if wanted or not span.keys:
            span.upkeep = replace(span.upkeep, not_before=0.0)
        self.queue.add(place)

    def outcome(self, namespace: str, bridge: Bridge) -> Outcome:
        span = self._spans.get(f"{namespace}/{bridge.name}")
        return span.outcome if span else rules.UNDER_WAY

    def look_at_all(self) -> None:
        for place in self._spans:
            self.queue.add(place)

    def on_service(self, old: Untyped | None, new: Untyped | None) -> None:
        if (service := new or old) and is_bridge(service.metadata, self._settings.install_id):
            self.queue.add(f"{service.metadata.namespace}/{service.metadata.name}")

    def on_slice(self, old: EndpointSlice | None, new: EndpointSlice | None) -> None:
        for meta in (found.metadata for found in (old, new) if found):
            if (place := f"{meta.namespace}/{meta.labels[SERVICE_NAME_LABEL]}") in self._spans:
                self.queue.add(place)

    async def _converge(self, place: str) -> float | None:
        span = self._spans.setdefault(place, _Span())
        if span.wanted and Way.SHARED not in self._settings.ways.installed:
            # Without the right to mend it, it is left as it is until its challenges have moved.
            return None
        namespace, _, name = place.partition("/")
        try:
            outcome = await self._steps(span, namespace, name)
        except ApiError as error:
            outcome = replace(outcome_of(error), retry_after=limits.STRAY_POLL)
        if not span.keys and isinstance(outcome, Done):
            del self._spans[place]
        self._tell(span, outcome)
        return None if isinstance(outcome, Done) else outcome.retry_after or limits.LONGEST_RETRY

    async def _steps(self, span: _Span, namespace: str, name: str) -> Outcome:
        def decide() -> tuple[rules.Site, rules.Write | Outcome]:
            replicas = self._caches.ready_replicas
            site = rules.Site(self._settings, namespace, span.wanted, service, found, replicas)
            return site, rules.next_step(site, span.upkeep, self._clock.instant())

        slices = self._caches.bridge_slices
        service = self._services.get(namespace, name)
        found = slices.get(namespace, slice_name(service.metadata)) if service else None
        if not isinstance(step := decide()[1], rules.Write):
            return step
        # The cache may hide what is there, or show what is gone.
        service = await self._services.read(self._api, namespace, name)
        found = None
        if service and span.wanted and Way.SHARED in self._settings.ways.installed:
            found = await slices.read(self._api, namespace, slice_name(service.metadata))
        while True:
            site, step = decide()
            if not isinstance(step, rules.Write):
                return step
            if step.kind == "Service" or found is None:
                self._tell(span, span.upkeep.refusal or rules.UNDER_WAY)
            error = None
            try:
                if isinstance(step, Delete):
                    service, found = await self._services.delete(self._api, step.doomed[0]), None
                elif not isinstance(step, Create):
                    changed = await self._api.patch(slices.kind, step.meta, step.changes)
                    found = slices.learn(changed)
                elif step.kind == "Service":
                    service = await self._services.create(self._api, step.manifest)
                else:
                    found = await slices.create(self._api, step.manifest)
            except ApiError as refusal:
                error = refusal
            span.upkeep = rules.after(site, span.upkeep, step, error, self._clock.instant())

    def _tell(self, span: _Span, outcome: Outcome) -> None:
        if isinstance(outcome, Waiting | Failing):
            # The timer is this keeper's, and it wakes them.
            outcome = replace(outcome, retry_after=limits.LONGEST_RETRY)
        if outcome != span.outcome:
            span.outcome = outcome
            for key in sorted(span.keys):
                self._wake(key)
